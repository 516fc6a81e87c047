import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy import log  # noqa: F401  (for the stored formulas)
from numpy.testing import assert_allclose
from scipy import stats

import hierreg
from tests.oracle import DenseFit, random_problem
from tests.reference.cases import fit_case, load_dataset
from tests.reference.panel_cases import PANEL

GRUNFELD = load_dataset("plm/Grunfeld")


@pytest.fixture(params=PANEL["panels"], scope="module")
def panel(request):
    case = PANEL["panels"][request.param]
    formula = f"{case['response']} ~ {' + '.join(case['terms'])} + (1 | {case['group']})"
    return case, hierreg.ridge(formula, load_dataset(case["dataset"]))


def test_the_estimators_agree_with_plm(panel):
    case, model = panel
    table = model.fit(lambda_delta=case["random"]["lambda"]).panel_estimates()
    for column, key in [("pooled", "pooled"), ("within", "within"), ("mean group", "mean_group")]:
        assert_allclose(table.params[column].dropna(), case[key]["params"], rtol=1e-8)
        assert_allclose(table.bse[column].dropna(), case[key]["bse"], rtol=1e-8)
    assert_allclose(table.params["partially pooled"], case["random"]["params"], rtol=1e-8)
    robust = model.fit(cov_type="CR0").panel_estimates()
    assert_allclose(robust.bse["within"].dropna(), case["within_cr0"]["bse"], rtol=1e-8)
    assert_allclose(model.fit().group_ols(all_terms=True), case["group_ols"], rtol=1e-7)
    assert "mean group" in repr(table)


@pytest.mark.parametrize("name", ["grunfeld", "produc"])
def test_hausman_agrees_with_plm_at_its_variances(name):
    case = PANEL["panels"][name]
    formula = f"{case['response']} ~ {' + '.join(case['terms'])} + (1 | {case['group']})"
    model = hierreg.ridge(formula, load_dataset(case["dataset"]))
    statistic, pvalue, df = model.fit(lambda_delta=case["random"]["lambda"]).hausman_test()
    assert_allclose(statistic, case["hausman"], rtol=1e-7)
    assert_allclose(pvalue, stats.chi2.sf(statistic, len(case["terms"])))
    assert df == len(case["terms"])


def test_hausman_with_slopes_and_a_crossed_factor_equals_the_dense_contrast():
    problem = replace(
        random_problem(np.random.default_rng(1), "crossed", n=90),
        exog=["Intercept", "x1", "x2"],
        varying={"a": ["Intercept", "x1"], "b": ["Intercept"]},
        weights="w",
    )
    penalties = {"a": np.array([[2.0, 1.0], [1.0, 3.0]]), "b": np.eye(1)}
    random = DenseFit(problem, np.zeros((3, 3)), penalties)
    marginal = np.diag([0, 1 / np.linalg.inv(penalties["a"])[1, 1]])
    fixed = DenseFit(problem, np.zeros((3, 3)), penalties | {"a": marginal})
    loss = fixed.rss + np.square(fixed.prior_rows @ fixed.coefs).sum()
    scale = loss / (90 - 2 - problem.frame.a.nunique())
    gap = (fixed.beta - random.beta)[1:]
    expected = gap @ np.linalg.solve(fixed.unscaled[1:3, 1:3] - random.unscaled[1:3, 1:3], gap)
    test = problem.model().fit(lambda_delta=penalties).hausman_test("a")
    assert_allclose(test.statistic, expected / scale)


def test_period_dummies_and_constant_columns_are_not_tested():
    data = GRUNFELD.assign(size=GRUNFELD.firm % 3, seconds=GRUNFELD.value * 1e6 + 1e10)
    for x in ("value", "seconds"):
        res = hierreg.ridge(f"inv ~ {x} + size + C(year) + (1 | firm)", data).fit()
        assert res.hausman_test().df == 1
        assert res.mundlak().params.index.difference(res.params.index).tolist() == [f"mean({x})"]
    table = res.panel_estimates()
    assert table.params.index[table.params["within"].isna()].tolist() == ["Intercept", "size"]
    assert table.params["mean group"].isna().all()
    assert "Only 0 of 10 groups" in repr(table)
    for test in (fit_case("sleepstudy").hausman_test, fit_case("sleepstudy").mundlak_test):
        with pytest.raises(hierreg.DataError, match="No predictor varies both"):
            test()


def test_mundlak_agrees_with_lme4_and_clubsandwich(panel):
    case, model = panel
    stored, res = case["mundlak"], model.fit()
    extended = res.mundlak()
    assert_allclose(extended.params, stored["params"], rtol=1e-6)
    assert_allclose(extended.bse, stored["bse"], rtol=1e-5)
    assert_allclose(extended.params[case["terms"]], case["within"]["params"], rtol=1e-8)
    for test in (res.mundlak_test(), extended.mundlak_test()):
        expected = [stored[key] for key in ("statistic", "df_denom", "pvalue")]
        assert_allclose([test.statistic, test.df_denom, test.pvalue], expected, rtol=1e-4)


def test_mundlak_equals_a_fit_with_means_made_by_hand():
    data = GRUNFELD.sample(frac=0.8, random_state=0).assign(w=lambda d: d.year - 1930.0)
    data.iloc[5, data.columns.get_loc("capital")] = np.nan
    used = data.dropna()
    means = (used.value * used.w).groupby(used.firm).sum() / used.w.groupby(used.firm).sum()
    options = {
        "lambda_beta": {"value": 1e5},
        "prior_mean": {"value": 0.2},
        "cov_type": "CR1",
        "cov_kwds": {"groups": (data.firm // 2).to_numpy()},
    }
    by_hand = hierreg.ridge(
        "inv ~ value + m + m:capital + (capital | firm)", data.assign(m=data.firm.map(means)), "w"
    ).fit(**options)
    res = hierreg.ridge("inv ~ value + (capital | firm)", data, "w").fit(**options)
    extended = res.mundlak(slopes=True)
    assert list(extended.params.index[2:]) == ["mean(value)", "mean(value):capital"]
    assert_allclose(extended.params, by_hand.params, rtol=1e-6)
    assert_allclose(extended.bse, by_hand.bse, rtol=1e-6)
    assert_allclose(extended.predict(data).dropna(), by_hand.fittedvalues, rtol=1e-6)
    assert extended.n_dropped == 1


def test_a_mundlak_fit_predicts_saves_and_pickles(tmp_path):
    data = GRUNFELD.assign(rich=GRUNFELD.capital > 150, firm=GRUNFELD.firm.astype(str))
    res = hierreg.ridge("inv ~ center(value) + rich + (1 | firm)", data).fit().mundlak()
    res.save(tmp_path / "fit")
    new = pd.DataFrame(
        {"value": [100.0, 300, np.nan, 50], "rich": [True, False, True, True],
         "firm": ["new", "new", "new", None]}
    )  # fmt: skip
    centred = new.value[:2] - data.value.mean()
    beta = res.params
    expected = (
        beta["Intercept"] + beta["center(value)"] * centred + beta["rich[T.True]"] * new.rich[:2]
    ) + (beta["mean(center(value))"] * centred.mean() + beta["mean(rich[T.True])"] / 2)
    for each in (res, hierreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        assert_allclose(each.predict(data.iloc[[7, 150]]), res.fittedvalues.iloc[[7, 150]])
        assert_allclose(each.predict(new), [*expected, np.nan, np.nan])
        assert_allclose(each.predict(data, population=True), res.predict(population=True))
        assert "mean(center(value))" in each.summary().as_text()
        assert (each.get_prediction(new[:2]).summary_frame().mean_se > 0).all()
    with pytest.raises(hierreg.DataError, match="need their group labels"):
        res.predict(data.drop(columns="firm"), population=True)


def test_mundlak_from_arrays_and_for_two_factors():
    exog = GRUNFELD[["value", "capital"]].assign(const=1.0)
    groups = GRUNFELD[["firm", "year"]]
    model = hierreg.HierarchicalRidge(GRUNFELD.inv, exog, groups, exog[["const"]])
    res = model.fit().mundlak("firm").mundlak("year", terms=["value", "capital"])
    two_way = smf.ols("inv ~ value + capital + C(firm) + C(year)", GRUNFELD).fit()
    assert_allclose(res.params[["value", "capital"]], two_way.params[["value", "capital"]])
    assert_allclose(res.predict(exog[3:5], groups=groups[3:5]), res.fittedvalues[3:5])
    assert res.mundlak_test("year", cov_type="nonrobust").df == 2
    with pytest.raises(hierreg.OptionError, match="factor must be one of"):
        res.mundlak()


@pytest.mark.parametrize("layout", ["one", "nested", "crossed"])
@pytest.mark.parametrize("seed", range(3))
def test_group_ols_equals_a_regression_in_each_group(layout, seed):
    problem = random_problem(np.random.default_rng(seed), layout, n=45)
    res, root = problem.model().fit(lambda_delta=1), np.sqrt(problem.w)

    def regress(x, y, rows):
        x, y = (x * root[:, None])[rows], (y * root)[rows]
        solution, _, rank, _ = np.linalg.lstsq(x, y, rcond=None)
        return solution if rank == x.shape[1] else solution * np.nan

    for factor, terms in problem.varying.items():
        codes, z = problem.codes(factor), problem.columns(terms)
        partial = res.resid.to_numpy() + (z * res.factors[factor].group_params.values[codes]).sum(1)
        groups = [codes == g for g in range(codes.max() + 1)]
        assert_allclose(res.group_ols(factor), [regress(z, partial, g) for g in groups], rtol=1e-7)
        expected = [regress(problem.x, problem.y, g) for g in groups]
        assert_allclose(res.group_ols(factor, all_terms=True), expected, rtol=1e-7)


def test_invalid_panel_requests_are_named(tmp_path):
    model = hierreg.ridge("inv ~ value + (1 | firm)", GRUNFELD)
    model.fit().save(tmp_path / "fit")
    for call, message in [
        (hierreg.ridge("inv ~ value", GRUNFELD).fit().panel_estimates, "no groups"),
        (
            hierreg.ridge("inv ~ value + (0 + value | firm)", GRUNFELD).fit().hausman_test,
            "do not vary",
        ),
        (model.fit(lambda_beta=1).hausman_test, "unpenalised β"),
        (lambda: model.fit().mundlak(terms="capital"), "terms must be among"),
        (lambda: model.fit().mundlak().model.update(GRUNFELD), "cannot take further rows"),
        (hierreg.load(tmp_path / "fit").mundlak, "needs the training rows"),
    ]:
        with pytest.raises(hierreg.OptionError, match=message):
            call()
