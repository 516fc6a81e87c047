import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import grunfeld

import hierreg
from tests.reference.cases import fit_case

FIRMS = grunfeld.load_pandas().data


def test_results_cannot_be_changed():
    res = hierreg.ridge("invest ~ value | firm", FIRMS).fit()
    with pytest.raises(AttributeError, match="read-only"):
        res.scale = 1
    for name in ("params", "deltas", "fittedvalues", "deltas_bse", "cov_delta"):
        value = getattr(res, name)
        before = value.copy(deep=True)
        before.index = before.index.copy()
        value.iloc[0] = 99.0
        value.index.name = "changed"
        assert getattr(res, name).equals(before)
        assert getattr(res, name).index.name != "changed"


def test_changing_the_frame_later_changes_nothing():
    data = FIRMS.copy()
    model = hierreg.ridge("invest ~ value | firm", data)
    data.loc[:, ["invest", "value"]] = 0.0
    assert_allclose(model.fit().resid, hierreg.ridge("invest ~ value | firm", FIRMS).fit().resid)


def test_prediction_keeps_rows_in_place():
    res = hierreg.ridge("invest ~ value + (value | firm) + (1 | year)", FIRMS).fit()
    new = pd.DataFrame(
        {
            "value": [100, np.nan, 100, 100],
            "firm": ["IBM", "IBM", "Acme", "IBM"],
            "year": [1940, 1940, 1940, 1999],
        },
        index=list("abba"),
    )
    population = res.params @ [1, 100]
    firm = res.factors["firm"].deltas.loc["IBM"] @ [1, 100]
    year = res.factors["year"].deltas.Intercept[1940]
    expected = pd.Series(population + np.array([firm + year, np.nan, year, firm]), new.index)
    pd.testing.assert_series_equal(res.predict(new), expected)
    assert_allclose(res.predict(new[["value"]], population=True).dropna(), population)
    with pytest.raises(hierreg.DataError, match="Acme"):
        res.predict(new, new_groups="raise")
    with pytest.raises(hierreg.OptionError, match=r"factors\['firm'\].deltas"):
        res.deltas  # noqa: B018


def test_prediction_needs_no_weights():
    res = hierreg.ridge("invest ~ value | firm", FIRMS, weights="capital").fit()
    assert_allclose(res.predict(FIRMS.assign(capital=np.nan)), res.fittedvalues)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("side", "absorbed"),
    [
        ("value + capital + (1 | firm)", None),
        ("value + late + (0 + late | firm)", None),
        ("value + size + (1 | firm)", "'size'"),
        ("value * size + (value | firm)", "'size', 'value:size'"),
        ("value + size + late + (1 | firm) + (1 | year)", "'late[T.True]', 'size'"),
    ],
)
def test_what_fixed_effects_absorb_is_nan_and_named(side, absorbed, unit, tmp_path):
    size = FIRMS.groupby("firm").capital.transform("mean") * unit
    data = FIRMS.assign(size=size, value=FIRMS.value / unit, late=FIRMS.year > 1945)
    res = hierreg.ridge(f"invest ~ {side}", data).fit(lambda_delta=0)
    assert ", ".join(map(repr, res.params.index[res.params.isna()])) == (absorbed or "")
    assert (f"NaN: {absorbed}." in res.notes[0]) == bool(absorbed)
    res.save(tmp_path / "fit")
    assert hierreg.load(tmp_path / "fit").notes == res.notes


def test_information_criteria_count_parameters_as_lme4_does():
    res = fit_case("sleepstudy_ml")
    assert_allclose([res.aic, res.bic], -2 * res.llf + 6 * np.array([2, np.log(180)]))


def test_a_fit_through_every_row_has_no_gcv():
    rows = FIRMS.groupby("firm").head(2)
    res = hierreg.ridge("invest ~ value | firm", rows).fit(lambda_delta=0)
    assert res.edf == pytest.approx(22)
    assert np.isnan(res.gcv)


def test_no_global_terms():
    res = hierreg.ridge("invest ~ 0 + (1 | firm)", FIRMS).fit(lambda_delta=5)
    assert_allclose(res.group_params.Intercept, FIRMS.groupby("firm").invest.sum() / 25)
    assert res.model.fit().converged and res.conf_int().shape == (0, 2)


def test_a_factor_cannot_share_the_global_blocks_name():
    data = FIRMS.rename(columns={"firm": "beta"})
    with pytest.raises(hierreg.DataError, match="named 'beta'"):
        hierreg.ridge("invest ~ value | beta", data)
    assert hierreg.ridge('invest ~ value | Q("beta")', data).fit().prior_variances.index.is_unique
