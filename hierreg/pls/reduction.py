"""Reduce the rows by QR to one small R factor per cell, which is all that a fit needs of them.

The reduced rows have the same cross-products as the data within every cell, so they give the same
estimates and likelihood. After this step no cost depends on the number of rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats, Ints, allocate
from hierreg.errors import LimitError
from hierreg.pls.hierarchy import find_cells
from hierreg.pls.kernels import CACHE_SIZE, grouped_qr, pooled_r_factor, stable_order
from hierreg.pls.threads import one_blas_thread

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A fit holds about ten arrays of this many numbers.
MAX_REDUCED_SIZE = 200_000_000


@dataclass(frozen=True)
class Base:
    """The solver's own columns: ones, the varying columns, the others, and the response.

    All but the ones are centred, which keeps digits when a column is far from zero. The user's
    columns are exact linear combinations of these, so the model does not change.

    Attributes
    ----------
    sources : (c - 2,) array
        Which of the user's columns each base column between the ones and the response is.
    centres : (c - 1,) array
        What was subtracted from each base column after the ones.
    n_varying : int
        v, which counts the ones.
    intercept : int or None
        The user's column of ones.
    """

    sources: Ints
    centres: Floats
    n_varying: int
    intercept: int | None

    @cached_property
    def to_user(self) -> Floats:
        """(c, user's columns + 1): the user's columns, then the response, in base columns."""
        n_user = len(self.sources) + (self.intercept is not None)
        targets = np.append(self.sources, n_user)
        weights = np.zeros((len(targets) + 1, n_user + 1))
        weights[0, targets] = self.centres
        weights[np.arange(1, len(weights)), targets] = 1
        if self.intercept is not None:
            weights[0, self.intercept] = 1
        return weights

    def fill(
        self, columns: Floats, response: Floats, weights: Floats | None, picks: Ints | None = None
    ) -> Floats:
        """Return the (c, n) base columns of some rows, times the square roots of their weights.

        With (m,) `picks`, where m ≥ n, return instead the (c, m) columns of the rows at those
        positions. A position of n or more gives a row of zeros.
        """
        n, sqrt_weights = len(response), None if weights is None else np.sqrt(weights)
        rows = allocate(len(self.centres) + 1, n if picks is None else len(picks))
        # Picking is much faster from a buffer that has just been written, and so is in the cache.
        buffer = rows[0, : n + 1]
        buffer[n:] = 0
        sources = [*(columns[source] for source in self.sources), response]
        for row, values, centre in zip(rows[1:], sources, self.centres, strict=True):
            filled = np.subtract(values, centre, out=row if picks is None else buffer[:n])
            if sqrt_weights is not None:
                filled *= sqrt_weights
            if picks is not None:
                buffer.take(picks, mode="clip", out=row)
        rows[0] = 1 if picks is None else picks < n
        if sqrt_weights is not None:
            rows[0] *= sqrt_weights if picks is None else sqrt_weights.take(picks, mode="clip")
        return rows


@dataclass(frozen=True)
class LinkedRows:
    """Rows that are each a combination of data rows from several cells, as whitened rows can be.

    Attributes
    ----------
    values : (c, n) array
        The data rows' base columns.
    codes : tuple of (n,) arrays
        The data rows' groups in each factor.
    mixing : sparse (n, n)
        Turns the data rows into the rows that are fitted.
    factors : tuple of int
        Those whose groups are mixed. They cannot be eliminated group by group.
    """

    values: Floats
    codes: tuple[Ints, ...]
    mixing: csr_array
    factors: tuple[int, ...]


@dataclass(frozen=True)
class Reduced:
    """An orthogonal transformation of the weighted rows that keeps each cell's rows apart.

    A cell is a combination of groups, one of each factor. With one factor or nested factors the
    cells are the innermost groups, in their order.

    Attributes
    ----------
    base : Base
    cells : (c, v, n_cells) array
        Each cell's rows, upper triangular in the varying columns.
    remainder : (c, c) array
        The triangular factor of what the varying columns do not explain within cells.
    codes : tuple of (n_cells,) arrays
        Each cell's group in each factor.
    n_groups : tuple of int
    counts : (n_cells,) array
        Rows per cell.
    log_weights : float
        The sum of the logarithms of the weights.
    linked : LinkedRows or None
        If rows reach into several cells, the elimination reads them here. `cells` then counts
        each row to one cell, which is exact only for `pooled` and for the other factors.
    """

    base: Base
    cells: Floats
    remainder: Floats
    codes: tuple[Ints, ...]
    n_groups: tuple[int, ...]
    counts: Ints
    log_weights: float
    linked: LinkedRows | None = None

    @cached_property
    def nobs(self) -> int:
        """The number of rows."""
        return int(self.counts.sum())

    @cached_property
    def pooled(self) -> Floats:
        """(c, c): the triangular factor of all rows, whatever their group."""
        return pooled_r_factor([self.cells, self.remainder.T])

    @cached_property
    def norms(self) -> Floats:
        """(c,): the lengths of the base columns."""
        return np.asarray(np.sqrt(np.square(self.pooled).sum(axis=0)))


def choose_base(
    columns: Floats, response: Floats, varying: Sequence[int], intercept: int | None
) -> Base:
    """Order and centre the user's (k, n) columns, of which those in `varying` vary."""
    leading = [column for column in dict.fromkeys(varying) if column != intercept]
    placed = {*leading, intercept}
    sources = np.array(leading + [j for j in range(len(columns)) if j not in placed], dtype=int)
    # Any value near the mean will do.
    sample = slice(None, None, 1 + len(response) // 512)
    centres = np.append(columns[:, sample].mean(axis=1)[sources], response[sample].mean())
    return Base(sources, centres, len(leading) + 1, intercept)


def check_reduced_size(base: Base, n_cells: int) -> None:
    """Refuse a reduction that would not fit in memory."""
    if (size := n_cells * base.n_varying * (len(base.centres) + 1)) > MAX_REDUCED_SIZE:
        raise LimitError(
            f"Groups × varying columns × all columns is {size:,}, and the limit is "
            f"{MAX_REDUCED_SIZE:,}. Let fewer terms vary, as in `y ~ x1 + x2 + (x1 | g)`."
        )


@one_blas_thread()
def reduce_rows(
    base: Base,
    columns: Floats,
    response: Floats,
    weights: Floats | None,
    codes: Sequence[Ints],
    n_groups: Sequence[int],
) -> Reduced:
    """Reduce (k, n) columns and an (n,) response, given each factor's (n,) codes."""
    n, n_columns = len(response), len(base.centres) + 1
    cell_of_row, n_cells, cell_codes = find_cells(codes, n_groups, n)
    check_reduced_size(base, n_cells)
    no_prior = [0.0] * base.n_varying
    # A batch should fit in the cache, but must have many more rows than its reduction has.
    batch_size = max(CACHE_SIZE // 2, 32 * n_cells * base.n_varying)
    cells, remainders, counts = [], [], np.zeros(n_cells, dtype=np.intp)
    for start in range(0, n, batch_size):
        batch = slice(start, start + batch_size)
        batch_weights = None if weights is None else weights[batch]
        sizes = np.bincount(cell_of_row[batch], minlength=n_cells)
        counts += sizes
        picks, owners = bundle(cell_of_row[batch], sizes, n_columns * base.n_varying)
        work = base.fill(columns[:, batch], response[batch], batch_weights, picks)
        work = work.reshape(n_columns, -1, len(owners))
        cells.append(grouped_qr(work, no_prior, owners, n_cells))
        remainders.append(pooled_r_factor([work[base.n_varying :]]).T)
    if len(cells) > 1:
        work = np.concatenate(cells, axis=1)
        cells = [grouped_qr(work, no_prior)]
        remainders.append(pooled_r_factor([work[base.n_varying :]]).T)
    remainder = np.zeros((n_columns, n_columns))
    remainder[base.n_varying :, base.n_varying :] = pooled_r_factor(remainders)
    return Reduced(
        base=base,
        cells=cells[0],
        remainder=remainder,
        codes=cell_codes,
        n_groups=tuple(n_groups),
        counts=counts,
        log_weights=0.0 if weights is None else float(np.log(weights).sum()),
    )


def bundle(cells: Ints, counts: Ints, n_products: int) -> tuple[Ints | None, Ints]:
    """Arrange n rows in m bundles of r rows of one cell, if there are enough products to sum.

    Sums within a bundle are plain array arithmetic, which is several times faster than sums by
    cell. Returns the (r·m,) positions of the rows, past n for padding, and each bundle's cell.
    """
    n, n_cells = len(cells), len(counts)
    size = min(32, math.isqrt(2 * n // n_cells))
    if size < 4 or n_products < 12 or n < 4096:
        return None, cells
    n_bundles, numbers = -(-counts // size), np.arange(n_cells, dtype=np.int32)
    padding = numbers.repeat(n_bundles * size - counts)
    keys = np.concatenate([cells, padding], dtype=np.int32)
    by_slot = stable_order(keys).reshape(-1, size).T.astype(np.intp, order="C")
    return by_slot.ravel(), np.arange(n_cells).repeat(n_bundles)
