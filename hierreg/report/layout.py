"""Measure cells and fit them to a page, in units of one narrow character."""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from hierreg.report.cells import Cell, Number, plain
from hierreg.report.tables import Report, Table

GAP = 2
_WIDEST_HEADING = 22
_WIDEST_TEXT = 30
# A line may break after a space, before a bracket, or after a sign that joins names.
_PIECES = re.compile(r"\[?[^ \[:,/_]*[:,/_]* *")

Fact = tuple[Cell, Cell]


def width(text: str) -> int:
    """The columns that a terminal gives to text: two for CJK, none for a combining accent."""
    if text.isascii():
        return len(text)
    shown = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in shown)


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


def missing_decimals(cells: Sequence[Cell]) -> list[str]:
    """For each cell, the unseen ".00" that would line up the decimal points of a column.

    A column with words or exponents, or one that this would widen much, stays flush right.
    """
    texts = [cell.text if isinstance(cell, Number) else "" for cell in cells]
    wholes = [len(text.partition(".")[0]) for text in texts]
    tails = [len(text) - whole for text, whole in zip(texts, wholes, strict=True)]
    if (
        not any(tails)
        or any(
            "e" in text or (not text and str(cell)) for text, cell in zip(texts, cells, strict=True)
        )
        or max(wholes) + max(tails) > max(map(len, texts)) + 1
    ):
        return [""] * len(cells)
    longest = ".".ljust(max(tails), "0")
    return [longest[tail:] if text else "" for text, tail in zip(texts, tails, strict=True)]


def mark_width(cells: Sequence[Cell]) -> int:
    """The room that stars and closing parentheses take to the right of a column."""
    return max((len(cell.mark) for cell in cells if isinstance(cell, Number)), default=0)


def aligned(cells: Sequence[Cell]) -> list[str]:
    """A column as text, padded so that its decimal points line up when set flush right."""
    marks = mark_width(cells)
    return [
        str(cell) + " " * (len(missing) + marks - len(cell.mark))
        if isinstance(cell, Number)
        else plain(cell) + " " * marks
        for cell, missing in zip(cells, missing_decimals(cells), strict=True)
    ]


def body_width(cells: Sequence[Cell]) -> int:
    """The width of a column without its heading."""
    return max(map(width, aligned(cells)), default=0)


@dataclass(frozen=True)
class Panel:
    """The columns of a table that fit side by side, labels first, and their widths."""

    widths: dict[int, int]

    @property
    def columns(self) -> list[int]:
        """The columns' positions in the table."""
        return list(self.widths)

    def extent(self, columns: Sequence[int]) -> int:
        """The width of neighbouring columns together."""
        return sum(self.widths[j] + GAP for j in columns) - GAP


def panels(table: Table, bodies: Sequence[int], page: int, least: int) -> list[Panel]:
    """Share a page among columns whose cells are `bodies` wide; the rest go to further panels.

    The labels give way, down to the `least` width, if that saves a panel.
    """
    widths = {}
    for j, body in enumerate(bodies):
        if j and not table.is_numeric(j):
            body = min(body, _WIDEST_TEXT)
        widths[j] = max(body, min(width(plain(table.columns[j])), _WIDEST_HEADING))
    whole, runs = Panel(widths), table.runs(range(1, len(bodies)))
    for span, run in runs:
        widths[run[0]] += max(0, min(width(plain(span)), _WIDEST_HEADING) - whole.extent(run))

    room = page - min(widths[0], least) - GAP
    if whole.extent(range(1, len(bodies))) > room:
        room = page - min(widths[0], page // 3) - GAP
    shares: list[list[int]] = [[]]
    for _, run in runs:
        for unit in [run] if whole.extent(run) <= room else [[j] for j in run]:
            if shares[-1] and whole.extent(shares[-1] + unit) > room:
                shares.append([])
            shares[-1] += unit
    widths[0] = min(widths[0], max(page - max(map(whole.extent, shares)) - GAP, 2))
    return [Panel({j: widths[j] for j in [0, *share]}) for share in shares]


def page_width(report: Report, usual: int) -> int:
    """The `usual` width, or more if that would split a table that is to stay whole."""
    for table in report.tables:
        if table.whole:
            bodies = [body_width(table.column(j)) for j in range(len(table.columns))]
            if len(panels(table, bodies, usual, usual // 4)) > 1:
                (panel,) = panels(table, bodies, sys.maxsize, 0)
                usual = panel.extent(panel.columns)
    return usual


def arrange_facts(report: Report, page: int) -> tuple[list[Fact], list[tuple[Fact, Fact]]]:
    """The facts that need a whole line, and the others in pairs."""
    long: list[Fact] = []
    short: list[Fact] = []
    for name, value in report.facts:
        fits = width(plain(name) + plain(value)) + 2 <= page // 2 - GAP and name != "Formula"
        (short if fits else long).append((name, value))
    half = (len(short) + 1) // 2
    return long, list(zip_longest(short[:half], short[half:], fillvalue=("", "")))
