"""One expression of a formula (a factor, to Patsy), evaluated alike on training and new rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from hierreg.data.columns import Column, as_numbers, holds_numbers, read_column, require_finite
from hierreg.data.frames import RowView
from hierreg.data.label_types import kinds_of, refuse_disguised_numbers, require_text_in_order
from hierreg.data.labels import Coded, is_whole
from hierreg.errors import DataError, FormulaError, HierregError, StorageError, listing
from hierreg.formula.compiled_expression import CompiledExpression
from hierreg.formula.compiler import compile_source
from hierreg.formula.portable import Unavailable, picklable
from hierreg.formula.probes import Probes, agree, comparable, try_on
from hierreg.formula.snapshots import is_constant, is_frozen
from hierreg.formula.transforms import State

CATEGORICAL_BOX = type(patsy.builtins.C(None))
_PER_ROW = (
    "Python's and, or, not, if, min and max take one value, not a column. Write "
    "I((x > 0) & (z < 1)), |, ~, np.where, np.minimum or np.maximum."
)


@dataclass(frozen=True, eq=False)
class Expression:
    """A column, or Python code over columns, with all that is needed to evaluate it again.

    Attributes
    ----------
    name : str
        As in the formula.
    source : str or None
        The code, without an enclosing ``C(...)``; None for a bare column.
    columns : tuple
        The data columns that it reads.
    names : dict
        What it takes from the caller's environment.
    states : dict of int to dict
        The state of each stateful transform, by its position in the code from left to right.
    integers : tuple
        The columns that the code sees as integers. It sees other numbers as floats, which do not
        overflow.
    categories : dict
        The columns that the code sees as Categoricals, with their labels and whether these are
        ordered.
    time_types : dict
        The columns of timestamps or durations, with the unit and the time zone that the code sees.
    rowwise : bool
        Whether each row's value depends on that row only.
    nan_is_missing : bool
        Whether a NaN in the result drops the row. If not it is an error, as for log(-1).
    probes : Probes or None
        Test inputs and the results that they gave in training, if there are `changeable` names.
    """

    name: str
    source: str | None
    columns: tuple[Hashable, ...]
    names: dict[str, Any] = field(default_factory=dict)
    states: dict[int, State] = field(default_factory=dict)
    integers: tuple[Hashable, ...] = ()
    categories: dict[Hashable, tuple[pd.Index, bool]] = field(default_factory=dict)
    time_types: dict[Hashable, tuple[str, str]] = field(default_factory=dict)
    rowwise: bool = True
    nan_is_missing: bool = False
    probes: Probes | None = None

    @cached_property
    def compiled(self) -> CompiledExpression:
        """The compiled code."""
        assert self.source is not None
        memorized = [value for state in self.states.values() for value in state.values()]
        for name, value in [*self.names.items(), *((self.name, value) for value in memorized)]:
            if isinstance(value, Unavailable):
                raise StorageError(
                    f"{self.name} needs {name!r}, which could not be stored with the fit. Define "
                    "it before loading the fit, or import it from a module before fitting."
                )
        return compile_source(self.source, self.columns, self.names)

    @cached_property
    def required(self) -> Sequence[Hashable]:
        """The columns in which a missing value drops the row: all but those that the code fills."""
        filled = () if self.source is None else self.compiled.filled
        return [name for name in self.columns if name not in filled]

    @property
    def changeable(self) -> list[str]:
        """The caller's functions and objects that may behave differently later or after loading."""
        return [name for name, value in self.names.items() if not is_constant(value)]

    def evaluate(self, view: RowView) -> Column:
        """The expression's values on the rows of `view`."""
        if self.source is None:
            return view[self.columns[0]]
        if self.probes is not None:
            self._require_unchanged(self.probes)
        column = self.read(*self.run(view), view.size)
        for name in self.categories:
            self._require_no_rank(name, view, column)
        return column

    def evaluate_leniently(self, view: RowView) -> Column:
        """The code's values on some rows, with any that is undefined taken as missing."""
        return self._as_column(self.run(view)[0], view.size)

    def _require_unchanged(self, probes: Probes) -> None:
        """Refuse to go on if the caller's functions or objects now give other values."""
        if "verified" in vars(self):
            return
        _ = self.compiled  # A name that could not be loaded has a clearer error of its own.
        if not probes.still_hold(self.evaluate_leniently):
            raise FormulaError(
                f"{self.name} no longer gives the values that it gave when the model was built: "
                f"{listing(self.changeable)}, or something read there, has changed. Restore it "
                "(for a saved model, before loading), or build the model again."
            )
        if all(map(is_frozen, self.names.values())):
            vars(self)["verified"] = True

    def _require_no_rank(self, name: Hashable, view: RowView, column: Column) -> None:
        """Refuse new categories of the column `name` if the result depends on their order.

        The test is to evaluate again with the new categories first, and then with them last.
        """
        known = self.categories[name][0]
        unseen = self._unseen(name, _coded(view[name])[1])
        for order in (unseen.append(known), known.append(unseen)) if len(unseen) else ():
            # Without an order, pandas refuses < and >, as well as min, max and between.
            moved = replace(self, categories=self.categories | {name: (order, False)})
            values = try_on(view, moved.evaluate_leniently)
            if values is None or not agree(values, comparable(column)):
                raise DataError(
                    f"{self.name} depends on the order of the categories of {name!r}, which were "
                    f"{listing(known.tolist())} in the fit. That gives {listing(unseen.tolist())} "
                    "no place. Recode such rows, or build the model from a Categorical that "
                    "lists every category, even those without rows."
                )

    def run(self, view: RowView, *, indexed: bool = False) -> tuple[Any, bool]:
        """Run the code; also say whether it met an invalid operation such as log(-1).

        The Series that it sees are numbered from 0, or with `indexed` have the frame's index.
        """
        compiled = self.compiled
        for name, literal in compiled.compared:
            self._require_comparable(name, view[name], literal)
        for name in compiled.ranked:
            if view[name].labels is not None and not view[name].from_categorical:
                require_text_in_order(view[name].used_labels(), f"Column {name!r}")
        inputs = {name: self._input(name, view[name]) for name in self.columns}
        for values in inputs.values() if indexed else ():
            if isinstance(values, pd.Series):
                values.index = view.index
        scope = dict(compiled.constants)
        scope.update({key: inputs[name] for key, name in compiled.columns.items()})
        for position, (key, transform) in enumerate(compiled.transforms.items()):
            scope[key] = partial(transform, self.states, position)
        invalid: list[str] = []
        with (
            self.naming_errors(view),
            np.errstate(all="ignore", invalid="call", call=lambda e, _: invalid.append(e)),
        ):
            return eval(compiled.code, scope), bool(invalid)

    @contextmanager
    def naming_errors(self, view: RowView) -> Iterator[None]:
        """Add this expression's name to any error that is raised while it is evaluated."""
        try:
            yield
        except HierregError as error:
            raise type(error)(f"In {self.name}: {error}") from None
        except Exception as error:
            self.refuse_arithmetic_on_text(view)
            cause = f"{type(error).__name__}: {error}"
            raise FormulaError(
                f"{self.name} cannot be evaluated: {_PER_ROW if 'truth value' in cause else cause}"
            ) from error

    def refuse_arithmetic_on_text(self, view: RowView) -> None:
        """After arithmetic has failed, name any input that holds numbers or dates as text."""
        for name in self.columns if self.compiled.elementwise else ():
            if view[name].labels is not None and not view[name].from_categorical:
                refuse_disguised_numbers(view[name].used_labels(), f"Column {name!r}", "")

    def read(self, result: Any, invalid: bool, size: int) -> Column:
        """Convert the result of `run` to a column, refusing NaN unless it means "missing"."""
        column = self._as_column(result, size)
        has_nan = column.missing is not None and column.values.dtype.kind == "f"
        if has_nan and (invalid or not self.nan_is_missing):
            require_finite(column.values, self.name)
        return column

    def _as_column(self, result: Any, size: int) -> Column:
        if isinstance(result, CATEGORICAL_BOX):
            result = result.data
        if not self.rowwise and _is_reordered(result):
            raise FormulaError(
                f"{self.name} gives its values in another order than the rows, so they would be "
                "fitted to the wrong ones. Add .sort_index(level=-1) to put them back, or "
                ".to_numpy() if the new order is meant."
            )
        if isinstance(result, pd.DataFrame):
            result = result.to_numpy()
        if isinstance(result, np.ndarray) and result.shape[1:] == (1,):
            result = result[:, 0]
        if not pd.api.types.is_list_like(result, allow_sets=False) or isinstance(result, dict):
            raise FormulaError(
                f"{self.name} must give one value per row, but is a {type(result).__name__}."
            )
        column = read_column(result, self.name)
        if column.values.shape[1:] == (0,):
            raise FormulaError(f"{self.name} gives no columns.")
        if len(column.values) != size:
            raise FormulaError(
                f"{self.name} gives {len(column.values):,} values for {size:,} rows."
            )
        return column

    def _require_comparable(self, name: Hashable, column: Column, literal: Any) -> None:
        """Refuse to ask whether text equals a number, which is false in every row."""
        kinds = {"numbers"} if column.labels is None else kinds_of(column.labels)
        other = "numbers" if isinstance(literal, str) else "text"
        if len(column) and isinstance(literal, str | int | float) and kinds == {other}:
            raise DataError(
                f"{self.name} compares {name!r} with {literal!r}, but the column holds {other}, "
                "and so never equals it. Give both the same type."
            )

    def _input(self, name: Hashable, column: Column) -> Any:
        """A private copy of a column, in the dtype that the code saw in training."""
        values: Any
        if name in self.categories:
            return pd.Series(self._as_categorical(name, column), copy=False)
        if name in self.time_types and (time_type := time_type_of(column)):
            unit, zone = self.time_types[name]
            if time_type[1] != zone:
                raise DataError(
                    f"Column {name!r} has the time zone {time_type[1]}, but had {zone} in the fit, "
                    f"which may change {self.name}. Use .dt.tz_convert or .dt.tz_localize."
                )
            return pd.Series(_labels_by_row(column)).dt.as_unit(unit)
        if column.labels is not None and not holds_numbers(column):
            return pd.Series(_labels_by_row(column))
        values = as_numbers(column, f"Column {name!r}")
        kind = values.dtype.kind
        if column.missing is not None:
            values = np.where(column.missing, np.nan, values.T).T
        elif name in self.integers and kind == "f" and is_whole(values):
            values = values.astype(np.int64)
        elif kind == "b" or name in self.integers:
            values = values.copy()
        elif self.compiled.divides and kind != "f" and not is_whole(values):
            # In training, `first_run` catches this error and runs the code again on integers.
            raise FormulaError(
                f"{self.name} needs more digits of {name!r} than a float holds. Compute it as a "
                "column first."
            )
        else:
            values = values.astype(np.float64)
        plain = self.compiled.elementwise or values.ndim > 1
        return values if plain else pd.Series(values, copy=False)

    def _as_categorical(self, name: Hashable, column: Column) -> pd.Categorical:
        """A column in the categories of training, followed by any that are new."""
        dtype, positions = self._category_types[name]
        codes, labels = _coded(column)
        if len(unseen := self._unseen(name, labels)):
            dtype = pd.CategoricalDtype(dtype.categories.append(unseen), dtype.ordered)
            positions = _positions(dtype.categories)
        table = np.array([*(positions.get(label, -1) for label in labels.tolist()), -1])
        return pd.Categorical.from_codes(table[codes], dtype=dtype, validate=False)

    def _unseen(self, name: Hashable, labels: pd.Index) -> Any:
        """Those of a column's labels that are not among its categories in training."""
        positions = self._category_types[name][1]
        new = [i for i, label in enumerate(labels.tolist()) if label not in positions]
        return labels[new] if new else ()

    @cached_property
    def _category_types(self) -> dict[Hashable, tuple[pd.CategoricalDtype, dict[Any, int]]]:
        return {
            name: (pd.CategoricalDtype(labels, ordered), _positions(labels))
            for name, (labels, ordered) in self.categories.items()
        }

    def require_rowwise(self) -> None:
        """Refuse new rows if the values depend on other rows, as in ``x - x.mean()``."""
        if not self.rowwise:
            raise DataError(
                f"{self.name} depends on other rows, so it would mean something else on new "
                "data. Fit with center(x) or standardize(x), which remember the training rows, "
                "or compute it as a column first."
            )

    def __deepcopy__(self, memo: dict[int, Any]) -> Expression:
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"names": {name: picklable(value) for name, value in self.names.items()}}


def _positions(labels: pd.Index) -> dict[Any, int]:
    return {label: position for position, label in enumerate(labels.tolist())}


def _coded(column: Column) -> Coded:
    """The values that occur in a column, and each row's position in them, or -1 if missing."""
    codes = np.full(len(column), -1)
    present = slice(None) if column.missing is None else ~column.missing
    codes[present], used = pd.factorize(column.values[present])
    return codes, pd.Index(used) if column.labels is None else column.labels[used]


def _is_reordered(result: Any) -> bool:
    """Whether a pandas result has the rows in another order, as after ``groupby.rolling``."""
    if not isinstance(result, pd.Series | pd.DataFrame):
        return False
    positions = result.index.get_level_values(-1)
    if positions.dtype.kind != "i" or positions.is_monotonic_increasing:
        return False
    return np.array_equal(np.sort(positions), np.arange(len(positions)))


def time_type_of(column: Column) -> tuple[str, str] | None:
    """The unit and the time zone of a column of timestamps or durations."""
    if not isinstance(column.labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        return None
    return column.labels.unit, str(getattr(column.labels, "tz", None))


def _labels_by_row(column: Column) -> Any:
    """(n,): each row's label in the labels' own dtype, or NA where it is missing."""
    if column.labels is None:
        return column.values
    return pd.api.extensions.take(
        column.labels.array if column.labels.dtype != object else column.labels.to_numpy(),
        column.values.astype(np.intp),
        allow_fill=True,
    )


def columns_of(expressions: Iterable[Expression]) -> list[Hashable]:
    """The data columns that some expressions read."""
    return list(dict.fromkeys(name for each in expressions for name in each.columns))


def required_by(expressions: Iterable[Expression]) -> list[Hashable]:
    """The data columns that must not be missing for some expressions to have a value."""
    return list(dict.fromkeys(name for each in expressions for name in each.required))
