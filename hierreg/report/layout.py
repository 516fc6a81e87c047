"""Measure cells and fit them to a page, in units of one narrow character."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from hierreg.report.cells import Cell, Number, plain
from hierreg.report.tables import Report, Table

GAP = 2
_NARROWEST_LABELS = 10
_WIDEST_HEADING = 22
_WIDEST_TEXT = 30
# A line may break after a space, before a bracket, or after a sign that joins names.
_PIECES = re.compile(r"\[?[^ \[:,/]*[:,/]* *")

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
    """For each cell, the unseen ".00" that would line up the decimal points of a column."""
    texts = [cell.text if isinstance(cell, Number) else "" for cell in cells]
    if any("e" in text for text in texts):
        return [""] * len(cells)
    tails = [len(text) - text.index(".") if "." in text else 0 for text in texts]
    longest = ".".ljust(max(tails), "0") if any(tails) else ""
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


def panels(table: Table, texts: Sequence[Sequence[str]], page: int) -> list[Panel]:
    """Share a page among the columns `texts`; those that do not fit go to further panels."""
    widths = {}
    for j, column in enumerate(texts):
        body = max(map(width, column), default=0)
        if j and not table.is_numeric(j):
            body = min(body, _WIDEST_TEXT)
        widths[j] = max(body, min(width(plain(table.columns[j])), _WIDEST_HEADING))
    runs = table.runs(range(1, len(texts)))
    for span, run in runs:
        shortfall = min(width(plain(span)), _WIDEST_HEADING) - Panel(widths).extent(run)
        widths[run[0]] += max(0, shortfall)

    room = page - min(widths[0], _NARROWEST_LABELS) - GAP
    if Panel(widths).extent(range(1, len(texts))) > room:
        room = page - min(widths[0], page // 3) - GAP
    shares: list[list[int]] = [[]]
    for _, run in runs:
        if shares[-1] and Panel(widths).extent(shares[-1] + run) > room:
            shares.append([])
        shares[-1] += run
    free = page - max(Panel(widths).extent(share) for share in shares) - GAP
    widths[0] = min(widths[0], max(free, _NARROWEST_LABELS // 2))
    return [Panel({j: widths[j] for j in [0, *share]}) for share in shares]


def arrange_facts(report: Report, page: int) -> tuple[list[Fact], list[tuple[Fact, Fact]]]:
    """The facts that need a whole line, and the others in pairs."""
    long: list[Fact] = []
    short: list[Fact] = []
    for name, value in report.facts:
        fits = width(plain(name) + plain(value)) + 2 <= page // 2 - GAP and name != "Formula"
        (short if fits else long).append((name, value))
    half = (len(short) + 1) // 2
    return long, list(zip_longest(short[:half], short[half:], fillvalue=("", "")))
