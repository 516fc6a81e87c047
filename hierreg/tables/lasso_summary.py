"""The summary of a lasso fit: its header, non-zero coefficients, penalties and groups."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hierreg.errors import listing
from hierreg.l1.fit import takes_l1
from hierreg.optimize.parameters import BETA
from hierreg.tables.cells import count, evenly, number, significant
from hierreg.tables.group_tables import MOST_IN_FULL, group_tables
from hierreg.tables.model import Fact, Row, Table
from hierreg.tables.records import SummaryRecord
from hierreg.tables.summary import Summary
from hierreg.tables.summary_options import SummaryOptions
from hierreg.tables.summary_parts import assemble, data_facts, prior_table, residual_facts


@dataclass(frozen=True)
class LassoSummaryRecord(SummaryRecord):
    """What the summary of a lasso fit reports, besides what every summary does.

    Attributes
    ----------
    cross_validation : (int, float) or None
        The number of folds and the chosen penalties' error; None if all penalties were given.
    sparse, duality_gap, n_nonzero
        As the results have them.
    """

    cross_validation: tuple[int, float] | None
    sparse: str
    duality_gap: float
    n_nonzero: int


def summarise(record: LassoSummaryRecord, title: str | None, options: SummaryOptions) -> Summary:
    """Build the summary from its parts, which are listed in the order in which they print."""
    facts = [data_facts, _method_facts, residual_facts]
    tables = [_global_table, _prior_table, _group_tables]
    return assemble(record, "Lasso", title, options, facts, tables)


def _method_facts(record: LassoSummaryRecord, options: SummaryOptions) -> list[Fact]:
    blocks = "beta and delta" if record.sparse == "both" else record.sparse
    method: list[Fact] = [("Method", "given penalties")]
    if record.cross_validation:
        n_folds, error = record.cross_validation
        method = [("Method", f"{n_folds}-fold CV"), ("CV error", number(error, options.digits))]
    return [
        ("L1 penalty on", blocks if options.design.factors else "beta"),
        *method,
        ("Converged", "yes" if record.converged else "NO"),
        ("Duality gap", significant(record.duality_gap, 2)),
        ("Non-zero under L1", count(record.n_nonzero)),
    ]


def _nonzero_terms(record: LassoSummaryRecord, options: SummaryOptions) -> dict[int, str]:
    """The shown terms of β, without those that the L1 penalty has set to zero."""
    kept = (record.fit.coefficients.beta != 0) | record.fit.priors[BETA].flat
    kept |= not takes_l1(record.sparse, BETA)
    return {j: name for j, name in options.shown.items() if kept[j]}


def _global_table(record: LassoSummaryRecord, options: SummaryOptions) -> list[Table]:
    nonzero = _nonzero_terms(record, options)
    coefs = evenly(record.fit.coefficients.params[list(nonzero)], options.digits)
    rows, note = list(zip(nonzero.values(), coefs, strict=True)), options.hidden_note
    if zeros := [name for j, name in options.shown.items() if j not in nonzero]:
        note = f"Exactly zero: {listing(zeros, MOST_IN_FULL // 2)}. {note}".strip()
    return [Table("Global coefficients", ["", "coef"], rows, note=note)]


def _prior_table(record: LassoSummaryRecord, options: SummaryOptions) -> list[Table]:
    """The penalties and their implied priors. A long β shows only its non-zero terms."""
    values = record.prior_variances.to_numpy().tolist()

    def describe(j: int) -> Row:
        kind, *sizes, n_nonzero = values[j]
        cells = (significant(size, options.digits) for size in sizes)
        return [*cells, count(n_nonzero), "Laplace" if kind == "laplace" else kind]

    nonzero = _nonzero_terms(record, options)
    shown = options.shown if len(options.shown) <= MOST_IN_FULL else nonzero
    title = "Penalties and implied priors"
    headings = ["prior scale", "prior var", "non-zero", "prior"]
    table = prior_table(title, headings, describe, shown, record.prior_means, options)
    note = "For the terms that are zero, see res.prior_variances."
    return [table if shown == options.shown else replace(table, note=note)]


def _group_tables(record: LassoSummaryRecord, options: SummaryOptions) -> list[Table]:
    """By default, list only the groups with a non-zero deviation, if there are few enough."""
    if options.groups is not None or record.sparse == "beta" or not options.design.factors:
        return list(group_tables(record.fit, options).values())
    choices, remarks = {}, {}
    for k, factor in enumerate(options.design.factors):
        deviating = factor.labels[record.fit.coefficients.deviations(k).any(axis=0)]
        size = len(factor.labels)
        choices[factor.name] = deviating.tolist() if len(deviating) <= MOST_IN_FULL else None
        if n_others := size - len(deviating):
            remarks[factor.name] = f"Groups without any deviation: {n_others:,} of {size:,}."
    tables = group_tables(record.fit, replace(options, groups=choices))
    return [
        replace(table, note=f"{table.note} {remarks.get(name, '')}".strip())
        for name, table in tables.items()
    ]
