"""A report as fixed-width text, in the look of statsmodels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from hierreg.tables.cells import Cell, Number, plain
from hierreg.tables.model import Fact, Report, Table
from hierreg.tables.writers.layout import (
    GAP,
    ColumnBlock,
    aligned,
    arrange_facts,
    cell_widths,
    column_blocks,
    mark_width,
    pad,
    width,
    wrap,
)

_MOST_STRETCH = 18
_LEAST_PAGE = 64


def least_page(report: Report, usual: int, most: int) -> int:
    """The `usual` width if the tables fit it whole, and otherwise what they need, up to `most`."""
    needed = [
        block.extent(block.columns)
        for table in report.tables
        for block in column_blocks(table, cell_widths(table), most, most // 4)
    ]
    return max([usual, *needed])


def to_text(report: Report, page: int) -> str:
    """Write lines of at most `page` columns."""
    layouts = []
    for table in report.tables:
        texts = [aligned(table.column(j)) for j in range(len(table.columns))]
        sizes = [max(map(width, column), default=0) for column in texts]
        parts = column_blocks(table, sizes, page, least_label_width=page // 4 if table.spans else 4)
        layouts.append((table, texts, parts))
    if not report.facts:
        # Without a header to line up with, a table is only as wide as its contents need.
        extents = (p.extent(p.columns) + GAP * len(p.columns) for *_, ps in layouts for p in ps)
        page = min(page, max([_LEAST_PAGE, *extents]))

    lines = [_centre(line, page) for line in wrap(plain(report.title), page) if line]
    if report.facts:
        lines += ["=" * page, *_facts(report, page)]
    for table, texts, parts in layouts:
        lines += ["=" * page, *(wrap(plain(table.title), page) if table.title else [])]
        for i, part in enumerate(parts):
            lines += ["-" * page] * bool(i)
            lines += _column_block(table, texts, _stretched(part, page), page)
        if table.note:
            lines += ["-" * page, *wrap(plain(table.note), page)]
    lines.append("=" * page)
    if report.notes:
        lines += ["", "Notes:"]
    for i, note in enumerate(report.notes, 1):
        lines += _hanging(f"[{i}] ", plain(note), page)
    return "\n".join(line.rstrip() for line in lines)


def _stretched(block: ColumnBlock, page: int) -> ColumnBlock:
    """Widen the columns to fill the page, unless the gaps would grow too wide to read across."""
    spare = max(0, page - block.extent(block.columns))
    share, leftover = divmod(spare, max(1, len(block.widths) - 1))
    if share > _MOST_STRETCH:
        share, leftover = _MOST_STRETCH // 2, 0
    return ColumnBlock({j: size + (share if j else leftover) for j, size in block.widths.items()})


def _centre(text: str, size: int) -> str:
    return pad(" " * ((size - width(text)) // 2) + text, size, right=False)


def _hanging(lead: str, text: str, page: int) -> list[str]:
    """Wrap text after a `lead`, with the later lines indented to match."""
    if width(lead) > page // 2:
        return wrap(lead + text, page)
    first, *rest = wrap(text, page - width(lead))
    return [lead + first, *(" " * width(lead) + line for line in rest)]


def _facts(report: Report, page: int) -> Iterator[str]:
    """The lines of the header, with two facts to a line where they fit."""

    def half(fact: Fact) -> str:
        name = plain(fact[0]) + ":" * bool(fact[0])
        return name + pad(plain(fact[1]), page // 2 - GAP - width(name), right=True)

    long, pairs = arrange_facts(report, page)
    for name, value in long:
        yield from _hanging(f"{plain(name)}: ", plain(value), page)
    for left, right in pairs:
        yield half(left) + " " * (2 * GAP + page % 2) + half(right)


def _column_block(
    table: Table, texts: Sequence[Sequence[str]], block: ColumnBlock, page: int
) -> Iterator[str]:
    """The lines of one block of columns. `texts` holds the aligned cells, column by column."""
    sizes = list(block.widths.values())
    marks = [mark_width(table.column(j)) for j in block.columns]
    flush_right = [j > 0 for j in block.columns]

    def lines(cells: Sequence[Cell], shown: Sequence[str], upwards: bool = False) -> list[str]:
        step, stacks = -1 if upwards else 1, []
        for cell, text, size, mark in zip(cells, shown, sizes, marks, strict=True):
            stack = wrap(text, size)[::step]
            if mark and not isinstance(cell, Number):
                # Align words with the last digit, not with the stars, if there is room.
                stack = [line + " " * min(mark, size - max(map(width, stack))) for line in stack]
            stacks.append(stack)
        rows = zip_longest(*stacks, fillvalue="")
        return [(" " * GAP).join(map(pad, row, sizes, flush_right)) for row in rows][::step]

    if table.spans:
        runs = table.runs(block.columns)
        extents = [block.extent(run) for _, run in runs]
        stacks = [
            wrap(plain(span), size)[::-1] for (span, _), size in zip(runs, extents, strict=True)
        ]
        for row in reversed(list(zip_longest(*stacks, fillvalue=""))):
            yield (" " * GAP).join(map(_centre, row, extents))
        rules = (("-" if span else " ") * n for (span, _), n in zip(runs, extents, strict=True))
        yield (" " * GAP).join(rules)
    headings = [table.columns[j] for j in block.columns]
    yield from lines(headings, [plain(heading) for heading in headings], upwards=True)
    yield "-" * page
    for i, row_cells in enumerate(table.rows):
        if i in table.sections:
            heading = plain(table.sections[i])
            yield from wrap(heading, page) if heading else ["-" * page]
        name, *cells = (texts[j][i] for j in block.columns)
        if width(name) > sizes[0]:
            # A whole name on a line of its own is easier to read, and to search for.
            yield from wrap(name, page)
            name = ""
        yield from lines([row_cells[j] for j in block.columns], [name, *cells])
