"""Orthogonal factorisations and products of many small matrices at once.

A stack of matrices has the shape (columns, rows, groups).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from hierreg.arrays import Floats, Ints

# Temporaries of this many numbers stay in the processor's cache.
CACHE_SIZE = 2**16
# Below this a sum of squares has lost digits to underflow.
_NEGLIGIBLE = 1e-280


def pieces(size: int, step: int) -> list[slice]:
    """Cut ``range(size)`` into slices of `step`, or of 1 if that is smaller."""
    step = max(1, step)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def stable_order(keys: Ints, n_keys: int) -> Ints:
    """The positions that sort integers below `n_keys`; equal ones keep their order."""
    # Sorting each position along with its key is several times faster than argsort.
    shift = len(keys).bit_length()
    packed = keys.astype(np.uint32 if n_keys << shift <= 2**32 else np.int64)
    packed <<= shift
    packed |= np.arange(len(keys), dtype=packed.dtype)
    packed.sort()
    packed &= 2**shift - 1
    return packed


def segment_sum(values: Floats, codes: Ints, n_groups: int) -> Floats:
    """Sum (..., n) values by group, giving (..., n_groups)."""
    sums = [np.bincount(codes, line, n_groups) for line in values.reshape(-1, len(codes))]
    return np.array(sums, dtype=float).reshape(*values.shape[:-1], n_groups)


def combine(weights: Floats, stack: Floats) -> Floats:
    """Take the (c, m) linear combinations of the columns of a (c, ...) stack, giving (m, ...)."""
    combined: Floats = weights.T @ stack.reshape(len(stack), math.prod(stack.shape[1:]))
    return combined.reshape(weights.shape[1], *stack.shape[1:])


def inner(left: Floats, right: Floats) -> Floats:
    """Form each group's left'right from (a, r, G) and (b, r, G), giving (a, b, G)."""
    products: Floats = np.einsum("arg,brg->abg", left, right)
    return products


def cross_products(stack: Floats, weights: Floats, n_left: int) -> Floats:
    """Form each group's (n_left, m) leading cross-products of (c, m) combinations of columns."""
    n_columns, n_rows, n_groups = stack.shape
    products = np.empty((n_left, weights.shape[1], n_groups))
    for groups in _cached_pieces(n_groups, n_columns * n_rows):
        combined = (weights.T @ stack[..., groups].swapaxes(0, 1)).swapaxes(0, 1)
        np.einsum("arg,brg->abg", combined[:n_left], combined, out=products[..., groups])
    return products


def _cached_pieces(n_groups: int, size: int) -> list[slice]:
    return pieces(n_groups, max(1024, CACHE_SIZE // max(1, size)))


def sweep(
    work: Floats, ridge: Sequence[float], codes: Ints | None = None, n_groups: int = 0
) -> Floats:
    """Triangularise the leading columns of each group's ``[diag(ridge) 0; work]``.

    Each Householder reflection moves one column into its own row of the top block. With a zero
    there it is a step of modified Gram-Schmidt, which needs no rank decision: a dependent column
    leaves a row that is nearly zero in that column, and all cross-products are still kept.

    Parameters
    ----------
    work : (c, r, n) array
        Overwritten: the columns past the pivots become the rows that are left over.
    ridge : sequence of 0 or 1
        The prior row of each of the d pivot columns.
    codes : (n,) array, optional
        The group of each of the n matrices, among `n_groups`. By default each is its own group.

    Returns
    -------
    (c, d, G) array
        The top block, upper triangular in its first d columns.
    """
    n_columns, n_rows, n = work.shape
    top = np.empty((n_columns, len(ridge), n if codes is None else n_groups))
    whole = [slice(None)]
    for groups in _cached_pieces(n, n_columns * n_rows) if codes is None else whole:
        for j, prior in enumerate(ridge):
            _reflect(work[..., groups], top[:, j, groups], j, prior, codes)
    work[: len(ridge)] = 0
    return top


def eliminate(stack: Floats, leading: Floats, ridge: Sequence[float]) -> tuple[Floats, Floats]:
    """`sweep` a (c, r, G) stack with d combinations of its first v columns put in front.

    `leading` is (v, d). Returns the (d + c, d, G) top block and the (c, r, G) rows left over.
    """
    (n_columns, n_rows, n_groups), (v, d) = stack.shape, leading.shape
    top, left_over = np.empty((d + n_columns, d, n_groups)), np.empty(stack.shape)
    heights = _heights(stack, leading)
    for groups in _cached_pieces(n_groups, (d + n_columns) * n_rows):
        work = np.empty((d + n_columns, n_rows, groups.stop - groups.start))
        work[d:] = stack[..., groups]
        np.matmul(leading.T, work[d : d + v].reshape(v, -1), out=work[:d].reshape(d, -1))
        for j, prior in enumerate(ridge):
            _reflect(work[:, : heights[j]], top[:, j, groups], j, prior, None)
        left_over[..., groups] = work[d:]
    return top, left_over


def _heights(stack: Floats, leading: Floats) -> list[int]:
    """How many rows each reflection of `eliminate` reaches: fewer if all is triangular."""
    (v, d), (n_rows, n_groups) = leading.shape, stack.shape[1:]
    if v * v * n_groups < 4096 or any(stack[j, j + 1 :].any() for j in range(v)):
        return [n_rows] * d
    last_used = (np.arange(1, v + 1)[:, None] * (leading != 0)).max(axis=0, initial=1)
    return list(np.maximum.accumulate(last_used))


def _reflect(work: Floats, row: Floats, j: int, prior: float, codes: Ints | None) -> None:
    """Move column j of (c, r, n) `work` into its (c, G) `row` of the top block."""
    n_columns, n_rows, n = work.shape
    pivot, width = work[j], max(1, CACHE_SIZE // max(1, n_rows * n))
    batches = [] if codes is None else pieces(n, CACHE_SIZE // 2)
    row[: j if codes is None else None] = 0
    for start in range(j, n_columns, width):
        columns, dots = work[start : start + width], row[start : start + width]
        if codes is None:
            np.einsum("rn,crn->cn", pivot, columns, out=dots)
            continue
        for rows in batches:
            products = np.einsum("rn,crn->cn", pivot[:, rows], columns[..., rows])
            for sums, values in zip(dots, products, strict=True):
                np.add.at(sums, codes[rows], values)
    norm = np.sqrt(prior + row[j])
    divisor = norm if prior else np.where(row[j] > _NEGLIGIBLE, norm, np.inf)
    row[j] = norm
    row[j + 1 :] *= 1 / divisor
    gain = 1 / (prior + divisor)
    for start in range(j + 1, n_columns, width):
        step, columns = row[start : start + width] * gain, work[start : start + width]
        if codes is None:
            columns -= step[:, None] * pivot
            continue
        for rows in batches:
            taken = step.take(codes[rows], axis=1, mode="clip")
            columns[..., rows] -= taken[:, None] * pivot[:, rows]


def back_substitute(pivots: Floats, right: Floats) -> Floats:
    """Solve R x = right in place, for triangles R (q, q, G) and right-hand sides (m, q, G)."""
    for j in reversed(range(len(pivots))):
        right[:, j] /= pivots[j, j]
        right[:, :j] -= right[:, j, None] * pivots[j, :j]
    return right


def forward_substitute(pivots: Floats, right: Floats) -> Floats:
    """Solve R'x = right in place, with the shapes of `back_substitute`."""
    back_substitute(pivots[::-1, ::-1].swapaxes(0, 1), right[:, ::-1])
    return right


def householder(matrix: Floats) -> Floats:
    """Return the (c, c) triangular factor of an (n, c) matrix, padded with zeros if n < c."""
    n_rows, n_columns = matrix.shape
    factor = np.zeros((n_columns, n_columns))
    if matrix.size:
        factor[:n_rows] = lapack.dgeqrf(matrix, lwork=64 * n_columns)[0][:n_columns]
    index = np.arange(n_columns)
    factor[index[:, None] > index] = 0
    return factor


def triangle(parts: Sequence[Floats]) -> Floats:
    """Return the (c, c) triangular factor of all the rows in some (c, ...) stacks.

    The Cholesky factor of the cross-products is several times faster than reflections, and is
    used when the columns are so far from collinear that it keeps ten digits.
    """
    parts = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
    if sum(part.size for part in parts) > 4096:
        gram = np.sum([part @ part.T for part in parts], axis=0)
        norms = np.sqrt(gram.diagonal())
        empty = norms == 0
        scales = norms + empty
        factor, failed = lapack.dpotrf(gram / scales / scales[:, None] + np.diag(empty))
        if not failed and np.square(invert_triangle(factor)).sum(axis=0).max() < 1e4:
            return np.asarray(factor * norms)
    return householder(np.concatenate(parts, axis=1).T)


def invert_triangle(factor: Floats) -> Floats:
    """Invert an upper triangular matrix."""
    return np.asarray(lapack.dtrtri(factor)[0]) if factor.size else factor
