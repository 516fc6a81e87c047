"""The tables of marginal means, effects and their contrasts, and the ANOVA table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from hierreg.inference.margins.anova import TermTest
from hierreg.inference.margins.grid import Axis, positions_on
from hierreg.tables.cells import Cell, count, fixed, label, p_value, significant
from hierreg.tables.estimates import Estimates, estimates_table
from hierreg.tables.model import Row, Table
from hierreg.tables.summary_options import SummaryOptions

TYPES = {2: "Type II", 3: "Type III"}


def combination_labels(axes: Sequence[Axis], with_names: bool) -> list[str]:
    """Text for every combination of some axes, as "a, 2" or `with_names` as "f = a, x = 2"."""
    columns = []
    for axis, positions in zip(axes, positions_on(axes), strict=True):
        values = axis.values.tolist()
        texts = [f"{v:.6g}" if isinstance(v, float) else label(v) for v in values]
        texts = texts if len(set(texts)) == len(texts) else [*map(label, values)]
        prefix = f"{axis.name} = " * (with_names and axis.name is not None)
        columns.append([prefix + texts[i] for i in positions.tolist()])
    return [", ".join(parts) for parts in zip(*columns, strict=True)] or [""]


def margins_table(
    estimates: Estimates,
    headings: tuple[str, str],
    sections: dict[int, Cell],
    digits: int,
    with_tests: bool,
) -> Table:
    """Lay out estimates under the `headings` of their names and of their values."""
    table = estimates_table("", estimates, dict(enumerate(estimates.terms)), digits)
    shown = [j for j, name in enumerate(table.columns) if with_tests or name not in ("t", "P>|t|")]
    columns = [*headings, *table.columns[2:]]
    rows = [[row[j] for j in shown] for row in table.rows]
    return replace(table, columns=[columns[j] for j in shown], rows=rows, sections=sections)


def summary_anova(tests: Sequence[TermTest], options: SummaryOptions) -> list[Table]:
    """The summary's ANOVA table, for the terms of which it shows a coefficient."""
    terms = options.design.terms
    tests = [test for test in tests if not options.shown.keys().isdisjoint(terms[test.term])]
    if all(len(terms[test.term]) == 1 for test in tests):
        return []
    names = options.term_names
    table = anova_table([replace(test, term=names[test.term]) for test in tests], 3, options.digits)
    return [table]


def anova_table(tests: Sequence[TermTest], typ: int, digits: int) -> Table:
    """A row per term. A column says where those are tested that interact with a number."""
    any_at = any(test.at for test in tests)
    rows: list[Row] = [
        [
            test.term,
            significant(test.statistic, digits),
            count(test.df_num),
            fixed(test.df_denom, 1 if test.df_denom < 1000 else 0),
            p_value(test.p_value),
            *[test.at] * any_at,
        ]
        for test in tests
    ]
    notes: dict[str, list[str]] = {}
    for test in tests:
        notes.setdefault(test.note, []).append(test.term)
    note = " ".join(f"{', '.join(terms)}: {text}" for text, terms in notes.items() if text)
    columns = ["", "F", "num df", "den df", "P>F", *["tested at"] * any_at]
    return Table(f"Analysis of variance ({TYPES[typ]})", columns, rows, note=note)
