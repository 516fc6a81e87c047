"""A report as HTML, Markdown or CSV."""

from __future__ import annotations

import csv
import html
import io
import re
from collections.abc import Iterator, Sequence

from hierreg.tables.cells import Cell, Implied, Number, plain, typeset
from hierreg.tables.layout import arrange_facts, mark_width, pad, width
from hierreg.tables.model import Report, Table

# Colours are inherited, so that dark notebooks work. The doubled class outranks Jupyter's rules.
_STYLE = """<style>
.hierreg { overflow-x: auto; font-variant-numeric: tabular-nums; }
.hierreg.hierreg table { border-collapse: collapse; table-layout: auto; margin: 1em 0 0;
  min-width: 26em;  border-top: 2px solid; border-bottom: 2px solid; }
.hierreg.hierreg caption { caption-side: top; text-align: left; font-weight: bold;
  color: inherit; padding: 0.3em 0; }
.hierreg.hierreg th, .hierreg.hierreg td { padding: 0.15em 0.7em; text-align: left;
  font-weight: normal; }
.hierreg.hierreg thead { border-bottom: 1px solid; }
.hierreg.hierreg .right { text-align: right; }
.hierreg.hierreg td.right, .hierreg.hierreg th { white-space: nowrap; }
.hierreg .long { width: 18em; white-space: normal; overflow-wrap: anywhere; }
.hierreg.hierreg .span { text-align: center; padding-top: 0.3em; }
.hierreg.hierreg .span > div { border-bottom: 1px solid; }
.hierreg.hierreg .section { font-style: italic; padding-top: 0.5em; }
.hierreg.hierreg .rule { border-top: 1px solid; }
.hierreg .mark { display: inline-block; text-align: left; }
.hierreg p { max-width: 60em; margin: 0.4em 0; font-size: 90%; }
</style>"""
_LONGEST_UNWRAPPED = 36
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]|#]")
# Not every renderer takes a backslash before these: formulas, strike-through, attributes,
# citations, and what would start a list.
_MARKDOWN_ENTITIES = re.compile(r"[$^{@]|~(?! )|(?<! )~|^[+-](?=[ -])")
# GitHub looks for emoji, mentions, issue numbers, links and formulas in the rendered text, where
# escapes are gone. An empty comment after the first sign splits that text without showing.
_MARKDOWN_TRIGGERS = re.compile(
    r"(?<=:)(?=[\w+-]+:|//)|(?<=[@$])(?=\S)|(?:(?<=#)|(?<=GH-))(?=\d)|(?<=www\.)", re.IGNORECASE
)
# Spreadsheets also take the full-width signs, and skip leading blanks.
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]")


def _html(cell: Cell) -> str:
    return html.escape(typeset(cell)).encode("ascii", "xmlcharrefreplace").decode()


def _heading(cell: Cell) -> str:
    """Headings stay on one line, unless that would push the numbers off the page."""
    text = re.sub("^  +", "&emsp;", _html(cell))
    return f'<div class="long">{text}</div>' if len(typeset(cell)) > _LONGEST_UNWRAPPED else text


def to_html(report: Report) -> str:
    """Write a fragment in ASCII, which reads the same under any page encoding."""
    # The other two classes keep MathJax from reading labels with dollar signs as formulas.
    lines = ['<div class="hierreg tex2jax_ignore mathjax_ignore">', _STYLE]
    if report.facts:
        long, pairs = arrange_facts(report, 100)
        lines.append(f"<table>\n<caption>{_html(report.title)}</caption>")
        for name, value in long:
            lines.append(f'<tr><th>{_html(name)}</th><td colspan="3">{_html(value)}</td></tr>')
        for pair in pairs:
            cells = (f'<th>{_html(a)}</th><td class="right">{_html(b)}</td>' for a, b in pair)
            lines.append(f"<tr>{''.join(cells)}</tr>")
        lines.append("</table>")
    elif report.title:
        lines.append(f"<div><strong>{_html(report.title)}</strong></div>")
    for table in report.tables:
        lines += _html_table(table)
    lines += [f"<p>{_html(note)}</p>" for note in report.notes]
    return "\n".join([*lines, "</div>"])


def _spacer(marks: int, mark: str = "") -> str:
    """The room for stars and parentheses, which keeps a column's last digits in line."""
    return f'<span class="mark" style="width:{marks}ch">{mark}</span>' if marks else ""


def _html_cell(cell: Cell, marks: int) -> str:
    text, mark = _html(cell), ""
    if isinstance(cell, Number):
        text, mark = "(" * cell.bracketed + html.escape(cell.text), cell.mark
    return f'<td class="right">{text}{_spacer(marks, mark)}</td>'


def _html_table(table: Table) -> Iterator[str]:
    positions = range(len(table.columns))
    sides = [' class="right"' * (j > 0) for j in positions]
    marks = [mark_width(table.column(j)) for j in positions]
    yield "<table>"
    if table.title:
        yield f"<caption>{_html(table.title)}</caption>"
    yield "<thead>"
    if table.spans:
        spans = (
            f'<th class="span" colspan="{len(run)}"><div>{_heading(span)}</div></th>'
            if span
            else "<th></th>"
            for span, run in table.runs(positions)
        )
        yield f"<tr>{''.join(spans)}</tr>"
    headings = (
        f'<th scope="col"{sides[j]}>{_heading(table.columns[j])}{_spacer(marks[j])}</th>'
        for j in positions
    )
    yield f"<tr>{''.join(headings)}</tr>\n</thead>\n<tbody>"
    names = (f'<th scope="row">{_heading(cell)}</th>' for cell in table.column(0))
    columns = ([_html_cell(cell, marks[j]) for cell in table.column(j)] for j in positions[1:])
    for i, cells in enumerate(zip(names, *columns, strict=True)):
        if heading := table.sections.get(i):
            yield f'<tr><th class="section" colspan="{len(cells)}">{_html(heading)}</th></tr>'
        yield ('<tr class="rule">' if heading == "" else "<tr>") + "".join(cells) + "</tr>"
    yield "</tbody>\n</table>"
    if table.note:
        yield f"<p>{_html(table.note)}</p>"


def _joined_headings(table: Table) -> list[Cell]:
    """One line of headings, for the formats that have no spanning cells."""
    spans = table.spans or [""] * len(table.columns)
    if table.columns[0] == "" and len(set(spans[1:])) == 1:
        return [spans[1], *table.columns[1:]]
    pairs = zip(spans, table.columns, strict=True)
    return [f"{span} {heading}" if span else heading for span, heading in pairs]


def _markdown(cell: Cell) -> str:
    if isinstance(cell, Number):
        return str(cell).replace("*", r"\*").replace("<", "&lt;")
    text = "<!-- -->".join(map(_escape_markdown, _MARKDOWN_TRIGGERS.split(typeset(cell))))
    return re.sub("^  +", "&emsp;", re.sub(r"^(\d+)([.)] )", r"\1\\\2", text))


def _escape_markdown(text: str) -> str:
    text = html.escape(_MARKDOWN_SIGNS.sub(r"\\\g<0>", text), quote=False)
    return _MARKDOWN_ENTITIES.sub(lambda found: f"&#{ord(found[0])};", text)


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
        rows = [[*map(_markdown, _joined_headings(table))]]
        for i, cells in enumerate(table.rows):
            if heading := table.sections.get(i):
                rows.append([f"*{_markdown(heading).strip()}*", *[""] * (len(cells) - 1)])
            rows.append([*map(_markdown, cells)])
        title = f"#### {_markdown(table.title)}" if table.title else ""
        blocks += [title, _pipe_table(rows), _markdown(table.note)]
    blocks.append("\n".join(f"- {_markdown(note)}" for note in report.notes))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _csv(cell: Cell) -> str:
    if isinstance(cell, Number):
        # A spreadsheet would read (0.5) as -0.5.
        return cell.text
    text = plain(cell.text if isinstance(cell, Implied) else cell)
    return "'" + text if _FORMULA_START.match(text) else text


def _csv_table(table: Table) -> Iterator[Sequence[Cell]]:
    """The rows, with stars in columns of their own so that the estimates stay numbers."""

    def stars(cell: Cell) -> str:
        return "*" * cell.stars if isinstance(cell, Number) else ""

    starred = [any(map(stars, table.column(j))) for j in range(len(table.columns))]

    def widened(cells: Sequence[Cell], extras: Sequence[Cell]) -> list[Cell]:
        triples = zip(cells, extras, starred, strict=True)
        return [part for cell, extra, has in triples for part in (cell, extra)[: 1 + has]]

    if table.title:
        yield [table.title]
    headings = _joined_headings(table)
    yield widened(headings, [f"{heading} stars" for heading in headings])
    for i, cells in enumerate(table.rows):
        if heading := table.sections.get(i):
            yield [heading]
        yield widened(cells, [stars(cell) for cell in cells])
    if table.note:
        yield [table.note]


def to_csv(report: Report) -> str:
    """Write the tables one below the other, with equally many fields on every line."""
    blocks: list[Sequence[Sequence[Cell]]] = [
        [*([[report.title]] if report.title else []), *report.facts],
        *(list(_csv_table(table)) for table in report.tables),
        [[note] for note in report.notes],
    ]
    rows = [row for block in blocks if block for row in (*block, [])][:-1]
    size = max(map(len, rows), default=0)
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [*map(_csv, row), *[""] * (size - len(row))] for row in rows
    )
    return output.getvalue()
