"""The arguments of a model, and what each name in its formula, weights and offset refers to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from patsy import EvalEnvironment

from hierreg.data.frames import InputFrame
from hierreg.data.panel import label_arguments
from hierreg.errors import FormulaError
from hierreg.formula.absorb_argument import with_absorbed
from hierreg.formula.factor_evaluation import EvaluatedExpression, ResolvedExpression, resolve_names
from hierreg.formula.lag_calls import LagReader
from hierreg.formula.lags import data_behind
from hierreg.formula.parser import Formula, parse, require_quoted
from hierreg.formula.r_notation import rewrite
from hierreg.formula.weights_offset import resolve_extra


@dataclass(frozen=True, eq=False)
class ModelCall:
    """The arguments, other than the data, with which a model is built.

    Attributes
    ----------
    formula : str
        Empty for a model made from arrays.
    weights, offset : str, number, array, Series or None
        A string is a column's name or an expression of columns.
    missing : {"drop", "raise"}
    env : patsy.EvalEnvironment
        Where to find the names that are not columns. The model keeps only those that it uses.
    panel : pair or None
        The unit and the time, as names or arrays.
    noise_by : str, array or None
    absorb : str, list of str or None
    """

    formula: str = ""
    weights: Any = None
    offset: Any = None
    missing: str = "drop"
    env: EvalEnvironment = field(default_factory=lambda: EvalEnvironment([]))
    panel: Any = None
    noise_by: Any = None
    absorb: Any = None

    @property
    def extras(self) -> dict[str, Any]:
        """The arguments that give a value per row, which R's ``model.frame`` calls extras."""
        return {"weights": self.weights, "offset": self.offset}

    @property
    def labels(self) -> dict[str, Any]:
        """The further extras that were given, whose values are labels and not numbers."""
        return label_arguments(self.panel, self.noise_by)


class ExpressionKey(NamedTuple):
    """Identifies an expression in a call by its code and its role.

    The same code may be both a predictor and a grouping column (a grouper), as `year` is in ``y ~
    year + (1 | year)``. The two are evaluated apart, as a grouper's values are only labels.
    """

    code: str
    is_grouper: bool = False


def resolve_call(
    call: ModelCall, table: InputFrame, lags: LagReader | None = None
) -> tuple[Formula, dict[ExpressionKey, ResolvedExpression]]:
    """Parse the formula, and resolve the names in its expressions and in those of the extras."""
    formula, namespace, extras = call.formula, call.env.namespace, call.extras
    lags = lags or LagReader(table, None, namespace)
    for given in extras.values():
        if isinstance(given, str) and given not in table:
            lags.read(given.strip())
    computed = {
        ExpressionKey(given): resolve_extra(given, argument, table, namespace)
        for argument, given in extras.items()
        if isinstance(given, str) and given not in table
    }
    try:
        if isinstance(formula, str):
            require_quoted(formula, table.names)
        parsed = with_absorbed(parse(formula), call.absorb, table.names)
        for code in parsed.spans:
            with parsed.locating_errors(code):
                lags.read(code)
        resolved = _resolve_formula(parsed, table, namespace)
    except FormulaError as error:
        advice = rewrite(formula, table, namespace) if isinstance(formula, str) else None
        if advice is None:
            raise
        raise FormulaError("\n".join([advice, *str(error).splitlines()[-2:]])) from None
    if parsed.has_dot:
        # The dot stands for the columns that have no other role, so parse again with those.
        roles = [each for key, each in resolved.items() if key.is_grouper]
        roles += [resolved[ExpressionKey(parsed.response)], *computed.values()]
        read = (name for each in roles for name in each.expression.columns)
        used = set(data_behind(lags.lags, read))
        for argument, given in (extras | call.labels).items():
            # A named Series counts as that column. On Dask it is added as "(weights)" or
            # "(offset)".
            named = given if isinstance(given, str) else getattr(given, "name", None)
            used.update([named, f"({argument})"])
        others = [name for name in table.names if name not in used]
        dot = _as_terms(others, parsed, table, namespace)
        parsed = replace(parse(formula, dot), absorbed=parsed.absorbed)
        resolved = _resolve_formula(parsed, table, namespace)
    return parsed, computed | resolved


def with_expressions(
    extras: Mapping[str, Any],
    known: Mapping[ExpressionKey, ResolvedExpression | EvaluatedExpression],
) -> dict[str, Any]:
    """The extras, with each one that is an expression replaced by its entry in `known`."""

    def entry(given: Any) -> Any:
        found = known.get(ExpressionKey(given)) if isinstance(given, str) else None
        return given if found is None or found.expression.columns == (given,) else found

    return {argument: entry(given) for argument, given in extras.items()}


def _resolve_formula(
    formula: Formula, table: InputFrame, namespace: Any
) -> dict[ExpressionKey, ResolvedExpression]:
    """Resolve the names in the response, the predictors and the grouping columns."""
    keys = [ExpressionKey(code) for code in (formula.response, *formula.predictors)]
    groups = (*formula.factors, *formula.absorbed)
    keys += [ExpressionKey(code, is_grouper=True) for group in groups for code in group]
    resolved = {}
    for key in dict.fromkeys(keys):
        with formula.locating_errors(key.code):
            resolved[key] = resolve_names(key.code, table, namespace)
    # A term that is only removed is checked too: in "post-test", the user may mean one column.
    fitted = {key.code for key in keys}
    for code in (code for code in formula.spans if code not in fitted):
        try:
            resolve_names(code, table, namespace)
        except FormulaError as error:
            raise formula.error(
                f"{error} In a formula, - removes a term. If it is part of a column's name, "
                "write Q('its-name').",
                formula.spans[code],
            ) from None
    return resolved


def _as_terms(
    columns: Sequence[Hashable], formula: Formula, table: InputFrame, namespace: Any
) -> tuple[str, ...]:
    """Write column names as terms, with ``Q(...)`` where it is needed.

    A column that the formula already quotes keeps that spelling, or it would become two terms.
    """
    quoted = [
        resolve_names(code, table, namespace) for code in formula.spans if code.startswith("Q(")
    ]
    spellings = {
        each.expression.columns[0]: each.expression.name
        for each in quoted
        if each.expression.source is None
    }
    plain = {name: name for name in columns if isinstance(name, str) and name.isidentifier()}
    spellings = plain | spellings
    return tuple(spellings.get(name, f"Q({name!r})") for name in columns)
