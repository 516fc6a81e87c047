"""Degrees of freedom for the model's own covariance of β: Satterthwaite's, Kenward and Roger's."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from hierreg.arrays import Floats
from hierreg.fit import Fit
from hierreg.inference.information import Expected, error_parts
from hierreg.tuning.likelihood import Likelihood, LikelihoodSlope
from hierreg.tuning.newton import Iterate
from hierreg.tuning.space import BETA


def estimates_deviations(fit: Fit) -> bool:
    """Whether the penalty of some deviation was estimated."""
    return any(component.block != BETA for component in fit.specification.components)


@dataclass(frozen=True)
class Satterthwaite:
    """The sampling error of β's estimated covariance, in independent parts of unit variance.

    It is written in the K coordinates of `Fit.beta_loadings`, where the model's covariance is σ²I.
    The penalty of β counts as known.

    Attributes
    ----------
    covariance : (K, K) array
    slopes : (m, k, k) array
        How much each part changes the covariance of the first k coordinates, over σ².
    scale_slopes : (m,) array
        How much each part changes log σ².
    n_free : float
        The degrees of freedom that σ² has given the penalties.
    """

    covariance: Floats
    slopes: Floats
    scale_slopes: Floats
    n_free: float

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        """Use the likelihood's curvature at its optimum, and elsewhere the expected curvature."""
        if not estimates_deviations(fit) or fit.method not in ("reml", "ml"):
            return cls._from_expected(fit, inflation=0)
        solved = fit.solved("Satterthwaite's approximation")
        end = Iterate(solved.space, Likelihood(fit.method == "reml"), solved.point, solved.solution)
        slope = end.slope
        assert isinstance(slope, LikelihoodSlope)
        n_entries = len(slope.couplings)
        kept = end.chart.selector[:, :n_entries].any(axis=1)
        information = end.hessian(exact=True)[np.ix_(kept, kept)] / 2
        parts = error_parts(information) @ end.chart.jacobian[kept]
        slopes = np.tensordot(parts[:, :n_entries], slope.couplings[:, 1:, 1:], axes=1)
        covariance = fit.scale * np.eye(fit.beta_loadings.shape[1])
        return cls(covariance, slopes, -parts @ slope.misfit / slope.n_free, slope.n_free)

    @classmethod
    def _from_expected(cls, fit: Fit, inflation: float) -> Self:
        covariance = fit.scale * np.eye(fit.beta_loadings.shape[1])
        if not estimates_deviations(fit):
            df_resid = fit.coefficients.nobs - fit.freedom.total
            return cls(covariance, np.zeros((0, 0, 0)), np.zeros(0), df_resid)
        expected = Expected.from_solved(fit.solved("A small-sample correction"))
        k = len(expected.shift)
        covariance[:k, :k] += inflation * fit.scale * expected.shift
        return cls(covariance, expected.slopes, expected.scale_slopes, expected.n_free)

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        variances = np.einsum("nk,nk->n", weights, weights)
        variances += variances == 0
        weights, spread = weights[:, : self.slopes.shape[1]], np.zeros(len(weights))
        for slope, scale_slope in zip(self.slopes, self.scale_slopes, strict=True):
            changes = np.einsum("nk,nk->n", weights @ slope, weights) / variances
            spread += np.square(changes + scale_slope)
        return np.asarray(self.n_free / (1 + self.n_free * spread / 2))

    bulk_df = df

    def joint(self, weights: Floats) -> tuple[float, float]:
        """The factor on F and its denominator df, which gives F the mean of its t² (Fai, Cornelius)."""
        df = self.df(np.linalg.svd(weights, full_matrices=False)[2])
        if df.min() <= 2:
            return 1.0, float(df.min())
        return 1.0, 2 + 1 / float(np.mean(1 / (df - 2)))

    def to_state(self) -> dict[str, Any]:
        """Plain values and arrays."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        return cls(**state)


@dataclass(frozen=True)
class KenwardRoger(Satterthwaite):
    """Satterthwaite's parts under the expected information, with an inflated covariance."""

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        """Add the error that estimating Ψ causes in β, and as much again for the plug-in's bias."""
        return cls._from_expected(fit, inflation=2)

    def joint(self, weights: Floats) -> tuple[float, float]:
        """The factor on F and its denominator df that match two moments, as in the 1997 paper."""
        m = len(weights)
        basis = np.linalg.qr(weights.T)[0][: self.slopes.shape[1]]
        changes = basis.T @ self.slopes @ basis + self.scale_slopes[:, None, None] * np.eye(m)
        a1 = np.square(changes.trace(axis1=1, axis2=2)).sum() + 2 * m * m / self.n_free
        a2 = np.square(changes).sum() + 2 * m / self.n_free
        g = ((m + 1) * a1 - (m + 4) * a2) / ((m + 2) * a2)
        with np.errstate(divide="ignore", invalid="ignore"):
            b = (a1 + 6 * a2) / (2 * m) / (3 * m + 2 * (1 - g))
            ratio = ((1 - a2 / m) / (1 - (m - g) * b)) ** 2 * (1 + g * b) / (1 - (m + 2 - g) * b)
            df = 4 + (m + 2) / (ratio - 1)
            factor = df * (1 - a2 / m) / (df - 2)
        # Near 2 degrees of freedom F has no mean, so there are no moments to match.
        if not (2.01 < df < np.inf and factor > 0):
            return super().joint(weights)
        return float(factor), float(df)
