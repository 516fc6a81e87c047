"""The tables in the summary of a lasso fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hierreg.errors import listing
from hierreg.fitting.lasso_fit import takes_l1
from hierreg.report.cells import LAMBDA, Cell, count, evenly, fixed, number
from hierreg.report.parts import Options, data_facts, group_tables
from hierreg.report.summary import Summary
from hierreg.report.tables import Table
from hierreg.tuning.space import BETA

if TYPE_CHECKING:
    from hierreg.results.lasso import HierarchicalLassoResults

# With more groups that deviate, or more terms in β, the tables show a selection.
_MOST_IN_FULL = 60


def summarise(res: HierarchicalLassoResults, title: str | None, options: Options) -> Summary:
    """Describe a fit: header, non-zero β, priors, the groups that deviate, notes."""
    names = options.names(res._coefficients.design)
    tables = [
        _global_table(res, names, options),
        _prior_table(res, names, options),
        *_group_tables(res, options),
    ]
    if title is None:
        title = "Hierarchical " * bool(res.factors) + "Lasso Regression Results"
    return Summary(title, _facts(res, options), [t for t in tables if t.rows or t.note], res.notes)


def _facts(res: HierarchicalLassoResults, options: Options) -> list[tuple[Cell, Cell]]:
    record = res._fit.cross_validation
    blocks = "beta and delta" if res.sparse == "both" else res.sparse
    return [
        *data_facts(res._coefficients.design, res.nobs, res.n_dropped, options),
        ("L1 penalty on", blocks if res.factors else "beta"),
        ("Method", f"{record.n_folds}-fold CV" if record else "given penalties"),
        *([("CV error", number(record.errors[0], options.digits))] if record else []),
        ("Converged", "yes" if res.converged else "NO"),
        ("Duality gap", number(res.duality_gap, 2)),
        ("Non-zero under L1", count(res.n_nonzero)),
        ("Effective df (edf)", fixed(res.edf, 2)),
        ("Df Residuals", fixed(res.df_resid, 2)),
        ("Residual SD (sigma)", number(math.sqrt(res.scale), options.digits)),
    ]


def _nonzero(res: HierarchicalLassoResults) -> list[bool]:
    """Which of β's terms are not simply zero under an L1 penalty."""
    if not takes_l1(res.sparse, BETA):
        return [True] * len(res.params)
    shown: list[bool] = ((res._coefficients.beta != 0) | res._fit.priors[BETA].flat).tolist()
    return shown


def _global_table(res: HierarchicalLassoResults, names: dict[str, str], options: Options) -> Table:
    chosen, note = options.shown_terms(res._coefficients.design)
    params, nonzero = res.params.iloc[chosen], np.array(_nonzero(res), dtype=bool)[chosen]
    coefs = evenly(params[nonzero], options.digits)
    rows = list(zip(map(names.__getitem__, params.index[nonzero]), coefs, strict=True))
    if zeros := [names[term] for term in params.index[~nonzero]]:
        note = f"Exactly zero: {listing(zeros, _MOST_IN_FULL // 2)}. {note}".strip()
    return Table("Global coefficients", ["", "coef"], rows, note=note)


def _prior_table(res: HierarchicalLassoResults, names: dict[str, str], options: Options) -> Table:
    means, values = res._fit.prior_mean, iter(res.prior_variances.to_numpy().tolist())
    chosen, digits = options.shown_terms(res._coefficients.design)[0], options.digits
    nonzero = _nonzero(res)
    shown = {j for j in chosen if nonzero[j] or len(chosen) <= _MOST_IN_FULL}
    rows: list[list[Cell]] = []
    sections = {}
    for block, name, terms in res._blocks():
        if terms and (block != BETA or shown):
            heading = "Global coefficients" if block == BETA else f"Deviations by {names[name]}"
            sections[len(rows)] = heading
        for j, (term, (kind, penalty, *spread, n)) in enumerate(zip(terms, values, strict=False)):
            if block != BETA or j in shown:
                mean = [means[j] if block == BETA else 0.0] if means.any() else []
                cells = (number(value, digits) for value in (penalty, *mean, *spread))
                rows.append(["  " + names[term], *cells, count(n), kind.replace("lap", "Lap")])
    mean_heading = ["prior mean"] if means.any() else []
    headings: list[Cell] = ["", LAMBDA, *mean_heading, "prior scale", "prior var", "non-zero"]
    return Table(
        "Penalties and implied priors",
        [*headings, "prior"],
        rows,
        sections=sections,
        note=""
        if len(shown) == len(chosen)
        else "For the terms that are zero, see res.prior_variances.",
    )


def _group_tables(res: HierarchicalLassoResults, options: Options) -> list[Table]:
    """Unless the user chooses, list the groups that deviate if they are few enough."""
    if options.groups is not None or res.sparse == "beta" or not res.factors:
        return group_tables(res._coefficients, options)
    tables = []
    for k, factor in enumerate(res._coefficients.design.factors):
        deviating = np.flatnonzero(res._moved(k).any(axis=0))
        few = len(deviating) <= _MOST_IN_FULL
        choice = {factor.name: factor.labels[deviating].tolist() if few else None}
        alone = replace(options, groups=dict.fromkeys(res.factors, 0) | choice)
        n_others = len(factor.labels) - len(deviating)
        for table in group_tables(res._coefficients, alone):
            note = f"Groups without any deviation: {n_others:,} of {len(factor.labels):,}."
            tables.append(
                replace(table, note=f"{table.note} {note}".strip()) if n_others else table
            )
    return tables
