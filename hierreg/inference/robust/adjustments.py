"""The corrections CR0 to CR3 of each cluster's residuals for their shrinkage by the fit.

In the notation of `cluster_products`, a cluster adds the score U'V⁻¹Ae to the sandwich. Under the
model e has the covariance B = V - UU'. CR0 and CR1 take A = I; CR3 takes A = VB⁻¹, which is the
jackknife; and CR2 takes the symmetric A with ABA = V, which makes the sandwich unbiased:

    A = (2/π) ∫₀^∞ (B + t²V⁻¹)⁻¹ dt = I + (2/π) ∫₀^∞ RU(I - U'RU)⁻¹U'R dt,    R = V(V² + t²)⁻¹.

So only matrices of order k are inverted, however many rows and groups a cluster has.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.inference.robust.cluster_products import ClusterBatch
from hierreg.inference.robust.cr2_elimination import ClusterLevel
from hierreg.inference.robust.stacks import SMALL, products, solve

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
    unseen : (k, ·) array
        Directions of β that rest on one cluster alone, and so leave no trace in its residuals.
    saturated : (·,) array
        The clusters that those directions rest on.
    variances : (d, d, J) array
    links : (d, d, J) array
        H = U'V⁻¹AU. The scores of clusters i and j have the covariance -HᵢHⱼ'.
    axes : (k, d, J) array or None
        The directions that `variances` and `links` are in; None for β's own k.
    """

    scores: Floats
    unseen: Floats
    saturated: Ints
    variances: Floats
    links: Floats
    axes: Floats | None

    def moments(self, weights: Floats, jointly: bool) -> tuple[Floats, Floats]:
        """The (m, m, J) covariances, or (m, J) variances, and (m, k, J) links of (m, k) weights."""
        own = weights[:, :, None]
        if self.axes is not None:
            own = products(own, self.axes.swapaxes(0, 1))
        spread, links = products(own, self.variances), products(own, self.links)
        variances = products(spread, own) if jointly else np.einsum("mdj,mdj->mj", spread, own)
        return variances, links if self.axes is None else products(links, self.axes)


def adjust(batch: ClusterBatch, cov_type: str) -> Adjusted:
    """Apply one of the corrections."""
    plain, power = batch.plain(), POWERS[cov_type]
    # These bounds sum to at most k, so few clusters need their eigenvalues.
    leverages = np.sqrt(np.einsum("abj,abj->j", plain[1:], plain[1:]))
    heavy = np.flatnonzero(leverages > 0.5)
    values, vectors = np.linalg.eigh(plain[1:, :, heavy].T)
    lone = values > 1 - _SATURATED
    saturated = lone.any(axis=1)
    leverages[heavy] = np.where(saturated, 0, values.max(axis=1, initial=0))
    # This keeps the saturated clusters invertible until their turn comes below.
    unit = np.ones(len(leverages))
    unit[heavy[saturated]] = 2

    adjusted: Floats
    if cov_type == "CR2":
        adjusted, variances = plain + _integral(batch, unit, leverages.max()), plain[1:].copy("K")
    elif cov_type == "CR3":
        adjusted = solve(_complement(unit, plain[1:]), plain)
        variances = adjusted[1:].copy("K")
    else:
        adjusted, variances = plain.copy("K"), plain[1:] - products(plain[1:], plain[1:])

    for place in np.flatnonzero(saturated):
        cluster, seen = heavy[place], ~lone[place]
        axes, shares = vectors[place][:, seen], values[place][seen]
        adjusted[..., cluster] = plain[..., cluster] @ (axes * (1 - shares) ** power) @ axes.T
        variances[..., cluster] = (axes * shares * (1 - shares) ** (1 + 2 * power)) @ axes.T

    scores = adjusted[0]
    if batch.axes is not None:
        scores = np.einsum("kdj,dj->kj", batch.axes, scores)
        vectors = batch.axes.transpose(2, 0, 1)[heavy] @ vectors
    unseen = vectors.swapaxes(1, 2)[lone].T
    return Adjusted(scores, unseen, heavy[saturated], variances, adjusted[1:], batch.axes)


def _complement(unit: Floats, matrices: Floats) -> Floats:
    """A (J,) `unit` times the identity, less (k, k, J) `matrices`."""
    complement = -matrices
    np.einsum("aaj->aj", complement)[:] += unit
    return complement


def _integral(batch: ClusterBatch, unit: Floats, leverage: float) -> Floats:
    """(1 + k, k, J): U'V⁻¹(A - I)C."""
    nodes, weights = _quadrature(leverage, 1 + batch.deviations.traces().max())
    level = batch.deviations.only_level
    if level is not None and batch.within.shape[1] > max(SMALL, len(level.penalised)):
        return _integral_of_few(batch.within, level, unit, nodes, weights)
    total = np.zeros_like(batch.within)
    for t, weight in zip(nodes, weights, strict=True):
        once, twice = batch.damped(t)
        total += products(solve(_complement(unit, once[1:]), once), weight * twice)
    return total


def _integral_of_few(
    within: Floats, level: ClusterLevel, unit: Floats, nodes: Floats, weights: Floats
) -> Floats:
    """`_integral` for clusters of one group, by inverses of order q rather than k.

    Let T stack orthogonal rows F with F'F = r'r on a. With s = 1/(1 + t²) and (q, q) blocks,

        U'RU = T'DT,  D = diag(sI, once);      U'(V² + t²)⁻¹U = T'ET,  E = diag(sI, twice).

    The integrand is then T'E((I - TT'D)⁻¹ - I)T, and TT' is diagonal but for a border of width q.
    Arrays here lead with the clusters, and then with the nodes.
    """
    values, axes = np.linalg.eigh(within[1:].T)
    lengths = np.sqrt(np.maximum(values, 1e-16 * values[:, -1:] + 1e-300))[:, :, None]
    axes, fitted = axes.swapaxes(1, 2), level.fitted.T
    of_e = axes @ within[0].T[:, :, None] / lengths
    rows = np.block([[of_e, lengths * axes], [fitted]])  # (J, k + q, 1 + k)
    (n, k), q = values.shape, fitted.shape[1]
    once, twice = _damped_blocks(level, nodes)

    border = fitted[..., 1:] @ rows[..., 1:].swapaxes(1, 2)  # (J, q, k + q)
    s = 1 / (1 + nodes[:, None] ** 2)
    gains = s / (unit[:, None, None] - s * values[:, None])  # (J, N, k)
    edge = np.zeros((n, len(nodes), q, k + q))
    np.multiply(gains[:, :, None], border[:, None, :, :k], out=edge[..., :k])
    edge[..., k:] = np.eye(q)
    corner = edge @ border[:, None].swapaxes(2, 3)
    right = np.linalg.inv(unit[:, None, None, None] * np.eye(q) - corner @ once) @ edge
    left = (weights[:, None, None] * once) @ edge
    left[..., k:] = weights[:, None, None] * twice

    shape = n, len(nodes) * q, k + q
    middle = left.reshape(shape).swapaxes(1, 2) @ right.reshape(shape)
    middle[:, range(k), range(k)] += weights @ (gains * s) * values
    middle[:, k:, k:] -= left[..., k:].sum(axis=1)
    total: Floats = (middle @ rows).swapaxes(1, 2) @ rows[..., 1:]
    return total.transpose(1, 2, 0)


def _damped_blocks(level: ClusterLevel, nodes: Floats) -> tuple[Floats, Floats]:
    """(J, N, q, q) each: the matrices between a' and a in the parts of `ClusterBatch.damped`."""
    q, _, n = level.gram.shape
    z, t = 1 + 1j * nodes, nodes[:, None, None]
    shifted = level.gram[..., None] + z * level.penalised[..., None]  # (q, q, J, N)
    scaled = np.broadcast_to(np.eye(q)[:, :, None, None] * (nodes**2 / z), shifted.shape)
    spread = solve(*(part.reshape(q, q, n * len(nodes)) for part in (shifted, scaled)))
    spread = np.ascontiguousarray(spread.T).reshape(n, len(nodes), q, q)
    return np.eye(q) + spread.real, -spread.imag / t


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
