"""The tables in the summary of a lasso fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from hierreg.errors import listing
from hierreg.l1.fit import takes_l1
from hierreg.optimize.parameters import BETA
from hierreg.priors import means_in_force
from hierreg.tables.cells import count, evenly, number
from hierreg.tables.model import Fact, Row, Table
from hierreg.tables.summary import Summary
from hierreg.tables.summary_parts import (
    MOST_IN_FULL,
    Options,
    assemble,
    group_tables,
    prior_table,
    residual_facts,
)

if TYPE_CHECKING:
    from hierreg.results.lasso import HierarchicalLassoResults


def summarise(res: HierarchicalLassoResults, title: str | None, options: Options) -> Summary:
    """Describe a fit: header, non-zero β, priors, the groups that deviate, notes."""
    kept = (res._coefficients.beta != 0) | res._fit.priors[BETA].flat
    kept |= not takes_l1(res.sparse, BETA)
    nonzero = {j: name for j, name in options.shown.items() if kept[j]}
    tables = [
        _global_table(res, nonzero, options),
        _prior_table(res, nonzero, options),
        *_group_tables(res, options),
    ]
    tables = [table for table in tables if table.rows or table.note]
    return assemble(res, "Lasso", title, options, _facts(res, options), tables)


def _facts(res: HierarchicalLassoResults, options: Options) -> list[Fact]:
    record = res._fit.cross_validation
    blocks = "beta and delta" if res.sparse == "both" else res.sparse
    return [
        ("L1 penalty on", blocks if res.factors else "beta"),
        ("Method", f"{record.n_folds}-fold CV" if record else "given penalties"),
        *([("CV error", number(record.errors[0], options.digits))] if record else []),
        ("Converged", "yes" if res.converged else "NO"),
        ("Duality gap", number(res.duality_gap, 2)),
        ("Non-zero under L1", count(res.n_nonzero)),
        *residual_facts(res, res.scale, options),
    ]


def _global_table(
    res: HierarchicalLassoResults, nonzero: dict[int, str], options: Options
) -> Table:
    coefs = evenly(res._coefficients.params[list(nonzero)], options.digits)
    rows, note = list(zip(nonzero.values(), coefs, strict=True)), options.hidden_note
    if zeros := [name for j, name in options.shown.items() if j not in nonzero]:
        note = f"Exactly zero: {listing(zeros, MOST_IN_FULL // 2)}. {note}".strip()
    return Table("Global coefficients", ["", "coef"], rows, note=note)


def _prior_table(res: HierarchicalLassoResults, nonzero: dict[int, str], options: Options) -> Table:
    values = res.prior_variances.to_numpy().tolist()

    def describe(j: int) -> Row:
        kind, *sizes, n_nonzero = values[j]
        cells = (number(size, options.digits) for size in sizes)
        return [*cells, count(n_nonzero), "Laplace" if kind == "laplace" else kind]

    shown = options.shown if len(options.shown) <= MOST_IN_FULL else nonzero
    title = "Penalties and implied priors"
    headings = ["prior scale", "prior var", "non-zero", "prior"]
    means = means_in_force(res._fit.priors[-1], res._fit.prior_mean)
    table = prior_table(title, headings, describe, shown, means, options)
    note = "For the terms that are zero, see res.prior_variances."
    return table if shown == options.shown else replace(table, note=note)


def _group_tables(res: HierarchicalLassoResults, options: Options) -> list[Table]:
    """Unless the user chooses, list the groups that deviate if they are few enough."""
    if options.groups is not None or res.sparse == "beta" or not res.factors:
        return list(group_tables(res._coefficients, options).values())
    choices, remarks = {}, {}
    for k, factor in enumerate(options.design.factors):
        deviating, size = factor.labels[res._moved(k).any(axis=0)], len(factor.labels)
        choices[factor.name] = deviating.tolist() if len(deviating) <= MOST_IN_FULL else None
        if n_others := size - len(deviating):
            remarks[factor.name] = f"Groups without any deviation: {n_others:,} of {size:,}."
    tables = group_tables(res._coefficients, replace(options, groups=choices))
    return [
        replace(table, note=f"{table.note} {remarks.get(name, '')}".strip())
        for name, table in tables.items()
    ]
