"""What the search asks of a criterion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import Likelihood
from hierreg.criteria.prediction_error import PredictionError
from hierreg.pls.entries import Perturbation
from hierreg.pls.solution import Solution


class Derivatives(Protocol):
    """A criterion's derivatives with respect to the entries of Ψ, along some directions."""

    @property
    def gradient(self) -> Floats:
        """(n_entries,): over the perturbations of the factors, then of β."""

    def hessian(self, exact: bool) -> Floats | None:
        """(n_entries, n_entries); None leaves it to finite differences.

        Unless `exact`, an approximation will do if it is cheaper.
        """


class Criterion(Protocol):
    """A function of the priors to minimise, on the scale of a deviance."""

    @property
    def likelihood(self) -> Likelihood | None:
        """The likelihood with σ² profiled out that the criterion equals; None for any other.

        Such a criterion estimates σ² too. The search then refuses an optimum that leaves no noise
        or cannot tell it from the random effects, and improves its starts by the method of moments.
        Its `derivatives` must be that likelihood's.
        """

    @property
    def prediction_error(self) -> PredictionError | None:
        """The prediction error that the criterion measures; None for any other.

        Such a criterion may have no finite optimum. The search then regularises it with REML, and
        refuses data in which some row cannot be predicted.
        """

    def value(self, solution: Solution) -> float:
        """The criterion."""

    def derivatives(self, solution: Solution, perturbations: Sequence[Perturbation]) -> Derivatives:
        """Its derivatives, given a perturbation for each factor and then one for β."""
