"""Imports run one way, and `import hierreg` stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import hierreg

PACKAGE = Path(hierreg.__file__).parent
# A part may import those on earlier lines, and itself.
LAYERS = [
    ["errors", "arrays"],
    ["extras", "design", "solver"],
    ["tuning"],
    ["priors"],
    ["fitting"],
    ["storage", "dask"],
    ["inference"],
    ["report"],
    ["results", "plots"],
    ["grouped"],
    ["model", "lasso_model"],
    ["loading", "tradeoff", "integrations"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
MODULES = sorted(path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def imports(node):
    """Every module that is imported at run time, inside functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def part_of(module):
    """Dask is a source of rows, so it stands lower than the other integrations."""
    return "dask" if module.startswith("hierreg.integrations.dask") else module.split(".")[1]


def imports_by_part():
    for path in MODULES:
        part = part_of(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        for name in imports(ast.parse(path.read_text(encoding="utf-8"))):
            yield path.name, part, name


def test_imports_run_one_way():
    backwards = [
        f"{part}/{file} imports {name}"
        for file, part, name in imports_by_part()
        if name.startswith("hierreg.")
        and (other := part_of(name)) != part
        and LEVEL[other] >= LEVEL[part]
    ]
    assert not backwards, "\n".join(backwards)


@pytest.mark.parametrize("numeric", ["solver", "tuning"])
def test_the_numerical_parts_know_only_arrays(numeric):
    used = {name for _, part, name in imports_by_part() if part == numeric}
    assert not {
        n for n in used if n.startswith(("pandas", "statsmodels", "patsy", "hierreg.design"))
    }


def test_heavy_libraries_are_imported_on_use():
    script = (
        "import sys, numpy, scipy.linalg, pandas, patsy; before = set(sys.modules); import hierreg;"
        "print(*{name.split('.')[0] for name in sys.modules} - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(added) - sys.stdlib_module_names == {"hierreg"}
