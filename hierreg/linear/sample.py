"""The data behind a model: its encoder, and as much of its rows as is at hand.

A fit needs only the varying columns' rows of each cell's triangle. A cluster-robust covariance
needs either the rows themselves or the *whole* triangles, as if every column varied.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.design import Design, Rows
from hierreg.data.labels import unite_labels
from hierreg.errors import OptionError
from hierreg.formula.encoder import Encoder
from hierreg.linear.fit import needs_rows
from hierreg.pls.hierarchy import find_cells
from hierreg.pls.merging import merge, pool
from hierreg.pls.reduction import Base, Reduced, choose_base, reduce_rows

# An update keeps whole triangles while they cost little time and memory.
MAX_WHOLE_COLUMNS = 30
MAX_WHOLE_SIZE = 20_000_000


class Sample:
    """Data that are no longer at hand, as behind a loaded fit.

    Attributes
    ----------
    encoder : Encoder
    n_dropped : int
        Input rows left out for a missing value or a zero weight.
    """

    def __init__(self, encoder: Encoder, n_dropped: int) -> None:
        self.encoder, self.n_dropped = encoder, n_dropped

    def rows(self, purpose: str) -> Rows:
        """The training rows, or an error saying that `purpose` needs them."""
        raise needs_rows(purpose)

    def map_rows(self, function: Callable[[Rows], pd.Series], purpose: str) -> pd.Series:
        """A value for each training row: a lazy Series where the rows are on Dask."""
        return function(self.rows(purpose))

    def whole_cells(self, purpose: str) -> Floats | None:
        """(c, c - 1, n_cells): the whole triangles of `reduced`; None if there are rows instead."""
        self.rows(purpose)
        return None

    @cached_property
    def reduced(self) -> Reduced:
        """The rows reduced to one triangle per cell."""
        raise needs_rows("Fitting")

    def batch(self) -> Batch:
        """The reduction with its labels, to be merged with that of further rows."""
        raise OptionError(
            "A saved fit does not hold the reduction of its data, so its model cannot be updated "
            "or saved. To update a model later, keep it with model.save(path) rather than "
            "res.save(path)."
        )

    def batch_to_save(self) -> Batch:
        """`batch`, with the whole triangles if they are small and can still be had."""
        return self.batch()


class MemorySample(Sample):
    """Rows in memory, reduced on first use and then kept for every further fit."""

    def __init__(self, encoder: Encoder, rows: Rows) -> None:
        super().__init__(encoder, len(rows.index) - rows.columns.shape[1])
        self._rows = rows

    def rows(self, purpose: str) -> Rows:
        """The training rows."""
        return self._rows

    @cached_property
    def reduced(self) -> Reduced:
        """The rows reduced to one triangle per cell."""
        design = self.encoder.design
        return reduce_training_rows(design, self._rows, [len(f.labels) for f in design.factors])

    def batch(self) -> Batch:
        """The reduction with its labels, to be merged with that of further rows."""
        design = self.encoder.design
        return reduce_batch(design, self._rows, tuple(f.labels for f in design.factors))


class ReducedSample(Sample):
    """Rows of which only the reduction is left, which is enough to fit.

    The encoder's groups must be those of the batch.
    """

    def __init__(self, encoder: Encoder, batch: Batch) -> None:
        assert batch.reduced is not None
        super().__init__(encoder, batch.n_dropped)
        design = encoder.design
        self.reduced = pool(batch.reduced, 1 + len(set(_varying(design)) - {design.intercept}))
        small = whole_is_small(design, len(self.reduced.counts))
        self._batch = batch if small else replace(batch, reduced=self.reduced)

    def whole_cells(self, purpose: str) -> Floats:
        """(c, c - 1, n_cells): the whole triangles of `reduced`."""
        assert self._batch.reduced is not None
        cells = self._batch.reduced.cells
        if cells.shape[1] < len(cells) - 1:
            raise OptionError(
                f"{purpose} needs the training rows or each group's whole triangle. An updated or "
                f"saved model keeps those only up to {MAX_WHOLE_COLUMNS} columns and groups × "
                f"columns² = {MAX_WHOLE_SIZE:,}, and not if a model on Dask was updated directly, "
                "without being saved and loaded. Build the model on all the rows, in memory or on "
                "Dask."
            )
        return cells

    def batch(self) -> Batch:
        """The reduction with its labels, to be merged with that of further rows."""
        return self._batch


@dataclass(frozen=True)
class Batch:
    """The reduction of some of a model's rows.

    Attributes
    ----------
    labels : tuple of pandas.Index
        For each factor, the groups that these rows have, which the codes in `reduced` refer to.
    reduced : Reduced or None
        None if no row is usable.
    n_dropped : int
    """

    labels: tuple[pd.Index, ...]
    reduced: Reduced | None
    n_dropped: int

    def __sizeof__(self) -> int:
        # Dask goes by this to decide where to merge, and when to spill to disk.
        return 0 if self.reduced is None else self.reduced.cells.nbytes


def reduce_batch(
    design: Design, rows: Rows, labels: tuple[pd.Index, ...], whole: bool | None = None
) -> Batch:
    """Reduce what `Encoder.encode_batch` returned; by default to `whole` triangles if small."""
    n_used, n_groups = rows.columns.shape[1], [len(index) for index in labels]
    if n_used == 0:
        return Batch(labels, None, len(rows.index))
    if whole is None:
        whole = whole_is_small(design, find_cells(rows.codes, n_groups, n_used)[1])
    varying = [*_varying(design), *range(len(design.names) if whole else 0)]
    base = choose_base(rows.columns, response_of(rows), varying, design.intercept)
    return Batch(
        labels, reduce_training_rows(design, rows, n_groups, base), len(rows.index) - n_used
    )


def merge_batches(batches: Sequence[Batch]) -> Batch:
    """The reduction of the rows of all `batches`, whichever groups they share."""
    n_dropped = sum(batch.n_dropped for batch in batches)
    filled = [batch for batch in batches if batch.reduced is not None] or batches[:1]
    if len(filled) == 1:
        return replace(filled[0], n_dropped=n_dropped)
    united = [unite_labels(each) for each in zip(*(batch.labels for batch in filled), strict=True)]
    labels = tuple(union for union, _ in united)
    parts = [batch.reduced for batch in filled if batch.reduced is not None]
    reduced = merge(parts, [positions for _, positions in united], [*map(len, labels)])
    return Batch(labels, reduced, n_dropped)


def response_of(rows: Rows) -> Floats:
    """(n,): the response of training rows, less the offset."""
    assert rows.endog is not None
    return rows.endog if rows.offset is None else rows.endog - rows.offset


def reduce_training_rows(
    design: Design, rows: Rows, n_groups: list[int], base: Base | None = None
) -> Reduced:
    """Reduce rows whose codes run up to `n_groups`, in a `base` that by default suits them."""
    response = response_of(rows)
    if base is None:
        base = choose_base(rows.columns, response, _varying(design), design.intercept)
    return reduce_rows(base, rows.columns, response, rows.weights, rows.codes, n_groups)


def reduce_wholly(design: Design, rows: Rows, reduced: Reduced) -> Reduced:
    """Reduce the rows behind `reduced` as if all predictors varied, which keeps them by cell."""
    base = replace(reduced.base, n_varying=len(reduced.cells) - 1)
    return reduce_training_rows(design, rows, list(reduced.n_groups), base)


def _varying(design: Design) -> list[int]:
    return [column for factor in design.factors for column in factor.columns]


def whole_is_small(design: Design, n_cells: int) -> bool:
    """Whether a model without rows keeps its whole triangles."""
    size = len(design.names)
    # Without groups there are no clusters to keep apart.
    return (
        bool(design.factors) and size <= MAX_WHOLE_COLUMNS and n_cells * size**2 <= MAX_WHOLE_SIZE
    )
