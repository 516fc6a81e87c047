"""Learn a design from a formula and a frame."""

from __future__ import annotations

from typing import Any

import pandas as pd
import patsy

from hierreg.arrays import Bools, Floats, Ints
from hierreg.data.columns import Column, finite_numbers, plain_index
from hierreg.data.design import Design, Factor, Rows
from hierreg.data.frames import InputFrame
from hierreg.data.label_types import kinds_of
from hierreg.data.labels import Lookup, check_spelling, factorize
from hierreg.data.replication import require_categories, require_groups
from hierreg.data.spelling import Spellings
from hierreg.data.usable_rows import Selection, own_floats, require_rows
from hierreg.errors import FormulaError
from hierreg.formula.call import Key, bind_call, resolve
from hierreg.formula.contrasts import with_unused_categories
from hierreg.formula.encoder import Encoder, find_levels, number_groups, required_by
from hierreg.formula.model_matrix import Layout, Variable, fill
from hierreg.formula.parser import Bar, Formula
from hierreg.formula.training import MAKES_TEXT, Bound, Learned, learn, relearn
from hierreg.formula.weights_offset import recall


def from_formula(
    formula: str,
    data: Any,
    *,
    env: patsy.EvalEnvironment,
    weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
) -> tuple[Encoder, Rows]:
    """Build a model's columns from the arguments of `hierreg.ridge`.

    `env` is where to find the names that are not columns. Only those that are used are kept.
    """
    table = InputFrame(data)
    require_rows(table.size)
    parsed, bound = bind_call(formula, table, env.namespace, weights, offset)
    columns = required_by(each.expression for each in bound.values())
    selection = Selection(table, columns, *resolve(bound, weights, offset), missing=missing)
    selection.require_rows()
    learned, kept = learn_all(parsed, bound, selection)
    if kept is not None:
        selection.require_rows()
        learned = {key: relearn(each, selection.view, kept) for key, each in learned.items()}
    size = selection.view.size
    encoder, endog, values, codes = assemble(parsed, learned, size, weights, offset, missing)
    filled = fill(encoder.matrix_columns, encoder.design.names, encoder.variables, values, size)
    return encoder, selection.rows(filled, endog, codes, keep_frame=True)


def learn_all(
    formula: Formula, bound: dict[Key, Bound], selection: Selection
) -> tuple[dict[Key, Learned], Bools | None]:
    """Evaluate expressions on a selection and narrow it; also return the rows kept, unless all."""
    learned = {}
    for key, each in bound.items():
        with formula.pointing(key.code):
            learned[key] = learn(each, selection.table, selection.view, labels=key.is_grouper)
    # An expression can make gaps of its own: a lag, or a bin that does not cover every value.
    return learned, selection.narrow((key.code, each.column) for key, each in learned.items())


def assemble(
    formula: Formula,
    learned: dict[Key, Learned],
    n_rows: int,
    weights: Any,
    offset: Any,
    missing: str,
) -> tuple[Encoder, Floats, list[Column], list[Ints]]:
    """Lay out the design. Of each expression it needs only a few rows of each value.

    Also returns those values as read: the response's, each predictor's, and each factor's codes.
    """
    response = learned[Key(formula.response)]
    if response.categorical:
        raise formula.error("The response must be numeric.", formula.spans[formula.response])
    endog = own_floats(response.column, f"The response {formula.response}")
    variables, values, contrasts = [], [], []
    for code in formula.predictors:
        predictor = learned[Key(code)]
        with formula.pointing(code):
            predictor = with_unused_categories(predictor)
            variable, value = _variable(predictor)
        variables.append(variable)
        values.append(value)
        contrasts.append(predictor.contrast)

    layout = Layout(formula, variables, contrasts, n_rows)
    n_exog = len(layout.add(formula.terms))
    groupers = {key.code: each for key, each in learned.items() if key.is_grouper}
    groupings = tuple(tuple(groupers[c].expression for c in group) for group in formula.factors)
    coded = number_groups(groupings, {each.expression: each.column for each in groupers.values()})
    verbatim = tuple(code for code, each in groupers.items() if each.column.declared)
    group_codes, group_labels = [codes for codes, _ in coded], [labels for _, labels in coded]
    check_spelling(group_labels, verbatim)
    require_groups(group_labels, group_codes, None, verbatim)
    factors = tuple(
        _factor(formula, layout, ":".join(group), labels, bars)
        for (group, bars), (_, labels) in zip(formula.factors.items(), coded, strict=True)
    )
    names, matrix_columns = tuple(layout.matrix_columns), tuple(layout.matrix_columns.values())
    if not names:
        raise formula.error("The formula has no columns to fit.")
    intercept = matrix_columns.index(()) if () in matrix_columns else None
    weights, offset = resolve(learned, weights, offset)
    encoder = Encoder(
        Design(formula.typed, formula.response, names, n_exog, intercept, layout.terms, factors),
        response.expression,
        tuple(variables),
        matrix_columns,
        groupings,
        recall(weights),
        recall(offset),
        missing,
        verbatim,
    )
    return encoder, endog, values, group_codes


def _variable(learned: Learned) -> tuple[Variable, Column]:
    """Decide whether a predictor is numeric or categorical; return its numbers or its codes."""
    expression, column = learned.expression, learned.column
    name = expression.name
    if learned.levels is not None:
        levels = _given_levels(learned.levels)
        return Variable(expression, levels), Column(find_levels(Lookup(levels), column, name))
    if column.labels is None and column.source.dtype == bool and column.source.ndim == 1:
        # As in Patsy, both levels exist: a condition that never holds must not vanish unseen.
        return Variable(expression, pd.Index([False, True])), column
    if not (learned.categorical or column.declared):
        labels = None if column.labels is None else column.used_labels()
        if labels is None or kinds_of(labels) == {"numbers"}:
            return Variable(expression, None, column.width), finite_numbers(column, name)
        # Text that the formula itself spells, as in x.astype(str), is meant as labels.
        if not MAKES_TEXT.search(expression.source or "") or kinds_of(labels) != {"text"}:
            require_categories(column, name)
    codes, levels = factorize(column, name, sort=not column.declared)
    if not column.declared:
        Spellings(levels).require_distinct(name)
    return Variable(expression, levels), Column(codes)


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
                f"{list(layout.matrix_columns)[min(repeated)]} varies by {name} twice. Each bar "
                "has an "
                f"intercept unless it starts with 0, as in (1 | {name}) + (0 + x | {name}).",
                bar.span,
            )
        block = tuple(range(len(columns), len(columns) + len(added)))
        blocks += [block] if bar.correlated else [(position,) for position in block]
        columns += added
    return Factor(name, labels, tuple(columns), tuple(blocks), all(bar.implicit for bar in bars))
