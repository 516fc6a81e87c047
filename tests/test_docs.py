"""The manual, the README, the docstrings and the examples run, and the site builds."""

import doctest
import re
import runpy
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import matplotlib.pyplot as plt
import pytest

import hierreg
from hierreg.formula import limits
from hierreg.inference.robust import clusters, sandwich
from hierreg.linear import checks, criteria
from hierreg.pls import reduction
from hierreg.streaming import batches

ROOT = Path(__file__).parents[1]
# A block of code, and the text block that may follow it at once to show what it prints.
BLOCK = re.compile(
    r"^ *```python\n(?P<code>(?s:.*?))^ *```\n(\s*```text\n(?P<shown>(?s:.*?))^ *```)?",
    re.MULTILINE,
)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
OUTPUTS = {
    "bias_variance": {"bias_variance.png"},
    "binary_outcome": {"contraception.html", "contraception.png"},
    "demand": {"demand.png", "forecasts.csv"},
    "price_elasticities": {"elasticities.png", "elasticities.tex"},
    "quickstart": set(),
    "school_effects": {"schools.csv", "schools.png"},
    "split_plot": {"oats.docx", "oats.png", "oats.xlsx"},
    "wage_panel": {"wages.png", "wages.tex"},
}

pytestmark = pytest.mark.filterwarnings("error::hierreg.ConvergenceWarning")


def containing(text, paths):
    found = [path for path in paths if text in path.read_text(encoding="utf-8")]
    return [pytest.param(path, id=path.relative_to(ROOT).as_posix()) for path in found]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", containing("```python", PAGES))
def test_page_runs_and_prints_what_it_shows(page, capsys):
    text, script = page.read_text(encoding="utf-8"), ModuleType("__main__")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    for block in blocks:
        # Padded, so that a traceback points at the line of the page.
        code = "\n" * text.count("\n", 0, block.start("code")) + dedent(block["code"])
        exec(compile(code, page, "exec"), vars(script))
        printed = capsys.readouterr().out
        if shown := block["shown"]:
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("source", containing(">>> ", sorted(ROOT.glob("hierreg/**/*.py"))))
def test_docstring_examples(source):
    parts = source.relative_to(ROOT).with_suffix("").parts
    outcome = doctest.testmod(import_module(".".join(parts).removesuffix(".__init__")))
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(script, tmp_path, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == OUTPUTS[script.stem]
    if shutil.which("pdflatex"):
        for document in tmp_path.glob("*.tex"):
            command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", document.name]
            subprocess.run(command, check=True)


def test_limits_page_has_the_current_limits():
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    cells = " ".join(line.split(" | ")[1] for line in page.splitlines() if " | " in line)
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", cells)}
    for module in (limits, checks, reduction, criteria, clusters, sandwich, batches):
        assert {value for name, value in vars(module).items() if name.startswith("MAX_")} <= stated


def test_site_builds_without_warnings(tmp_path):
    command = ["mkdocs", "build", "--strict", "--site-dir", str(tmp_path)]
    subprocess.run([sys.executable, "-m", *command], cwd=ROOT, check=True)

    def built(pattern):
        return "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob(pattern))

    assert "<math" in built("method.html")
    assert 'class="arithmatex"' not in built("**/*.html")
    assert "<code>y ~ x1 + x2 | g</code></td>" in built("formulas.html")
    members = [
        f"plots.{name}" if name.startswith("plot_") else f"HierarchicalRidgeResults.{name}"
        for name in dir(hierreg.HierarchicalRidgeResults)
        if not name.startswith("_")
    ]
    anchors = set(re.findall(r'id="hierreg\.(?:errors\.)?([\w.]+)"', built("api/*.html")))
    assert {*hierreg.__all__, *members} <= anchors
