"""Products and solutions of one matrix per cluster, shaped (columns, rows, clusters)."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hierreg.arrays import Floats, Ints
from hierreg.solver.kernels import inner

# Up to this order, a call to LAPACK or BLAS per matrix costs more than its arithmetic.
_SMALL = 6


def arranged(stack: Floats) -> Floats:
    """Lay a stack out in memory for `solve` and `products`: large matrices one after another."""
    if len(stack) <= _SMALL:
        return np.ascontiguousarray(stack)
    return np.ascontiguousarray(stack.transpose(2, 0, 1)).transpose(1, 2, 0)


def solve(matrices: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Solve symmetric (q, q, J) systems, with a positive definite real part, for (m, q, J)."""
    q = len(matrices)
    if q > _SMALL:
        return np.linalg.solve(matrices.T, right.T).T
    # Gauss-Jordan elimination, which needs no pivoting for such matrices.
    work = np.concatenate([matrices, right])
    for j in range(q):
        line = work[j + 1 :, j]
        line *= 1 / work[j, j]
        for row in (*range(j), *range(j + 1, q)):
            work[j + 1 :, row] -= line * work[j, row]
    return work[q:]


def products(left: Floats, right: Floats) -> Floats:
    """Form each left'right from (a, r, J) and (b, r, J), giving (a, b, J)."""
    if len(left) <= _SMALL:
        return inner(left, right)
    by_cluster = arranged(left).transpose(2, 0, 1) @ arranged(right).transpose(2, 1, 0)
    return by_cluster.transpose(1, 2, 0)


def summed_products(left: Floats, right: Floats, codes: Ints | None, n_clusters: int) -> Floats:
    """Sum the `products` of (a, r, n) and (b, r, n) by cluster; without `codes`, n is J."""
    from scipy.sparse import csc_array

    if codes is None:
        return products(left, right)
    if len(left) > _SMALL:
        return _summed_large(left, right, codes, n_clusters)
    size = left.shape[1] * left.shape[2]
    dense = np.ascontiguousarray(right.reshape(len(right), size).T)
    parts = np.ones(size), np.tile(codes, left.shape[1]), np.arange(size + 1)
    members = csc_array(parts, shape=(n_clusters, size))
    sums = np.empty((len(left), len(right), n_clusters))
    for total, column in zip(sums, left, strict=True):
        members.data = column.ravel()
        total[:] = (members @ dense).T
    return sums


def _summed_large(left: Floats, right: Floats, codes: Ints, n_clusters: int) -> Floats:
    """`summed_products` by a call to BLAS per cluster, which large matrices repay."""
    order = np.argsort(codes, kind="stable")
    ends = np.bincount(codes, minlength=n_clusters).cumsum() * left.shape[1]
    left, right = (part.T[order].reshape(-1, len(part)) for part in (left, right))
    sums = np.empty((n_clusters, left.shape[1], right.shape[1]))
    for total, (start, end) in zip(sums, pairwise([0, *ends.tolist()]), strict=True):
        np.matmul(left[start:end].T, right[start:end], out=total)
    return sums.transpose(1, 2, 0)
