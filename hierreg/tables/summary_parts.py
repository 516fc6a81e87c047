"""The parts that the summaries of ridge and lasso fits share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from hierreg.arrays import Floats
from hierreg.formula.weights_offset import describe
from hierreg.tables.cells import LAMBDA, count, fixed, number, with_decimals
from hierreg.tables.model import Fact, Row, Table, stack
from hierreg.tables.records import SummaryRecord
from hierreg.tables.summary import Summary
from hierreg.tables.summary_options import SummaryOptions

Record = TypeVar("Record", bound=SummaryRecord)


def assemble(
    record: Record,
    kind: str,
    title: str | None,
    options: SummaryOptions,
    facts: Sequence[Callable[[Record, SummaryOptions], list[Fact]]],
    tables: Sequence[Callable[[Record, SummaryOptions], list[Table]]],
) -> Summary:
    """Build a summary by calling each of `facts` and `tables` in turn. Empty tables are left out.

    `kind` names the model in the default title.
    """
    if title is None:
        title = "Hierarchical " * bool(options.design.factors) + f"{kind} Regression Results"
    header = [fact for part in facts for fact in part(record, options)]
    built = [table for part in tables for table in part(record, options)]
    return Summary(
        title,
        [(name, with_decimals(value, options.decimals)) for name, value in header],
        [table.rounded(options.decimals) for table in built if table.rows or table.note],
        record.notes,
    )


def data_facts(record: SummaryRecord, options: SummaryOptions) -> list[Fact]:
    """The formula, the response, and the numbers of rows and groups."""
    design, names, encoder = options.design, options.names, record.fit.sample.encoder
    response = names[design.endog_name] if options.yname is None else options.yname
    inputs = {"Weights": describe(encoder.weights), "Offset": describe(encoder.offset)}
    return [
        *([("Formula", " ".join(design.formula.split()))] if design.formula else []),
        ("Dep. Variable", response),
        ("No. Observations", count(record.nobs)),
        ("Rows dropped", count(record.fit.sample.n_dropped)),
        *((f"Groups ({names[f.name]})", count(len(f.labels))) for f in design.factors),
        *(
            (f"Absorbed ({names.get(f.name, f.name)})", count(len(f.labels)))
            for f in design.absorbed
        ),
        *((name, given) for name, given in inputs.items() if given),
    ]


def residual_facts(record: SummaryRecord, options: SummaryOptions) -> list[Fact]:
    """The effective and the residual degrees of freedom, and the residual standard deviation."""
    return [
        ("Effective df (edf)", fixed(record.edf, 2)),
        ("Df Residuals", fixed(record.df_resid, 2)),
        ("Residual SD (sigma)", number(record.scale**0.5, options.digits)),
    ]


def prior_table(
    title: str,
    headings: Row,
    cells_of: Callable[[int], Row],
    shown: Mapping[int, str],
    means: Floats,
    options: SummaryOptions,
) -> Table:
    """The table of penalties and variance components, with a section for β and one per factor.

    `shown` maps the terms of β to show to their names. `cells_of(j)` formats row j of
    `prior_variances`: λ first, and then a cell for each of the `headings`. The (p,) prior `means`
    of β get a column unless all are zero.
    """
    design, names = options.design, options.names
    blocks, start = [("Global coefficients", shown)], design.n_exog
    for factor in design.factors:
        terms = [names[term] for term in design.varying_names(factor)]
        blocks.append((f"Deviations by {names[factor.name]}", dict(enumerate(terms, start))))
        start += len(terms)
    has_means = bool(means.any())

    def row(j: int, name: str) -> Row:
        penalty, *others = cells_of(j)
        mean = number(means[j] if j < len(means) else 0.0, options.digits)
        return ["  " + name, penalty, *[mean] * has_means, *others]

    rows, sections = stack(
        (heading, [row(j, name) for j, name in terms.items()]) for heading, terms in blocks
    )
    columns = ["", LAMBDA, *["prior mean"] * has_means, *headings]
    return Table(title, columns, rows, sections=sections)
