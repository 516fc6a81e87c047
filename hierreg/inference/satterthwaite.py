"""Satterthwaite's degrees of freedom: how uncertain an estimated variance of β itself is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.fit import Fit
from hierreg.tuning.likelihood import Likelihood, LikelihoodSlope
from hierreg.tuning.newton import Iterate
from hierreg.tuning.space import BETA


@dataclass(frozen=True)
class Satterthwaite:
    """The sampling error of Cov(β) = σ²LL', split into independent parts of unit variance.

    Attributes
    ----------
    loadings : (p, ·) array
        L.
    slopes : (m, k, k) array
        How much each part changes the covariance of L's first k coordinates, which is I.
    scale_slopes : (m,) array
        How much each part changes log σ².
    n_free : float
        The degrees of freedom that σ² has given the penalties.
    """

    loadings: Floats
    slopes: Floats
    scale_slopes: Floats
    n_free: float

    @classmethod
    def from_fit(cls, fit: Fit) -> Satterthwaite:
        """Differentiate at the optimum. All but likelihood estimates of Λ_δ count as known."""
        components = fit.specification.components
        if fit.method not in ("reml", "ml") or all(c.block == BETA for c in components):
            df_resid = fit.coefficients.nobs - fit.freedom.total
            return cls(fit.beta_loadings, np.zeros((0, 0, 0)), np.zeros(0), df_resid)
        solved = fit.solved("Satterthwaite's approximation")
        end = Iterate(solved.space, Likelihood(fit.method == "reml"), solved.point, solved.solution)
        slope = end.slope
        assert isinstance(slope, LikelihoodSlope)
        n_entries = len(slope.couplings)
        kept = end.chart.selector[:, :n_entries].any(axis=1)
        curvatures, vectors = np.linalg.eigh(end.hessian(exact=True)[np.ix_(kept, kept)])
        curved = curvatures > 1e-9 * max(1, curvatures[-1])
        # The estimates' covariance is twice the inverse Hessian of the deviance.
        parts = (vectors[:, curved] * np.sqrt(2 / curvatures[curved])).T @ end.chart.jacobian[kept]
        slopes = np.tensordot(parts[:, :n_entries], slope.couplings[:, 1:, 1:], axes=1)
        return cls(fit.beta_loadings, slopes, -parts @ slope.misfit / slope.n_free, slope.n_free)

    def df(self, contrasts: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, p) contrasts."""
        weights = contrasts @ self.loadings
        variances = np.square(weights).sum(axis=1)
        weights = weights[:, : self.slopes.shape[1]]
        changes = ((weights @ self.slopes) * weights).sum(axis=2) / (variances + (variances == 0))
        spread = np.square(changes + self.scale_slopes[:, None]).sum(axis=0)
        return np.asarray(self.n_free / (1 + self.n_free * spread / 2))
