"""The data behind a model: its encoder, and as much of its rows as is at hand."""

from __future__ import annotations

from functools import cached_property

from hierreg.arrays import Floats
from hierreg.design import Design, Encoder, Rows
from hierreg.fit import needs_rows
from hierreg.solver.reduction import Base, Reduced, choose_base, reduce_rows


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
        varying = [column for factor in design.factors for column in factor.columns]
        base = choose_base(rows.columns, response, varying, design.intercept)
    return reduce_rows(base, rows.columns, response, rows.weights, rows.codes, n_groups)
