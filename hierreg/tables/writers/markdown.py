"""Write a report as Markdown, escaping whatever a renderer would take for markup."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from hierreg.tables.cells import Cell, Number, typeset
from hierreg.tables.model import Report
from hierreg.tables.writers.layout import joined_headings, pad, width

_BACKSLASH_ESCAPED = re.compile(r"[\\`*_\[\]|#]")
# These characters start formulas, strike-through, attributes, citations or lists. Not every
# renderer accepts a backslash before them, so they are written as HTML entities.
_ENTITY_ESCAPED = re.compile(r"[$^{@]|~(?! )|(?<! )~|^[+-](?=[ -])")
# GitHub looks for emoji, mentions, issue numbers, links and formulas in the rendered text, where
# escapes are gone. An empty comment after the first character breaks the match invisibly.
_AUTOLINK_STARTS = re.compile(
    r"(?<=:)(?=[\w+-]+:|//)|(?<=[@$])(?=\S)|(?:(?<=#)|(?<=GH-))(?=\d)|(?<=www\.)", re.IGNORECASE
)


def _markdown(cell: Cell) -> str:
    if isinstance(cell, Number):
        return str(cell).replace("*", r"\*").replace("<", "&lt;")
    text = "<!-- -->".join(map(_escape_markdown, _AUTOLINK_STARTS.split(typeset(cell))))
    return re.sub("^  +", "&emsp;", re.sub(r"^(\d+)([.)] )", r"\1\\\2", text))


def _escape_markdown(text: str) -> str:
    text = html.escape(_BACKSLASH_ESCAPED.sub(r"\\\g<0>", text), quote=False)
    return _ENTITY_ESCAPED.sub(lambda found: f"&#{ord(found[0])};", text)


def _pipe_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. Cells are padded, so that the source reads as a table too."""
    sizes = [max(3, min(max(map(width, column)), 40)) for column in zip(*rows, strict=True)]
    rule = ["-" * (size - 1) + ":" if j else ":".ljust(size, "-") for j, size in enumerate(sizes)]
    return "\n".join(
        "| " + " | ".join(pad(cell, sizes[j], j > 0) for j, cell in enumerate(row)) + " |"
        for row in (rows[0], rule, *rows[1:])
    )


def to_markdown(report: Report) -> str:
    """Write pipe tables."""
    blocks = [f"### {_markdown(report.title)}"] if report.title else []
    if report.facts:
        blocks.append(_pipe_table([["", ""], *([*map(_markdown, f)] for f in report.facts)]))
    for table in report.tables:
        rows = [[*map(_markdown, joined_headings(table))]]
        for i, cells in enumerate(table.rows):
            if heading := table.sections.get(i):
                rows.append([f"*{_markdown(heading).strip()}*", *[""] * (len(cells) - 1)])
            rows.append([*map(_markdown, cells)])
        title = f"#### {_markdown(table.title)}" if table.title else ""
        blocks += [title, _pipe_table(rows), _markdown(table.note)]
    blocks.append("\n".join(f"- {_markdown(note)}" for note in report.notes))
    return "\n\n".join(filter(None, blocks)) + "\n"
