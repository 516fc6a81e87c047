"""Factor evaluation, in Patsy's sense: the first evaluation of each expression of a formula.

`resolve_names` finds the columns and variables that an expression uses. `evaluate_on_training` then
computes it, lets its stateful transforms memorise their states, and finds out what prediction must
know: whether it needs integers, whether it depends on other rows, and what a NaN in it means.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from hierreg.arrays import Bools, Ints
from hierreg.data.columns import Column, as_numbers, holds_numbers
from hierreg.data.frames import InputFrame, RowView, is_dask
from hierreg.errors import FormulaError, HierregError
from hierreg.formula.compiler import compile_source, split_categorical
from hierreg.formula.expression import CATEGORICAL_BOX, Expression, time_type_of
from hierreg.formula.probes import make_probes, silenced
from hierreg.formula.snapshots import snapshot

# Code that converts to text must see integers as such, or 7 would become "7.0".
MAKES_TEXT = re.compile(r"\b(astype|map|apply)\(\W?str(ing)?\b")
# Code that mentions NaN, or looks values up, gives missing values on purpose.
_MAKES_MISSING = re.compile(r"\b(nan|NA|None|map|mask|(?<!np\.)where|replace|to_numeric)\b")
_READS_INDEX = re.compile(r"\bindex\b|groupby\(([^)]*level|\W*['\"])")
_PROBE_ROWS = 32


@dataclass(frozen=True)
class ResolvedExpression:
    """An expression whose names are resolved, but which has not yet been evaluated.

    `categorical` says whether it stood inside ``C(...)``. If that call had further arguments,
    `options` is the expression ``C(None, ...)`` that computes them.
    """

    expression: Expression
    categorical: bool = False
    options: Expression | None = None


@dataclass(frozen=True)
class EvaluatedExpression:
    """An expression with its values on the training rows.

    `categorical`, `contrast` and `levels` are what ``C(...)`` asked for.
    """

    expression: Expression
    column: Column
    categorical: bool = False
    contrast: Any = None
    levels: Any = None


def resolve_names(code: str, table: InputFrame, namespace: Any) -> ResolvedExpression:
    """Find the columns and the caller's names that `code` uses."""
    split = split_categorical(code, namespace)
    if split is None:
        return ResolvedExpression(_resolve_source(code, code, table, namespace))
    data, options = split
    return ResolvedExpression(
        _resolve_source(code, data, table, namespace),
        True,
        None if options is None else _resolve_source(code, options, table, namespace),
    )


def _resolve_source(name: str, source: str, table: InputFrame, namespace: Any) -> Expression:
    if source.isidentifier() and source in table:
        return Expression(name, None, (source,))
    compiled = compile_source(source, table, namespace, partial(_adopt, table))
    columns = tuple(dict.fromkeys(compiled.columns.values()))
    if compiled.bare:
        return Expression(name, None, columns)
    if any(holds_numbers(table[column]) for column in compiled.bitwise):
        raise FormulaError(
            "Here | or & would combine the bits of numbers. Check the parentheses; if that is "
            "meant, put it inside I(...)."
        )
    names = {key: snapshot(value) for key, value in compiled.names.items()}
    categories = {
        column: (table[column].labels, table[column].ordered)
        for column in columns
        if table[column].from_categorical
    }
    time_types = {
        column: time_type for column in columns if (time_type := time_type_of(table[column]))
    }
    return Expression(name, source, columns, names, categories=categories, time_types=time_types)


def _adopt(table: InputFrame, name: str, value: Any) -> bool:
    """Add a caller's variable to the data if it has a value per row; return whether it has.

    New data must then have a column of that name.
    """
    if is_dask(value):
        raise FormulaError(f"{name!r} is a Dask collection. Make it a column of the data.")
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    if not isinstance(shape, tuple) or shape[:1] != (table.size,):
        return False
    if hasattr(value, "columns"):
        raise FormulaError(f"{name!r} is a frame. Pass it as the data, and name its columns.")
    table.add(name, value)
    return True


def evaluate_on_training(
    resolved: ResolvedExpression, table: InputFrame, view: RowView, *, labels: bool = False
) -> EvaluatedExpression:
    """Evaluate an expression on the usable rows; with `labels`, as a grouping column."""
    expression, box = resolved.expression, None
    if expression.source is None:
        column = expression.evaluate(view)
    else:
        try:
            expression, result, invalid = first_run(
                expression, view, labels or resolved.categorical
            )
        except FormulaError:
            _refuse_use_of_index(with_changes(expression, states={}), table, view, None)
            raise
        _refuse_use_of_index(expression, table, view, result)
        box = result if isinstance(result, CATEGORICAL_BOX) else None
        column = with_changes(expression, nan_is_missing=True).read(result, invalid, view.size)
        if not (labels or resolved.categorical or _is_numeric(column)):
            expression.refuse_arithmetic_on_text(view)
        rowwise = _is_rowwise(expression, view, column)
        nan_is_missing = not rowwise or means_nan_as_missing(expression)
        expression = with_changes(expression, rowwise=rowwise, nan_is_missing=nan_is_missing)
        if not rowwise and view.size < table.size and _is_sequential(expression, view, column):
            # A lag must reach the row before, even if that row is itself left out.
            expression = with_changes(expression, states={})
            column = view.select(expression.evaluate(RowView(table)))
        elif not rowwise or (column.missing is not None and not nan_is_missing):
            expression.read(result, invalid, view.size)  # Raises if a NaN is an error.
        expression = _with_probes(expression, view)
    if resolved.options is not None:
        # In C(C(f, Sum), levels=...), the inner call supplies what the outer one leaves out.
        outer = first_run(resolved.options, view, True)[1]
        box = patsy.builtins.C(box, outer.contrast, outer.levels)
    if box is None:
        return EvaluatedExpression(expression, column, resolved.categorical)
    return EvaluatedExpression(expression, column, True, box.contrast, box.levels)


def means_nan_as_missing(expression: Expression) -> bool:
    """Whether the code's text shows that a NaN in its result is meant as a missing value."""
    fills = len(expression.required) < len(expression.columns)
    return fills or _MAKES_MISSING.search(expression.source or "") is not None


def drop_rows(evaluated: EvaluatedExpression, view: RowView, kept: Bools) -> EvaluatedExpression:
    """Keep the rows in the mask `kept`, which are those of `view`.

    Stateful transforms memorise their states again, so that these come from the fitted rows only.
    """
    if not evaluated.expression.states or not evaluated.expression.rowwise:
        return replace(evaluated, column=evaluated.column.take(kept))
    expression = with_changes(evaluated.expression, states={}, probes=None)
    column = expression.evaluate(view)
    return replace(evaluated, expression=_with_probes(expression, view), column=column)


def _with_probes(expression: Expression, view: RowView) -> Expression:
    """Add probes, which detect a later change in the caller's own functions and objects."""
    if not (expression.rowwise and expression.changeable):
        return expression
    probes = make_probes(expression.evaluate_leniently, expression.columns, view)
    return with_changes(expression, probes=probes)


def with_changes(expression: Expression, **changes: Any) -> Expression:
    """Like `dataclasses.replace`, but keeping the compiled code."""
    varied = replace(expression, **changes)
    vars(varied)["compiled"] = expression.compiled
    return varied


def first_run(expression: Expression, view: RowView, labels: bool) -> tuple[Expression, Any, bool]:
    """Run the code for the first time, and decide whether it sees integer columns as such.

    Floats are preferred because they do not overflow. Integers are used if the code fails on
    floats, or makes labels or text. Returns the expression followed by the results of
    `Expression.run`.
    """
    integers = tuple(
        name
        for name in expression.columns
        if view[name].labels is None and view[name].values.dtype.kind in "iu"
    )
    known = dict(expression.states)
    if not (integers and (labels or MAKES_TEXT.search(expression.source or ""))):
        try:
            result, invalid = expression.run(view)
            if not integers or getattr(getattr(result, "dtype", None), "kind", "O") in "fiub":
                return expression, result, invalid
        except FormulaError:
            if not integers:
                raise
    expression = with_changes(expression, integers=integers, states=known)
    return expression, *expression.run(view)


def _refuse_use_of_index(
    expression: Expression, table: InputFrame, view: RowView, result: Any
) -> None:
    """Refuse code whose result depends on the frame's index, which expressions do not see.

    `result` is what the code gave without the index, or None if it failed.
    """
    if expression.compiled.elementwise:
        return
    # The caller's functions may read the index, and the caller's Series line up by it.
    may_read = _READS_INDEX.search(expression.source or "") or any(
        callable(value) or isinstance(value, pd.Series | pd.DataFrame)
        for value in expression.names.values()
    )
    if not may_read or table.index.equals(pd.RangeIndex(table.size)):
        return
    try:
        with silenced():
            other = expression.run(view, indexed=True)[0]
    except HierregError:
        return
    if not _flat(other).equals(_flat(result)):
        raise FormulaError(
            f"{expression.name} relies on the frame's index, which terms do not see. Name a level "
            "of the index as a column, as in x.groupby(firm), or compute the term beforehand."
        ) from None


def _flat(result: Any) -> pd.Series:
    return pd.Series(np.ravel(result.data if isinstance(result, CATEGORICAL_BOX) else result))


def _is_rowwise(expression: Expression, view: RowView, column: Column) -> bool:
    """Whether each row's value depends on that row only, tested by evaluating a few rows alone.

    The rows with extreme inputs and results are tried one at a time, as they are the ones that
    reveal clipping at a quantile or a comparison with the median.
    """
    if expression.compiled.elementwise or expression.compiled.aggregates:
        return not expression.compiled.aggregates
    extremes = {
        int(pick(values.reshape(view.size, -1)[:, 0]))
        for values in (column.values, *(view[name].values for name in expression.columns[:2]))
        for pick in (np.argmin, np.argmax)
    }
    spread = np.arange(view.size - 1, -1, -(view.size // _PROBE_ROWS + 2))
    probes = [spread, *(np.array([row]) for row in extremes)]
    return all(_agrees(expression, view, column, rows, 1e-12) for rows in probes)


def _is_sequential(expression: Expression, view: RowView, column: Column) -> bool:
    """Whether the values depend on the order of the rows, as those of a lag do."""
    shuffled = np.random.default_rng(0).permutation(view.size)
    return not _agrees(expression, view, column, shuffled, 1e-5)


def _agrees(
    expression: Expression, view: RowView, column: Column, rows: Ints, tolerance: float
) -> bool:
    """Whether evaluating on `rows` alone gives what they have in `column`."""
    try:
        with silenced():
            actual = with_changes(expression, nan_is_missing=True).evaluate(RowView(view, rows))
    except HierregError:
        return False
    expected = column.take(rows)
    if actual.values.shape != expected.values.shape:
        return False
    if not (_is_numeric(actual) and _is_numeric(expected)):
        return _listed(actual) == _listed(expected)
    first, second = (as_numbers(c, expression.name).astype(float) for c in (actual, expected))
    tolerance *= np.abs(second[np.isfinite(second)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True))


def _is_numeric(column: Column) -> bool:
    return column.labels is None or holds_numbers(column)


def _listed(column: Column) -> list[Any]:
    if column.labels is None:
        return list(column.values.tolist())
    labels = [*column.labels, None]
    return [labels[code] for code in column.values]
