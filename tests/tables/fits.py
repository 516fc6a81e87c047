"""Small fits that the tests of tables and plots share."""

from functools import cache

import numpy as np
import pandas as pd

import hierreg

AWKWARD_LABELS = [
    *("<b>", "R & 5%", "a|b", "_x_y", "Zürich", "Łódź ą Việt", "北京市", "Москва", "😀"),
    *("=1+1", "+1", "-x", "@a", " =2", "[a]", "*b*", "$a$", "a\\b^~{}#", "q\"'`--,", "&amp;"),
]
AWKWARD_TERM = "价格 & <i>_%"
LONG_TERM = "a_very_long_column_name_that_keeps_going_and_going_on_and_on_past_any_one_column"


def panel(n_groups=8, rows=12, seed=0) -> pd.DataFrame:
    """y with an intercept and a slope on x that vary by g, nested in a and crossed with c."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), rows)
    x, z = rng.normal(size=(2, len(g)))
    c = rng.integers(5, size=len(g))
    intercepts, slopes = rng.normal(size=(2, n_groups))
    y = 3 + intercepts[g] + (slopes[g] - 2) * x + z + c / 2 + g // 2 % 3 + rng.normal(size=len(g))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "a": g // 2, "c": c})


@cache
def fit(formula="y ~ x + z + (x | g)", n_groups=8, rows=12, **options):
    return hierreg.ridge(formula, panel(n_groups, rows)).fit(**options)


@cache
def lasso_fit():
    return hierreg.lasso("y ~ x + z + (x | g)", panel()).fit(lambda_beta=5, lambda_delta=8)


@cache
def awkward_fit():
    """Labels, terms and a factor that every format must escape, at extreme scales."""
    data = panel(len(AWKWARD_LABELS), 6)
    data[AWKWARD_TERM], data[LONG_TERM] = data["x"] * 1e9, data["z"] * 1e-9
    data["=g"] = np.array(AWKWARD_LABELS)[data["g"]]
    columns = data[[AWKWARD_TERM, LONG_TERM]].assign(const=1.0)
    model = hierreg.HierarchicalRidge(data["y"].rename("@y_1"), columns, data["=g"])
    return model.fit(structure="diagonal")


def numbers(row) -> list[float]:
    """The numbers in a row of a table's description."""
    return [float(cell.text) for cell in row if hasattr(cell, "stars")]
