"""Products and linear solves for a stack of matrices, one per cluster.

A stack has the shape (columns, rows, clusters), and J is its number of matrices. Small matrices are
worked on entry by entry, with each NumPy operation running across the whole stack. Large ones go to
LAPACK and BLAS one at a time, and the results then lie in memory matrix by matrix.

A run is a stretch of consecutive items with the same code, such as the rows of one cluster.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hierreg.arrays import Floats, Ints

# Real or complex.
Stack = NDArray[Any]

# Up to this order, a call to LAPACK or BLAS per matrix costs more than its arithmetic.
SMALL = 6
# A call from Python costs as much time as this many multiplications.
_CALL = 1500


def solve(matrices: Stack, right: Stack) -> Stack:
    """Solve symmetric (q, q, J) systems for (m, q, J) right-hand sides, giving (m, q, J).

    The matrices may be complex, but their real parts must be positive definite.
    """
    q = len(matrices)
    if q > SMALL:
        return np.linalg.solve(matrices.T, right.T).T
    # Gauss-Jordan elimination, which needs no pivoting for such matrices.
    work = np.concatenate([matrices, right])
    for j in range(q):
        pivot_row = work[j + 1 :, j]
        pivot_row *= 1 / work[j, j]
        for row in (*range(j), *range(j + 1, q)):
            work[j + 1 :, row] -= pivot_row * work[j, row]
    return work[q:]


def products(left: Stack, right: Stack) -> Stack:
    """Form each left'right from (a, r, J) and (b, r, J), giving (a, b, J)."""
    if len(left) * len(right) * left.shape[1] <= SMALL**3:
        return np.asarray(np.einsum("arj,brj->abj", left, right))
    return (_by_matrix(left) @ _by_matrix(right).swapaxes(1, 2)).transpose(1, 2, 0)


def _by_matrix(stack: Stack) -> Stack:
    """(J, columns, rows), laid out so that BLAS can take each matrix."""
    matrices = stack.transpose(2, 0, 1)
    return matrices if stack.itemsize in stack.strides[:2] else np.ascontiguousarray(matrices)


def outer_sums(matrices: Floats) -> Floats:
    """Sum each (m, m, J) matrix's outer product with itself: (m, m, m, m)."""
    flat = matrices.reshape(len(matrices) ** 2, matrices.shape[2])
    return (flat @ flat.T).reshape(matrices.shape[:2] * 2)


def run_starts(codes: Ints) -> Ints:
    """Where each run of equal (n,) codes begins."""
    return np.flatnonzero(np.diff(codes, prepend=-1))


def run_sums(stack: Stack, starts: Ints) -> Stack:
    """Sum (..., n) over the runs that begin at (J,) `starts`, giving (..., J)."""
    return stack if len(starts) == stack.shape[-1] else np.add.reduceat(stack, starts, axis=-1)


def run_products(left: Stack, right: Stack, starts: Ints) -> Stack:
    """(a, b, J): the `products` of (a, r, n) and (b, r, n), summed over each of J runs."""
    a, r, n = left.shape
    if np.iscomplexobj(left) and np.isrealobj(right):
        # NumPy would make `right` complex, and do twice the work.
        sums = np.empty((a, len(right), len(starts)), complex)
        sums.real = run_products(left.real.copy("K"), right, starts)
        sums.imag = run_products(left.imag.copy("K"), right, starts)
        return sums
    if len(starts) == n or left.size * len(right) < _CALL * len(starts):
        return run_sums(products(left, right), starts)
    sums = np.empty((len(starts), a, len(right)), left.dtype)
    left, right = (part.swapaxes(1, 2).reshape(len(part), n * r) for part in (left, right))
    for total, (start, end) in zip(sums, pairwise([*(r * starts).tolist(), r * n]), strict=True):
        np.matmul(left[:, start:end], right[:, start:end].T, out=total)
    by_run = sums.transpose(1, 2, 0)
    return by_run if a > SMALL else np.ascontiguousarray(by_run)
