"""Eliminate crossed factors: the chain of nested ones by blocks, the rest as one dense matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack, null_space, solve_triangular

from hierreg.arrays import Floats, Ints
from hierreg.solver.crossed_scores import CrossedScores
from hierreg.solver.entries import Frame
from hierreg.solver.kernels import invert_triangle, sweep, triangle
from hierreg.solver.nested import Level, Nested
from hierreg.solver.prior import Prior
from hierreg.solver.reduction import Reduced
from hierreg.solver.sparse_products import cross_product
from hierreg.solver.threads import all_blas_threads

# A zero standard deviation is raised to this, so that u still holds the direction's score.
_TINY = 1e-40
# A Cholesky pivot this much smaller than its diagonal entry has lost too many digits.
_CANCELLED = 1e-6
# The most that a group's sum of squares may exceed its penalty by.
_MAX_STIFFNESS = 1e16


@dataclass(frozen=True)
class CellRows:
    """The m rows of the cells that are not zero.

    Attributes
    ----------
    values : (m, c) array
    codes : tuple of (m,) arrays
        Each row's group in each factor, in the order of elimination.
    innermost : (v, v, G) array
        The varying columns, reduced to the groups of the first factor.
    remainder : (c, c) array
    """

    values: Floats
    codes: tuple[Ints, ...]
    innermost: Floats
    remainder: Floats

    @classmethod
    def from_reduced(cls, reduced: Reduced, order: Sequence[int]) -> CellRows:
        """List the rows, without those that are rounding error in cells of few rows."""
        v, first = reduced.base.n_varying, order[0]
        floor = 1e-15 * np.linalg.norm(reduced.pooled, axis=0) / np.sqrt(reduced.nobs)
        cell, row = np.nonzero((np.abs(reduced.cells) > floor[:, None, None]).any(axis=0).T)
        values = np.ascontiguousarray(reduced.cells[:, row, cell].T)
        codes = tuple(reduced.codes[k].take(cell) for k in order)
        work = values[:, :v].T.copy()[:, None]
        innermost = sweep(work, [0.0] * v, codes[0], reduced.n_groups[first])
        return cls(values, codes, innermost, reduced.remainder)

    def design(
        self, first: int, levels: Sequence[Level], roots: Sequence[Floats]
    ) -> sparse.csr_array:
        """Return Z times the roots, for consecutive factors. Columns run by term, then group."""
        values, indices, size = [], [], 0
        for codes, level, root in zip(self.codes[first:], levels, roots, strict=False):
            values.append(self.values[:, : len(level.columns)] @ (level.columns @ root))
            indices.append(codes[:, None] + (size + level.n_groups * np.arange(len(root))))
            size += level.n_groups * len(root)
        data = np.concatenate(values, axis=1)
        starts = np.arange(0, data.size + 1, data.shape[1])
        parts = data.ravel(), np.concatenate(indices, axis=1).ravel(), starts
        return sparse.csr_array(parts, shape=(len(data), size))


class Crossed:
    """The factorisation for a chain of nested factors and others that cross it.

    With the chain eliminated, the other factors' d coefficients have a dense Schur complement.
    It comes from cross-products, so whatever must be accurate is recomputed from residuals.

    Parameters
    ----------
    rows : CellRows
    levels, priors, whiteners
        One for each factor, the `n_chain` nested ones first.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the Schur complement is not positive definite to working precision.
    """

    def __init__(
        self,
        rows: CellRows,
        levels: Sequence[Level],
        priors: Sequence[Prior],
        whiteners: Sequence[Floats],
        n_chain: int,
    ) -> None:
        self.rows, self.levels, self.n_chain = rows, levels, n_chain
        self.priors: list[Prior] = []
        self.roots: list[Floats] = []
        self.inverse_roots: list[Floats] = []
        for prior, whitener in zip(priors, whiteners, strict=True):
            axes, lengths = prior.principal_axes(whitener)
            self.roots.append(axes * lengths * prior.root.any(axis=1, keepdims=True))
            lengths = np.maximum(lengths, _TINY)
            self.priors.append(Prior(axes * lengths, prior.flat))
            self.inverse_roots.append(np.linalg.inv(axes) / lengths[:, None])
        roots = [prior.root for prior in self.priors]
        self.starts = np.cumsum([0] + [level.n_groups * level.columns.shape[1] for level in levels])
        self.split = int(self.starts[n_chain])
        self.penalised = np.concatenate(
            [np.repeat(1.0 - p.flat, lv.n_groups) for p, lv in zip(priors, levels, strict=True)]
        )
        no_rows = np.zeros((0, len(rows.innermost)))
        self.chain = Nested(rows.innermost, no_rows, levels[:n_chain], self.priors[:n_chain])
        self._n_chain_flat = self.chain.flat_rank() if any(p.flat.any() for p in priors) else 0
        self._chain_design = rows.design(0, levels[:n_chain], roots[:n_chain])
        self._dense_design = rows.design(n_chain, levels[n_chain:], roots[n_chain:])
        designs = self._chain_design, self._dense_design
        sizes = np.concatenate([np.bincount(z.indices, z.data**2, z.shape[1]) for z in designs])
        if (sizes * self.penalised).max() > _MAX_STIFFNESS:
            raise np.linalg.LinAlgError("a penalty is below the cross-products' rounding error")
        self.stiff = bool(sizes.max() > 1 / _CANCELLED)
        self._chain_factor = self.chain.inverse_factor()
        dense_rows = self._dense_design.T.tocsr()
        self._coupling = (dense_rows @ self._chain_design @ self._chain_factor).T.tocsr()

        # The one d × d array, which becomes the Schur complement and then its factor.
        schur = cross_product(self._coupling, self._coupling)
        schur *= -1
        own = (dense_rows @ self._dense_design).tocoo()
        schur[own.row, own.col] += own.data
        self._own_sizes = sizes[self.split :] + self.penalised[self.split :]
        self._weak = np.flatnonzero(self._own_sizes < 1.000001)
        self._weak_rows = schur[self._weak]
        self._pins, self._shifts = self._find_free_shifts(schur.diagonal())
        if len(self._pins):
            schur += self._pins.T @ self._pins
        schur[np.diag_indices_from(schur)] += self.penalised[self.split :]
        with all_blas_threads():
            self.factor, failed = lapack.dpotrf(schur.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the crossed factors' block is not positive definite")
        self.stiff |= self._restore_pivots()
        self.logdet = self.chain.logdet + 2 * float(np.log(self.factor.diagonal()).sum())

    def _find_free_shifts(self, sizes: Floats) -> tuple[Floats, Floats]:
        """Find the terms that are flat in two factors, so that one can gain what the other loses.

        Returns rows (s, d) that pin each such shift, on the scale of the (d,) `sizes`, and
        the shifts themselves (all u, s).
        """
        shifts = np.zeros((self.starts[-1], 0))
        earlier: list[int] = []
        pins = []
        for k, prior in enumerate(self.priors):
            if not prior.flat.any():
                continue
            spans = [self.levels[j].columns @ self.priors[j].root for j in [*earlier, k]]
            flat = np.concatenate([self.priors[j].flat for j in [*earlier, k]])
            found = null_space(np.concatenate(spans, axis=1)[:, flat])
            new = np.linalg.svd(found[-int(prior.flat.sum()) :])
            found = found @ new[2][: int((new[1] > 1e-10).sum())].T
            earlier.append(k)
            for direction in found.T if k >= self.n_chain else ():
                by_term = np.zeros(len(flat))
                by_term[flat] = direction
                shift = np.zeros(self.starts[-1])
                for j in earlier:
                    terms, by_term = np.split(by_term, [len(self.priors[j].root)])
                    place = slice(self.starts[j], self.starts[j + 1])
                    shift[place] = np.repeat(terms, self.levels[j].n_groups)
                pin = np.zeros_like(shift)
                pin[place] = shift[place] / np.linalg.norm(shift[place])
                pin *= np.sqrt(pin[self.split :] ** 2 @ sizes)
                pins.append(pin[self.split :])
                shifts = np.column_stack([shifts, shift])
        return np.reshape(pins, (len(pins), len(sizes))), shifts

    def _restore_pivots(self) -> bool:
        """Recompute from rows the few pivots that cancelled, as under very large variances."""
        cancelled = np.flatnonzero(self.factor.diagonal() ** 2 < _CANCELLED * self._own_sizes)
        for piece in np.array_split(cancelled, 1 + len(cancelled) // 32):
            if not len(piece):
                return False
            unit = np.zeros((len(self.factor), len(piece)))
            unit[piece, np.arange(len(piece))] = 1
            dense = solve_triangular(self.factor, unit, check_finite=False)
            u = np.concatenate([self.response @ dense, dense])
            # These columns of the stacked system would be orthonormal if nothing had cancelled.
            correction = triangle([self._fitted(u).T, u.T * self.penalised, (self._pins @ dense).T])
            correction *= np.where(correction.diagonal() < 0, -1, 1)[:, None]
            self.factor[piece] = correction @ self.factor[piece]
            if (self.factor.diagonal()[piece] ** 2 <= 1e-20 * self._own_sizes[piece]).any():
                raise np.linalg.LinAlgError("the crossed factors' block is singular")
        return True

    @cached_property
    def response(self) -> sparse.csr_array:
        """(chain's u, d): how the chain's best u moves with the dense block's u."""
        return -(self._chain_factor @ self._coupling)

    @cached_property
    def dense_root(self) -> Floats:
        """(d, d): an upper triangular D with DD' the inverse of the Schur complement."""
        with all_blas_threads():
            return invert_triangle(self.factor)

    @cached_property
    def dense_covariance(self) -> Floats:
        """(d, d): the lower triangle of the inverse of the Schur complement; the rest is zero."""
        with all_blas_threads():
            return np.asarray(lapack.dpotri(self.factor)[0].T)

    @cached_property
    def explained(self) -> Floats:
        """(d,): the diagonal of I - Cov(u | β)/σ² in the dense block."""
        covariance, weak = self.dense_covariance, self._weak
        diagonal = 1 - covariance.diagonal()
        # One minus a variance near one cancels; the same number as a product does not.
        products = np.einsum("ij,ij->i", covariance[weak] + covariance[:, weak].T, self._weak_rows)
        diagonal[weak] = products - covariance[weak, weak] * self._weak_rows[range(len(weak)), weak]
        return diagonal

    def dense_places(self, k: int) -> Ints:
        """(q, G): where in the dense block factor k's u are."""
        places = np.arange(self.starts[k], self.starts[k + 1]) - self.split
        return places.reshape(-1, self.levels[k].n_groups)

    def _fitted(self, u: Floats) -> Floats:
        chain, dense = u[: self.split], u[self.split :]
        return np.asarray(self._chain_design @ chain + self._dense_design @ dense)

    def whiten(self, targets: Floats) -> tuple[Floats, Floats]:
        """Fit the deviations to (m, k) targets; return u (all u, k) and the residuals (m, k)."""
        u, residuals = np.zeros((self.starts[-1], targets.shape[1])), targets
        for _ in range(4 if self.stiff else 1):
            pull = self.penalised[:, None] * u
            chain = self._chain_factor.T @ (self._chain_design.T @ residuals - pull[: self.split])
            right = self._dense_design.T @ residuals - pull[self.split :] - self._coupling.T @ chain
            dense = cho_solve((self.factor, False), right, check_finite=False)
            step = np.concatenate([self._chain_factor @ (chain - self._coupling @ dense), dense])
            u, residuals = u + step, residuals - self._fitted(step)
        return u, residuals

    @cached_property
    def _base_fit(self) -> tuple[Floats, Floats]:
        u, residuals = self.whiten(self.rows.values)
        return u, triangle([residuals.T, u.T * self.penalised, self.rows.remainder.T])

    @property
    def triangle(self) -> Floats:
        """(c, c): the triangular factor of C'V⁻¹C, for the base columns C."""
        return self._base_fit[1]

    def solve(self, targets: Floats) -> list[Floats]:
        """Fit the deviations alone to (c, m) combinations of columns; each factor's u (m, q, G)."""
        return self._by_factor(self._base_fit[0] @ targets)

    def _by_factor(self, u: Floats) -> list[Floats]:
        return [
            part.reshape(len(part), level.columns.shape[1], level.n_groups)
            for part, level in zip(
                np.split(u.T, self.starts[1:-1], axis=1), self.levels, strict=True
            )
        ]

    @property
    def free_shifts(self) -> list[Floats]:
        """Changes of flat u that cancel between factors, as (s, q, G) arrays."""
        return self._by_factor(self._shifts)

    def flat_rank(self) -> int:
        """Count the flat deviations that are not redundant."""
        n_dense = int((self.penalised[self.split :] == 0).sum())
        return self._n_chain_flat + n_dense - len(self._pins)

    def covariance_parts(self) -> tuple[sparse.csr_array, sparse.csr_array, Floats]:
        """Return Y, J and a dense D with Cov(u | β) = σ²(YY' + JDD'J')."""
        d = len(self.factor)
        local = sparse.vstack([self._chain_factor, sparse.csr_array((d, self.split))])
        reach = sparse.vstack([self.response, sparse.eye_array(d)])
        return sparse.csr_array(local), sparse.csr_array(reach), self.dense_root

    def scores(self, frames: Sequence[Frame], targets: Floats) -> CrossedScores:
        """Form the products with V⁻¹ that derivatives and degrees of freedom need."""
        return CrossedScores(self, list(frames), targets)
