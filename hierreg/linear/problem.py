"""The two records that travel through a fit: what the user asked for, and what it means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hierreg.data.design import Design
from hierreg.linear.folds import Fold
from hierreg.linear.sample import Sample
from hierreg.priors import PriorOptions, Specification


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `HierarchicalRidge.fit` that decide the estimates.

    Attributes
    ----------
    priors : PriorOptions
        The penalties and prior variances, as the user wrote them.
    method : str
        The name of the criterion, from `read_method`.
    cv : optional
        The cross-validation folds, as the user wrote them.
    scale : float, optional
        A known σ².
    """

    priors: PriorOptions
    method: str = "reml"
    cv: Any = None
    scale: Any = None


@dataclass(frozen=True)
class Problem:
    """A model and its data, checked and ready to fit. A refit replaces some of the fields.

    Attributes
    ----------
    design : Design
        The columns of the fixed and random effects. It may have fewer than the sample's.
    sample : Sample
    specification : Specification
        Which priors are given, and which variance components are estimated.
    method : str
        The name of the criterion that estimates them.
    folds : sequence of (train, test) row positions
        Those of the criterion "cv".
    """

    design: Design
    sample: Sample
    specification: Specification
    method: str
    folds: Sequence[Fold] = ()
