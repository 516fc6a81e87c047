"""Linear combinations of a fit's coefficients, with their standard errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.inference.prediction.intervals import combination_errors
from hierreg.inference.uncertainty import Uncertainty

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class InverseLink:
    """An increasing or decreasing map from the linear predictor to the response's own scale.

    Attributes
    ----------
    value, slope : callable
        The function and its derivative, elementwise.
    """

    value: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Combinations:
    """Some m quantities of the form ``exog @ β + deviations @ (β, δ) + constant``.

    A smooth function of β takes this form too, through its tangent at the estimate.

    Attributes
    ----------
    exog : (m, p) array
    constant : (m,) array
        NaN marks a quantity that is not defined, such as an average over no rows.
    deviations : sparse (m, t) array or None
        None if no group's own coefficients are involved.
    """

    exog: Floats
    constant: Floats
    deviations: csr_array | None = None

    @classmethod
    def from_rows(cls, rows: Floats, n_exog: int) -> Combinations:
        """Take (c + 1, m) model-matrix rows that end with the offset."""
        undefined = np.isnan(rows).any(axis=0)
        return cls(np.nan_to_num(rows[:n_exog].T), np.where(undefined, np.nan, rows[-1]))

    def combined(self, weights: csr_array) -> Combinations:
        """The k combinations of these with sparse (k, m) `weights`."""
        deviations = None if self.deviations is None else weights @ self.deviations
        exog = weights @ self.exog
        # What cancels must be exactly zero, or its rounding error would be tested as an effect.
        exog[np.abs(exog) <= 1e-14 * (abs(weights) @ np.abs(self.exog))] = 0
        return Combinations(exog, weights @ self.constant, deviations)

    def estimate(self, uncertainty: Uncertainty) -> tuple[Floats, Floats, Floats]:
        """The (m,) estimates, standard errors and degrees of freedom; NaN where not estimable."""
        coefficients = uncertainty.fit.coefficients
        estimability = coefficients.estimability
        values = self.exog @ coefficients.beta + self.constant
        if self.deviations is None:
            errors, df = uncertainty.errors(self.exog)
        else:
            values += self.deviations @ coefficients.coefs
            found = combination_errors(uncertainty, self.deviations, self.exog.T)
            errors, df = found.se, found.df
        known = estimability.estimable(self.exog, self.deviations) & ~np.isnan(values)
        if not estimability.null.size:
            known &= estimability.testable(self.exog)
        values, errors, df = np.where(known, [values, errors, df], np.nan)
        return values, errors, df

    def correlations(self, uncertainty: Uncertainty, which: Ints) -> Floats:
        """(k, k): the correlations of the estimates at k positions, none without an error."""
        exog = self.exog[which]
        covariance = exog @ uncertainty.covariance @ exog.T
        if self.deviations is not None:
            # The variance of a sum of two estimates gives their covariance.
            first, second = (index.ravel() for index in np.indices(covariance.shape))
            deviations = self.deviations[which]
            sums = deviations[first] + deviations[second], (exog[first] + exog[second]).T
            variances = uncertainty.fit.posterior.variance(*sums).reshape(covariance.shape)
            own = variances.diagonal() / 4
            covariance = (variances - own - own[:, None]) / 2
        errors = np.sqrt(covariance.diagonal())
        return np.asarray(covariance / errors / errors[:, None])
