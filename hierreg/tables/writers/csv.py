"""Write a report as CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence

from hierreg.tables.cells import Cell, Implied, Number, plain
from hierreg.tables.model import Report, Table
from hierreg.tables.writers.layout import joined_headings

# Text that a spreadsheet would run as a formula, also after blanks or in full-width characters.
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]")


def _csv(cell: Cell) -> str:
    if isinstance(cell, Number):
        # A spreadsheet would read (0.5) as -0.5.
        return cell.text
    text = plain(cell.text if isinstance(cell, Implied) else cell)
    return "'" + text if _FORMULA_START.match(text) else text


def _csv_table(table: Table) -> Iterator[Sequence[Cell]]:
    """The rows, with stars in columns of their own so that the estimates stay numbers."""

    def stars(cell: Cell) -> str:
        return "*" * cell.stars if isinstance(cell, Number) else ""

    starred = [any(map(stars, table.column(j))) for j in range(len(table.columns))]

    def widened(cells: Sequence[Cell], extras: Sequence[Cell]) -> list[Cell]:
        triples = zip(cells, extras, starred, strict=True)
        return [part for cell, extra, has in triples for part in (cell, extra)[: 1 + has]]

    if table.title:
        yield [table.title]
    headings = joined_headings(table)
    yield widened(headings, [f"{heading} stars" for heading in headings])
    for i, cells in enumerate(table.rows):
        if heading := table.sections.get(i):
            yield [heading]
        yield widened(cells, [stars(cell) for cell in cells])
    if table.note:
        yield [table.note]


def to_csv(report: Report) -> str:
    """Write the tables one below the other, with equally many fields on every line."""
    blocks: list[Sequence[Sequence[Cell]]] = [
        [*([[report.title]] if report.title else []), *report.facts],
        *(list(_csv_table(table)) for table in report.tables),
        [[note] for note in report.notes],
    ]
    rows = [row for block in blocks if block for row in (*block, [])][:-1]
    size = max(map(len, rows), default=0)
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [*map(_csv, row), *[""] * (size - len(row))] for row in rows
    )
    return output.getvalue()
