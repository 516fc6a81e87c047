"""The summary's tables of random effects (BLUPs): one per grouping factor, a row per group."""

from __future__ import annotations

from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import OptionError
from hierreg.formula.lookup import choices_by_factor, find_groups, position
from hierreg.inference.prediction.combinations import group_values
from hierreg.linear.fit import Coefficients
from hierreg.tables.cells import Cell, count, evenly, label
from hierreg.tables.model import Table
from hierreg.tables.records import FitRecord
from hierreg.tables.shown import extremes, is_count
from hierreg.tables.summary_options import SummaryOptions

# With more rows than this, a table shows only a selection by default.
MOST_IN_FULL = 60
_N_EXTREMES = 10


def group_tables(fit: FitRecord, options: SummaryOptions) -> dict[str, Table]:
    """A table for each factor, by its name. A factor with no group to show gets none."""
    design = fit.coefficients.design
    factors = [factor.name for factor in design.factors]
    if not factors and (options.groups is not None or options.sort_by is not None):
        raise OptionError("The model has no groups, so groups and sort_by do not apply.")
    choices = choices_by_factor(design, options.groups)
    if options.sort_by is not None:
        varying = [term for factor in design.factors for term in design.varying_names(factor)]
        position(options.sort_by, [*dict.fromkeys(varying), "rows"], "sort_by")
    tables = {name: _group_table(fit, k, choices[k], options) for k, name in enumerate(factors)}
    return {name: table for name, table in tables.items() if table is not None}


def _sort_key(coefficients: Coefficients, k: int, options: SummaryOptions) -> tuple[str, Floats]:
    """The name and the (G,) values by which to sort factor k's groups.

    Unless `sort_by` says otherwise, it is the first term whose random effects are not all zero.
    """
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


def _group_table(fit: FitRecord, k: int, groups: Any, options: SummaryOptions) -> Table | None:
    """Factor k's table for the `groups` chosen: a count of extremes, labels, or the default."""
    coefficients = fit.coefficients
    design, digits = coefficients.design, options.digits
    factor, names = design.factors[k], options.names
    n_groups, note, sections = len(factor.labels), "", {}
    if groups is None:
        groups = n_groups if n_groups <= MOST_IN_FULL else _N_EXTREMES
    key, sort_values = _sort_key(coefficients, k, options)
    if is_count(groups) and groups < n_groups:
        shown = extremes(sort_values, groups)
        below, above = groups // 2, groups - groups // 2
        sections = {below if options.ascending else above: ""} if below else {}
        accessor = f"factors[{factor.name!r}]." * (len(design.factors) > 1)
        note = (
            f"The {below} lowest and {above} highest of {n_groups:,} groups by "
            f"{names.get(key, key)}. For all of them, see summary(groups='all') or "
            f"res.{accessor}{'group_params' if options.total else 'deltas'}."
        )
    else:
        shown = find_groups(factor, "all" if is_count(groups) else groups)
        if options.sort_by == key:
            shown = shown[np.argsort(sort_values[shown], kind="stable")]
    if not len(shown):
        return None
    shown = shown if options.ascending else shown[::-1]

    values = group_values(coefficients, k, shown, options.total)
    errors, at_bound = fit.group_errors(k, shown, options.total), fit.groups_at_bound(k)[shown]
    terms = [names[term] for term in design.varying_names(factor)]
    columns: list[list[Cell]] = [
        [label(group) for group in factor.labels[shown]],
        [count(size) for size in coefficients.group_sizes[k][shown]],
    ]
    headings, spans = [names[factor.name], "rows"], ["", ""]
    for j, (term, prior_only) in enumerate(zip(terms, coefficients.prior_only[k], strict=True)):
        std_errors = [0.0] * len(shown) if errors is None else errors[:, j].tolist()
        parts: dict[str, list[Cell]] = {
            "coef" if options.total else "delta": [
                *evenly(values[:, j].tolist(), digits, std_errors)
            ]
        }
        if errors is not None:
            parts["std err"] = [*evenly(std_errors, digits)]
        basis = np.where(at_bound[:, j], "bound", np.where(prior_only[shown], "prior", "data"))
        if (basis != "data").any():
            parts["basis"] = basis.tolist()
        columns += parts.values()
        headings += parts
        spans += [term] * len(parts)
    if (marked := coefficients.prior_only[k])[:, shown].any():
        note = (
            f"Basis 'prior': the term does not vary within the group, so its deviation rests on "
            f"the prior alone. {marked.any(axis=0).sum():,} of {n_groups:,} groups have such a "
            f"term. {note}"
        ).rstrip()
    if at_bound.any():
        note = f"Basis 'bound': the group's coefficient β + δ is at a bound. {note}".rstrip()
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
