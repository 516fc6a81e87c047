"""Read `absorb=`, whose factors are written as those that follow a bar are."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from hierreg.errors import FormulaError
from hierreg.formula.parser import Formula, parse, require_quoted

_PREFIX = "_ ~ 1 | "
_FORMS = "as in absorb='firm + year' or, for combinations, 'exporter:year + importer:year'"


def with_absorbed(formula: Formula, absorb: Any, columns: Sequence[Hashable]) -> Formula:
    """Add the factors that `absorb` names to a parsed formula; `columns` are those of the data."""
    if absorb is None:
        return formula
    items = absorb if isinstance(absorb, list | tuple) else [absorb]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise FormulaError(f"absorb must name columns of the data, {_FORMS}.")
    text = " + ".join(
        f"Q({item!r})" if item in columns and not item.isidentifier() else item for item in items
    )
    try:
        require_quoted(text, columns)
        parsed = parse(_PREFIX + text)
    except FormulaError as error:
        cause = str(error).splitlines()[0]
        raise FormulaError(f"absorb={text!r} cannot be read. {cause} Write it {_FORMS}.") from None
    for code in (code for group in parsed.factors for code in group):
        # As Python these would run, and give groups that nobody meant.
        if all(part.strip().isidentifier() for part in code.split("^")) and "^" in code:
            raise FormulaError(f"In absorb, combine columns with ':' and not '^', {_FORMS}.")
        if code.endswith("]") and code.partition("[")[0] in columns:
            group, slope = code[:-1].split("[", 1)
            raise FormulaError(
                f"absorb takes intercepts only. For the slopes of {code}, absorb {group}, add "
                f"(0 + {slope.strip('[]')} | {group}) to the formula, and fit with lambda_delta=0."
            )
    return replace(formula, absorbed=tuple(parsed.factors))
