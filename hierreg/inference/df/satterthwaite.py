"""Degrees of freedom for the model's own covariance of β: Satterthwaite's, Kenward and Roger's."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hierreg.arrays import Floats
from hierreg.inference.df.information import Information, VarianceErrors
from hierreg.inference.df.kenward_roger_bound import rough_inflation
from hierreg.inference.df.residual import has_known_penalties, noise_df
from hierreg.linear.fit import Fit
from hierreg.optimize.methods import LIKELIHOODS
from hierreg.optimize.parameters import BETA

# By default Kenward and Roger's method is used where it adds this share to a contrast's variance.
MATERIAL_INFLATION = 0.05
# Past this many crossed coefficients, the expected information costs about as much as the fit.
_LARGE_CROSSING = 200
_CORRECTION = "Kenward and Roger's correction"


def estimates_deviations(fit: Fit) -> bool:
    """Whether the penalty of some deviation was estimated."""
    return any(component.block != BETA for component in fit.specification.components)


@dataclass(frozen=True)
class Satterthwaite:
    """The model's covariance of β, and the degrees of freedom that its sampling error leaves.

    Attributes
    ----------
    slopes : (m, k, k) array
        How much each independent part of the error of Ψ̂ changes the covariance of the first k
        coordinates of `Fit.beta_loadings`, over σ².
    scale_slopes : (m,) array
        How much each part changes log σ².
    n_free : float
        The degrees of freedom that σ̂² has given the penalties.
    covariance : (K, K) array
        Of all K coordinates.
    """

    name: ClassVar[str] = "Satterthwaite"

    slopes: Floats
    scale_slopes: Floats
    n_free: float
    covariance: Floats

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        """Use the likelihood's curvature at its optimum, and elsewhere the expected curvature."""
        if not estimates_deviations(fit):
            return cls(np.zeros((0, 0, 0)), np.zeros(0), noise_df(fit), _model_covariance(fit))
        information = Information(fit.solved("Satterthwaite's approximation"), fit.method != "ml")
        if fit.method in LIKELIHOODS:
            return cls.from_errors(fit, information, information.observed())
        return cls.from_errors(fit, information, information.expected(hold_zeros=False))

    @classmethod
    def from_errors(cls, fit: Fit, information: Information, errors: VarianceErrors) -> Self:
        """Allow for the `errors` of the estimated variances too."""
        n_free = noise_df(fit) if has_known_penalties(fit) else information.n_free
        return cls(information.slopes(errors), errors.scale_slopes, n_free, _model_covariance(fit))

    @property
    def scale_df(self) -> float:
        """The degrees of freedom of σ̂²."""
        return float(1 / (1 / self.n_free + self.scale_slopes @ self.scale_slopes / 2))

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        relative = relative_forms(self.slopes, weights) + self.scale_slopes[:, None]
        spread = np.einsum("mn,mn->n", relative, relative)
        return np.asarray(self.n_free / (1 + self.n_free * spread / 2))

    def bulk_df(self, weights: Floats) -> Floats:
        """`df`, which is cheap for any number of contrasts."""
        return self.df(weights)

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

    name: ClassVar[str] = "Kenward-Roger"

    @classmethod
    def from_errors(cls, fit: Fit, information: Information, errors: VarianceErrors) -> Self:
        """Add Kackar and Harville's term to the covariance, and as much for the plug-in's bias."""
        plain = super().from_errors(fit, information, errors)
        term = information.kackar_harville(errors)
        plain.covariance[: len(term), : len(term)] += 2 * fit.scale * term
        return plain

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        """The method as published, in which variances that were estimated as zero vary too."""
        information = Information(fit.solved(_CORRECTION), restricted=True)
        return cls.from_errors(fit, information, information.expected(hold_zeros=False))

    @classmethod
    def if_material(cls, fit: Fit) -> Self | None:
        """The method with zero variances held as known, if it inflates some variance materially."""
        if rough_inflation(fit) < MATERIAL_INFLATION:
            return None
        solved = fit.solved(_CORRECTION)
        information = Information(solved, restricted=True)
        if solved.solution.system.n_dense > _LARGE_CROSSING:
            rough = cls.from_errors(fit, information, information.average())
            if not rough._inflates(fit.scale, MATERIAL_INFLATION / 2):
                return None
        found = cls.from_errors(fit, information, information.expected(hold_zeros=True))
        return found if found._inflates(fit.scale, MATERIAL_INFLATION) else None

    def _inflates(self, scale: float, share: float) -> bool:
        # The largest over all contrasts does not depend on how the predictors are coded.
        return bool(np.linalg.eigvalsh(self.covariance).max(initial=0) > (1 + share) * scale)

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


def _model_covariance(fit: Fit) -> Floats:
    return fit.scale * np.eye(fit.beta_loadings.shape[1])


def relative_forms(matrices: Floats, weights: Floats) -> Floats:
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
