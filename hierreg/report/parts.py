"""The parts that the summaries of ridge and lasso fits share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.design import Design
from hierreg.design.lookup import find_groups, position
from hierreg.errors import OptionError, listing
from hierreg.fitting.fit import Coefficients
from hierreg.inference.combinations import group_values
from hierreg.report.cells import Cell, check_digits, count, evenly, label
from hierreg.report.selection import chosen_terms, extremes, is_count, renaming
from hierreg.report.tables import Table

_MOST_GROUPS_IN_FULL = 60
_N_EXTREMES = 10

# From a factor's position, n of its groups and `total`, to (n, q) standard errors.
GroupErrors = Callable[[int, Ints, bool], Floats]


@dataclass(frozen=True)
class Options:
    """The choices of `HierarchicalRidgeResults.summary` that do not depend on the kind of fit."""

    yname: str | None = None
    xname: Any = None
    digits: int = 4
    groups: Any = None
    sort_by: str | None = None
    ascending: bool = True
    total: bool = False
    terms: Any = None

    def __post_init__(self) -> None:
        check_digits(self.digits)

    def names(self, design: Design) -> dict[str, str]:
        """What to call each column and factor, and the response."""
        others = *design.names, *(factor.name for factor in design.factors), design.endog_name
        return renaming(self.xname, design.exog_names, others)

    def shown_terms(self, design: Design) -> tuple[list[int], str]:
        """The positions in β of the terms to show, and a remark if those are not all."""
        known = design.exog_names
        places = {term: j for j, term in enumerate(known)}
        shown = [places[term] for term in chosen_terms(self.terms, known)]
        n_hidden = len(known) - len(shown)
        return shown, f"Not shown: {n_hidden:,} of {len(known):,} terms." if n_hidden else ""


def data_facts(
    design: Design, nobs: float, n_dropped: int, options: Options
) -> list[tuple[Cell, Cell]]:
    """The formula, the response, and the numbers of rows and groups."""
    names = options.names(design)
    response = names[design.endog_name] if options.yname is None else str(options.yname)
    return [
        *([("Formula", " ".join(design.formula.split()))] if design.formula else []),
        ("Dep. Variable", response),
        ("No. Observations", count(nobs)),
        ("Rows dropped", count(n_dropped)),
        *((f"Groups ({names[f.name]})", count(len(f.labels))) for f in design.factors),
    ]


def group_tables(
    coefficients: Coefficients, options: Options, errors: GroupErrors | None = None
) -> list[Table]:
    """For each factor, the deviations or coefficients of the groups that `options` choose."""
    design = coefficients.design
    factors = [factor.name for factor in design.factors]
    if not factors and (options.groups is not None or options.sort_by is not None):
        raise OptionError("The model has no groups, so groups and sort_by do not apply.")
    choices = options.groups
    if not isinstance(choices, Mapping):
        choices = dict.fromkeys(factors, choices)
        if len(factors) > 1 and pd.api.types.is_list_like(options.groups):
            raise OptionError(
                f"The model has the factors {listing(factors)}. Say whose labels these are, as "
                f"in groups={{{factors[0]!r}: [...]}}."
            )
    for name in choices:
        position(name, factors, "Each key of groups")
    if options.sort_by is not None:
        varying = [term for factor in design.factors for term in design.varying_names(factor)]
        position(options.sort_by, [*dict.fromkeys(varying), "rows"], "sort_by")
    tables = (
        _group_table(coefficients, k, choices.get(name), options, errors)
        for k, name in enumerate(factors)
    )
    return [table for table in tables if table is not None]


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
    factor, names = design.factors[k], options.names(design)
    n_groups, note, sections = len(factor.labels), "", {}
    if groups is None:
        groups = n_groups if n_groups <= _MOST_GROUPS_IN_FULL else _N_EXTREMES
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
    for value, spread in zip(values.T.tolist(), spreads.T.tolist(), strict=True):
        columns.append([*evenly(value, digits, spread)])
        if errors is not None:
            columns.append([*evenly(spread, digits)])
    pair = ["coef" if options.total else "delta", "std err"]
    kind = "Coefficients" if options.total else "Deviations from the global coefficients"
    return Table(
        f"{kind}, by {names[factor.name]}",
        [names[factor.name], "rows", *(terms if errors is None else pair * len(terms))],
        list(zip(*columns, strict=True)),
        spans=() if errors is None else ["", "", *(term for term in terms for _ in pair)],
        sections=sections,
        note=note,
    )
