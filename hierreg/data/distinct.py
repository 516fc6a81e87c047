"""Reduce a column to a few rows of each distinct value, and merge these over partitions.

The result is again a `Column`. So the code that chooses levels and refuses ambiguous data is the
same for partitions as for rows in memory.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from hierreg.data.columns import Column, holds_numbers, read_column
from hierreg.data.replication import ENOUGH_ROWS
from hierreg.errors import DataError

# Far more levels than a model may have, so that none is ever built from a truncated list.
_MAX_LABELS = 100_000
# Some numbers are kept only to detect that another partition holds text in the same column.
_MAX_NUMBERS = 200


def distinct(column: Column, categorical: bool) -> Column:
    """A few rows of each value of a column with none missing; if it is numeric, of a few values."""
    if column.values.ndim > 1:
        return Column(column.values[:0].copy())
    if not (categorical or column.from_categorical) and holds_numbers(column):
        column = column.take(np.arange(min(len(column.values), _MAX_NUMBERS)))
        if not column.finite:  # Such rows are counted and refused when they are encoded.
            column = column.take(np.isfinite(column.values))
    column = _thinned(column)
    return _as_column(
        pd.Index(column.decoded()),
        column.labels if column.from_categorical else None,
        column.ordered,
    )


def unite(first: Column, second: Column, name: str) -> Column:
    """Merge two results of `distinct`."""
    if first.values.ndim > 1 or second.values.ndim > 1:
        return first
    order = None
    if first.from_categorical and second.from_categorical:
        order = unite_categories(first, second, name)
    labels = _joined(pd.Index(first.decoded()), pd.Index(second.decoded()))
    return _thinned(_as_column(labels, order, first.ordered))


def unite_categories(first: Column, second: Column, name: str) -> pd.Index:
    """The categories of two Categoricals: in the order that one of them declares, else sorted."""
    assert first.labels is not None and second.labels is not None
    short, long = sorted([first.labels, second.labels], key=len)
    if long[long.isin(short)].equals(short):
        return long
    if first.ordered and not (short.is_monotonic_increasing and long.is_monotonic_increasing):
        raise DataError(
            f"{name} has other categories in some partitions, or another order of them. Give it "
            "one order with .astype(pd.CategoricalDtype([...], ordered=True))."
        )
    union = _joined(short, long).unique()
    try:
        return union.sort_values()
    except TypeError:  # Labels of mixed types are refused later, by name.
        return union


def _thinned(column: Column) -> Column:
    """Keep the first `ENOUGH_ROWS` rows of each value, which the checks of replication need."""
    codes = pd.factorize(column.values)[0]
    earlier = pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy()
    return column.take((earlier < ENOUGH_ROWS) & (codes < _MAX_LABELS))


def _joined(first: pd.Index, second: pd.Index) -> pd.Index:
    if first.dtype != second.dtype:
        first, second = first.astype(object), second.astype(object)
    return first.append(second)


def _as_column(labels: pd.Index, categories: pd.Index | None, ordered: bool) -> Column:
    values = labels if categories is None else pd.Categorical(labels, categories, ordered)
    return read_column(values, "The labels")
