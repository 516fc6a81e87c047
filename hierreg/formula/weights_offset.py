"""Weights and offsets that are given as expressions, such as ``"np.log(n)"``."""

from __future__ import annotations

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hierreg.data.columns import Column
from hierreg.data.frames import InputFrame, View
from hierreg.errors import DataError, FormulaError
from hierreg.formula.expression import Expression
from hierreg.formula.r_notation import rewrite
from hierreg.formula.training import Bound, Learned, bind, learn

# A column's name, an expression, one number for all rows, or whether there was an array.
Recalled = str | Expression | float | bool


def bind_extra(text: str, argument: str, table: InputFrame, namespace: Any) -> Bound:
    """Read text that names no column as an expression of columns."""
    no_column = f"{argument}={text!r} is not a column of the data"
    if text.isidentifier():
        raise DataError(f"{no_column}.")
    try:
        bound = bind(text.strip(), table, namespace)
    except FormulaError as error:
        advice = rewrite(text, table, namespace, is_formula=False) or error
        raise DataError(f"{no_column}, and cannot be computed from them. {advice}") from None
    expression = bound.expression
    if not expression.columns:
        raise DataError(f"{no_column}, and uses none. Pass a number without quotes.")
    if expression.source and (expression.program.transforms or expression.program.summarises):
        raise _not_rowwise(text, argument)
    return bound


def compute(given: Bound | Expression, argument: str, table: InputFrame, view: View) -> Column:
    """An expression's values on some rows. One that is only bound is checked on them first."""
    if isinstance(given, Expression):
        return given.evaluate(view)
    learned = learn(given, table, view)
    if not learned.expression.rowwise:
        raise _not_rowwise(learned.expression.name, argument)
    return learned.column


def _not_rowwise(text: str, argument: str) -> DataError:
    return DataError(
        f"{argument}={text!r} depends on other rows, so it would mean something else on new "
        "data. Compute it as a column first."
    )


def inputs_of(given: Recalled) -> tuple[Hashable, ...]:
    """The columns that weights or an offset are read from."""
    if isinstance(given, Expression):
        return given.columns
    return (given,) if isinstance(given, str) else ()


def recall(given: Any) -> Recalled:
    """What a model remembers of its weights or offset."""
    if isinstance(given, Learned):
        return given.expression
    if isinstance(given, str):
        return given
    return float(given) if isinstance(given, Real) else given is not None


def describe(recalled: Recalled) -> str | None:
    """The weights or offset as a summary shows them; None if there are none."""
    if isinstance(recalled, bool):
        return "yes" if recalled else None
    if isinstance(recalled, Expression):
        return recalled.name
    return recalled if isinstance(recalled, str) else f"{recalled:g}"


def for_new_rows(given: Any, trained: Recalled, argument: str, table: InputFrame) -> Any:
    """What stands for the training weights or offset in new rows."""
    if given is None and trained is True:
        raise DataError(
            f"The model was fitted with an array as {argument}, so new rows need {argument}= too."
        )
    is_text = isinstance(given, str)
    if given is None or (is_text and not isinstance(trained, bool) and given == describe(trained)):
        return None if trained is False else trained
    if not is_text or given in table:
        return given
    # The caller's variables are out of reach here, but for those that the model has kept.
    kept = trained.names if isinstance(trained, Expression) else {}
    return bind_extra(given, argument, table, {"np": np, "pd": pd} | kept)
