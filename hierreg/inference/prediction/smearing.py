"""The distribution of prediction errors, as Duan's (1983) smearing estimate takes it from the fit.

The expected value of exp(error) depends on the error's whole distribution, and not only on its
variance. The model gives each row's variance, and the studentised residuals give the shape.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.data.design import Rows
from hierreg.inference.prediction.combinations import (
    linear_predictor,
    row_deviations,
    row_slots,
    with_factors,
)
from hierreg.inference.prediction.row_variances import group_variance, noise_variance
from hierreg.linear.fit import Fit
from hierreg.pls.kernels import row_squares

# Residuals are pooled in bins this many standard deviations wide.
_BIN = 0.2


@dataclass(frozen=True)
class Shape:
    """A distribution with a variance of about one, as (m,) points and their probabilities."""

    points: Floats
    probabilities: Floats

    @classmethod
    def normal(cls) -> Shape:
        """The standard normal distribution, by Gauss-Hermite quadrature."""
        points, weights = np.polynomial.hermite_e.hermegauss(24)
        return cls(points, weights / weights.sum())

    @classmethod
    def of_residuals(cls, residuals: Floats, variances: Floats, weights: Floats) -> Shape:
        """The distribution of (n,) residuals over their standard deviations, under `weights`."""
        kept = weights > 0
        values, weights = residuals[kept] / np.sqrt(variances[kept]), weights[kept]
        if len(values) < 2 or not np.ptp(values):
            return cls.normal()
        weights = weights / weights.sum()
        mean = weights @ values
        values -= mean
        sd = np.sqrt(weights @ values**2)
        bins = ((values - values.min()) / (_BIN * sd)).astype(np.intp)
        probabilities, sums = np.bincount(bins, weights), np.bincount(bins, weights * values)
        points = sums[probabilities > 0] / probabilities[probabilities > 0]
        probabilities = probabilities[probabilities > 0]
        # Give back the little variance that lay within the bins.
        return cls(mean + points * sd / np.sqrt(probabilities @ points**2), probabilities)


@dataclass(frozen=True)
class Smearing:
    """What retransformation needs of the residuals. It is small, and is saved with the fit.

    Attributes
    ----------
    known, new : Shape
        Of the errors of predictions for a group that the fit has seen, and for a new one.
    shrunk_share : float
        The covariance of the residuals with the BLUPs, as a share of the BLUPs' error variance. It
        is about 1 where the variance components fit the data, and 0 for unpenalised groups.
    from_rows : bool
        False if there were no residuals, so that both shapes are normal.
    """

    known: Shape
    new: Shape
    shrunk_share: float
    from_rows: bool

    @classmethod
    def normal(cls, fit: Fit) -> Smearing:
        """What the model itself assumes."""
        all_shrunk = len(penalised_factors(fit)) == len(fit.design.factors)
        return cls(Shape.normal(), Shape.normal(), float(all_shrunk), from_rows=False)

    @classmethod
    def from_residuals(cls, fit: Fit, rows: Rows) -> Smearing:
        """Studentise the training rows' residuals, with and without their groups' deviations."""
        assert rows.endog is not None
        factors, penalised = range(len(rows.codes)), penalised_factors(fit)
        noise = np.broadcast_to(noise_variance(fit, rows), len(rows.endog))
        own, from_beta = estimation_variances(fit, rows)
        residuals = rows.endog - linear_predictor(fit.coefficients, rows)
        variances = noise - own - from_beta
        # A row that the fit reproduces exactly says nothing of the noise.
        known = Shape.of_residuals(residuals, variances, 1.0 * (variances > 1e-6 * noise))
        if not penalised or not fit.scale:
            return cls(known, known, 0.0, from_rows=True)

        as_new = with_factors(rows, [k for k in factors if k not in penalised])
        marginal = rows.endog - linear_predictor(fit.coefficients, as_new)
        variances = noise - sum(estimation_variances(fit, as_new))
        # Rows of one group share its deviation, so each counts by the inverse of its design effect.
        total, inflated = noise.copy(), noise.copy()
        for k in penalised:
            between = group_variance(fit, rows, k)
            variances += between
            total += between
            inflated += between * fit.coefficients.group_sizes[k][rows.codes[k]]
        new = Shape.of_residuals(marginal, variances, total / inflated * (variances > 1e-6 * total))
        expected, found = (own / noise).sum(), (residuals * (marginal - residuals) / noise).sum()
        return cls(known, new, float(found / expected) if expected > 0 else 1.0, from_rows=True)


def penalised_factors(fit: Fit) -> list[int]:
    """The factors all of whose deviations have a distribution, from which a new group's come."""
    return [k for k in range(len(fit.design.factors)) if not fit.priors[k].flat.any()]


def estimation_variances(fit: Fit, rows: Rows) -> tuple[Floats, Floats]:
    """Two (n,) parts of the predictions' plug-in variance: from δ given β, and from β."""
    deviations, exog = row_deviations(fit.coefficients, rows), rows.columns[: fit.design.n_exog]
    if all(codes.max(initial=-1) < 0 for codes in rows.codes):
        return np.zeros(exog.shape[1]), fit.scale * row_squares(exog.T @ fit.beta_loadings)
    own = fit.posterior.own_variance(deviations, row_slots(fit, rows))
    return fit.scale * own, fit.scale * row_squares(fit.posterior.loadings(deviations, exog).T)
