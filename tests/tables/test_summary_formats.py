import csv
import html
import io
import re
import shutil
import subprocess
import unicodedata
from html.parser import HTMLParser

import markdown
import pytest

import hierreg
from hierreg.tables.model import Table
from hierreg.tables.summary import Summary
from tests.tables.fits import AWKWARD_LABELS, AWKWARD_TERM, LONG_TERM, awkward_fit, fit, panel


class Page(HTMLParser):
    """The tags of some HTML, and the text of its cells."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.cells = set(), [""]
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.cells += [""] * (tag in ("td", "th", "tr"))

    def handle_data(self, data):
        self.cells[-1] += data.strip("\n")


def columns(line):
    return sum(1 + (unicodedata.east_asian_width(char) == "W") for char in line)


def reports():
    res = awkward_fit()
    fits = {"=a_1 <b>": res, "& 50%": res}
    return [res.summary(title="-T_1 & <u>"), hierreg.compare(fits, stars=True, title="+$")]


@pytest.mark.parametrize("width", [60, 80, 131])
@pytest.mark.parametrize("digits", [2, 4, 17])
def test_text_keeps_to_its_width(width, digits):
    res = awkward_fit()
    for summary in res.summary(digits=digits), hierreg.compare([res] * 7, digits=digits):
        assert max(map(columns, summary.as_text(width).splitlines())) <= width


def test_text_loses_no_label_and_aligns_wide_characters():
    lines = str(awkward_fit().summary()).splitlines()
    assert max(map(columns, lines)) == 80
    assert LONG_TERM in lines
    rows = [next(line for line in lines if line.startswith(f"{g} ")) for g in AWKWARD_LABELS]
    assert len({columns(row[: row.index(" 6 ")]) for row in rows}) == 1


def test_control_characters_cannot_break_a_row():
    summary = Summary("", [], [Table("", ["name"], [["a\nb\t\x1b[2J\u202e"]])])
    for text in summary.as_text(), summary.as_csv(), summary.as_html():
        assert r"a\nb\t\x1b[2J\u202e" in text


def test_html_labels_are_text():
    summary = reports()[0]
    page = Page(summary._repr_html_())
    assert {*AWKWARD_LABELS, AWKWARD_TERM} <= set(page.cells)
    for report in reports():
        assert not Page(report.as_html()).tags & {"b", "i", "u"}


def test_markdown_labels_are_text():
    labels = [*AWKWARD_LABELS, "~~a~~", "![a](b)", "`a|b`", "a\\", "{: .a}", "1. a", "- a", "---"]
    for label in labels:
        summary = Summary(label, [], [Table("", ["a", "b"], [[label, label]], note=label)], [label])
        rendered = markdown.markdown(summary.as_markdown(), extensions=["tables", "attr_list"])
        page = Page(rendered)
        assert page.tags == {"h3", "table", "thead", "tbody", "tr", "th", "td", "p", "ul", "li"}
        text = label.strip()
        assert [cell for cell in page.cells if cell] == [text, "a", "b", text, 3 * text]


@pytest.mark.parametrize(
    "label",
    ["a:x:z", ":+1:", "a:b:100:c", "@me", "a@b.org", "#12", "GH-3", "$a$", "http://a", "www.a.org"],
)
def test_markdown_leaves_no_emoji_mention_link_or_formula_in_the_rendered_text(label):
    rendered = markdown.markdown(Summary("", [], [], [label]).as_markdown())
    pieces = [html.unescape(piece) for piece in re.split("<[^>]*>", rendered)]
    assert "".join(pieces).strip() == label
    found = re.compile(r":[\w+-]+:|@\w|#\d|GH-\d|\$.+\$|://|www\.\w")
    assert found.search(label)
    assert not any(map(found.search, pieces))


def test_numbers_end_where_their_headings_do():
    lines = str(fit().summary()).splitlines()
    for start, n_rows in ("coef", 3), ("g ", 8):
        i = next(i for i, line in enumerate(lines) if line.lstrip().startswith(start))
        ends = [word.end() for word in re.finditer(r"std err|\S+", lines[i])][start != "coef" :]
        assert ends[-1] == 80
        for row in lines[i + 2 : i + 2 + n_rows]:
            assert [word.end() for word in re.finditer(r"\S+", row)][1:] == ends


def test_csv_has_no_formulas_and_keeps_negative_numbers():
    for report in reports():
        rows = list(csv.reader(io.StringIO(report.as_csv())))
        assert len({len(row) for row in rows}) == 1
        signed = [cell for row in rows for cell in row if cell.lstrip()[:1] in tuple("=+-@")]
        assert signed
        assert all(float(cell) < 0 for cell in signed)
    first = {row[0] for row in csv.reader(io.StringIO(reports()[0].as_csv()))}
    assert {"'=1+1", "'+1", "'-x", "'@a", "北京市", "q\"'`--,"} <= first


def test_all_formats_show_the_same_numbers():
    summary = fit().summary()
    cells = [cell for table in summary.tables for row in table.rows for cell in row[1:]]
    wanted = {str(cell) for cell in cells if re.fullmatch(r"-?[\d.]+", str(cell))}
    assert len(wanted) > 40
    for name in "text", "latex", "html", "markdown", "csv":
        assert wanted <= set(re.findall(r"-?[\d.]+", getattr(summary, f"as_{name}")()))


def typeset(source, engine, folder):
    """The log and the pages' text of a document."""
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"needs {engine} and pdftotext")
    (folder / "report.tex").write_text(source, encoding="utf-8")
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    log = (folder / "report.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    text = subprocess.check_output(["pdftotext", "-layout", "report.pdf", "-"], cwd=folder)
    return log, text.decode().split("\f")[:-1]


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_latex_compiles_with_any_label(engine, tmp_path):
    summary, comparison = (report.as_latex() for report in reports())
    alphabet = [[" ".join(map(chr, range(i, i + 16)))] for i in range(0, 0x400, 16)]
    every_letter = Summary("", [], [Table("", ["name"], alphabet)]).as_latex()
    source = (
        r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
        f"\n{summary}\\begin{{table}}\n{comparison}\\end{{table}}\n{every_letter}\\end{{document}}"
    )
    log, pages = typeset(source, engine, tmp_path)
    assert "Missing character" not in log
    assert all(label in "".join(pages) for label in ("<b>", "R & 5%", "a|b", "[a]", "U+5317"))


def test_many_fits_and_long_names_keep_to_the_latex_page(tmp_path):
    names = {"x": "Logarithm of the real price of a pack in neighbouring states"}
    tables = [hierreg.compare([fit()] * n, stars=True, xname=names) for n in (3, 5, 9)]
    body = "".join(table.as_latex() for table in [*tables, fit().summary(xname=names)])
    start = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    log, _ = typeset(f"{start}\n{body}\\end{{document}}", "pdflatex", tmp_path)
    assert r"Overfull \hbox" not in log


def test_a_long_latex_table_breaks_over_pages_with_its_headings(tmp_path):
    source = fit(n_groups=200, rows=4).summary(groups="all").as_latex(document=True)
    log, pages = typeset(source, "pdflatex", tmp_path)
    assert "Overfull" not in log
    assert len(pages) > 3
    assert all("std err" in page for page in pages)
    assert re.search(r"^\s*199\s+4\s", pages[-1], flags=re.MULTILINE)


def test_a_long_latex_table_is_in_line_after_one_run(tmp_path):
    data = panel(50, 4).assign(g=lambda d: "District of Columbia " + d["g"].astype(str))
    summary = hierreg.ridge("y ~ x | g", data).fit().summary().only("Deviations")
    source = summary.as_latex(document=True)
    first, _, third = (typeset(source, "pdflatex", tmp_path)[1] for _ in range(3))
    assert first == third
