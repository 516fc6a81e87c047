"""Split the arguments of the array interface (`endog`, `exog`, `groups`) into named columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierreg.data.columns import Column, as_numbers, read_column, refuse_lazy
from hierreg.data.frames import InputFrame, align, common_index, is_dask
from hierreg.errors import DataError

# An argument's columns, each with its name if it has one.
Named = list[tuple[str | None, Any]]
ENDOG = "(endog)"
_NARROW = 6
_BLOCK_SIZE = 32_768


def group_key(name: str) -> str:
    """A grouping column's name in the table, where `exog` may have a column of the same name."""
    return f"{name} (groups)"


def split(values: Any, argument: str) -> Named:
    """The columns of a vector, matrix, frame or mapping."""
    refuse_lazy(values, argument)
    if is_dask(values):
        raise DataError(
            f"{argument} is a Dask collection. Pass a Dask DataFrame and a formula to "
            "hierreg.ridge, or compute it."
        )
    pairs: list[tuple[Any, Any]]
    if isinstance(values, pd.DataFrame | Mapping):
        pairs = list(values.items())
    elif hasattr(values, "column_names") or hasattr(values, "get_columns"):
        pairs = [(name, values[name]) for name in InputFrame(values).names]
    elif isinstance(values, list | tuple) and values and _is_row(values[0], argument):
        if len({len(row) if _is_row(row, argument) else -1 for row in values}) > 1:
            raise DataError(f"The rows of {argument} differ in length.")
        pairs = [(None, list(column)) for column in zip(*values, strict=True)]
    elif hasattr(values, "toarray"):
        raise DataError(f"{argument} is sparse. Pass {argument}.toarray().")
    elif getattr(values, "ndim", 1) > 2:
        raise DataError(f"{argument} must have one or two dimensions, not {values.ndim}.")
    elif getattr(values, "ndim", 1) == 2:
        columns = values.T if np.ma.isMaskedArray(values) else _transposed(np.asarray(values))
        known = getattr(getattr(values, "design_info", None), "column_names", [None] * len(columns))
        pairs = list(zip(known, columns, strict=True))
    else:
        name = getattr(values, "name", None)
        pairs = [(None if name == "" else name, values)]
    named = [(None if name is None else str(name), column) for name, column in pairs]
    names = [name for name, _ in named if name is not None]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise DataError(f"{argument} has several columns named {repeated!r}. Rename or drop some.")
    return named


def _transposed(matrix: NDArray[Any]) -> NDArray[Any]:
    """(k, n): the transpose of an (n, k) matrix, copied if strided reading would be slow."""
    n_rows, n_columns = matrix.shape
    if matrix.flags.f_contiguous or n_columns <= _NARROW:
        return matrix.T
    columns = np.empty((n_columns, n_rows), matrix.dtype)
    # Blocks stay in the cache, which makes this up to twice as fast as one copy.
    step = max(_BLOCK_SIZE // n_columns, 64)
    for start in range(0, n_rows, step):
        columns[:, start : start + step] = matrix[start : start + step].T
    return columns


def _is_row(value: Any, argument: str) -> bool:
    """Whether an item of a list is a row of a matrix, rather than one value."""
    # Among groups, a tuple is one label.
    return isinstance(value, list | np.ndarray) or (
        isinstance(value, tuple) and argument != "groups"
    )


def index_of(*arguments: Named) -> pd.Index:
    """The index that the arguments share."""
    return common_index([values for named in arguments for _, values in named])


def split_varying(exog_group: Any, factors: Sequence[str]) -> list[Named | None]:
    """The random-effects columns of each grouping factor; None if they are those of `exog`."""
    if not isinstance(exog_group, Mapping):
        return [None if exog_group is None else split(exog_group, "exog_group")] * len(factors)
    given = {str(name): values for name, values in exog_group.items()}
    if unknown := [name for name in given if name not in factors]:
        raise DataError(
            f"exog_group names the factor {unknown[0]!r}, but the factors are {list(factors)}."
        )
    return [None if given.get(f) is None else split(given[f], "exog_group") for f in factors]


def read_numbers(values: Any, index: pd.Index, name: str) -> Column:
    """Align `values` with `index` as one numeric column, with NaN where it is missing."""
    column = align(values, index, name)
    numbers = as_numbers(column, name)
    if numbers.ndim > 1:
        raise DataError(f"{name} must be one column, but has the shape {numbers.shape}.")
    if column.missing is not None:
        return read_column(np.where(column.missing, np.nan, numbers), name)
    return column if column.labels is None else read_column(numbers, name)


def same_numbers(first: Any, second: Any) -> bool:
    """Whether two columns agree wherever both are known. Most differ within their first rows."""
    if any(a < b or a > b for a, b in zip(first[:16], second[:16], strict=True)):
        return False
    equal = first == second
    return bool(equal.all() or (equal.any() and not ((first < second) | (first > second)).any()))


@dataclass(frozen=True)
class ArraySpec:
    """Which argument each model-matrix column came from, so that new rows are read alike.

    Attributes
    ----------
    exog, groups : tuple of str
        The names of these arguments' columns. Those of `absorb` follow the groups'.
    exog_group : tuple of (tuple of str or None)
        For each factor, the design's names of its `exog_group`'s columns, if it had one.
    labelled : bool
        Whether `exog` had names of its own, by which a new frame's columns are then found.
    ones : str or None
        The column of ones that `exog` lacks. New rows need not bring it.
    """

    exog: tuple[str, ...]
    groups: tuple[str, ...]
    exog_group: tuple[tuple[str, ...] | None, ...]
    labelled: bool
    ones: str | None

    def table(
        self, endog: Any, exog: Any, groups: Any, exog_group: Any, population: bool
    ) -> InputFrame:
        """Gather new rows' arguments under the names that the model gave their columns."""
        columns = _match(self._split_exog(exog), self.exog, "exog", self.labelled)
        if endog is not None:
            columns = {ENDOG: single(endog, "endog")[1], **columns}
        if groups is not None and not population:
            matched = _match(split(groups, "groups"), self.groups, "groups", False)
            columns.update({group_key(name): values for name, values in matched.items()})
        elif self.groups and not population:
            raise DataError("New rows need groups=, as the model was fitted with groups or absorb.")
        index = common_index(list(columns.values()))
        varying = split_varying(exog_group, self.groups[: len(self.exog_group)])
        for names, given in zip(self.exog_group, varying, strict=True):
            if given is None:
                continue
            for name, values in _match(given, names or self.exog, "exog_group", False).items():
                if columns.setdefault(name, values) is not values:
                    _require_same(columns[name], values, index, name)
        if self.ones is not None:
            columns.setdefault(self.ones, 1.0)
        needed = [name for names in self.exog_group for name in names or ()]
        if absent := [name for name in needed if name not in columns]:
            raise DataError(f"New rows need exog_group=, for the column {absent[0]!r}.")
        return InputFrame(columns, index)

    def _split_exog(self, exog: Any) -> Named:
        named = split(exog, "exog")
        if len(named) > 1 or len(self.exog) == 1 or np.ndim(exog) != 1:
            return named
        # A vector can only be one row of a model with several columns.
        row = exog.items() if isinstance(exog, pd.Series) else ((None, value) for value in exog)
        return [(name if isinstance(name, str) else None, [value]) for name, value in row]


def single(values: Any, argument: str) -> tuple[str | None, Any]:
    """The name and the values of an argument that must be one column."""
    named = split(values, argument)
    if len(named) != 1:
        raise DataError(f"{argument} must be one column, but has {len(named)}.")
    return named[0]


def _require_same(first: Any, second: Any, index: pd.Index, name: str) -> None:
    """Refuse new rows in which a column that `exog` and `exog_group` shared differs."""
    a, b = (read_numbers(values, index, f"Column {name!r}").values for values in (first, second))
    if ((a < b) | (a > b)).any():
        raise DataError(
            f"exog_group's column {name!r} was equal to exog's in the fit, but differs."
        )


def _match(named: Named, names: Sequence[str], argument: str, strict: bool) -> dict[str, Any]:
    """Pair an argument's columns with `names`: by name where it has them, else by position.

    With `strict`, columns that have other names are an error instead of being paired by position.
    """
    by_name = {name: values for name, values in named if name is not None}
    absent = [name for name in names if name not in by_name]
    if not absent:
        return {name: by_name[name] for name in names}
    misplaced = any(n in names and n != m for (n, _), m in zip(named, names, strict=False))
    if by_name and (strict or misplaced):
        raise DataError(f"{argument} has no column {absent[0]!r}, which the model needs.")
    if len(named) != len(names):
        raise DataError(
            f"{argument} has {len(named)} columns, but the model has {len(names)}: {list(names)}."
        )
    return {name: values for name, (_, values) in zip(names, named, strict=True)}
