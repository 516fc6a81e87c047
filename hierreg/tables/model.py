"""The table model: one description of a report, from which every format is written."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from hierreg.tables.cells import Cell, Implied, Interval, with_decimals

Row = Sequence[Cell]
Fact = tuple[Cell, Cell]


@dataclass(frozen=True)
class Table:
    """A table whose first column labels the rows. The other columns are set flush right.

    Attributes
    ----------
    title : str
    columns : sequence of cells
        The headings, the first column's included.
    rows : sequence of sequences of cells
    spans : sequence of str
        Optional upper headings, one per column. Equal ones side by side merge into one.
    sections : mapping of int to cell
        A subheading to put before the row at each position; an empty one draws a horizontal rule.
    note : str
        A remark to go right below the table.
    """

    title: str
    columns: Sequence[Cell]
    rows: Sequence[Row]
    spans: Sequence[str] = ()
    sections: Mapping[int, Cell] = field(default_factory=dict)
    note: str = ""

    def column(self, position: int) -> list[Cell]:
        """The cells below a heading."""
        return [row[position] for row in self.rows]

    def runs(self, positions: Sequence[int]) -> list[tuple[str, list[int]]]:
        """Group these columns by their spanning heading. A column without one is a group alone."""
        runs: list[tuple[str, list[int]]] = []
        for span, run in groupby(positions, lambda j: self.spans[j] if self.spans else ""):
            columns = list(run)
            runs += [(span, columns)] if span else [("", [j]) for j in columns]
        return runs

    def rounded(self, decimals: int | None) -> Table:
        """The table with its estimates, errors and bounds at `decimals` places, unless None."""
        if decimals is None:
            return self
        return replace(self, rows=[[with_decimals(c, decimals) for c in row] for row in self.rows])

    def one_number_per_cell(self) -> Table:
        """The table with a row for each end of its intervals, for the formats that hold data."""
        rows: list[Row] = []
        sections = {}
        for i, row in enumerate(self.rows):
            if i in self.sections:
                sections[len(rows)] = self.sections[i]
            if not any(isinstance(cell, Interval) for cell in row):
                rows.append(row)
                continue
            name = row[0].text if isinstance(row[0], Implied) else row[0]
            for end in ("low", "high"):
                rows.append([Implied(f"{name} {end}"), *(getattr(c, end, c) for c in row[1:])])
        return replace(self, rows=rows, sections=sections)


def stack(blocks: Iterable[tuple[Cell, Sequence[Row]]]) -> tuple[list[Row], dict[int, Cell]]:
    """Join (subheading, rows) blocks into a table's `rows` and `sections`, skipping empty ones."""
    rows: list[Row] = []
    sections = {}
    for heading, block in blocks:
        if block and (rows or heading):
            sections[len(rows)] = heading
        rows += block
    return rows, sections


@dataclass(frozen=True)
class Report:
    """A title, a header of facts, tables, and closing notes.

    Attributes
    ----------
    title : str
    facts : sequence of (cell, cell)
        Labels and values. The first half goes on the left; long ones get a line of their own.
    tables : sequence of Table
    notes : sequence of str
    is_float : bool
        Whether LaTeX sets it as a numbered table, with the title as its caption.
    label : str
        The key by which LaTeX refers to that table.
    """

    title: str
    facts: Sequence[Fact]
    tables: Sequence[Table]
    notes: Sequence[str] = ()
    is_float: bool = False
    label: str = ""
