"""Write a report as CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re

from hierreg.tables.cells import Cell, Number
from hierreg.tables.model import Report
from hierreg.tables.writers.grid import grid, text_of

# Text that a spreadsheet would run as a formula, also after blanks or in full-width characters.
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]")


def _csv(cell: Cell) -> str:
    if isinstance(cell, Number):
        # A spreadsheet would read (0.5) as -0.5.
        return cell.text
    text = text_of(cell)
    return "'" + text if _FORMULA_START.match(text) else text


def to_csv(report: Report) -> str:
    """Write the tables one below the other, with equally many fields on every line."""
    rows = [cells for _, cells in grid(report)]
    size = max(map(len, rows), default=0)
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [*map(_csv, row), *[""] * (size - len(row))] for row in rows
    )
    return output.getvalue()
