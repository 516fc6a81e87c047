"""Lay a report out as the rows of a spreadsheet, in which a cell holds one number or text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from hierreg.tables.cells import Cell, Implied, Number, plain
from hierreg.tables.model import Report, Row, Table
from hierreg.tables.writers.layout import joined_headings

Role = Literal["title", "headings", "section", "data", "note", "blank"]
Line = tuple[Role, Row]


def text_of(cell: Cell) -> str:
    """A label as data, in which every row is named, also the standard errors below an estimate."""
    return plain(cell.text if isinstance(cell, Implied) else cell)


def grid(report: Report) -> list[Line]:
    """The header, the tables and the notes one below the other, with a blank row between."""
    header: list[Line] = [("title", [report.title])] if report.title else []
    blocks: list[Sequence[Line]] = [
        [*header, *(("data", fact) for fact in report.facts)],
        *(list(_table_lines(table.one_number_per_cell())) for table in report.tables),
        [("note", [note]) for note in report.notes],
    ]
    blank: Line = ("blank", [])
    return [line for block in blocks if block for line in (*block, blank)][:-1]


def _table_lines(table: Table) -> Iterator[Line]:
    """The rows, with stars in columns of their own so that the estimates stay numbers."""

    def stars(cell: Cell) -> str:
        return "*" * cell.stars if isinstance(cell, Number) else ""

    starred = [any(map(stars, table.column(j))) for j in range(len(table.columns))]

    def widened(cells: Row, extras: Row) -> Row:
        triples = zip(cells, extras, starred, strict=True)
        return [part for cell, extra, has in triples for part in (cell, extra)[: 1 + has]]

    if table.title:
        yield "title", [table.title]
    headings = joined_headings(table)
    yield "headings", widened(headings, [f"{heading} stars" for heading in headings])
    for i, cells in enumerate(table.rows):
        if heading := table.sections.get(i):
            yield "section", [heading]
        yield "data", widened(cells, [stars(cell) for cell in cells])
    if table.note:
        yield "note", [table.note]
