"""`lag` and `diff` go by the panel's time, in training and for new rows."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg.errors import DataError, FormulaError

PLM = json.loads((Path(__file__).parents[1] / "reference" / "lags.json").read_text())
DATA = pd.DataFrame(PLM["data"], dtype=float)
PANEL = ("firm", "year")


def column_of(term, data=DATA):
    model = hierreg.ridge(f"inv ~ 0 + {term}", data, panel=PANEL)
    rows = model.sample.rows("")
    return pd.DataFrame(rows.columns.T, rows.used_index, model.exog_names).reindex(DATA.index)


@pytest.mark.parametrize("term", PLM["terms"])
def test_terms_equal_plm_on_a_shuffled_panel_with_holes(term):
    expected = np.array(PLM["terms"][term], dtype=float)
    assert_allclose(column_of(term, DATA.sample(frac=1, random_state=0)).squeeze(), expected)


def test_a_lag_reaches_a_row_that_is_not_fitted():
    data = DATA.assign(inv=DATA["inv"].mask(DATA["year"] == 1941))
    expected = pd.Series(PLM["terms"]["lag(value)"], dtype=float).mask(DATA["year"] == 1941)
    assert_allclose(column_of("lag(value)", data).squeeze(), expected)


def test_lags_work_inside_transforms_and_on_categories():
    lagged = pd.Series(PLM["terms"]["lag(value)"], dtype=float)
    assert_allclose(column_of("center(lag(value))").squeeze(), lagged - lagged.mean())
    assert_allclose(column_of("lag(value).fillna(0)").squeeze(), lagged.fillna(0))
    size = pd.Series(np.where(DATA["value"] > 2000, "big", "small")).mask(DATA["value"].isna())
    big = column_of("lag(size)", DATA.assign(size=size))["lag(size)[big]"]
    assert_allclose(big, (1.0 * (lagged > 2000)).mask(lagged.isna()))


def test_initial_and_unit_mean_give_each_unit_one_value():
    by_firm = DATA.groupby("firm")["value"]
    assert_allclose(column_of("initial(value)").squeeze(), by_firm.transform("first"))
    assert_allclose(column_of("unit_mean(value)").squeeze(), by_firm.transform("mean"))


@pytest.mark.parametrize(
    "terms",
    ["lag(value, 2) + diff(value)", "lag(diff(np.log(value)))", "lag(size) + initial(value)"],
)
def test_new_rows_read_the_history_also_after_loading(terms, tmp_path):
    data = DATA.assign(size=np.where(DATA["value"] > 2000, "big", "small"))
    early, late = data[data["year"] < 1943], data[data["year"] >= 1943].drop(columns="inv")
    res = hierreg.ridge(f"inv ~ {terms}", early, panel=PANEL).fit()
    whole = hierreg.ridge(f"inv ~ {terms}", data, panel=PANEL).sample.rows("")
    expected = pd.Series(res.params.to_numpy() @ whole.columns, whole.used_index)
    res.save(tmp_path / "fit")
    for fit in res, hierreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res)):
        assert_allclose(fit.predict(late), expected.reindex(late.index))
        assert_allclose(fit.predict(early).dropna(), res.fittedvalues)


def test_a_file_keeps_only_the_values_that_later_rows_can_reach(tmp_path):
    data = DATA[DATA["firm"] == 1].dropna()
    hierreg.ridge("inv ~ lag(value, 2)", data, panel=PANEL).fit().save(tmp_path / "fit")
    [lag] = hierreg.load(tmp_path / "fit").model.sample.encoder.lags
    assert lag.history.column.values.tolist() == data["value"].tolist()[-2:]


def test_scenarios_are_refused_only_where_a_lag_would_have_to_choose():
    res = hierreg.ridge("inv ~ value + lag(value)", DATA, panel=PANEL).fit()
    scenarios = pd.DataFrame({"firm": 1, "year": 1947, "value": [100.0, 200.0]})
    assert_allclose(np.diff(res.predict(scenarios)), 100 * res.params["value"])
    with pytest.raises(DataError, match="one scenario at a time"):
        res.predict(pd.concat([scenarios, scenarios.assign(year=1948)]))


def test_new_rows_may_bring_the_lag_itself():
    res = hierreg.ridge("inv ~ lag(value)", DATA, panel=PANEL).fit()
    assert_allclose(res.predict({"lag(value)": [1.0]}), res.params.sum())


def test_the_dot_leaves_out_a_differenced_response():
    assert hierreg.ridge("diff(inv) ~ .", DATA, panel=PANEL).exog_names == ["Intercept", "value"]


@pytest.mark.parametrize(
    ("term", "error", "words"),
    [
        ("lag(value, 1.5)", FormulaError, "whole number"),
        ("lag(value, [1, 2])", FormulaError, r"lag\(x, 1\) \+ lag\(x, 2\)"),
        ("lag(value, n=2)", FormulaError, r"lag\(x, k=1\)"),
        ("lag(log(value))", FormulaError, r"lag\(np.log\(value\)\)"),
        ("lag(value, 40)", DataError, "40 periods apart"),
    ],
)
def test_mistakes_are_explained(term, error, words):
    with pytest.raises(error, match=words):
        column_of(term)


def test_text_has_no_order_to_lag_by():
    with pytest.raises(DataError, match="ordered Categorical"):
        column_of("lag(value)", DATA.assign(year="visit " + DATA["year"].astype(str)))
