"""Products of sparse matrices that go through BLAS where that is faster."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from scipy import sparse

from hierreg.arrays import Floats
from hierreg.solver.kernels import pieces

Matrix: TypeAlias = sparse.csr_array | Floats

# Numbers in one dense piece of a sparse matrix.
PIECE_SIZE = 2**22


def filled(matrix: sparse.csr_array) -> sparse.csr_array | Floats:
    """Fill the matrix in if BLAS would then beat a sparse product."""
    return matrix.toarray() if _is_dense(matrix) else matrix


def _is_dense(matrix: sparse.csr_array) -> bool:
    return bool(matrix.nnz > 0.04 * matrix.shape[0] * matrix.shape[1])


def cross_product(left: sparse.csr_array, right: sparse.csr_array) -> Floats:
    """Return left'right as a dense (d, d) array."""
    if not _is_dense(left):
        return np.asarray((left.T.tocsr() @ right).toarray())
    product = np.zeros((left.shape[1], right.shape[1]))
    for rows in pieces(left.shape[0], PIECE_SIZE // len(product)):
        piece = left[rows].toarray()
        product += piece.T @ (piece if right is left else right[rows].toarray())
    return product
