"""Write a report as an HTML fragment with its own styles."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator

from hierreg.tables.cells import Cell, Number, typeset
from hierreg.tables.model import Report, Table
from hierreg.tables.writers.layout import arrange_facts, mark_width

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


def _html(cell: Cell) -> str:
    return html.escape(typeset(cell)).encode("ascii", "xmlcharrefreplace").decode()


def _heading(cell: Cell) -> str:
    """A heading as HTML. It stays on one line unless it would push the numbers off the page."""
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
        text, mark = cell.opening + html.escape(cell.text), cell.mark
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
