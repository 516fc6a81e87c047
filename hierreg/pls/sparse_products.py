"""Products of matrices that are kept sparse, unless BLAS would be faster on them filled in."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import TypeAlias

import numpy as np
from scipy import sparse

from hierreg.arrays import Floats
from hierreg.pls.kernels import CACHE_SIZE, PIECE_SIZE, pieces
from hierreg.pls.sparse_rows import groupwise_rows

Matrix: TypeAlias = sparse.csr_array | Floats


def filled(matrix: Matrix) -> Matrix:
    """Convert a sparse matrix to a dense one if it is small and products then cost less."""
    if isinstance(matrix, np.ndarray) or not _suits_blas(matrix):
        return matrix
    return matrix.toarray() if matrix.shape[0] * matrix.shape[1] <= PIECE_SIZE else matrix


def _suits_blas(matrix: sparse.csr_array) -> bool:
    return bool(matrix.shape[0] * matrix.shape[1] < max(25 * matrix.nnz, CACHE_SIZE))


def cross_product(left: Matrix, right: Matrix) -> Floats:
    """Return left'right as a dense (d, d) array."""
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return np.asarray(left.T @ right)
    if not _suits_blas(left):
        return np.asarray((left.T.tocsr() @ right).toarray())
    product = np.zeros((left.shape[1], right.shape[1]))
    for rows in pieces(left.shape[0], PIECE_SIZE // len(product)):
        piece = left[rows].toarray()
        product += piece.T @ (piece if right is left else right[rows].toarray())
    return product


def row_products(matrix: Matrix) -> sparse.csr_array | None:
    """(G, d²): the lower triangle of each row's outer product, for a sparse (G, d) matrix.

    With it, a weighted cross-product is one product with a vector. It is None if BLAS would be
    faster, or if it would take more memory than a few (d, d) arrays.
    """
    if isinstance(matrix, np.ndarray) or _suits_blas(matrix):
        return None
    lengths, d = np.diff(matrix.indptr).astype(np.intp), matrix.shape[1]
    ends = np.cumsum(lengths * (lengths + 1) // 2)
    if ends[-1] > min(3 * d**2, 4 * PIECE_SIZE):
        return None
    matrix = matrix.sorted_indices()
    # Each entry is paired with itself and with the earlier ones of its row.
    firsts = matrix.indptr[:-1].repeat(lengths)
    n_partners = np.arange(1, matrix.nnz + 1) - firsts
    partners = (firsts + n_partners - n_partners.cumsum()).repeat(n_partners)
    partners += np.arange(len(partners))
    columns = matrix.indices.astype(np.int32)
    places, values = columns.take(partners), matrix.data.take(partners)
    places += (columns * d).repeat(n_partners)
    values *= matrix.data.repeat(n_partners)
    return sparse.csr_array(
        (values, places, np.append(0, ends).astype(np.int32)), (len(lengths), d**2)
    )


def add_to(target: Floats, matrix: Matrix) -> None:
    """Add a matrix to a dense one in place, without filling it in."""
    if isinstance(matrix, np.ndarray):
        target += matrix
    else:
        entries = matrix.tocoo()
        target[entries.row, entries.col] += entries.data


class GroupwiseMap:
    """The block-diagonal matrix that applies each factor's (d, q) matrix in each of its groups.

    Coefficients run by factor, then term, then group.
    """

    def __init__(self, matrices: Sequence[Floats], n_groups: Sequence[int]) -> None:
        self._matrices, self._n_groups = matrices, n_groups
        self.row_starts = [*accumulate(map(mul, map(len, matrices), n_groups), initial=0)]

    def __getitem__(self, factors: slice) -> GroupwiseMap:
        return GroupwiseMap(self._matrices[factors], self._n_groups[factors])

    def transposed(self) -> GroupwiseMap:
        """The transpose."""
        return GroupwiseMap([matrix.T for matrix in self._matrices], self._n_groups)

    def as_sparse(self) -> sparse.csr_array:
        """The whole matrix, if it is square."""
        *starts, width = self.row_starts
        factors = zip(self._matrices, self._n_groups, starts, strict=True)
        if not width:
            return sparse.csr_array((0, 0))
        return sparse.csr_array(sparse.vstack([groupwise_rows(*each, width) for each in factors]))

    def times(self, columns: Floats) -> Floats:
        """Multiply (t, m) columns."""
        m, starts, start = columns.shape[1], self.row_starts, 0
        product = np.empty((starts[-1], m))
        for matrix, n_groups, first in zip(self._matrices, self._n_groups, starts, strict=False):
            d, q = matrix.shape
            own = columns[start : (start := start + q * n_groups)].reshape(q, n_groups * m)
            np.dot(matrix, own, out=product[first : first + d * n_groups].reshape(d, n_groups * m))
        return product


def transform(left: GroupwiseMap, middle: Matrix, right: GroupwiseMap) -> Matrix:
    """Return left' middle right, which is sparse if `middle` is."""
    if isinstance(middle, np.ndarray):
        return left.transposed().times(right.transposed().times(middle.T).T)
    return left.transposed().as_sparse() @ middle @ right.as_sparse()
