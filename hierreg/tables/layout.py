"""Measure cells and fit them to a page, in units of one narrow character."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from hierreg.tables.cells import Cell, Number, plain
from hierreg.tables.model import Fact, Report, Table

GAP = 2
_WIDEST_HEADING = 22
_WIDEST_UNBROKEN = 9
# A line may break after a space, before a bracket, or after a sign that joins names.
_PIECES = re.compile(r"\[?[^ \[:,/_]*[:,/_]* *")


def width(text: str) -> int:
    """The columns that a terminal gives to text: two for CJK, none for a combining accent."""
    if text.isascii():
        return len(text)
    shown = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in shown)


def pad(text: str, size: int, right: bool) -> str:
    """Fill text up to `size` columns, flush right or left."""
    blank = " " * (size - width(text))
    return blank + text if right else text + blank


def wrap(text: str, limit: int) -> list[str]:
    """Break text into lines; `textwrap` would count characters, not their widths."""
    if width(text) <= limit:
        return [text]
    lines = [""]
    for word in re.findall(r"[^ ]+ *", text):
        pieces = [word] if width(word.rstrip()) <= limit else _PIECES.findall(word)
        for piece in pieces:
            for part in [piece] if width(piece.rstrip()) <= limit else piece:
                if lines[-1] and part.strip() and width(lines[-1] + part.rstrip()) > limit:
                    lines.append("")
                lines[-1] += part
    return [line.rstrip() for line in lines]


def mark_width(cells: Sequence[Cell]) -> int:
    """The room that stars and closing parentheses take to the right of a column."""
    return max((len(cell.mark) for cell in cells if isinstance(cell, Number)), default=0)


def aligned(cells: Sequence[Cell]) -> list[str]:
    """A column as text, padded so that its last digits line up when set flush right."""
    marks = mark_width(cells)
    return [
        str(cell) + " " * (marks - len(cell.mark)) if isinstance(cell, Number) else plain(cell)
        for cell in cells
    ]


@dataclass(frozen=True)
class ColumnBlock:
    """The columns of a table that fit side by side, labels first, and their widths."""

    widths: dict[int, int]

    @property
    def columns(self) -> list[int]:
        """The columns' positions in the table."""
        return list(self.widths)

    def extent(self, columns: Sequence[int]) -> int:
        """The width of neighbouring columns together."""
        return sum(self.widths[j] + GAP for j in columns) - GAP


def panels(table: Table, bodies: Sequence[int], page: int, least: int) -> list[ColumnBlock]:
    """Share a page among columns whose cells are `bodies` wide; the rest go to further panels.

    If that saves a panel, headings break between words, and then the labels give way, down to
    the `least` width.
    """
    others = range(1, len(bodies))
    whole = _measure(table, bodies, broken=False)
    if whole.extent(whole.columns) > page:
        whole = _measure(table, bodies, broken=True)
    labels = whole.widths[0]
    shares = [list(others)]
    if others and whole.extent(others) > page - min(labels, least) - GAP:
        room = page - min(labels, page // 3) - GAP
        # Columns under one heading stay together if they can.
        units = [
            unit
            for _, run in table.runs(others)
            for unit in ([run] if whole.extent(run) <= room else [[j] for j in run])
        ]
        # The narrowest panels that are no more in number are the most even ones.
        fewest = len(_fill(units, whole, room))
        trials = (_fill(units, whole, size) for size in range(room + 1))
        shares = next(trial for trial in trials if len(trial) == fewest)
    labels = min(labels, max(page - max(map(whole.extent, shares)) - GAP, 2))
    return [ColumnBlock({0: labels} | {j: whole.widths[j] for j in share}) for share in shares]


def _measure(table: Table, bodies: Sequence[int], broken: bool) -> ColumnBlock:
    """All columns, each wide enough for its heading, or if `broken` for half of it."""

    def need(heading: Cell) -> int:
        text = plain(heading)
        if broken and " " in text and width(text) > _WIDEST_UNBROKEN:
            return min(max(width(text) // 2, *map(width, text.split(" "))), _WIDEST_HEADING)
        return min(width(text), _WIDEST_HEADING)

    whole = ColumnBlock({j: max(body, need(table.columns[j])) for j, body in enumerate(bodies)})
    for span, run in table.runs(whole.columns[1:]):
        whole.widths[run[0]] += max(0, min(width(plain(span)), _WIDEST_HEADING) - whole.extent(run))
    return whole


def _fill(units: Sequence[list[int]], whole: ColumnBlock, room: int) -> list[list[int]]:
    shares: list[list[int]] = [[]]
    for unit in units:
        if shares[-1] and whole.extent(shares[-1] + unit) > room:
            shares.append([])
        shares[-1] += unit
    return shares


def arrange_facts(report: Report, page: int) -> tuple[list[Fact], list[tuple[Fact, Fact]]]:
    """The facts that need a whole line, and the others in pairs."""
    long: list[Fact] = []
    short: list[Fact] = []
    for name, value in report.facts:
        fits = width(plain(name) + plain(value)) + 2 <= page // 2 - GAP and name != "Formula"
        (short if fits else long).append((name, value))
    half = (len(short) + 1) // 2
    return long, list(zip_longest(short[:half], short[half:], fillvalue=("", "")))
