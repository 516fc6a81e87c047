"""The parts that the summaries of ridge and lasso fits share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Design
from hierreg.errors import OptionError
from hierreg.formula.lookup import choices_by_factor, find_groups, position
from hierreg.formula.weights_offset import describe
from hierreg.inference.prediction.combinations import group_values
from hierreg.linear.fit import Coefficients
from hierreg.tables.cells import LAMBDA, Cell, check_digits, count, evenly, fixed, label, number
from hierreg.tables.model import Fact, Row, Table, stack
from hierreg.tables.shown import chosen_terms, extremes, is_count, renaming
from hierreg.tables.summary import Summary

if TYPE_CHECKING:
    from hierreg.results.base import Results

# Of more groups than this, a table shows a selection.
MOST_IN_FULL = 60
_N_EXTREMES = 10

# From a factor's position, n of its groups and `total`, to (n, q) standard errors.
GroupErrors = Callable[[int, Ints, bool], Floats]


@dataclass(frozen=True)
class Options:
    """The arguments of `HierarchicalRidgeResults.summary` that any fit of a `design` takes."""

    design: Design
    yname: str | None
    xname: Any
    digits: int
    terms: Any
    groups: Any
    sort_by: str | None
    ascending: bool
    total: bool

    def __post_init__(self) -> None:
        check_digits(self.digits)
        if not isinstance(self.yname, str | None):
            raise OptionError(
                f"yname must be text, not {self.yname!r}. Give other options by keyword."
            )

    @cached_property
    def names(self) -> dict[str, str]:
        """What to call each column and factor, and the response."""
        design = self.design
        others = *design.names, *(factor.name for factor in design.factors), design.endog_name
        return renaming(self.xname, design.exog_names, others)

    @cached_property
    def shown(self) -> dict[int, str]:
        """The terms of β to show: their positions, and what to call them."""
        known = self.design.exog_names
        places = {term: j for j, term in enumerate(known)}
        return {places[term]: self.names[term] for term in chosen_terms(self.terms, known)}

    @property
    def hidden_note(self) -> str:
        """A remark if `shown` is not all of β."""
        size = self.design.n_exog
        n_hidden = size - len(self.shown)
        return f"Not shown: {n_hidden:,} of {size:,} terms." if n_hidden else ""


def assemble(
    res: Any, kind: str, title: str | None, options: Options, facts: list[Fact], tables: list[Table]
) -> Summary:
    """Put a `kind` of fit's own facts and tables between the data's facts and the notes."""
    if title is None:
        title = "Hierarchical " * bool(res.factors) + f"{kind} Regression Results"
    return Summary(title, _data_facts(res, options) + facts, tables, res.notes)


def _data_facts(res: Results[Any], options: Options) -> list[Fact]:
    design, names, encoder = options.design, options.names, res.model.sample.encoder
    response = names[design.endog_name] if options.yname is None else options.yname
    inputs = {"Weights": describe(encoder.weights), "Offset": describe(encoder.offset)}
    return [
        *([("Formula", " ".join(design.formula.split()))] if design.formula else []),
        ("Dep. Variable", response),
        ("No. Observations", count(res.nobs)),
        ("Rows dropped", count(res.n_dropped)),
        *((f"Groups ({names[f.name]})", count(len(f.labels))) for f in design.factors),
        *((name, given) for name, given in inputs.items() if given),
    ]


def residual_facts(res: Results[Any], scale: float, options: Options) -> list[Fact]:
    """How the rows divide between fit and noise, and the size of the noise."""
    return [
        ("Effective df (edf)", fixed(res.edf, 2)),
        ("Df Residuals", fixed(res.df_resid, 2)),
        ("Residual SD (sigma)", number(scale**0.5, options.digits)),
    ]


def prior_table(
    title: str,
    headings: Row,
    describe: Callable[[int], Row],
    shown: Mapping[int, str],
    means: Floats,
    options: Options,
) -> Table:
    """The priors of the `shown` terms of β, and of each factor's terms.

    For a row of `prior_variances`, `describe` gives λ and then a cell for each of the `headings`.
    The prior `means` of β get a column unless all are zero.
    """
    design, names = options.design, options.names
    blocks, start = [("Global coefficients", shown)], design.n_exog
    for factor in design.factors:
        terms = [names[term] for term in design.varying_names(factor)]
        blocks.append((f"Deviations by {names[factor.name]}", dict(enumerate(terms, start))))
        start += len(terms)
    has_means = bool(means.any())

    def row(j: int, name: str) -> Row:
        penalty, *others = describe(j)
        mean = number(means[j] if j < len(means) else 0.0, options.digits)
        return ["  " + name, penalty, *[mean] * has_means, *others]

    rows, sections = stack(
        (heading, [row(j, name) for j, name in terms.items()]) for heading, terms in blocks
    )
    columns = ["", LAMBDA, *["prior mean"] * has_means, *headings]
    return Table(title, columns, rows, sections=sections)


def group_tables(
    coefficients: Coefficients, options: Options, errors: GroupErrors | None = None
) -> dict[str, Table]:
    """By factor, the deviations or coefficients of the groups that `options` choose, if any."""
    design = coefficients.design
    factors = [factor.name for factor in design.factors]
    if not factors and (options.groups is not None or options.sort_by is not None):
        raise OptionError("The model has no groups, so groups and sort_by do not apply.")
    choices = choices_by_factor(design, options.groups)
    if options.sort_by is not None:
        varying = [term for factor in design.factors for term in design.varying_names(factor)]
        position(options.sort_by, [*dict.fromkeys(varying), "rows"], "sort_by")
    tables = {
        name: _group_table(coefficients, k, choices[k], options, errors)
        for k, name in enumerate(factors)
    }
    return {name: table for name, table in tables.items() if table is not None}


def _sort_key(coefficients: Coefficients, k: int, options: Options) -> tuple[str, Floats]:
    """The name and the (G,) values of what ranks the groups: by default a term that varies."""
    factor = coefficients.design.factors[k]
    terms = coefficients.design.varying_names(factor)
    if options.sort_by in terms:
        term = terms.index(options.sort_by)
    elif options.sort_by == "rows":
        return "rows", coefficients.group_sizes[k].astype(float)
    else:
        term = int(coefficients.deviations(k).any(axis=1).argmax())
    values = group_values(coefficients, k, np.arange(len(factor.labels)), options.total)
    return terms[term], values[:, term]


def _group_table(
    coefficients: Coefficients, k: int, groups: Any, options: Options, errors: GroupErrors | None
) -> Table | None:
    design, digits = coefficients.design, options.digits
    factor, names = design.factors[k], options.names
    n_groups, note, sections = len(factor.labels), "", {}
    if groups is None:
        groups = n_groups if n_groups <= MOST_IN_FULL else _N_EXTREMES
    key, ranks = _sort_key(coefficients, k, options)
    if is_count(groups) and groups < n_groups:
        shown = extremes(ranks, groups)
        below, above = groups // 2, groups - groups // 2
        sections = {below if options.ascending else above: ""} if below else {}
        owner = f"factors[{factor.name!r}]." * (len(design.factors) > 1)
        note = (
            f"The {below} lowest and {above} highest of {n_groups:,} groups by "
            f"{names.get(key, key)}. For all of them, see summary(groups='all') or "
            f"res.{owner}{'group_params' if options.total else 'deltas'}."
        )
    else:
        shown = find_groups(factor, "all" if is_count(groups) else groups)
        if options.sort_by == key:
            shown = shown[np.argsort(ranks[shown], kind="stable")]
    if not len(shown):
        return None
    shown = shown if options.ascending else shown[::-1]

    values = group_values(coefficients, k, shown, options.total)
    spreads = np.zeros_like(values) if errors is None else errors(k, shown, options.total)
    terms = [names[term] for term in design.varying_names(factor)]
    columns: list[list[Cell]] = [
        [label(group) for group in factor.labels[shown]],
        [count(size) for size in coefficients.group_sizes[k][shown]],
    ]
    headings, spans = [names[factor.name], "rows"], ["", ""]
    for j, (term, marks) in enumerate(zip(terms, coefficients.prior_only[k], strict=True)):
        spread = spreads[:, j].tolist()
        parts: dict[str, list[Cell]] = {
            "coef" if options.total else "delta": [*evenly(values[:, j].tolist(), digits, spread)]
        }
        if errors is not None:
            parts["std err"] = [*evenly(spread, digits)]
        if marks[shown].any():
            parts["basis"] = ["prior" if mark else "data" for mark in marks[shown]]
        columns += parts.values()
        headings += parts
        spans += [term] * len(parts)
    if (marked := coefficients.prior_only[k])[:, shown].any():
        note = (
            f"Basis 'prior': the term does not vary within the group, so its deviation rests on "
            f"the prior alone. {marked.any(axis=0).sum():,} of {n_groups:,} groups have such a "
            f"term. {note}"
        ).rstrip()
    has_spans = len(headings) > 2 + len(terms)
    kind = "Coefficients" if options.total else "Deviations from the global coefficients"
    return Table(
        f"{kind}, by {names[factor.name]}",
        headings if has_spans else [*headings[:2], *terms],
        list(zip(*columns, strict=True)),
        spans=spans if has_spans else (),
        sections=sections,
        note=note,
    )
