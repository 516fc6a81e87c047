"""The corrections CR0 to CR3 of each cluster's residuals for their shrinkage by the fit.

In the notation of `cluster_products`, a cluster adds the score U'V⁻¹Ae to the sandwich. Under the
model e has the covariance B = V - UU'. CR0 and CR1 take A = I; CR3 takes A = VB⁻¹, which is the
jackknife; and CR2 takes the symmetric A with ABA = V, which makes the sandwich unbiased:

    A = (2/π) ∫₀^∞ (B + t²V⁻¹)⁻¹ dt = I + (2/π) ∫₀^∞ RU(I - U'RU)⁻¹U'R dt,    R = V(V² + t²)⁻¹.

So only matrices of order k are inverted, however many rows and groups a cluster has.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from hierreg.arrays import Floats
from hierreg.inference.cluster_products import Batch
from hierreg.inference.stacks import products, solve

# Where U and V commute, the adjustment is this power of I - U'V⁻¹U.
POWERS = {"CR0": 0.0, "CR1": 0.0, "CR2": -0.5, "CR3": -1.0}
# A leverage this close to one is one.
_SATURATED = 1e-9
# The relative error that the integral may leave in a score.
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Adjusted:
    """The adjusted scores of J clusters, and their moments under the model in units of σ².

    Attributes
    ----------
    scores : (k, J) array
    variances : (k, k, J) array
    links : (k, k, J) array
        H = U'V⁻¹AU. The scores of clusters i and j have the covariance -HᵢHⱼ'.
    unseen : (k, ·) array
        Directions of β that rest on one cluster alone, and so leave no trace in its residuals.
    """

    scores: Floats
    variances: Floats
    links: Floats
    unseen: Floats


def adjust(batch: Batch, cov_type: str) -> Adjusted:
    """Apply one of the corrections."""
    plain, power = batch.plain(), POWERS[cov_type]
    k, leverages = plain.shape[1], plain[1:].trace()
    # The traces sum to at most k, so few clusters need their eigenvalues.
    heavy = np.flatnonzero(leverages > 0.5)
    values, vectors = np.linalg.eigh(plain[1:, :, heavy].T)
    lone = values > 1 - _SATURATED
    saturated = lone.any(axis=1)
    leverages[heavy] = np.where(saturated, 0, values.max(axis=1, initial=0))
    # This keeps the saturated clusters invertible until their turn comes below.
    unit = np.empty_like(plain[1:])
    unit[:] = np.eye(k)[:, :, None]
    unit[..., heavy[saturated]] *= 2

    adjusted: Floats
    if cov_type == "CR2":
        adjusted = plain + _integral(batch, unit, float(leverages.max()))
        variances = plain[1:].copy("K")
    elif cov_type == "CR3":
        adjusted = solve(unit - plain[1:], plain)
        variances = adjusted[1:].copy("K")
    else:
        adjusted, variances = plain.copy("K"), plain[1:] - products(plain[1:], plain[1:])

    for place in np.flatnonzero(saturated):
        cluster, seen = heavy[place], ~lone[place]
        axes, shares = vectors[place][:, seen], values[place][seen]
        adjusted[..., cluster] = plain[..., cluster] @ (axes * (1 - shares) ** power) @ axes.T
        variances[..., cluster] = (axes * shares * (1 - shares) ** (1 + 2 * power)) @ axes.T
    return Adjusted(adjusted[0], variances, adjusted[1:], vectors.swapaxes(1, 2)[lone].T)


def _integral(batch: Batch, unit: Floats, leverage: float) -> Floats:
    """(1 + k, k, J): U'V⁻¹(A - I)C."""
    nodes, weights = _quadrature(leverage, batch.largest)
    k, q = len(unit), batch.fitted.shape[1]
    if batch.codes is None and k > 2 * q + 6:
        return _integral_of_few(batch, unit[0, 0], nodes, weights)
    total = np.zeros_like(batch.within)
    for t, weight in zip(nodes, weights, strict=True):
        once, twice = batch.damped(t)
        total += products(solve(unit - once[1:], once), weight * twice)
    return total


def _integral_of_few(batch: Batch, unit: Floats, nodes: Floats, weights: Floats) -> Floats:
    """`_integral` where a cluster has few deviations beside k, by Woodbury's identity.

    In the eigenvectors of r'r, U'RU is diagonal plus a'·once, and U'(V² + t²)⁻¹U is that diagonal
    plus a'·twice. So each node inverts a matrix of order q. Arrays here lead with the clusters.
    """
    values, axes = np.linalg.eigh(batch.within[1:].T)
    fitted = batch.fitted.T[..., 1:] @ axes  # (J, q, k)
    within_e = batch.within[0].T[:, None] @ axes
    turned = replace(batch, fitted=np.concatenate([batch.fitted[:1], fitted.T]))
    n, q, k = fitted.shape
    diagonal, score, lefts, rights = np.zeros((n, 1, k)), np.zeros((n, 1, k)), [], []
    remainder = np.zeros_like(fitted)
    for t, weight in zip(nodes, weights, strict=True):
        once, twice = (part.T for part in turned.damped_fitted(t))
        once_e, once = once[..., :1].swapaxes(1, 2), once[..., 1:]
        own = values[:, None] / (1 + t * t)
        gain = 1 / (unit[:, None, None] - own)
        left = fitted * gain
        core = np.linalg.inv(np.eye(q) - once @ left.swapaxes(1, 2))
        # (I - U'RU)⁻¹U'(V² + t²)⁻¹U is the diagonal gain·own, plus left'right.
        right = core @ (once * (gain * own) + twice)
        of_e = within_e / (1 + t * t) + once_e @ fitted
        score += weight * (of_e * gain * own + of_e @ left.swapaxes(1, 2) @ right)
        diagonal += weight * gain * own * own
        lefts.append(left)
        rights.append(weight * right)
        remainder -= weight * twice
    left, right = np.concatenate([*lefts, fitted], 1), np.concatenate([*rights, remainder], 1)
    links = axes * diagonal + axes @ left.swapaxes(1, 2) @ right
    total: Floats = np.concatenate([score, links], axis=1) @ axes.swapaxes(1, 2)
    return total.transpose(1, 2, 0)


def _quadrature(leverage: float, largest: float) -> tuple[Floats, Floats]:
    """Nodes and weights for (2/π) ∫₀^∞ dt, with poles at ±it for √(1 - leverage) ≤ t ≤ `largest`.

    Under t ∝ sc(u), Jacobi's function, the integrand is periodic and its poles all lie at least π/2
    off the real line, so the midpoint rule errs by about exp(-π²/step).
    """
    from scipy.special import ellipj, ellipkm1

    digits = math.log(max(10 * leverage / _TOLERANCE, 100))
    lowest = math.sqrt(1 - leverage)
    ratio = lowest / largest
    length, depth = ellipkm1(ratio**2), ellipkm1(max(1 - ratio**2, 1e-16))
    n = math.ceil(digits * length / (2 * math.pi * depth))
    # The upper nodes mirror the lower, where `ellipj` is accurate however large V is.
    sn, cn, dn, _ = ellipj((np.arange((n + 1) // 2) + 0.5) * length / n, 1 - ratio**2)
    nodes = np.concatenate([lowest * sn / cn, largest * cn / sn])
    rates = np.concatenate([lowest * dn / cn**2, largest * dn / sn**2])
    return nodes[:n], rates[:n] * (2 / math.pi * length / n)
