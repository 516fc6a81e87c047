"""The records through which tables and plots read a fit.

Nothing here knows the results classes. They fill these records and hand them over.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.errors import OptionError
from hierreg.inference.prediction.combinations import group_sums, group_values
from hierreg.inference.prediction.intervals import combination_errors, group_errors
from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Coefficients
from hierreg.linear.sample import Sample
from hierreg.pls.prior import Prior


@dataclass(frozen=True)
class FitRecord:
    """The unlabelled estimates of a ridge or lasso fit, and the data behind them.

    Attributes
    ----------
    coefficients : Coefficients
        The fixed effects β and the random effects δ, with their design.
    priors : sequence of Prior
        One for each grouping factor, and then that of β.
    sample : Sample
    uncertainty : Uncertainty or None
        None for a lasso fit, which has no standard errors.
    """

    coefficients: Coefficients
    priors: Sequence[Prior]
    sample: Sample
    uncertainty: Uncertainty | None

    def group_errors(self, k: int, groups: Ints, total: bool) -> Floats | None:
        """The (n, q) standard errors of δ for n groups of factor k, or with `total` of β + δ."""
        if self.uncertainty is None:
            return None
        return group_errors(self.uncertainty, k, groups, total)

    def group_intervals(
        self, k: int, groups: Ints, total: bool, alpha: float
    ) -> tuple[Floats, Floats, Floats]:
        """The estimates, standard errors and interval half-widths of n groups, each (n, q).

        The last two are NaN for a lasso fit.
        """
        values = group_values(self.coefficients, k, groups, total)
        if self.uncertainty is None:
            unknown = np.full_like(values, np.nan)
            return values, unknown, unknown
        sums = group_sums(self.coefficients, k, groups, total)
        errors = combination_errors(self.uncertainty, sums)
        return values, errors.se.reshape(values.shape), errors.margin(alpha).reshape(values.shape)


def has_fit_record(res: object) -> bool:
    """Whether `res` is the results of a ridge or lasso fit."""
    return hasattr(type(res), "__fit_record__")


def fit_record(res: Any) -> FitRecord:
    """Ask a results object for its record. Code outside `hierreg.results` has no other way in."""
    if not has_fit_record(res):
        raise OptionError(
            f"This needs the results of a ridge or lasso fit, not a {type(res).__name__}."
        )
    record: FitRecord = res.__fit_record__()
    return record


@dataclass(frozen=True)
class SummaryRecord:
    """What the summary of any fit reports. The ridge and lasso summaries each add to it.

    Attributes
    ----------
    fit : FitRecord
    prior_means : (p,) array
        The values towards which β is shrunk.
    nobs, edf, df_resid, scale, converged, prior_variances, notes
        As the results have them.
    """

    fit: FitRecord
    prior_means: Floats
    nobs: float
    edf: float
    df_resid: float
    scale: float
    converged: bool
    prior_variances: pd.DataFrame
    notes: Sequence[str]
