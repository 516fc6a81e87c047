"""Settle every name in a call's formula, weights and offset against the data's columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from hierreg.data.frames import InputFrame
from hierreg.errors import FormulaError
from hierreg.formula.parser import Formula, parse, require_quoted
from hierreg.formula.r_notation import rewrite
from hierreg.formula.training import Bound, Learned, bind
from hierreg.formula.weights_offset import bind_extra


class Key(NamedTuple):
    """An expression's code, and whether it stands for groups, in which case it is only labels."""

    code: str
    is_grouper: bool = False


def bind_call(
    formula: str, table: InputFrame, namespace: Any, weights: Any, offset: Any
) -> tuple[Formula, dict[Key, Bound]]:
    """Parse a formula and bind its expressions, and the weights and offset if they are such."""
    extras = {"weights": weights, "offset": offset}
    computed = {
        Key(given): bind_extra(given, argument, table, namespace)
        for argument, given in extras.items()
        if isinstance(given, str) and given not in table
    }
    try:
        if isinstance(formula, str):
            require_quoted(formula, table.names)
        parsed = parse(formula)
        bound = _bind_formula(parsed, table, namespace)
    except FormulaError as error:
        advice = rewrite(formula, table, namespace) if isinstance(formula, str) else None
        if advice is None:
            raise
        raise FormulaError("\n".join([advice, *str(error).splitlines()[-2:]])) from None
    if parsed.has_dot:
        roles = [each for key, each in bound.items() if key.is_grouper]
        roles += [bound[Key(parsed.response)], *computed.values()]
        used = {name for each in roles for name in each.expression.columns}
        for argument, given in extras.items():
            # A Series stands for its column. Dask carries one along as the column "(weights)".
            named = given if isinstance(given, str) else getattr(given, "name", None)
            used.update([named, f"({argument})"])
        others = [name for name in table.names if name not in used]
        parsed = parse(formula, _spell(others, parsed, table, namespace))
        bound = _bind_formula(parsed, table, namespace)
    return parsed, computed | bound


def resolve(known: Mapping[Key, Bound | Learned], weights: Any, offset: Any) -> tuple[Any, Any]:
    """The weights and the offset, each replaced by its entry in `known` if it is an expression."""

    def entry(given: Any) -> Any:
        found = known.get(Key(given)) if isinstance(given, str) else None
        return given if found is None or found.expression.columns == (given,) else found

    return entry(weights), entry(offset)


def _bind_formula(formula: Formula, table: InputFrame, namespace: Any) -> dict[Key, Bound]:
    """Settle the names in the response, the predictors and the grouping columns."""
    keys = [Key(code) for code in (formula.response, *formula.predictors)]
    keys += [Key(code, is_grouper=True) for group in formula.factors for code in group]
    bound = {}
    for key in dict.fromkeys(keys):
        with formula.pointing(key.code):
            bound[key] = bind(key.code, table, namespace)
    fitted = {key.code for key in keys}
    for code in (code for code in formula.spans if code not in fitted):
        try:
            bind(code, table, namespace)
        except FormulaError as error:
            raise formula.error(
                f"{error} In a formula, - removes a term. If it is part of a column's name, "
                "write Q('its-name').",
                formula.spans[code],
            ) from None
    return bound


def _spell(
    columns: Sequence[Hashable], formula: Formula, table: InputFrame, namespace: Any
) -> tuple[str, ...]:
    """Columns as terms. One that the formula quotes keeps that spelling, so as to be one term."""
    quoted = [bind(code, table, namespace) for code in formula.spans if code.startswith("Q(")]
    spellings = {
        each.expression.columns[0]: each.expression.name
        for each in quoted
        if each.expression.source is None
    }
    plain = {name: name for name in columns if isinstance(name, str) and name.isidentifier()}
    spellings = plain | spellings
    return tuple(spellings.get(name, f"Q({name!r})") for name in columns)
