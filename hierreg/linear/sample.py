"""The data behind a model: its encoder, and as much of its rows as is at hand.

A fit needs only the varying columns' rows of each cell's triangle. A cluster-robust covariance
needs either the rows themselves or the *whole* triangles, as if every column varied.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.design import Design, Rows
from hierreg.errors import OptionError
from hierreg.formula.encoder import Encoder
from hierreg.pls.reduction import Base, Reduced, choose_base, reduce_rows


def needs_rows(purpose: str) -> OptionError:
    """The error for asking a fit that holds no rows for something that needs them."""
    return OptionError(
        f"{purpose} needs the training rows, which this fit does not hold: it was loaded from a "
        "file, or updated with new rows. Fit the model on the data again."
    )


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


def cells_only(encoder: Encoder, reduced: Reduced) -> Sample:
    """A sample that has only its reduction, as a simulated data set does."""
    sample = Sample(encoder, n_dropped=0)
    sample.reduced = reduced
    return sample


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
        base = choose_base(rows.columns, response, varying_columns(design), design.intercept)
    return reduce_rows(base, rows.columns, response, rows.weights, rows.codes, n_groups)


def reduce_wholly(design: Design, rows: Rows, reduced: Reduced) -> Reduced:
    """Reduce the rows behind `reduced` as if all predictors varied, which keeps them by cell."""
    base = replace(reduced.base, n_varying=len(reduced.cells) - 1)
    return reduce_training_rows(design, rows, list(reduced.n_groups), base)


def varying_columns(design: Design) -> list[int]:
    """The columns that have a random effect, once for each factor by which they vary."""
    return [column for factor in design.factors for column in factor.columns]
