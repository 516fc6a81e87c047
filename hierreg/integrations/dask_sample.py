"""The data behind a model whose rows are a Dask DataFrame."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from hierreg.arrays import Floats
from hierreg.design import Encoder, Rows
from hierreg.design.partition_design import Piece, from_partitions, tally_rows
from hierreg.errors import DataError, OptionError
from hierreg.fitting.sample import Batch, ReducedSample, merge_batches, reduce_batch
from hierreg.integrations.dask_frame import Frame, require_formula
from hierreg.solver.merging import recentre


class DaskSample(ReducedSample):
    """The merged reduction of all partitions, and the lazy frame that they came from."""

    def __init__(self, encoder: Encoder, batch: Batch, frame: Frame) -> None:
        super().__init__(encoder, batch)
        self._frame = frame

    def rows(self, purpose: str) -> Rows:
        """Refuse: the rows never come together."""
        raise OptionError(
            f"{purpose} needs all the training rows in memory, and so is not offered on Dask. "
            "Build the model from data.compute(), or from a sample of the groups."
        )

    def map_rows(self, function: Callable[[Rows], pd.Series], purpose: str) -> pd.Series:
        """A lazy Series with a value for each training row."""
        return self._frame.map(self.encoder, partial(_on_rows, self.encoder, function))

    def whole_cells(self, purpose: str) -> Floats:
        """(c, c - 1, n_cells): the whole triangles of `reduced`, from one more pass."""
        return self._whole_cells

    @cached_property
    def _whole_cells(self) -> Floats:
        whole = read_batch(self.encoder, self._frame, whole=True).reduced
        if whole is None or not np.array_equal(whole.counts, self.reduced.counts):
            raise DataError("The data have changed since the model was built. Build it again.")
        cells = whole.cells.copy()
        recentre(cells, whole.base.centres, self.reduced.base.centres)
        return cells

    def __reduce__(self) -> tuple[Any, ...]:
        # The frame may hold every row, or refer to a cluster that will be gone.
        return ReducedSample, (self.encoder, self.batch())


def read_sample(
    formula: str, data: Any, env: EvalEnvironment, weights: Any, offset: Any, missing: str
) -> DaskSample:
    """Learn a formula's design from a Dask frame, and reduce all its rows."""
    frame = Frame(data, weights, offset)
    encoder = from_partitions(formula, frame, env=env, missing=missing)
    batch = read_batch(encoder, frame, whole=False)
    if batch.reduced is None:
        tally_rows(encoder, frame).require_rows()
    return DaskSample(encoder, batch, frame)


def read_batch(encoder: Encoder, frame: Frame, whole: bool | None = None) -> Batch:
    """Reduce every partition where it lies, and merge the results."""
    require_formula(encoder)
    # The tasks need none of the groups that the model has so far.
    lean = encoder.with_labels([pd.Index([]) for _ in encoder.groupings])
    task = partial(_reduce, lean, whole)
    task(frame.template)  # Refuses missing columns before anything is read.
    return frame.fold(encoder.data_columns, task, merge_batches, "Reducing the rows")


def _reduce(encoder: Encoder, whole: bool | None, piece: Piece) -> Batch:
    encoded = encoder.encode_batch(piece.data, weights=piece.weights, offset=piece.offset)
    return reduce_batch(encoder.design, *encoded, whole)


def _on_rows(encoder: Encoder, function: Callable[[Rows], pd.Series], piece: Piece) -> pd.Series:
    return function(encoder.encode_again(piece.data, weights=piece.weights, offset=piece.offset))
