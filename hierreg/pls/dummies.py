"""The dummy variables of absorbed factors, and which of them are redundant.

With two factors, one effect is redundant in each connected set of levels (Abowd, Creecy and
Kramarz, 2002). With more there is no such rule, and the usual count by pairs of factors can be
wrong in either direction. The rank is then found by Gaussian elimination on the sparse rows. That
is done in integers modulo a prime, where nothing is rounded and so no tolerance is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hierreg.arrays import Bools, Ints
from hierreg.errors import LimitError
from hierreg.pls.hierarchy import finest_first
from hierreg.pls.kernels import CACHE_SIZE, pieces

# Small enough that two million products of two residues can be summed in 64 bits.
_PRIME = 2_097_143
# The most terms that one sparse product of the elimination may have.
_MAX_TERMS = 200_000_000


class Dummies:
    """The matrix D of n rows, with a column for each level of each factor.

    Parameters
    ----------
    codes : sequence of (n,) arrays
        Each row's level of each factor.
    n_levels : sequence of int

    Attributes
    ----------
    order : list of int
        The factors, from the one with most levels to the one with fewest.
    """

    def __init__(self, codes: Sequence[Ints], n_levels: Sequence[int]) -> None:
        self.codes, self.n_levels = tuple(codes), tuple(n_levels)
        self.order = finest_first(n_levels)

    def subset(self, factors: Sequence[int]) -> Dummies:
        """The dummies of some of the factors."""
        return Dummies([self.codes[k] for k in factors], [self.n_levels[k] for k in factors])

    @cached_property
    def sizes(self) -> list[Ints]:
        """For each factor, the (G,) numbers of rows."""
        return [np.bincount(c, minlength=n) for c, n in zip(self.codes, self.n_levels, strict=True)]

    @cached_property
    def rank(self) -> int:
        """The number of effects that are not redundant."""
        return sum(self.n_levels) - sum(int(marks.sum()) for marks in self.redundant)

    @cached_property
    def redundant(self) -> list[Bools]:
        """For each factor, (G,) marks on levels whose removal leaves a basis of D's columns.

        The largest factor has none.
        """
        marks = [np.zeros(n, dtype=bool) for n in self.n_levels]
        if len(marks) == 2:
            sets = self.connected_sets(*self.order)[1]
            marks[self.order[1]][np.unique(sets, return_index=True)[1]] = True
        elif len(marks) > 2:
            ordered = self.subset(self.order)
            for k, free in zip(self.order, _free_unknowns(ordered), strict=True):
                marks[k] = free
        return marks

    def connected_sets(self, k: int, j: int) -> tuple[Ints, Ints]:
        """Number the sets of levels of factors k and j that rows link: (G_k,) and (G_j,)."""
        codes, n_levels = self.codes[j], self.n_levels[j]
        # Every level of k stands for one level of j, to which it links all its others.
        partners = np.zeros(self.n_levels[k], dtype=np.intp)
        partners[self.codes[k]] = codes
        sets = np.arange(n_levels)
        # A few links join most of a well-connected design, and few then remain between the sets.
        for step in (1 + len(codes) // (8 * n_levels), 1):
            own, other, of_partners = codes[::step], self.codes[k][::step], sets.take(partners)
            found = []
            for rows in pieces(len(own), CACHE_SIZE // 2):
                ends = np.array([sets.take(own[rows]), of_partners.take(other[rows])])
                found.append(ends.compress(ends[0] != ends[1], axis=1))
            links = np.concatenate(found, axis=1)
            graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), (n_levels,) * 2)
            n_levels, joined = connected_components(graph, directed=False)
            sets = joined.take(sets)
            if step == 1 or n_levels == 1:
                break
        return sets.take(partners), sets

    def merged(self) -> Dummies:
        """Dummies with the same span, in which only each further factor's sum is redundant.

        A factor's redundant levels become one level, and a wholly redundant factor is left out.
        """
        codes = self.merge(self.codes)
        return Dummies(codes, [int(each.max()) + 1 for each in codes])

    def merge(self, codes: Sequence[Ints]) -> list[Ints]:
        """Translate any rows' codes for all factors into their codes in `merged`."""
        first, *others = self.order
        kept = {k: ~self.redundant[k] for k in others if not self.redundant[k].all()}
        return [codes[first], *((x.cumsum() * x).take(codes[k]) for k, x in kept.items())]


def _free_unknowns(dummies: Dummies) -> list[Bools]:
    """Solve Dα = 0, and mark the effects α that stay free: (G,) for each factor, largest first.

    This is structured Gaussian elimination (LaMacchia and Odlyzko, 1991). `basis` expresses the
    known effects in a few free ones. A row with one unknown effect makes that known, and a row with
    none is an equation among the free ones. Where that stalls, more effects are declared free.
    """
    generator, starts = np.random.default_rng(0), list(accumulate(dummies.n_levels, initial=0))
    size, sizes = starts[-1], np.concatenate(dummies.sizes)
    places = np.array([c + start for c, start in zip(dummies.codes, starts, strict=False)])
    identity = sparse.eye_array(size, dtype=np.int64, format="csr")
    # The commonest levels lead to most others. Those of the largest factor are never made free.
    candidates = starts[1] + np.argsort(-sizes[starts[1] :], kind="stable")
    free, unknown = candidates[:0], np.ones(size, dtype=np.int8)
    basis, n_to_free, n_found = identity[:, free], 8 + len(candidates) // 200, 0
    # The rows of some groups of the largest factor settle most effects, so those come first.
    step = 1 + places.shape[1] // (16 * (size - starts[1]))
    is_first = (np.arange(starts[1]) % step == 0).take(places[0])
    places, later = places.compress(is_first, axis=1), places.compress(~is_first, axis=1)
    while places.size or later.size:
        if not places.size:
            places, later, n_found = later, later[:, :0], 0
        n_unknown = unknown.take(places).sum(axis=0, dtype=np.int8)
        rows = places.compress(n_unknown == 1, axis=1)
        row_of = np.full(size, -1)
        row_of[(rows * unknown.take(rows)).sum(axis=0)] = np.arange(rows.shape[1])
        found = np.flatnonzero(row_of >= 0)
        basis = _reduce(basis - identity[found].T @ _row_sums(rows[:, row_of[found]], basis))
        unknown[found] = 0

        rows = places.compress(n_unknown == 0, axis=1)
        while (rows := _unsatisfied(rows, basis, generator)).size:
            # Few of the rows are needed, since no more equations than effects are independent.
            equations = _row_sums(rows[:, :: 1 + rows.shape[1] // (2 * len(free) + 50)], basis)
            change = sparse.eye_array(len(free), dtype=np.int64, format="csr")
            while equations.nnz:
                substitution, kept = _solve_for_leading(equations)
                change, free = _product(change, substitution), free[kept]
                equations = _product(equations, substitution)
            basis = _product(basis, change)
        places = places.compress(n_unknown > 0, axis=1)

        if len(found) <= 1.1 * n_found:
            freed = candidates[unknown[candidates] > 0][:n_to_free][::-1]
            basis = sparse.hstack([identity[freed].T.tocsr(), basis], format="csr")
            free, unknown[freed] = np.concatenate([freed, free]), 0
            n_to_free += n_to_free // 2
        n_found = len(found)
    marks = np.zeros(size, dtype=bool)
    marks[free] = True
    return np.split(marks, starts[1:-1])


def _row_sums(rows: Ints, basis: sparse.csr_array) -> sparse.csr_array:
    """(m, f): the sum of each row's effects, given their (n_factors, m) positions in `basis`."""
    pointers = np.arange(0, rows.size + 1, len(rows))
    parts = np.ones(rows.size, dtype=np.int64), rows.T.ravel(), pointers
    return _product(sparse.csr_array(parts, (rows.shape[1], basis.shape[0])), basis)


def _unsatisfied(rows: Ints, basis: sparse.csr_array, generator: np.random.Generator) -> Ints:
    """Those of the (n_factors, m) rows whose effects do not yet sum to zero."""
    # A sum that vanishes at two random points is zero, but for a chance of 1 in 4e12.
    trials = (basis @ generator.integers(_PRIME, size=basis.shape[1]) % _PRIME for _ in range(2))
    return rows.compress(sum(t.take(rows).sum(axis=0) % _PRIME for t in trials) > 0, axis=1)


def _solve_for_leading(equations: sparse.csr_array) -> tuple[sparse.csr_array, Bools]:
    """Solve (m, f) equations for their first unknowns, each by the shortest that begins with it.

    Returns all f unknowns in terms of those that are left, and (f,) marks on those.
    """
    equations.sort_indices()
    lengths, size = np.diff(equations.indptr), equations.shape[1]
    rows = np.flatnonzero(lengths)
    rows = rows[np.argsort(lengths[rows], kind="stable")]
    solved, firsts = np.unique(equations.indices[equations.indptr[rows]], return_index=True)
    pivots = equations[rows[firsts]]
    factors = _PRIME - _inverse(pivots.data[pivots.indptr[:-1]])
    # Scaled to begin with -1 and added to the identity, a row gives its unknown from later ones.
    place = sparse.csr_array((factors, (solved, np.arange(len(solved)))), (size, len(solved)))
    substitution = _reduce(place @ pivots + sparse.eye_array(size, dtype=np.int64))
    kept = np.ones(size, dtype=bool)
    kept[solved] = False
    while not kept[substitution.indices].all():
        substitution = _product(substitution, substitution)
    return substitution[:, np.flatnonzero(kept)], kept


def _product(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    if np.diff(right.indptr).take(left.indices).sum() > _MAX_TERMS:
        raise LimitError(
            "The absorbed factors have so few rows per level that their redundant effects cannot "
            "be counted. Leave out the levels with one or two rows, or absorb fewer factors."
        )
    return _reduce(left @ right)


def _reduce(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix.data %= _PRIME
    matrix.eliminate_zeros()
    return matrix


def _inverse(values: Ints) -> Ints:
    """The reciprocals modulo the prime."""
    distinct, positions = np.unique(values, return_inverse=True)
    return np.array([pow(v, -1, _PRIME) for v in distinct.tolist()], dtype=np.int64)[positions]
