"""What the reduced rows can and cannot identify."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hierreg.arrays import Bools, Floats, Ints
from hierreg.solver.kernels import combine, householder, segment_sum, sweep
from hierreg.solver.reduction import Reduced


def rounding_level(reduced: Reduced, columns: Floats) -> Floats:
    """(m,): the norm below which what is left of (c, m) combinations of columns counts as zero.

    It is relative to the spread of a column, so that its origin does not matter until the origin
    is so far away that the column's own digits run out.
    """
    sizes = np.abs(columns) * reduced.norms[:, None]
    return np.asarray(1e-14 * sizes[0] + 1e-11 * sizes[1:].sum(axis=0))


def _factor(reduced: Reduced, columns: Floats) -> tuple[Floats, Ints]:
    """The triangular factor of (c, m) combinations, and those that lack a pivot of their own."""
    factor = householder(reduced.pooled @ columns)
    return factor, np.flatnonzero(np.abs(factor.diagonal()) <= rounding_level(reduced, columns))


def independent_columns(reduced: Reduced, columns: Floats) -> list[int]:
    """Pick those of (c, m) combinations that are not in the span of earlier ones."""
    kept = list(range(columns.shape[1]))
    while len(dependent := _factor(reduced, columns[:, kept])[1]):
        del kept[dependent[0]]
    return kept


def span_the_ones(reduced: Reduced, columns: Sequence[int]) -> bool:
    """Whether some of the user's columns include an intercept, or dummies that add up to one."""
    to_user = reduced.base.to_user
    with_ones = np.column_stack([to_user[:, list(columns)], np.eye(len(to_user), 1)])
    return len(columns) not in independent_columns(reduced, with_ones)


def collinear_set(reduced: Reduced, columns: Floats) -> Floats | None:
    """Return (m,) shares in the first linear dependence among (c, m) combinations, if any."""
    factor, dependent = _factor(reduced, columns)
    if not len(dependent):
        return None
    j = dependent[0]
    shares = np.zeros(len(factor))
    weights = np.linalg.solve(factor[:j, :j], factor[:j, j])
    shares[:j] = np.abs(weights * factor.diagonal()[:j]) / (np.linalg.norm(factor[:, j]) or 1)
    shares[j] = 1
    return shares


def constant_within(reduced: Reduced, k: int, columns: Sequence[int]) -> Bools:
    """Mark which of the user's varying `columns` are constant within every group of factor k."""
    v, n_groups = reduced.base.n_varying, reduced.n_groups[k]
    combinations = reduced.base.to_user[:, columns]
    centred = combinations[:v].copy()
    centred[0] = 0
    # A cell's first row holds its means, and the others its spread.
    spread = centred.T**2 @ np.einsum("crg,crg->c", *[reduced.cells[:v, 1:]] * 2)
    if n_groups < len(reduced.counts):
        means = reduced.cells[:v, :1].copy()
        sweep(means, [0.0], reduced.codes[k], n_groups)
        spread += centred.T**2 @ np.square(means).sum(axis=(1, 2))
    return np.asarray(np.sqrt(spread) <= rounding_level(reduced, combinations))


def unsupported_groups(reduced: Reduced, k: int, columns: Floats) -> Ints:
    """Return the groups of factor k in which (v, f) combinations of columns are dependent."""
    varying = reduced.cells[: len(columns)]
    codes, n_groups = reduced.codes[k], reduced.n_groups[k]
    pivots = sweep(combine(columns, varying), [0.0] * columns.shape[1], codes, n_groups)
    norms = np.sqrt(segment_sum(np.square(varying).sum(axis=1), codes, n_groups))
    return np.flatnonzero((pivots.diagonal() <= 1e-11 * norms.T @ np.abs(columns)).any(axis=1))


def whitener(reduced: Reduced, columns: Floats, n_groups: int) -> Floats:
    """Return an invertible (q, q) R with R'R the mean group's Z'Z, but for collinear columns."""
    factor, dependent = _factor(reduced, columns)
    if len(dependent):
        norms = np.linalg.norm(factor[:, dependent], axis=0)
        factor[dependent, dependent] = norms + (norms == 0)
    # A positive diagonal makes it a function of Z'Z alone, and so of no row order.
    return np.asarray(factor * np.sign(factor.diagonal())[:, None] / np.sqrt(n_groups))
