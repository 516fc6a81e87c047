"""poly, the dot, and the advice on R's other habits, against fits by R's lm."""

import ast
import json
import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg import DataError, FormulaError

R = json.loads((Path(__file__).parents[1] / "reference" / "formulas.json").read_text())
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])


def advice_on(formula, data=DATA):
    """The formula and the offset that the error says to use."""
    with pytest.raises(FormulaError, match="R's notation") as raised:
        hierreg.ridge(formula, data)
    found = re.search(r"Write (.*?)(?:, and pass offset=(.*))?\.\n", str(raised.value))
    return [text and ast.literal_eval(text) for text in found.groups()]


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize("formula", R["same"])
def test_poly_and_the_dot_are_rs(formula, on_dask, tmp_path):
    data = dd.from_pandas(DATA, chunksize=17) if on_dask else DATA
    res = hierreg.ridge(formula, data).fit()
    expected = R["same"][formula]
    # Patsy orders the terms differently.
    assert_allclose(np.sort(res.params), np.sort(expected["coefficients"]), rtol=1e-8)
    res.save(tmp_path / "fit")
    assert_allclose(hierreg.load(tmp_path / "fit").predict(NEW), expected["predicted"], rtol=1e-8)


@pytest.mark.parametrize("formula", R["habits"])
def test_following_the_advice_gives_rs_fit(formula):
    written, offset = advice_on(formula)
    res = hierreg.ridge(written, DATA, offset=offset).fit()
    assert_allclose(res.predict(NEW), R["habits"][formula]["predicted"], rtol=1e-8)
    if not re.search(r"ns\(|interaction", formula):  # These span the same space by other columns.
        assert_allclose(np.sort(res.params), np.sort(R["habits"][formula]["coefficients"]))


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("y ~ x + x^2 + (z - 1) ^ 2", "y ~ x + I(x**2) + I((z - 1)**2)"),
        ("y ~ x | f^k", "y ~ x | f:k"),
        ("y ~ x^-1", "y ~ I(x**-1)"),
        ("y ~ .^2", "y ~ .**2"),
        ("d$y ~ log(d$x.1) + (log(n) || f/k)", "y ~ np.log(Q('x.1')) + (np.log(n) || f/k)"),
        ("y ~ x + offset(z) + (1 | f)", "y ~ x + (1 | f)"),
    ],
)
def test_advice_rewrites_the_whole_formula(typed, written):
    assert advice_on(typed, DATA.assign(**{"x.1": 1.0}))[0] == written


def test_an_offset_that_is_no_summand_gets_no_advice():
    with pytest.raises(FormulaError, match="'offset' is neither"):
        hierreg.ridge("y ~ x - offset(z)", DATA)


def test_advice_names_a_missing_import_and_spares_the_callers_functions():
    with pytest.raises(FormulaError, match=r"np\.log\(x\)', after import numpy as np"):
        eval("hierreg.ridge('y ~ log(x)', data)", {"hierreg": hierreg, "data": DATA})
    with pytest.raises(FormulaError, match=r"'y ~ log\(x\) \+ C\(k\)'"):
        scope = {"hierreg": hierreg, "data": DATA, "log": np.log}
        eval("hierreg.ridge('y ~ log(x) + factor(k)', data)", scope)


def test_the_dot_leaves_out_what_the_call_uses_otherwise():
    data = DATA.rename(columns={"z": "unit price"}).drop(columns="year")
    for frame in (data, dd.from_pandas(data, npartitions=2)):
        for options in (
            {"weights": "k", "offset": "np.log(n)"},
            {"weights": frame.k, "offset": "n"},
        ):
            model = hierreg.ridge("np.exp(y) ~ . + (x | f)", frame, **options)
            assert model.exog_names == ["Intercept", "x", "Q('unit price')"]
    model = hierreg.ridge('y ~ . - Q("unit price") - f | f', data)
    assert model.exog_names == ["Intercept", "x", "n", "k"]
    assert model.fit(lambda_delta=1.0).deltas.columns.tolist() == model.exog_names


@pytest.mark.parametrize("formula", [". ~ x", "y ~ x | .", "y ~ x | f + .", "y ~ np.log(.)"])
def test_the_dot_is_only_predictors(formula):
    with pytest.raises(FormulaError):
        hierreg.ridge(formula, DATA)


@pytest.mark.parametrize("on_dask", [False, True])
def test_poly_keeps_its_digits_far_from_zero_and_counts_distinct_values(on_dask):
    def ridge(formula, data):
        return hierreg.ridge(formula, dd.from_pandas(data, chunksize=5) if on_dask else data)

    far = DATA.assign(year=DATA.year + 1e8, k=DATA.k + 1e8).sort_values("k", ignore_index=True)
    expected = R["same"]["y ~ poly(year, 5) + z"]["coefficients"]
    assert_allclose(ridge("y ~ poly(year, 5) + z", far).fit().params, expected, rtol=1e-5)
    assert len(ridge("y ~ poly(k, 2)", far).exog_names) == 3
    with pytest.raises(DataError, match="number of distinct values, which is 3"):
        ridge("y ~ poly(k, 3)", far)
    for term in ("poly(x, 0)", "poly(x, 1.5)", "poly(x, 2, raw=1)"):
        with pytest.raises(FormulaError, match="whole degree"):
            ridge(f"y ~ {term}", DATA)


@pytest.mark.parametrize(
    "name", ["x-z", "x-1", "x.T", "x:z", "x/n", "x + z", "x.1", "x (cm)", "2020 sales"]
)
@pytest.mark.parametrize("formula", ["y ~ {}", "y ~ z + np.abs({})", "{} ~ y"])
def test_a_column_named_like_code_must_be_quoted(name, formula):
    data = DATA.assign(**{name: np.cos(DATA.n)})
    with pytest.raises(FormulaError, match=re.escape(f"Q({name!r})")):
        hierreg.ridge(formula.format(name), data)
    res = hierreg.ridge(formula.format(f"Q({name!r})"), data).fit()
    expected = hierreg.ridge(formula.format("v"), DATA.assign(v=np.cos(DATA.n))).fit()
    assert_allclose(res.params, expected.params)


def test_columns_that_only_resemble_the_formula_do_not_matter():
    data = DATA.assign(**dict.fromkeys(["0", "1", "x.mean", "x:z", " x", "r - 1"], 0.0))
    model = hierreg.ridge("y ~ 0 + I(x - x.mean()) + x : z + year - 1 + (1 | f)", data)
    assert model.exog_names == ["I(x - x.mean())", "x:z", "year"]


def test_a_removed_name_must_exist():
    for data in (DATA, dd.from_pandas(DATA, npartitions=2)):
        with pytest.raises(FormulaError, match=r"'test' is neither.*Q\("):
            hierreg.ridge("y ~ x - test", data)
