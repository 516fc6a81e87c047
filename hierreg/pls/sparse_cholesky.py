"""The multifrontal Cholesky factorisation of a sparse matrix, and its inverse on the same pattern.

Fronts of about the same shape, at the same height in the tree, are padded to one shape and
handled as one batch. Python then loops over some dozens of batches, not over thousands of fronts.
A batch has n fronts, each with s pivots and r boundary columns.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from hierreg.arrays import Floats, Ints
from hierreg.pls.assembly_tree import AssemblyTree, plan_fronts
from hierreg.pls.threads import blas_threads_for

# From this many pivots, a call to LAPACK for each front is faster than NumPy's batched routines.
_LARGE_FRONT = 12


@dataclass(frozen=True)
class Batch:
    """Fronts that do not depend on each other. Column d, past the last, pads the smaller ones.

    Attributes
    ----------
    pivots, boundary : (n, s) and (n, r) arrays
        The matrix's columns.
    start : int
        Where the fronts start in the workspace, which holds all fronts one after another.
    in_parent : (n, r, r) array
        Where in the workspace each pair of boundary columns lies in the parent front.
    """

    pivots: Ints
    boundary: Ints
    start: int
    in_parent: Ints

    def fronts(self, workspace: Floats) -> Floats:
        """(n, s + r, s + r): a view of these fronts."""
        n, width = len(self.pivots), self.pivots.shape[1] + self.boundary.shape[1]
        return workspace[self.start : self.start + n * width**2].reshape(n, width, width)


class Fronts:
    """Where the entries of a symmetric (d, d) pattern lie in the fronts of its assembly tree.

    Attributes
    ----------
    pattern : sparse (d, d)
        With sorted indices. Values of a matrix are always listed as its entries are.
    places : (nnz,) array
        Each entry's place in the workspace, which is that of its mirror image if it is above the
        diagonal.
    size : int
        The length of the workspace.
    batches : list of Batch
        Children before parents.
    """

    def __init__(self, pattern: sparse.csr_array, tree: AssemblyTree) -> None:
        self.pattern, d = pattern, len(tree.order)
        rows = np.arange(d).repeat(np.diff(pattern.indptr))
        self._keys = rows * d + pattern.indices
        (s, pivots), (r, boundaries) = _flatten(tree.pivots, d), _flatten(tree.boundaries, d)
        of_pivot, of_boundary = (np.arange(len(s)).repeat(sizes) for sizes in (s, r))
        owners = np.empty(d, dtype=np.intp)
        owners[pivots] = of_pivot
        parents = np.full(len(s), -1)
        parents[r > 0] = owners[boundaries[(r.cumsum() - r)[r > 0]]]
        members = _batch_members(parents, s, r)

        starts, padded_s, widths = np.empty((3, len(s)), dtype=np.intp)
        self.size = 0
        for own in members:
            padded_s[own], widths[own] = s[own].max(), (width := s[own].max() + r[own].max())
            starts[own] = self.size + width**2 * np.arange(len(own))
            self.size += int(width**2 * len(own))
        keys = np.sort(np.concatenate([of_pivot * d + pivots, of_boundary * d + boundaries]))
        firsts = (s + r).cumsum() - s - r

        def locate(fronts: Ints, columns: Ints) -> Ints:
            """The columns' positions within their fronts."""
            positions = keys.searchsorted(fronts * d + columns) - firsts[fronts]
            return np.where(positions < s[fronts], positions, positions + (padded_s - s)[fronts])

        ranks = np.argsort(tree.order)
        pairs = ranks[rows], ranks[pattern.indices]
        earlier, later = np.minimum(*pairs), np.maximum(*pairs)
        fronts, among_pivots = owners[earlier], locate(owners, np.arange(d))
        self.places = starts[fronts] + locate(fronts, later) * widths[fronts]
        self.places += among_pivots[earlier]

        in_parent = locate(parents[of_boundary], boundaries)
        pivots, boundaries = tree.order[pivots], tree.order[boundaries]
        first_pivots, first_boundaries = s.cumsum() - s, r.cumsum() - r
        self.batches: list[Batch] = []
        for own in members:
            columns = _padded(pivots, first_pivots[own], s[own], d)
            boundary = _padded(boundaries, first_boundaries[own], r[own], d)
            # What the padding passes to a parent is zero, so any place will do for it.
            positions = _padded(in_parent, first_boundaries[own], r[own], 0)
            row_starts = starts[parents[own], None] + positions * widths[parents[own], None]
            targets = row_starts[:, :, None] + positions[:, None]
            self.batches.append(Batch(columns, boundary, int(starts[own[0]]), targets))

    @classmethod
    def within(cls, pattern: sparse.csr_array, budget: float) -> Fronts | None:
        """Plan for a symmetric pattern; None if that takes more operations than the `budget`."""
        pattern = sparse.csr_array(pattern + sparse.eye_array(pattern.shape[0], dtype=bool))
        pattern.sort_indices()
        tree = plan_fronts(pattern, budget)
        return None if tree is None else cls(pattern, tree)

    def find(self, rows: Ints, columns: Ints) -> Ints:
        """(n,): which of the pattern's entries some (n,) rows and columns are; -1 for none."""
        keys = rows.astype(np.int64) * self.pattern.shape[0] + columns
        found = self._keys.searchsorted(keys)
        found[self._keys[found] != keys] = -1
        return found

    def values_of(self, matrix: sparse.csr_array) -> Floats:
        """(nnz,): the entries of a (d, d) matrix that is zero outside the pattern."""
        matrix.sort_indices()
        if matrix.nnz == self.pattern.nnz:
            return np.asarray(matrix.data)
        entries, values = matrix.tocoo(), np.zeros(self.pattern.nnz)
        values[self.find(entries.row, entries.col)] = entries.data
        return values


def _flatten(lists: list[list[int]], d: int) -> tuple[Ints, Ints]:
    """The lengths of some lists of columns, and their members, ascending within each list."""
    sizes = np.fromiter(map(len, lists), np.intp)
    offsets = d * np.arange(len(lists)).repeat(sizes)
    return sizes, np.sort(np.fromiter(chain.from_iterable(lists), np.intp) + offsets) - offsets


def _padded(values: Ints, firsts: Ints, sizes: Ints, filler: int) -> Ints:
    """(n, largest size): n runs of values, each filled up to the same length."""
    steps = np.arange(sizes.max())
    taken = values.take(firsts[:, None] + steps, mode="clip")
    return np.where(steps < sizes[:, None], taken, filler)


def _batch_members(parents: Ints, s: Ints, r: Ints) -> list[Ints]:
    """Sort the fronts by their height in the tree, and then by their rough shape."""
    heights = [0] * (len(parents) + 1)
    for front, parent in enumerate(parents.tolist()):
        if heights[parent] <= heights[front]:
            heights[parent] = heights[front] + 1
    shapes = np.ceil(np.log2(s)) * 64 + np.ceil(3 * np.log2(r + 2))
    classes = np.array(heights[:-1]) * 4096 + shapes
    order = np.argsort(classes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)


class SparseCholesky:
    """LL' = A + diag(`penalties`), for the (nnz,) `values` of A on the pattern of some `fronts`.

    L is triangular in the order of elimination. Vectors keep the matrix's own order.

    Raises
    ------
    numpy.linalg.LinAlgError
        If that matrix is not positive definite to working precision.
    """

    def __init__(self, fronts: Fronts, values: Floats, penalties: Floats) -> None:
        self.fronts, self.logdet, diagonal = fronts, 0.0, np.append(penalties, 1)
        # For each batch, L's (n, s, s) diagonal blocks inverted, and its (n, r, s) below them.
        self._blocks: list[tuple[Floats, Floats]] = []
        workspace = np.zeros(fronts.size)
        workspace[fronts.places] = values
        for batch in fronts.batches:
            own, s = batch.fronts(workspace), batch.pivots.shape[1]
            with blas_threads_for(s):
                inverse = _inverse_cholesky(
                    own[:, :s, :s] + diagonal[batch.pivots, None] * np.eye(s)
                )
                below = own[:, s:, :s] @ inverse.swapaxes(1, 2)
                update = below @ np.ascontiguousarray(below.swapaxes(1, 2))
            np.subtract(own[:, s:, s:], update, out=update)
            np.add.at(workspace, batch.in_parent.ravel(), update.ravel())
            self._blocks.append((inverse, below))
            self.logdet -= 2 * float(np.log(inverse.diagonal(axis1=1, axis2=2)).sum())

    def forward(self, right: Floats) -> Floats:
        """L⁻¹ times (d, m) vectors."""
        x, m = np.concatenate([right, np.zeros((1, right.shape[1]))]), right.shape[1]
        x = np.ascontiguousarray(x)
        for batch, (inverse, below) in zip(self.fronts.batches, self._blocks, strict=True):
            x[batch.pivots] = solved = inverse @ x.take(batch.pivots, axis=0)
            places = batch.boundary[:, :, None] * m + np.arange(m)
            np.subtract.at(x.ravel(), places.ravel(), (below @ solved).ravel())
        return x[:-1]

    def backward(self, right: Floats) -> Floats:
        """L'⁻¹ times (d, m) vectors."""
        x = np.ascontiguousarray(np.concatenate([right, np.zeros((1, right.shape[1]))]))
        steps = zip(self.fronts.batches[::-1], self._blocks[::-1], strict=True)
        for batch, (inverse, below) in steps:
            own = x.take(batch.pivots, axis=0)
            own -= below.swapaxes(1, 2) @ x.take(batch.boundary, axis=0)
            x[batch.pivots] = inverse.swapaxes(1, 2) @ own
        return x[:-1]

    def selected_inverse(self) -> Floats:
        """(nnz,): (LL')⁻¹ on the pattern, by the recurrence of Takahashi, Fagan and Chen (1973).

        The inverse over a front follows from that over its boundary, which its parent holds.
        """
        workspace = np.zeros(self.fronts.size)
        steps = zip(self.fronts.batches[::-1], self._blocks[::-1], strict=True)
        for batch, (inverse, below) in steps:
            own, s = batch.fronts(workspace), batch.pivots.shape[1]
            with blas_threads_for(s):
                own[:, s:, s:] = of_boundary = workspace.take(batch.in_parent)
                slopes = below @ -inverse
                own[:, s:, :s] = between = of_boundary @ slopes
                own[:, :s, s:] = between.swapaxes(1, 2)
                own[:, :s, :s] = inverse.swapaxes(1, 2) @ inverse + slopes.swapaxes(1, 2) @ between
        return workspace.take(self.fronts.places)


def _inverse_cholesky(blocks: Floats) -> Floats:
    """Invert the lower Cholesky factors of (n, s, s) matrices, given by their lower triangles."""
    if blocks.shape[1] < _LARGE_FRONT:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(blocks)))
    for block in blocks:
        factor, failed = lapack.dpotrf(block.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the crossed factors' block is not positive definite")
        block[:] = lapack.dtrtri(factor, overwrite_c=True)[0].T
    return blocks
