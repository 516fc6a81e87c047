"""Write a report as an Excel sheet. Numbers keep their full precision, and labels stay text."""

from __future__ import annotations

import io
import math
from typing import Any

from hierreg.extras import require
from hierreg.tables.cells import Cell, Number
from hierreg.tables.model import Report
from hierreg.tables.writers.grid import grid, text_of
from hierreg.tables.writers.layout import width

_WIDEST_COLUMN = 45


def to_excel(report: Report) -> bytes:
    """Write the header, the tables and the notes one below the other, on one sheet."""
    openpyxl = require("openpyxl", "excel")
    book, styles = openpyxl.Workbook(), openpyxl.styles
    sheet, widths = book.active, dict[str, int]()
    sheet.title, sheet.sheet_view.showGridLines = "Results", False
    sheet.sheet_properties.pageSetUpPr.fitToPage, sheet.page_setup.fitToHeight = True, 0
    fonts = {"title": styles.Font(bold=True), "section": styles.Font(italic=True)}
    rule = styles.Side("thin")
    left, right = styles.Alignment("left"), styles.Alignment("right")
    for i, (role, cells) in enumerate(grid(report), 1):
        for j, cell in enumerate(cells, 1):
            target = sheet.cell(i, j)
            _fill(target, cell)
            is_stars = isinstance(cell, str) and not cell.strip("*")
            is_long = width(str(cell)) > _WIDEST_COLUMN // 2 and role == "data"
            target.alignment = left if j == 1 or is_stars or is_long else right
            if role in fonts:
                target.font = fonts[role]
            if role == "headings":
                target.border = styles.Border(top=rule, bottom=rule)
            # Titles, notes and a long formula run on into the empty cells beside them.
            if role in ("headings", "data") and not (is_long and j > 1):
                letter = target.column_letter
                widths[letter] = max(widths.get(letter, 0), width(text_of(cell)))
    for letter, size in widths.items():
        sheet.column_dimensions[letter].width = min(size, _WIDEST_COLUMN) + 2
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def _fill(target: Any, cell: Cell) -> None:
    if isinstance(cell, Number) and math.isfinite(cell.value):
        target.value, target.number_format = cell.value, _number_format(cell)
    elif text := text_of(cell):
        # openpyxl takes text that starts with "=" for a formula, and "#N/A" for an error. The
        # prefix keeps it text when the reader edits the cell.
        target.value = text
        target.data_type, target.quotePrefix = "s", True


def _number_format(cell: Number) -> str:
    """The format under which Excel shows the digits and brackets of the printed table."""
    mantissa, _, exponent = cell.text.partition("e")
    decimals = len(mantissa.partition(".")[2])
    digits = "0" + "." * bool(decimals) + "0" * decimals + "E+00" * bool(exponent)
    if not cell.brackets:
        return digits
    opening, closing = (f'"{bracket}"' for bracket in cell.brackets)
    return f"{opening}{digits}{closing};{opening}-{digits}{closing}"
