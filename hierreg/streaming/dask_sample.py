"""The training data of a model that is built from a Dask DataFrame."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.design import Rows
from hierreg.data.replication import require_groups
from hierreg.errors import OptionError
from hierreg.formula.call import ModelCall
from hierreg.formula.encoder import Encoder
from hierreg.pls.merging import recentre
from hierreg.streaming.batches import (
    ReducedBatch,
    ReducedSample,
    merge_batches,
    reduce_batch,
    whole_is_small,
)
from hierreg.streaming.checksum import Checksum
from hierreg.streaming.dask_frame import PartitionedFrame, require_formula
from hierreg.streaming.partition_design import count_usable_rows, from_partitions
from hierreg.streaming.partitions import Partition

T = TypeVar("T")


class DaskSample(ReducedSample):
    """The merged R factors of all partitions, and the lazy frame that they came from."""

    is_partitioned = True

    def __init__(self, encoder: Encoder, batch: ReducedBatch, frame: PartitionedFrame) -> None:
        super().__init__(encoder, batch)
        self._frame = frame

    def rows(self, purpose: str) -> Rows:
        """Raise `OptionError`, since the rows are never in memory together."""
        raise OptionError(
            f"{purpose} needs all the training rows in memory, and so is not offered on Dask. "
            "Build the model from data.compute(), or from a sample of the groups."
        )

    def map_rows(self, function: Callable[[Rows], pd.Series], purpose: str) -> pd.Series:
        """A lazy Series with a value for each training row, or an error if they have changed."""
        # A partition cannot be checked by itself, as Dask may split the rows differently each time.
        encoder, task = self.encoder, _reducer(self.encoder, whole=False)
        require_same = self._checksum.require_same
        checked = self._frame.lazy_check(encoder.data_columns, task, merge_batches, require_same)
        return self._frame.map(encoder, partial(_on_rows, encoder, function), checked)

    def fold_rows(
        self, task: Callable[[Rows], T], merge: Callable[[Sequence[T]], T], purpose: str
    ) -> T:
        """Run `task` on each partition's rows where they lie, and merge the results in a tree."""
        on_rows = partial(_on_rows, self.encoder, task)
        return self._frame.fold(self.encoder.data_columns, on_rows, merge, purpose)

    def require_same_rows(self) -> None:
        """Raise a `DataError` if the rows have changed since the model was built."""
        self._checksum.require_same(read_batch(self.encoder, self._frame, whole=False))

    def whole_cells(self, purpose: str) -> Floats:
        """(c, c - 1, n_cells): the complete R factor of each cell, from one more pass."""
        whole = self._whole.reduced
        assert whole is not None
        cells = whole.cells.copy()
        recentre(cells, whole.base.centres, self.reduced.base.centres)
        return cells

    def batch_to_save(self) -> ReducedBatch:
        """`batch`, with complete R factors if they are small and the rows can be read again."""
        n_columns, n_varying, n_cells = self.reduced.cells.shape
        if n_varying == n_columns - 1 or not whole_is_small(self.encoder.design, n_cells):
            return self.batch()
        try:
            return self._whole
        except Exception as error:  # With the rows gone, the reduction is all that can be kept.
            warnings.warn(
                "The model is saved without what cluster-robust errors need, because its rows "
                f"cannot be read again. {type(error).__name__}: {error}",
                stacklevel=5,
            )
            return self.batch()

    @cached_property
    def _whole(self) -> ReducedBatch:
        batch = read_batch(self.encoder, self._frame, whole=True)
        self._checksum.require_same(batch)
        return batch

    @cached_property
    def _checksum(self) -> Checksum:
        return Checksum(self.batch())

    def __reduce__(self) -> tuple[Any, ...]:
        # The frame may hold every row, or refer to a cluster that will be gone.
        return ReducedSample, (self.encoder, self.batch())


def read_sample(call: ModelCall, data: Any) -> DaskSample:
    """Build a formula's encoder from a Dask frame, and reduce all its rows to R factors."""
    frame = PartitionedFrame(data, **call.extras)
    encoder = from_partitions(call, frame)
    batch = read_batch(encoder, frame, whole=False)
    if batch.reduced is None:
        count_usable_rows(encoder, frame).require_rows()
    else:
        require_groups(
            batch.labels, batch.reduced.codes, batch.reduced.counts, encoder.categorical_groupers
        )
    return DaskSample(encoder.with_labels(batch.labels), batch, frame)


def read_batch(
    encoder: Encoder, frame: PartitionedFrame, whole: bool | None = None
) -> ReducedBatch:
    """Reduce every partition on the worker that holds it, and merge the results."""
    require_formula(encoder)
    task = _reducer(encoder, whole)
    task(frame.template)  # Refuses missing columns before anything is read.
    return frame.fold(encoder.data_columns, task, merge_batches, "Reducing the rows")


def _reducer(encoder: Encoder, whole: bool | None) -> Callable[[Partition], ReducedBatch]:
    """The function that encodes and reduces one partition."""
    # Leave out the group labels, which the workers do not need and which may be many.
    return partial(_reduce, encoder.with_labels([pd.Index([]) for _ in encoder.groupings]), whole)


def _reduce(encoder: Encoder, whole: bool | None, partition: Partition) -> ReducedBatch:
    encoded = encoder.encode_batch(partition.data, **partition.extras)
    return reduce_batch(encoder, *encoded, whole)


def _on_rows(encoder: Encoder, function: Callable[[Rows], T], partition: Partition) -> T:
    return function(encoder.encode_again(partition.data, **partition.extras))
