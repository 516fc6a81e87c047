"""Imports run one way, and `import hierreg` stays light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import hierreg

PACKAGE = Path(hierreg.__file__).parent
# A part may import those on earlier lines, and itself.
LAYERS = [
    ["errors", "arrays"],
    ["extras", "data", "pls"],
    ["formula", "criteria"],
    ["optimize"],
    ["priors"],
    ["linear"],
    ["l1", "families", "streaming"],
    ["inference"],
    ["storage", "tables"],
    ["plots"],
    ["results"],
    ["models"],
    ["integrations"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"
}


def imports(path):
    """Every module that a file imports, inside functions and for types too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imports(path)) for module, path in MODULES.items()}


def part_of(module):
    return module.split(".")[1]


def test_imports_run_one_way():
    backwards = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        for name in sorted(names & MODULES.keys())
        if part_of(name) != part_of(module) and LEVEL[part_of(name)] >= LEVEL[part_of(module)]
    ]
    assert not backwards, "\n".join(backwards)


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: names & MODULES.keys() for module, names in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("numeric", ["pls", "criteria", "optimize"])
def test_the_numerical_parts_know_only_arrays(numeric):
    used = {name for module in IMPORTS if part_of(module) == numeric for name in IMPORTS[module]}
    labelled = ("pandas", "statsmodels", "patsy", "hierreg.data", "hierreg.formula")
    assert not {name for name in used if name.startswith(labelled)}


def test_heavy_libraries_are_imported_on_use():
    script = (
        "import sys, numpy, scipy.linalg, pandas, patsy; before = set(sys.modules); import hierreg;"
        "print(*{name.split('.')[0] for name in sys.modules} - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(added) - sys.stdlib_module_names == {"hierreg"}
