"""Degrees of freedom for the model's own covariance of β: Satterthwaite's, Kenward and Roger's."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from hierreg.arrays import Floats
from hierreg.fitting.fit import Fit
from hierreg.inference.information import Sensitivity
from hierreg.tuning.methods import LIKELIHOODS
from hierreg.tuning.space import BETA


def estimates_deviations(fit: Fit) -> bool:
    """Whether the penalty of some deviation was estimated."""
    return any(component.block != BETA for component in fit.specification.components)


@dataclass(frozen=True)
class Satterthwaite(Sensitivity):
    """The model's covariance of β, and the degrees of freedom that its sampling error leaves.

    Attributes
    ----------
    covariance : (K, K) array
        In the coordinates of `Fit.beta_loadings`, of which `Sensitivity` has the first k.
    shift : (k, k) array
        Zero unless the degrees of freedom are to make up for it.
    """

    covariance: Floats

    @classmethod
    def from_fit(cls, fit: Fit, with_shift: bool) -> Self:
        """Use the likelihood's curvature at its optimum, and elsewhere the expected curvature."""
        covariance = fit.scale * np.eye(fit.beta_loadings.shape[1])
        if not estimates_deviations(fit):
            df_resid = fit.coefficients.nobs - fit.freedom.total
            return cls(np.zeros((0, 0, 0)), np.zeros(0), df_resid, np.zeros((0, 0)), covariance)
        solved = fit.solved("Satterthwaite's approximation")
        if fit.method in LIKELIHOODS:
            found = Sensitivity.observed(solved, fit.method == "reml", with_shift)
        else:
            found = Sensitivity.expected(solved)
        shift = found.shift * with_shift
        return cls(found.slopes, found.scale_slopes, found.n_free, shift, covariance)

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        relative = _relative(self.slopes, weights) + self.scale_slopes[:, None]
        spread = np.einsum("mn,mn->n", relative, relative)
        df = self.n_free / (1 + self.n_free * spread / 2)
        if not self.shift.any():
            return np.asarray(df)
        # Adding 0.8 s to 1/df widens a 95% interval as much as adding 2s to the variance does.
        lowered = df / (1 + 0.8 * df * self.material_shift(weights))
        return np.asarray(np.maximum(lowered, np.minimum(df, 1)))

    def material_shift(self, weights: Floats) -> Floats:
        """(n,): the share s that `shift` adds to the variances of contrasts, where it matters.

        Below 4% it costs less than a point of coverage and is left out; from 6% it counts in full.
        """
        share = np.maximum(_relative(self.shift[None], weights)[0], 0)
        return np.asarray(np.clip(3 * (share - 0.04), 0, share))

    bulk_df = df

    def joint(self, weights: Floats) -> tuple[float, float]:
        """The factor on F, and the denominator df that gives it the right mean (Fai, Cornelius)."""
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
    def from_reml(cls, fit: Fit) -> Self:
        """Add the shift to the covariance, and as much again for the plug-in's bias."""
        found = Sensitivity.expected(fit.solved("Kenward and Roger's correction"))
        k, covariance = len(found.shift), fit.scale * np.eye(fit.beta_loadings.shape[1])
        covariance[:k, :k] += 2 * fit.scale * found.shift
        return cls(found.slopes, found.scale_slopes, found.n_free, 0 * found.shift, covariance)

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


def _relative(matrices: Floats, weights: Floats) -> Floats:
    """(m, n): quadratic forms of (m, k, k) matrices in (n, K) contrasts, over their lengths²."""
    lengths, leading = np.einsum("nk,nk->n", weights, weights), weights.T[: matrices.shape[1]]
    m, k, _ = matrices.shape
    if k <= m:
        # The products of pairs are then the smaller array to go through.
        pairs = (leading[:, None] * leading).reshape(k * k, len(weights))
        forms = matrices.reshape(m, k * k) @ pairs
    else:
        forms = np.einsum("mkn,kn->mn", matrices @ leading, leading)
    forms *= 1 / (lengths + (lengths == 0))
    return np.asarray(forms)
