"""A Dask DataFrame as `Partitions`, with the lazy row-wise results that prediction needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeVar
from uuid import uuid4

import pandas as pd

from hierreg.errors import DataError, HierregError, OptionError
from hierreg.extras import require
from hierreg.formula.encoder import Encoder
from hierreg.streaming.dask_tree import compute_tree, merge_tree
from hierreg.streaming.partitions import Partition

T = TypeVar("T")

dask = require("dask", "dask")
dd = require("dask.dataframe", "dask")


@dataclass(frozen=True)
class _Attached:
    """A placeholder for a Dask Series that was added to the frame as the column `name`."""

    name: str
    own_name: Hashable


@dataclass(frozen=True)
class _Task:
    """Wraps a function of one partition, so that Dask neither inspects nor hashes it."""

    function: Callable[[Partition], Any]
    extras: dict[str, Any]
    token: str = field(default_factory=lambda: uuid4().hex)

    def __call__(self, data: pd.DataFrame, *awaited: object) -> Any:
        try:
            return self.function(_partition(data, self.extras))
        except HierregError as error:
            if len(data):
                first, last = data.index[:1].item(), data.index[-1:].item()
                error.add_note(
                    f"This was found, and counted, in the partition whose index runs from "
                    f"{first!r} to {last!r}. Other partitions may have such rows too."
                )
            raise

    def __dask_tokenize__(self) -> str:
        return self.token


def _partition(data: pd.DataFrame, extras: dict[str, Any]) -> Partition:
    """One partition, with each `_Attached` extra replaced by its column."""
    values = {
        argument: data[given.name].rename(given.own_name) if isinstance(given, _Attached) else given
        for argument, given in extras.items()
    }
    return Partition(data, values)


def _passed(check: Callable[[T], None], value: T) -> pd.Series:
    check(value)
    return pd.Series(dtype=float)


def require_formula(encoder: Encoder) -> None:
    """Refuse a model made from arrays, whose other arguments would not be partitioned."""
    if encoder.arrays is not None:
        raise OptionError(
            "A model made from arrays takes no Dask frames. Build it with hierreg.ridge and a "
            "formula."
        )


class PartitionedFrame:
    """A Dask DataFrame with extras (weights, offset) that are text, numbers or Dask Series."""

    def __init__(self, data: Any, **extras: Any) -> None:
        if not isinstance(data, dd.DataFrame):
            raise DataError(
                f"data on Dask must be a Dask DataFrame, not {type(data).__name__}. Convert it, "
                "as with dask.dataframe.from_dask_array or .to_frame()."
            )
        for argument, values in extras.items():
            if isinstance(values, dd.Series):
                data = data.assign(**{f"({argument})": values})
                extras[argument] = _Attached(f"({argument})", values.name)
            elif not isinstance(values, str | Real | None):
                raise OptionError(
                    f"With a Dask frame, {argument} must be text, a number or a Dask "
                    f"Series, not {type(values).__name__}."
                )
        # Assigning a column changes a Dask frame in place. The copy shares its plan and no rows.
        self._data, self._extras = data.copy(), extras

    @property
    def template(self) -> Partition:
        """A partition without rows. A Categorical has no categories if they are not known."""
        empty = dd.utils.strip_unknown_categories(dd.utils.make_meta(self._data))
        return _partition(empty, self._extras)

    def fold(
        self,
        columns: Sequence[Hashable],
        task: Callable[[Partition], T],
        merge: Callable[[Sequence[T]], T],
        purpose: str,
    ) -> T:
        """Run `task` on the `columns` of every partition, and merge the results in a tree."""
        return compute_tree(self._leaves(columns, task), merge, purpose)

    def lazy_check(
        self,
        columns: Sequence[Hashable],
        task: Callable[[Partition], T],
        merge: Callable[[Sequence[T]], T],
        check: Callable[[T], None],
    ) -> Any:
        """A lazy `fold` whose result goes to `check`, as a Dask scalar that `map` can wait for."""
        passed = dask.delayed(_passed)(check, merge_tree(self._leaves(columns, task), merge))
        # In Dask 2025.1, map_partitions waits for a lazy number but not for a delayed value.
        return dd.from_delayed([passed], meta=pd.Series(dtype=float)).sum()

    def map(
        self, encoder: Encoder, function: Callable[[Partition], pd.Series], *awaited: Any
    ) -> Any:
        """The lazy Series that `function` makes of the columns that `encoder` reads.

        No partition of it is computed before the lazy numbers in `awaited`.
        """
        require_formula(encoder)
        # A trial without rows refuses bad options and missing columns now rather than later.
        return self._apply(encoder.data_columns, function, function(self.template), *awaited)

    def _leaves(self, columns: Sequence[Hashable], task: Callable[[Partition], Any]) -> Any:
        """The delayed result of `task` for each partition."""
        # Dask fuses this with the reading of a partition, so that no row leaves its worker.
        return self._apply(columns, task, pd.Series(dtype=object)).to_delayed()

    def _apply(
        self, columns: Sequence[Hashable], function: Any, meta: pd.Series, *awaited: Any
    ) -> Any:
        """Map `function` over the partitions, reading only `columns` and those of the extras."""
        extras = [getattr(extra, "name", extra) for extra in self._extras.values()]
        texts = {extra for extra in extras if isinstance(extra, str)}
        # Text that names no column is an expression. Keep every column whose name occurs in it.
        code = " ".join(texts.difference(self._data.columns))
        wanted = {*columns, *texts, *(name for name in self._data.columns if str(name) in code)}
        used = self._data[[name for name in self._data.columns if name in wanted]]
        task = _Task(function, self._extras)
        return used.map_partitions(task, *awaited, meta=meta, enforce_metadata=False)
