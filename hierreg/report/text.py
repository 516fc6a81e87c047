"""A report as fixed-width text, in the look of statsmodels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from hierreg.report.cells import plain
from hierreg.report.layout import GAP, Fact, Panel, aligned, arrange_facts, panels, width, wrap
from hierreg.report.tables import Report, Table

_MOST_STRETCH = 5


def to_text(report: Report, page: int) -> str:
    """Write lines of at most `page` columns."""
    tables = []
    for table in report.tables:
        texts = [aligned(table.column(j)) for j in range(len(table.columns))]
        bodies = [max(map(width, column), default=0) for column in texts]
        parts = panels(table, bodies, page, least=page // 4 if table.spans else 4)
        tables.append((table, texts, [_stretched(part, page) for part in parts]))
    if not report.facts:
        extents = (part.extent(part.columns) for _, _, parts in tables for part in parts)
        page = min(page, max([page // 2, *extents]))

    lines = [_centre(line, page) for line in wrap(plain(report.title), page) if line]
    if report.facts:
        lines += ["=" * page, *_facts(report, page)]
    for table, texts, parts in tables:
        lines += ["=" * page, *(wrap(plain(table.title), page) if table.title else [])]
        for i, part in enumerate(parts):
            lines += ["-" * page] * bool(i) + list(_panel(table, texts, part, page))
        if table.note:
            lines += ["-" * page, *wrap(plain(table.note), page)]
    lines.append("=" * page)
    if report.notes:
        lines += ["", "Notes:"]
    for i, note in enumerate(report.notes, 1):
        lines += _hanging(f"[{i}] ", plain(note), page)
    return "\n".join(line.rstrip() for line in lines)


def _stretched(panel: Panel, page: int) -> Panel:
    spare, others = max(0, page - panel.extent(panel.columns)), len(panel.widths) - 1
    share = min(spare // max(1, others), _MOST_STRETCH)
    widths = {j: size + share for j, size in panel.widths.items()}
    leftover = spare - share * others
    return Panel(widths | {0: panel.widths[0] + (leftover if leftover < page // 4 else 0)})


def _pad(text: str, size: int, right: bool) -> str:
    blank = " " * (size - width(text))
    return blank + text if right else text + blank


def _centre(text: str, size: int) -> str:
    return _pad(" " * ((size - width(text)) // 2) + text, size, right=False)


def _banner(text: str, size: int) -> str:
    """A heading over several columns, with dashes that show how far it reaches."""
    spare = size - width(text) - 2
    if not text or spare < 2:
        return _pad(text, size, right=True)
    return f"{'-' * (spare // 2)} {text} {'-' * (spare - spare // 2)}"


def _hanging(lead: str, text: str, page: int) -> list[str]:
    if width(lead) > page // 2:
        return wrap(lead + text, page)
    first, *rest = wrap(text, page - width(lead))
    return [lead + first, *(" " * width(lead) + line for line in rest)]


def _facts(report: Report, page: int) -> Iterator[str]:
    def half(fact: Fact) -> str:
        name = plain(fact[0]) + ":" * bool(fact[0])
        return name + _pad(plain(fact[1]), page // 2 - GAP - width(name), right=True)

    long, pairs = arrange_facts(report, page)
    for name, value in long:
        yield from _hanging(f"{plain(name)}: ", plain(value), page)
    for left, right in pairs:
        yield half(left) + " " * (2 * GAP + page % 2) + half(right)


def _panel(table: Table, texts: Sequence[Sequence[str]], panel: Panel, page: int) -> Iterator[str]:
    sizes = list(panel.widths.values())
    flush_right = [j > 0 and table.is_numeric(j) for j in panel.columns]

    def lines(cells: Sequence[str], upwards: bool = False) -> list[str]:
        step = -1 if upwards else 1
        stacks = [wrap(cell, size)[::step] for cell, size in zip(cells, sizes, strict=True)]
        rows = zip_longest(*stacks, fillvalue="")
        return [(" " * GAP).join(map(_pad, row, sizes, flush_right)) for row in rows][::step]

    if table.spans:
        runs = table.runs(panel.columns)
        extents = [panel.extent(run) for _, run in runs]
        stacks = [
            wrap(plain(span), size)[::-1] for (span, _), size in zip(runs, extents, strict=True)
        ]
        for row in reversed(list(zip_longest(*stacks, fillvalue=""))):
            yield (" " * GAP).join(map(_banner, row, extents))
    yield from lines([plain(table.columns[j]) for j in panel.columns], upwards=True)
    yield "-" * page
    for i in range(len(table.rows)):
        if i in table.sections:
            heading = plain(table.sections[i])
            yield from wrap(heading, page) if heading else ["-" * page]
        name, *cells = (texts[j][i] for j in panel.columns)
        if width(name) > sizes[0]:
            # A whole name on a line of its own is easier to read, and to search for.
            yield from wrap(name, page)
            name = ""
        yield from lines([name, *cells])
