"""From the priors and the method that a user asks for to a ridge fit."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hierreg.data.design import Design
from hierreg.errors import ConvergenceWarning, OptionError, read_option
from hierreg.linear import checks
from hierreg.linear.criteria import fit_sample, make_criterion, read_folds
from hierreg.linear.fit import Fit
from hierreg.linear.folds import Fold, check_cv_is_used
from hierreg.linear.given_variances import fit_variances
from hierreg.linear.sample import Sample
from hierreg.optimize.methods import METHODS
from hierreg.priors import Specification


def read_method(method: str | None, cv: Any) -> str:
    """The name of the criterion that `method` and `cv` ask for."""
    if method is None:
        return "reml" if cv is None else "cv"
    method = read_option("method", method, METHODS)
    if cv is not None and method != "cv":
        raise OptionError(f"cv and method={method!r} both choose the penalties. Give only one.")
    return method


def fit_priors(
    design: Design,
    sample: Sample,
    specification: Specification,
    method: str,
    folds: Sequence[Fold] = (),
) -> Fit:
    """Hold what is given and estimate the rest. Every fit and every refit is made here."""
    criterion = make_criterion(design, sample, specification, method, folds)
    run = fit_variances if specification.depends_on_scale else fit_sample
    return replace(run(design, sample, specification, method, criterion), folds=folds)


def fit_ridge(sample: Sample, specification: Specification, method: str, cv: Any) -> Fit:
    """Fit a sample's own design, and warn the public method's caller of a failed search."""
    design = sample.encoder.design
    checks.check_sizes(design, specification)
    check_cv_is_used(cv, specification)
    fit = fit_priors(design, sample, specification, method, read_folds(sample, method, cv))
    if fit.search is not None and not fit.search.converged:
        warnings.warn(
            "The search for the penalties stopped short of an optimum; see `search` on the "
            "results. A simpler covariance, as with `||`, may help.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return fit
