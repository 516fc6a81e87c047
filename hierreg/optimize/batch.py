"""Newton's method on many small one-factor data sets at once.

A refit of a few dozen groups is nearly all call overhead. Here B data sets share each call. The
parameters, principal axes and Newton moves are those of the main search, and the derivatives are
those of `LikelihoodDerivatives` with an axis for the data sets. Unlike the main search, a step is
linear in the covariance factor. A data set that does not converge here is left to the main search.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from hierreg.arrays import Bools, Floats, Ints
from hierreg.optimize.newton import BACKTRACK, newton_moves
from hierreg.optimize.parameters import BETA, ParameterSpace, Theta
from hierreg.pls.kernels import combine, forward_substitute, grouped_qr, inner, invert_triangular
from hierreg.pls.reduction import Reduced

# Past this many numbers per data set, arithmetic outweighs the overhead.
_MAX_SIZE = 12_000
_MAX_STEPS = 40
# No last step follows as in the main search, so the predicted fall must be as small as after one.
_SHORTFALL = 1e-11
# A standard deviation this small beside the groups' sampling error is zero.
_ZERO = 1e-4
# An optimum with fewer residual degrees of freedom may be one at σ² = 0.
_LEAST_RESIDUAL_DF = 1.0


@dataclass(frozen=True)
class Optima:
    """The fits of B data sets; only those that `converged` mean anything.

    Attributes
    ----------
    beta, beta_errors : (B, p) array
        The fixed effects, and their standard errors over σ.
    cov_factors : (B, q, q) array
        The relative covariance factors, in the user's units.
    scale, deviance : (B,) array
        The deviance is without the weights' constant.
    converged : (B,) bool array
        False too at an optimum with next to no noise, which the main search must judge.
    """

    beta: Floats
    beta_errors: Floats
    cov_factors: Floats
    scale: Floats
    deviance: Floats
    converged: Bools


def suits(space: ParameterSpace) -> bool:
    """Whether the problem is small, has one factor with Ψ wholly estimated, and no ridge on β."""
    reduced, q = space.system.reduced, len(space.given[0].cov_factor)
    return (
        len(reduced.codes) == 1
        and bool(space.components)
        and all(c.block != BETA for c in space.components)
        and not (space.given[0].cov_factor.any() or space.given[BETA].proper_cov_factor.any())
        and not (space.collinear or space.has_wishart_prior)
        and (len(reduced.cells) + 2 * q) * reduced.cells[0].size <= _MAX_SIZE
        and q <= 6
    )


class BatchedSearch:
    """B data sets with the same number of groups, and the `space` of the one that they resemble.

    A data set's θ is one (s, s) matrix, with the components' factors along its diagonal.
    """

    def __init__(self, space: ParameterSpace, restricted: bool, data: Sequence[Reduced]) -> None:
        self._space, self._restricted = space, restricted
        system, flat = space.system, space.flat
        targets = np.column_stack([flat.columns, flat.response])
        whitener = system.whiteners[0]
        cells = np.stack([reduced.cells for reduced in data], axis=2)
        self._z = combine(system.columns[0] @ invert_triangular(whitener), cells)
        self._targets = combine(targets, cells)  # (m, v, B, G), as z is (q, v, B, G)
        self._remainder = combine(targets, np.array([reduced.remainder for reduced in data]).T)
        self._n_free = np.array([r.nobs for r in data]) - restricted * len(flat.columns.T)

        self._rows, self._columns, _ = space.parameter_layout
        # The factor's covariance factor is linear in θ, so unit matrices give the whole map.
        s = space.axis_slices[-1].stop
        units = np.eye(s * s).reshape(-1, s, s)
        cov_factors = [
            space.priors([unit[p, p] for p in space.axis_slices])[0].cov_factor for unit in units
        ]
        self._to_user = np.array(cov_factors)
        self._to_whitened = whitener @ self._to_user

    def descend(self, start: Theta) -> Optima:
        """Descend from one θ for all, halting each data set as it converges."""
        n = len(self._n_free)
        thetas = np.repeat(block_diag(*start)[None], n, axis=0)
        steps, deviance = np.zeros_like(thetas), np.full(n, np.inf)
        r_factors = np.repeat(np.eye(len(self._targets))[None], n, axis=0)
        converged, residual_df = np.zeros(n, dtype=bool), np.zeros(n)
        active: Ints = np.arange(n)
        for _ in range(_MAX_STEPS):
            trials, changes = self._local_coords(thetas[active] + steps[active])
            # A resample may have collinear columns; its numbers are then not finite, and unused.
            with np.errstate(all="ignore"):
                values, factors, df, gradient, hessian = self._evaluate(active, trials, changes)
            usable = np.isfinite(values) & np.isfinite(hessian).all(axis=(1, 2))
            fell = usable & (values < deviance[active] + 1e-13 * (np.abs(values) + 1))
            curvatures, vectors = np.linalg.eigh(hessian[fell])
            along_vectors = np.einsum("bij,bi->bj", vectors, gradient[fell])
            moves, shortfall = newton_moves(along_vectors, curvatures, radius=1)
            moves = np.einsum("bij,bj->bi", vectors, moves)
            moved = active[fell]
            thetas[moved], deviance[moved] = trials[fell], values[fell]
            residual_df[moved] = df[fell]
            r_factors[moved], converged[moved] = factors[fell], shortfall < _SHORTFALL
            steps[active] *= BACKTRACK
            steps[moved] = np.einsum("bi,bist->bst", moves, changes[fell])
            active = active[usable & ~converged[active]]
            if not len(active):
                break
        flat = self._space.flat
        coordinates = np.linalg.solve(r_factors[:, :-1, :-1], r_factors[:, :-1, -1:])[..., 0]
        loadings = flat.directions @ np.linalg.inv(r_factors[:, :-1, :-1])
        return Optima(
            beta=flat.origin + coordinates @ flat.directions.T,
            beta_errors=np.linalg.norm(loadings, axis=2),
            cov_factors=_cov_factors(self._local_coords(thetas, _ZERO)[0], self._to_user),
            scale=r_factors[:, -1, -1] ** 2 / self._n_free,
            deviance=deviance,
            converged=converged & (residual_df > _LEAST_RESIDUAL_DF),
        )

    def _local_coords(self, thetas: Floats, zero: float = 0.0) -> tuple[Floats, Floats]:
        """Turn (B, s, s) values of θ to their principal axes, as `LocalCoordinates` does.

        Returns them, and their (B, n_parameters, s, s) change with each parameter.
        """
        rotations, sizes = np.zeros_like(thetas), np.zeros(thetas.shape[:2])
        for p in self._space.axis_slices:
            rotations[:, p, p], sizes[:, p], _ = np.linalg.svd(thetas[:, p, p])
        axes = (rotations * np.hypot(1, sizes)[:, None])[:, :, self._rows].swapaxes(1, 2)
        changes = axes[..., None] * np.eye(thetas.shape[1])[self._columns, None]
        return rotations * (sizes * (sizes > zero))[:, None], changes

    def _evaluate(
        self, active: Ints, thetas: Floats, changes: Floats
    ) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """The (B,) deviances, β's (B, m, m) R factors, the residual df, gradients and Hessians."""
        z, targets = self._z.take(active, axis=2), self._targets.take(active, axis=2)
        (q, v, n, n_groups), m, n_free = z.shape, len(targets), self._n_free[active]
        cov_factors = _cov_factors(thetas, self._to_whitened)
        scaled = np.einsum("arbg,bau->urbg", z, cov_factors)
        work = np.concatenate([scaled, z, targets]).reshape(2 * q + m, v, -1)
        pivots = grouped_qr(work, [1.0] * q).diagonal()
        z, targets = work[q : 2 * q], work[2 * q :]
        rows = targets.reshape(m, v, n, n_groups).swapaxes(2, 3).reshape(m, -1, n)
        factors = grouped_qr(
            np.concatenate([rows, self._remainder[..., active]], axis=1), [0.0] * m
        )

        # β's columns are orthonormal in the original data, so a tiny pivot shows collinearity.
        sizes = np.where(factors.diagonal() > [*[1e-6] * (m - 1), 0], factors.diagonal(), np.nan)
        values = 2 * np.log(pivots).reshape(n, -1).sum(axis=1)
        values += n_free * (1 + np.log(2 * np.pi * sizes[:, -1] ** 2 / n_free))
        values += self._restricted * (2 * np.log(sizes[:, :-1]).sum(1) + self._space.flat.logdet)

        loadings = inner(z, targets).reshape(q, m, n, n_groups)
        forward_substitute(factors[..., None], loadings)
        loadings[:, -1] *= np.sqrt(n_free)[:, None]
        own = inner(z, z).reshape(q, q, n, n_groups)
        by_entries, misfit, curvature = self._derivatives(own, loadings)
        curvature -= misfit[:, :, None] * misfit[:, None] / n_free[:, None, None]
        # tr(Ψ misfit) is n_free times the penalty's share of the penalised RSS.
        covariances = (cov_factors @ cov_factors.swapaxes(1, 2)).reshape(n, -1)
        residual_df = n_free - np.einsum("be,be->b", covariances, misfit)

        changes = _cov_factors(changes, self._to_whitened)
        halves = changes @ cov_factors.swapaxes(1, 2)[:, None]
        jacobian = (halves + halves.swapaxes(2, 3)).reshape(n, -1, q * q)
        weighted = (by_entries.reshape(n, 1, q, q) @ changes).reshape(jacobian.shape)
        second_order = 2 * weighted @ changes.reshape(jacobian.shape).swapaxes(1, 2)
        hessian = jacobian @ curvature @ jacobian.swapaxes(1, 2) + second_order
        gradient = np.einsum("bie,be->bi", jacobian, by_entries)
        return values, factors.T, residual_df, gradient, hessian

    def _derivatives(self, own: Floats, loadings: Floats) -> tuple[Floats, Floats, Floats]:
        """From (q, q, B, G) Z'V⁻¹Z and (q, m, B, G) Z'V⁻¹C, with the residual last in C.

        Returns, over Ψ's q² entries, the gradient, its part from the residual, and the Hessian at
        a fixed σ².
        """
        q, m, n, _ = loadings.shape
        traced = loadings if self._restricted else loadings[:, -1:]
        explained = np.einsum("ajbg,cjbg->acbg", traced, traced)
        gradient = (own - explained).sum(axis=3).reshape(q * q, n).T
        curvature = _pair_sums(own, 2 * explained - own).reshape(n, q * q, q * q)
        couplings = _pair_sums(loadings, loadings).reshape(n, q * q, m, m)
        with_residual = couplings[:, :, -1, :-1]
        curvature -= 2 * with_residual @ with_residual.swapaxes(1, 2)
        if self._restricted:
            within_beta = couplings[:, :, :-1, :-1].reshape(n, q * q, -1)
            curvature -= within_beta @ within_beta.swapaxes(1, 2)
        return gradient, couplings[:, :, -1, -1], curvature


def _cov_factors(thetas: Floats, images: Floats) -> Floats:
    """Map (..., s, s) values of θ to (..., q, q) factors, given each entry's (s², q, q) image."""
    return np.tensordot(thetas.reshape(*thetas.shape[:-2], -1), images, axes=1)


def _pair_sums(left: Floats, right: Floats) -> Floats:
    """Sum left[a, c]·right[b, d] over groups: two (q, m, B, G) give (B, q, q, m, m)."""
    q, m, n, n_groups = left.shape
    left, right = (part.reshape(-1, n, n_groups).swapaxes(0, 1) for part in (left, right))
    return (left @ right.swapaxes(1, 2)).reshape(n, q, m, q, m).swapaxes(2, 3)
