"""From the priors and the method that a user asks for to a ridge fit."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from hierreg.errors import ConvergenceWarning, OptionError
from hierreg.fitting import checks
from hierreg.fitting.fit import Fit
from hierreg.fitting.folds import check_cv_is_used
from hierreg.fitting.sample import Sample
from hierreg.fitting.selection import fit_sample, make_criterion, read_folds
from hierreg.fitting.variances import Variances, fit_variances
from hierreg.priors import Specification
from hierreg.tuning.methods import check_method


def read_method(method: str | None, cv: Any) -> str:
    """The name of the criterion that `method` and `cv` ask for."""
    if method is None:
        return "reml" if cv is None else "cv"
    check_method(method)
    if cv is not None and method != "cv":
        raise OptionError(f"cv and method={method!r} both choose the penalties. Give only one.")
    return method


def fit_ridge(
    sample: Sample, specification: Specification, variances: Variances | None, method: str, cv: Any
) -> Fit:
    """Fit under the `variances`, if any, and warn the public method's caller of a failed search."""
    if variances is not None:
        specification = variances.specification
    checks.check_sizes(sample.encoder.design, specification)
    check_cv_is_used(cv, specification)
    criterion = make_criterion(sample, specification, method, read_folds(sample, method, cv))
    if variances is None or not variances.involve_scale:
        fit = fit_sample(sample, specification, method, criterion)
    else:
        fit = replace(fit_variances(sample, variances, method, criterion), variances=variances)
    if fit.search is not None and not fit.search.converged:
        warnings.warn(
            "The search for the penalties stopped short of an optimum; see `search` on the "
            "results. A simpler covariance, as with `||`, may help.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return fit
