"""Factor W'W + D by blocks, where the diagonal D differs from one coefficient to the next.

D is given by its inverse roots, so that a root of 0 holds a coefficient still. As in a ridge fit,
the columns are multiplied by their roots and reflected against rows of the identity.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from hierreg.arrays import Bools, Floats, Ints
from hierreg.pls.kernels import (
    back_substitute,
    combine,
    forward_substitute,
    grouped_qr,
    inner,
    invert_triangular,
    pieces,
    pooled_r_factor,
    segment_sum,
)
from hierreg.pls.stacked import Stacked

# A column is independent if this share of its length is left after elimination.
_RANK_TOLERANCE = 1e-8
# The same for the squared lengths in the dense block, which comes from cross-products.
_DENSE_RANK_TOLERANCE = 1e-11
_MAX_CORRECTIONS = 20
_TERMS_AT_ONCE = 4
# With more than this share of the groups to redo, picking them out costs more than it saves.
_WORTH_PICKING = 0.4


class Basis:
    """A largest independent set `among` some (t,) columns.

    Attributes
    ----------
    kept : (t,) bool array
        Among crossed factors, these are stand-ins, and may be fewer than `rank`.
    rank : int
    """

    def __init__(self, stacked: Stacked, among: Bools) -> None:
        self._stacked = stacked
        self._roots = 1 / np.where(among & (stacked.norms > 0), stacked.norms, np.inf)
        # This much damping keeps the rounding error of a dependent column from explaining others.
        first = DampedChain(stacked).refactor(1e14 * self._roots)
        self.kept = first.pivots > 1e14 * _RANK_TOLERANCE
        self.rank = int(self.kept.sum())
        if isinstance(first, DampedCrossed):
            self.kept = self.factor.moving
            n_dropped = self.rank - int(self.kept.sum())
            self.rank += self._count_missed(n_dropped) - n_dropped

    def _count_missed(self, most: int) -> int:
        """The rank that cross-products lost, from what `factor` leaves of random combinations."""
        stacked, generator = self._stacked, np.random.default_rng(0)
        residuals, count = list[Floats](), 0
        while count < most and len(residuals) < count + 2:
            rows = stacked.times(self._roots * generator.standard_normal(len(self._roots)))
            for _ in range(3):
                rows -= stacked.times(self.factor.solve(stacked.transposed(rows)))
            residuals.append(rows)
            count = int(np.linalg.matrix_rank(np.array(residuals), _RANK_TOLERANCE))
        return count

    @cached_property
    def factor(self) -> Damped:
        """The factorisation of the kept columns, with no damping to speak of."""
        factor = DampedChain(self._stacked).refactor(1e20 * self._roots * self.kept)
        if isinstance(factor, DampedCrossed):
            factor.drop_redundant()
        return factor


class DampedChain:
    """The triangular factor R of the nested factors, innermost first, and the global block.

    It is kept from one set of roots to the next, and only the groups that they change are redone.

    Attributes
    ----------
    all_roots : (t,) array
        Those last factored, of which `roots` views each factor's.
    triangles, couplings : list of (q, q, G) and (c, q, G) arrays
        Each level's rows of R, in its own columns and in the base columns.
    inverse : (k, k) array
        The global block of R⁻¹, in the coefficients' own units.
    """

    def __init__(self, stacked: Stacked) -> None:
        self.stacked, system = stacked, stacked.system
        self.all_roots = np.full(stacked.starts[-1], np.nan)
        self.levels = (
            list(zip(system.hierarchy.chain, system.levels, strict=False)) if system else []
        )
        blocks, c = stacked.grouped[0], len(stacked.cells)
        shapes = [(level.columns.shape[1], level.n_groups) for _, level in self.levels]
        self.triangles = [np.empty((q, q, n_groups)) for q, n_groups in shapes]
        self.couplings = [np.empty((c, q, n_groups)) for q, n_groups in shapes]
        self._remainder = stacked.shared  # the rows left for the global block
        # (c, v, G): the innermost groups' rows, and what is left of them after each level.
        self._rows = [blocks, *(np.empty(blocks.shape) for _ in self.levels)]

    @property
    def moving(self) -> Bools:
        """(t,): the coefficients that are not held still."""
        return self.all_roots > 0

    def refactor(self, roots: Floats, leeway: float = 1) -> Damped:
        """Factor W'W + diag(roots)⁻², for (t,) roots. Any earlier result is no longer valid.

        A root within a factor of `leeway` of the last one stays as it was.
        """
        near = (roots < leeway * self.all_roots) & (self.all_roots < leeway * roots)
        roots = np.where(near, self.all_roots, roots)
        stacked, changed = self.stacked, self.stacked.split(roots != self.all_roots)[1]
        self.all_roots, (beta_roots, self.roots) = roots, stacked.split(roots)
        stale: Ints = np.zeros(0, dtype=np.intp)
        for position, (k, level) in enumerate(self.levels):
            is_stale = np.asarray(changed[k].any(axis=0))
            is_stale[stale] = True
            if len(stale := np.flatnonzero(is_stale)):
                self._eliminate(position, is_stale)
            stale = level.ancestors[0][stale] if level.ancestors else stale
        if len(stale):
            left_over = pooled_r_factor([self._rows[-1], stacked.grouped[1]]) @ stacked.exog
            ridge = stacked.shared[len(stacked.shared) - stacked.n_ridge :]
            self._remainder = np.concatenate([left_over, ridge])
        self._factor_global(beta_roots)
        crossed = stacked.system.hierarchy.crossed if stacked.system else ()
        crossed = tuple(k for k in crossed if self.roots[k].any())
        return DampedCrossed(self, crossed) if crossed else self

    def _factor_global(self, roots: Floats) -> None:
        self._global = moving = np.flatnonzero(roots)
        rows = self._remainder[:, moving] * roots[moving]
        self._factor = pooled_r_factor([rows.T, np.eye(len(moving))])
        self.inverse = np.zeros((len(roots), len(roots)))
        self.inverse[moving[:, None], moving] = roots[moving, None] * invert_triangular(
            self._factor
        )

    def _eliminate(self, position: int, stale: Bools) -> None:
        """Redo the (G,) `stale` groups of one level."""
        (k, level), innermost = self.levels[position], self.levels[0][1]
        # Of each innermost group, its group at this level.
        owners = innermost.ancestors[position - 1] if position else np.arange(len(stale))
        groups: Ints | slice = slice(None)
        below: Ints | slice = slice(None)
        if np.count_nonzero(stale) < _WORTH_PICKING * len(stale):
            groups, below = np.flatnonzero(stale), np.flatnonzero(stale[owners])
        rows, roots, owners = self._rows[position][..., below], self.roots[k], owners[below]
        q, v = len(roots), self.stacked.n_varying
        work = np.empty((q + len(rows), *rows.shape[1:]))
        work[q:] = rows
        work[:q] = combine(level.columns, work[q : q + v]) * roots.take(owners, axis=1)[:, None]
        if position:
            top = grouped_qr(work, [1.0] * q, owners, level.n_groups)[..., groups]
        else:
            top = _sweep_triangles(work, level.columns)
        self.triangles[position][..., groups] = top[:q]
        self.couplings[position][..., groups] = top[q:]
        self._rows[position + 1][..., below] = work[q:]

    @property
    def pivots(self) -> Floats:
        """(t,): the size of R's diagonal."""
        pivots = np.zeros(self.stacked.starts[-1])
        beta, deviations = self.stacked.split(pivots)
        beta[self._global] = np.abs(self._factor.diagonal())
        for (k, _), triangles in zip(self.levels, self.triangles, strict=True):
            deviations[k][:] = triangles.diagonal().T
        return pivots

    def solve(self, right: Floats) -> Floats:
        """(t,): (W'W + D)⁻¹right."""
        return self.backward(self.forward(right))

    def forward(self, right: Floats) -> Floats:
        """(t,): R'⁻¹right. The crossed factors' entries pass through."""
        half, v = right.copy(), self.stacked.n_varying
        beta, deviations = self.stacked.split(half)
        below: Floats | float = 0.0  # (v, G): what the descendants have explained
        for position, (k, level) in enumerate(self.levels):
            own = deviations[k]
            if position:
                own -= level.columns.T @ below
            own *= self.roots[k]
            forward_substitute(self.triangles[position], own[None])
            explained = np.einsum("cqg,qg->cg", self.couplings[position], own)
            beta -= explained.sum(axis=1) @ self.stacked.exog
            if level.ancestors:
                n_parents = self.levels[position + 1][1].n_groups
                below = segment_sum(explained[:v] + below, level.ancestors[0], n_parents)
        beta[:] = beta @ self.inverse
        return half

    def backward(self, half: Floats) -> Floats:
        """(t,): R⁻¹half, with zeros for the crossed factors."""
        step, v = np.zeros_like(half), self.stacked.n_varying
        (beta, deviations), (beta_half, halves) = map(self.stacked.split, (step, half))
        beta[:] = self.inverse @ beta_half
        common = (self.stacked.exog @ beta)[:, None]
        above = np.zeros((v, 1))  # (v, G): the ancestors' share, in base columns
        for position, (k, level) in reversed(list(enumerate(self.levels))):
            coupling = self.couplings[position]
            own = halves[k] - combine(common, coupling)
            if level.ancestors:
                above = above.take(level.ancestors[0], axis=1)
                own -= np.einsum("vqg,vg->qg", coupling[:v], above)
            deviations[k][:] = self.roots[k] * back_substitute(self.triangles[position], own)[0]
            if position:
                above = above + level.columns @ deviations[k]
        return step


def _sweep_triangles(work: Floats, columns: Floats) -> Floats:
    """Factor the (v, q) `columns` of triangles, whose first terms reach only their first rows."""
    q = columns.shape[1]
    top = np.zeros((len(work), q, work.shape[2]))
    for terms in pieces(q, _TERMS_AT_ONCE):
        depth = 1 + columns[:, : terms.stop].nonzero()[0].max(initial=0)
        ridge = [1.0] * (terms.stop - terms.start)
        top[terms.start :, terms] = grouped_qr(work[terms.start :, :depth], ridge)
    return top


class DampedCrossed:
    """A `DampedChain`, and the dense Schur complement of the d crossed coefficients that move.

    Each crossed group's columns are first made orthonormal, so that forming cross-products does
    not square the collinearity of a predictor far from zero.

    Attributes
    ----------
    moving : (t,) bool array
        As many coefficients as the factorisation has columns.
    pivots : (t,) array
        The chain's, and those of the crossed groups' own triangles.
    """

    def __init__(self, chain: DampedChain, crossed: tuple[int, ...]) -> None:
        from scipy import sparse

        from hierreg.pls.sparse_products import cross_product

        self._chain = chain
        self.stacked = stacked = chain.stacked
        size, v = stacked.starts[-1], stacked.n_varying
        self.pivots, self.moving = chain.pivots, chain.moving
        positions = stacked.split(np.arange(size))[1]

        def gather(entries: Sequence[tuple[Floats, int, int]]) -> sparse.csr_array:
            """Sum (q_a, q_b, cells) products into a (t, t) matrix, at factors a and b."""
            total = sparse.csr_array((size, size))
            for values, a, b in entries:
                places = (positions[k].take(stacked.codes[k], axis=1) for k in (a, b))
                rows, columns = np.broadcast_arrays(next(places)[:, None], next(places))
                kept = values != 0
                total += sparse.csr_array((values[kept], (rows[kept], columns[kept])), total.shape)
            return total

        self._whiteners, whitened = {}, {}
        couplings, to_beta = [], np.zeros((stacked.starts[0], size))
        for k in crossed:
            codes, roots, q = stacked.codes[k], chain.roots[k], len(chain.roots[k])
            own = combine(stacked.columns[k], stacked.cells[:v])
            work = own * roots.take(codes, axis=1)[:, None]
            triangles = grouped_qr(work, [1.0] * q, codes, stacked.n_groups[k])
            self.pivots[positions[k]] = triangles.diagonal().T
            unit = np.repeat(np.eye(q)[:, :, None], roots.shape[1], axis=2)
            self._whiteners[k] = back_substitute(triangles, unit) * roots  # (new, old, G)
            whitened[k] = np.einsum("abn,brn->arn", self._whiteners[k].take(codes, axis=2), own)
            # Forward substitution of each cell's share of W'(the whitened columns).
            products = inner(whitened[k], stacked.cells)
            for position, (j, level) in enumerate(chain.levels):
                groups = stacked.codes[j]
                half = level.columns.T @ products[:, :v] * chain.roots[j].take(groups, axis=1)
                forward_substitute(chain.triangles[position].take(groups, axis=2), half)
                products -= inner(half, chain.couplings[position].take(groups, axis=2))
                couplings.append((half.swapaxes(0, 1), j, k))
            sums = segment_sum(products, codes, stacked.n_groups[k]).swapaxes(0, 1)
            to_beta[:, positions[k]] = combine(stacked.exog @ chain.inverse, sums)

        self._dense = moving = np.concatenate([positions[k][chain.roots[k] > 0] for k in crossed])
        self._coupling, self._to_beta = gather(couplings)[:, moving], to_beta[:, moving]
        pairs = [(a, b) for a in crossed for b in crossed if a != b]
        gram = gather([(inner(whitened[a], whitened[b]), a, b) for a, b in pairs])
        self._schur = gram[moving][:, moving].toarray() + np.eye(len(moving))
        used = self._coupling[np.flatnonzero(np.diff(self._coupling.indptr))]
        self._schur -= cross_product(used, used) + self._to_beta.T @ self._to_beta

    def drop_redundant(self) -> None:
        """Hold still those orthonormal crossed columns that the other columns span."""
        _, order, rank, _ = lapack.dpstrf(self._schur, tol=_DENSE_RANK_TOLERANCE)
        kept = order[: max(rank, 1)] - 1
        self.moving[self._dense] = False
        self._dense, self._schur = self._dense[kept], self._schur[np.ix_(kept, kept)]
        self._coupling, self._to_beta = self._coupling[:, kept], self._to_beta[:, kept]
        # LAPACK does not hold the first pivot to the tolerance.
        self.moving[self._dense] = self._schur[0, 0] > _DENSE_RANK_TOLERANCE

    @cached_property
    def _cholesky(self) -> Floats:
        # Columns that factors share leave pivots of rounding error, which a little damping lifts.
        for damping in np.logspace(-13, 1, 8):
            factor, failed = lapack.dpotrf(self._schur + damping * np.eye(len(self._schur)))
            if not failed:
                return np.asarray(factor)
        raise np.linalg.LinAlgError("the crossed factors' block is not finite")

    def solve(self, right: Floats) -> Floats:
        """(t,): (W'W + D)⁻¹right. Conjugate gradients win back what cross-products have lost."""
        direction = self._substitute(right)
        if self._cholesky.diagonal().min() > 1e-3:
            return direction
        stacked, roots = self.stacked, self._chain.all_roots
        damping = np.divide(1, roots**2, out=np.zeros_like(roots), where=roots > 0)
        step, size = np.zeros_like(right), float(right @ direction)
        enough = 1e-12 * size
        for _ in range(_MAX_CORRECTIONS):
            if not size > enough:
                break
            fitted = stacked.times(direction)
            length = size / (fitted @ fitted + damping @ direction**2)
            step += length * direction
            right = right - length * (stacked.transposed(fitted) + damping * direction)
            guess, before = self._substitute(right), size
            size = float(right @ guess)
            direction = guess + size / before * direction
        return step

    def _substitute(self, right: Floats) -> Floats:
        split, k = self.stacked.split, len(self._to_beta)
        half, crossed = self._chain.forward(right), np.zeros_like(right)
        for j, whitener in self._whiteners.items():
            split(half)[1][j][:] = np.einsum("abg,bg->ag", whitener, split(right)[1][j])
        pull = half[self._dense] - self._coupling.T @ half - half[:k] @ self._to_beta
        crossed[self._dense] = dense = lapack.dpotrs(self._cholesky, pull)[0]
        half -= self._coupling @ dense
        half[:k] -= self._to_beta @ dense
        step = self._chain.backward(half)
        for j, whitener in self._whiteners.items():
            split(step)[1][j][:] = np.einsum("abg,ag->bg", whitener, split(crossed)[1][j])
        return step


Damped = DampedChain | DampedCrossed
