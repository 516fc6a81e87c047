"""Turn a report's tables into one DataFrame, with numbers at full precision."""

from __future__ import annotations

import math

import pandas as pd

from hierreg.tables.cells import Cell, Number
from hierreg.tables.model import Report, Table
from hierreg.tables.writers.grid import text_of
from hierreg.tables.writers.layout import joined_headings


def to_frame(report: Report) -> pd.DataFrame:
    """One table as it is, several stacked under their titles, or without any the header."""
    tables = report.tables or [Table("", ["", "value"], report.facts)]
    frames = [_table_frame(table.one_number_per_cell()) for table in tables]
    if len(frames) == 1:
        return frames[0]
    return pd.concat(frames, keys=[table.title for table in tables], names=["table", "row"])


def _table_frame(table: Table) -> pd.DataFrame:
    labels, section = [], ""
    for i, row in enumerate(table.rows):
        section, label = text_of(table.sections.get(i, section)), text_of(row[0])
        # An indented label, such as a term under "Prior variance", is complete only with that.
        labels.append(f"{section}: {label.lstrip()}" if section and label[:2] == "  " else label)
    headings = [text_of(heading) for heading in joined_headings(table)[1:]]
    values = [[_value(cell) for cell in row[1:]] for row in table.rows]
    return pd.DataFrame(values, labels, _distinct(headings))


def _value(cell: Cell) -> float | str:
    return cell.value if isinstance(cell, Number) else text_of(cell) or math.nan


def _distinct(headings: list[str]) -> list[str]:
    """Number repeated headings as pandas does, because frames cannot be stacked with them."""
    return [
        f"{heading}.{n_before}" if (n_before := headings[:j].count(heading)) else heading
        for j, heading in enumerate(headings)
    ]
