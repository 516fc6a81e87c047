"""Learn a design from a formula and a frame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import patsy
from numpy.typing import NDArray

from hierreg.design.column import (
    finite_numbers,
    kinds_of,
    plain_index,
    refuse_disguised_numbers,
)
from hierreg.design.encoder import Encoder, columns_of, find_levels, number_groups
from hierreg.design.formula import Bar, Formula, parse
from hierreg.design.labels import Lookup, factorize
from hierreg.design.layout import Layout, Variable, fill
from hierreg.design.learning import Learned, bind, learn, relearn
from hierreg.design.records import Design, Factor, Rows
from hierreg.design.sample import Sample, own_floats, recall
from hierreg.design.table import Table
from hierreg.errors import FormulaError

# An expression's code, and whether it stands for groups.
_Key = tuple[str, bool]


def from_formula(
    formula: str,
    data: Any,
    *,
    env: patsy.EvalEnvironment,
    weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
) -> tuple[Encoder, Rows]:
    """Build a model's columns from a formula.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x | g"``. It is run as Python.
    data : pandas or Polars frame, Arrow table, or dict of columns
    env : patsy.EvalEnvironment
        Where to find the names that are not columns. Only those that are used are kept.
    weights, offset : str, array or Series, optional
        Rows of zero weight are left out.
    missing : {"drop", "raise"}

    Returns
    -------
    encoder : Encoder
    rows : Rows
    """
    parsed = parse(formula)
    table = Table(data)
    sides = [parsed.terms, *(bar.terms for bar in parsed.bars)]
    predictors = list(dict.fromkeys(code for terms in sides for term in terms for code in term))
    bars = _bars_by_factor(parsed)
    keys = [(code, False) for code in (parsed.response, *predictors)]
    keys += [(code, True) for group in bars for code in group]
    sample, learned = _learn_all(parsed, keys, table, env.namespace, weights, offset, missing)

    response = learned[parsed.response, False]
    if response.categorical:
        raise parsed.error("The response must be numeric.", parsed.spans[parsed.response])
    endog = own_floats(response.column, f"The response {parsed.response}")
    variables, values = [], []
    for code in predictors:
        with _pointing(parsed, code):
            variable, value = _variable(learned[code, False])
        variables.append(variable)
        values.append(value)

    contrasts = [learned[code, False].contrast for code in predictors]
    layout = Layout(parsed, variables, contrasts, sample.view.size)
    n_exog = len(layout.add(parsed.terms))
    groupings = tuple(tuple(learned[code, True].expression for code in group) for group in bars)
    coded = number_groups(groupings, {each.expression: each.column for each in learned.values()})
    factors = tuple(
        _factor(parsed, layout, ":".join(group), labels, bars[group])
        for group, (_, labels) in zip(bars, coded, strict=True)
    )
    names, recipes = tuple(layout.recipes), tuple(layout.recipes.values())
    if not names:
        raise parsed.error("The formula has no columns to fit.")
    intercept = recipes.index(()) if () in recipes else None
    design = Design(formula, parsed.response, names, n_exog, intercept, layout.terms, factors)
    encoder = Encoder(
        design,
        response.expression,
        tuple(variables),
        recipes,
        groupings,
        recall(weights),
        recall(offset),
        missing,
    )
    columns = fill(recipes, names, variables, values, sample.view.size)
    return encoder, sample.rows(columns, endog, [codes for codes, _ in coded], table.handle())


@contextmanager
def _pointing(formula: Formula, code: str) -> Iterator[None]:
    try:
        yield
    except FormulaError as error:
        raise formula.error(error, formula.spans[code]) from error.__cause__


def _bars_by_factor(formula: Formula) -> dict[tuple[str, ...], list[Bar]]:
    """The bars of each grouping factor; ``a:b`` and ``b:a`` are the same one."""
    spellings: dict[frozenset[str], tuple[str, ...]] = {}
    bars: dict[tuple[str, ...], list[Bar]] = {}
    for bar in formula.bars:
        for group in bar.groups:
            bars.setdefault(spellings.setdefault(frozenset(group), group), []).append(bar)
    return bars


def _learn_all(
    formula: Formula,
    keys: list[_Key],
    table: Table,
    namespace: Any,
    weights: Any,
    offset: Any,
    missing: str,
) -> tuple[Sample, dict[_Key, Learned]]:
    """Settle which rows are used, and evaluate every expression on them."""
    Sample(table, (), None, None).require_rows()
    bound = {}
    for key in dict.fromkeys(keys):
        with _pointing(formula, key[0]):
            bound[key] = bind(key[0], table, namespace)
    columns = columns_of(each.expression for each in bound.values())
    sample = Sample(table, columns, weights, offset, missing=missing)
    sample.require_rows()
    learned = {}
    for key, each in bound.items():
        with _pointing(formula, key[0]):
            learned[key] = learn(each, table, sample.view, labels=key[1])
    # An expression can make gaps of its own: a lag, or a bin that does not cover every value.
    kept = sample.narrow((key[0], each.column) for key, each in learned.items())
    if kept is None:
        return sample, learned
    sample.require_rows()
    return sample, {key: relearn(each, sample.view, kept) for key, each in learned.items()}


def _variable(learned: Learned) -> tuple[Variable, NDArray[Any]]:
    """Decide whether a predictor is numeric or categorical; return its numbers or its codes."""
    expression, column = learned.expression, learned.column
    name = expression.name
    if learned.levels is not None:
        levels = _given_levels(learned.levels)
        return Variable(expression, levels), find_levels(Lookup(levels), column, name)
    if column.labels is None and column.values.dtype == bool and column.values.ndim == 1:
        # As in Patsy, both levels exist: a condition that never holds must not vanish unseen.
        return Variable(expression, pd.Index([False, True])), column.values
    if not (learned.categorical or column.declared):
        labels = None if column.labels is None else column.used_labels()
        if labels is None or kinds_of(labels) == {"numbers"}:
            return Variable(expression, None, column.values[0].size), finite_numbers(column, name)
        # Text that the formula itself spells, as in x.astype(str), is meant as labels.
        if expression.source is None or kinds_of(labels) != {"text"}:
            refuse_disguised_numbers(labels, name, f"; for a dummy per value, write C({name})")
    codes, levels = factorize(column, name, keep_order=True)
    return Variable(expression, levels), codes


def _given_levels(levels: Any) -> pd.Index:
    try:
        index = plain_index(pd.Series(list(levels), dtype=object))
        if index.is_unique and len(index) and not index.hasnans:
            return index
    except TypeError:
        pass
    raise FormulaError("levels must list distinct labels, none of them missing.")


def _factor(
    formula: Formula, layout: Layout, name: str, labels: pd.Index, bars: list[Bar]
) -> Factor:
    columns: list[int] = []
    blocks: list[tuple[int, ...]] = []
    for bar in bars:
        added = layout.add(bar.terms)
        if not added:
            raise formula.error(f"Nothing varies by {name}. Write (1 | {name}).", bar.span)
        if repeated := set(added).intersection(columns):
            raise formula.error(
                f"{list(layout.recipes)[min(repeated)]} varies by {name} twice. Each bar has an "
                f"intercept unless it starts with 0, as in (1 | {name}) + (0 + x | {name}).",
                bar.span,
            )
        block = tuple(range(len(columns), len(columns) + len(added)))
        blocks += [block] if bar.correlated else [(position,) for position in block]
        columns += added
    return Factor(name, labels, tuple(columns), tuple(blocks), all(bar.implicit for bar in bars))
