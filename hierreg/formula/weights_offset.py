"""The extras: per-row arguments beside the formula, which are the weights and the offset.

Each may be a column's name, an expression such as ``"np.log(n)"``, a number or an array. Its
missing values drop rows like those of any variable. The encoder remembers where it came from, so
that it can be found again in new rows.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hierreg.data.columns import Column
from hierreg.data.frames import InputFrame, RowView
from hierreg.data.usable_rows import ComputedExtra, UsableRows
from hierreg.errors import DataError, FormulaError
from hierreg.formula.expression import Expression
from hierreg.formula.factor_evaluation import (
    EvaluatedExpression,
    ResolvedExpression,
    evaluate_on_training,
    resolve_names,
)
from hierreg.formula.r_notation import rewrite

# Where an extra came from: a column's name, an expression, one number for all rows, True for an
# array (which new rows must bring too), or False if it was not given.
ExtraSource = str | Expression | float | bool


def resolve_extra(
    text: str, argument: str, table: InputFrame, namespace: Any
) -> ResolvedExpression:
    """Resolve the names in an extra that is text but no column's name, and so an expression."""
    no_column = f"{argument}={text!r} is not a column of the data"
    if text.isidentifier():
        raise DataError(f"{no_column}.")
    try:
        resolved = resolve_names(text.strip(), table, namespace)
    except FormulaError as error:
        advice = rewrite(text, table, namespace, is_formula=False) or error
        raise DataError(f"{no_column}, and cannot be computed from them. {advice}") from None
    expression = resolved.expression
    if not expression.columns:
        raise DataError(f"{no_column}, and uses none. Pass a number without quotes.")
    if expression.source and (expression.compiled.transforms or expression.compiled.aggregates):
        raise _not_rowwise(text, argument)
    return resolved


def select_rows(
    table: InputFrame,
    required: Iterable[Hashable],
    extras: Mapping[str, Any],
    *,
    missing: str = "drop",
    training: bool = True,
) -> UsableRows:
    """The rows that have all `required` columns and all `extras`, which may be expressions."""
    extras = dict(extras)
    for argument, given in extras.items():
        if isinstance(given, ResolvedExpression | Expression):
            expression = given.expression if isinstance(given, ResolvedExpression) else given
            compute = partial(_compute, given, argument, table)
            extras[argument] = ComputedExtra(expression.required, compute)
    return UsableRows(table, required, extras, missing=missing, training=training)


def _compute(
    given: ResolvedExpression | Expression, argument: str, table: InputFrame, view: RowView
) -> Column:
    """An extra's values on some rows. On first use, refuses one that depends on other rows."""
    if isinstance(given, Expression):
        return given.evaluate(view)
    evaluated = evaluate_on_training(given, table, view)
    if not evaluated.expression.rowwise:
        raise _not_rowwise(evaluated.expression.name, argument)
    return evaluated.column


def _not_rowwise(text: str, argument: str) -> DataError:
    return DataError(
        f"{argument}={text!r} depends on other rows, so it would mean something else on new "
        "data. Compute it as a column first."
    )


def inputs_of(given: ExtraSource) -> tuple[Hashable, ...]:
    """The data columns that an extra is read from."""
    if isinstance(given, Expression):
        return given.columns
    return (given,) if isinstance(given, str) else ()


def source_of(given: Any) -> ExtraSource:
    """What the encoder remembers of an extra."""
    if isinstance(given, EvaluatedExpression):
        return given.expression
    if isinstance(given, str):
        return given
    return float(given) if isinstance(given, Real) else given is not None


def describe(source: ExtraSource) -> str | None:
    """The weights or offset as a summary shows them; None if there are none."""
    if isinstance(source, bool):
        return "yes" if source else None
    if isinstance(source, Expression):
        return source.name
    return source if isinstance(source, str) else f"{source:g}"


def for_new_rows(given: Any, trained: ExtraSource, argument: str, table: InputFrame) -> Any:
    """The value of an extra for new rows: `given` if there is one, else its source in training."""
    if given is None and trained is True:
        raise DataError(
            f"The model was fitted with an array as {argument}, so new rows need {argument}= too."
        )
    is_text = isinstance(given, str)
    if given is None or (is_text and not isinstance(trained, bool) and given == describe(trained)):
        return None if trained is False else trained
    if not is_text or given in table:
        return given
    # The caller's environment is gone. Only the variables that the model kept can be used.
    kept = trained.names if isinstance(trained, Expression) else {}
    return resolve_extra(given, argument, table, {"np": np, "pd": pd} | kept)
