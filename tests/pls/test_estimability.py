"""Aliased columns are NaN, as is whatever leans on them, and everything else is exact."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import hierreg
from tests.reference.cases import load_dataset
from tests.storage.examples import shops

OATS = json.loads((Path(__file__).parents[1] / "reference" / "aliased.json").read_text())
SPLIT_PLOT = "harvest ~ Variety * C(nitro) + (1 | Block / Variety)"


def oats(case):
    data = load_dataset("nlme/Oats").rename(columns={"yield": "harvest"})
    return data[(data.Variety != case["variety"]) | (data.nitro != case["nitro"])]


def panel(unit=1.0):
    """`total` is x + z, `level` is constant within groups, and `age` rises by one with `t`."""
    rng = np.random.default_rng(0)
    g, t = np.divmod(np.arange(96), 6)
    x, z, w, noise = rng.normal(size=(4, 96))
    effects, slopes, level, born = rng.normal(size=(4, 16))[:, g]
    columns = {"x": x, "z": z, "w": w, "total": (x + z + 3) * unit, "level": level * unit}
    y = 1 + effects + (1 + slopes) * x - z + level + noise
    return pd.DataFrame(columns | {"y": y, "g": g, "t": t, "age": t + born, "region": g // 4})


def same_but_for(aliased, found, expected, **tolerance):
    """Tables with a column per term, or a Series of terms."""
    found, expected = (
        pd.DataFrame(table.T if table.ndim == 2 else table) for table in (found, expected)
    )
    assert found.loc[aliased].isna().all(axis=None)
    assert expected.notna().all(axis=None)
    assert_allclose(found.drop(aliased), expected, **{"rtol": 1e-5, "atol": 1e-8} | tolerance)


@pytest.mark.parametrize("case", OATS.values(), ids=OATS)
def test_an_empty_cell_is_fitted_as_lme4_and_emmeans_do(case):
    expected = {key: np.array(case[key], float) for key in case if key != "variety"}
    model = hierreg.ridge(SPLIT_PLOT, oats(case))
    res, adjusted = model.fit(df_method="satterthwaite"), model.fit(df_method="kenward-roger")
    cells = pd.MultiIndex.from_product(
        [[0, 0.2, 0.4, 0.6], ["Golden Rain", "Marvellous", "Victory"]], names=["nitro", "Variety"]
    ).to_frame(index=False)
    means = res.get_prediction(cells, population=True)
    found = {
        **{name: getattr(res, name) for name in ("params", "bse", "llf", "aic", "edf")},
        "df_satterthwaite": res.df_params,
        "bse_kr": adjusted.bse,
        "df_kr": adjusted.df_params,
        "means": means.predicted_mean,
        "means_se": means.se_mean,
    }
    for name, values in found.items():
        assert_allclose(values, expected[name], rtol=2e-5, err_msg=name)
    assert_allclose(res.predict(cells, population=True), expected["means"], rtol=1e-6)
    assert means.summary_frame().iloc[:, :6].isna().sum().tolist() == [1] * 6
    assert res.wald_test_terms().table.df_constraint.tolist() == [1, 2, 3, 5]


PAIRS = {
    "aliased": ("y ~ x + z + total + w + (x | g)", "total", {}),
    "absorbed": ("y ~ x + level + w + (1 | g)", "level", {"lambda_delta": 0}),
    "short form": ("y ~ x + level + w | g", "level", {"lambda_delta": 0}),
}


def both(name, build=hierreg.ridge, unit=1.0, **options):
    """A fit, that of the formula without its aliased column, and that column."""
    formula, column, given = PAIRS[name]
    formulas = formula, formula.replace(f" + {column}", "")
    return *(build(f, panel(unit)).fit(**given | options) for f in formulas), [column]


@pytest.mark.parametrize(
    ("name", "unit", "options"),
    [
        *((name, unit, {}) for name in PAIRS for unit in (1e-9, 1e9)),
        ("aliased", 1, {"cov_type": "cluster"}),
        ("absorbed", 1, {"cov_type": "cluster"}),
        ("absorbed", 1, {"cov_type": "CR3"}),
        ("aliased", 1, {"df_method": "kenward-roger"}),
    ],
)
def test_the_rest_is_the_fit_without_the_aliased_column(name, unit, options, tmp_path):
    res, smaller, aliased = both(name, unit=unit, **options)
    res.save(tmp_path / "fit")
    for fit in (res, hierreg.load(tmp_path / "fit")):
        for table in ("params", "bse", "tvalues", "pvalues", "df_params"):
            same_but_for(aliased, getattr(fit, table), getattr(smaller, table))
        same_but_for(aliased, fit.conf_int().T, smaller.conf_int().T)
        same_but_for(aliased, fit.cov_params().drop(aliased), smaller.cov_params())
        for value in ("llf", "aic", "edf", "edf_beta", "scale", "group_params", "group_bse"):
            assert_allclose(getattr(fit, value), getattr(smaller, value), rtol=1e-5)
        data = panel(unit)
        assert_allclose(
            *(each.get_prediction(data).summary_frame().iloc[:, :6] for each in (fit, smaller)),
            rtol=1e-5,
            atol=1e-6,
        )
        assert fit.predict(data.assign(**{aliased[0]: data[aliased[0]] + unit / 100})).isna().all()
        assert f"Not estimable, and so NaN: {aliased[0]!r}" in fit.notes[0]


@pytest.mark.parametrize("method", ["ml", "gcv", "loo", "logo", "cv"])
def test_every_criterion_leaves_the_aliased_column_out(method):
    res, smaller, aliased = both("aliased", method=method)
    same_but_for(aliased, res.params, smaller.params, rtol=1e-4)


@pytest.mark.parametrize("name", PAIRS)
def test_resampling_and_influence(name):
    res, smaller, aliased = both(name)
    for kind in ("parametric", "cluster"):
        draws, expected = (fit.bootstrap(8, kind=kind, seed=0) for fit in (res, smaller))
        assert not draws.n_failed and draws.conf_int().isna().sum().tolist() == [1, 1]
        assert draws.params[aliased].isna().all(axis=None) and "nan" in str(draws.summary())
    same_but_for(aliased, draws.params, expected.params, rtol=1e-3)
    assert res.sample_posterior(3, seed=0).params.isna().sum().sum() == 3
    same_but_for(aliased, res.group_dfbeta(), smaller.group_dfbeta(), atol=1e-6)
    assert_allclose(res.group_cooks_distance(), smaller.group_cooks_distance(), rtol=1e-4)
    assert_allclose([res.loo, res.logo, res.caic], [smaller.loo, smaller.logo, smaller.caic], 1e-5)
    same_but_for(aliased, res.model.fit(**res.penalties).params, smaller.params)


def test_a_resample_that_loses_a_column_counts_as_failed():
    data = panel().assign(own=lambda d: 1.0 * (d.g < 4) * (d.t < 3))
    res = hierreg.ridge("y ~ x + own + (1 | g)", data).fit()
    with pytest.warns(hierreg.ConvergenceWarning, match="could not be fitted"):
        draws = res.bootstrap(300, kind="cluster", seed=0)
    assert 0 < draws.n_failed == draws.params.own.isna().sum() and draws.params.own.all()


def test_refits_leave_the_aliased_column_out():
    res, smaller, aliased = both("aliased")
    null = hierreg.ridge("y ~ x + z + total + (1 | g)", panel()).fit()
    for test in (
        lambda fit: tuple(fit.hausman_test()),
        lambda fit: tuple(fit.mundlak_test()),
        lambda fit: tuple(fit.slopes_test(n_boot=0)),
        lambda fit: tuple(fit.compare_lr_test(null)),
        lambda fit: fit.variances_conf_int(),
    ):
        assert_allclose(test(res), test(smaller), rtol=1e-4)
    same_but_for(
        aliased, res.panel_estimates().params.T[2:], smaller.panel_estimates().params.T[2:]
    )
    assert_allclose(res.panel_estimates().bse.drop(aliased), smaller.panel_estimates().bse, 1e-5)


def test_contrasts_are_exact_where_estimable_and_otherwise_nan():
    res, smaller, _ = both("aliased")
    # total = x + z + 3, so that the smaller model's x is x + total.
    found = res.t_test("x + total, x - z, x, w, total, x + z, x + w")
    expected = smaller.t_test("x, x - z, x, w")
    for name in ("effect", "sd", "pvalue", "df_denom"):
        assert_allclose(getattr(found, name), [*getattr(expected, name), *[np.nan] * 3], 1e-5)
    assert_allclose(res.f_test("x + total, w").fvalue, smaller.f_test("x, w").fvalue, 1e-5)
    assert np.isnan(res.f_test("w, total").pvalue)
    assert np.isnan(res.wald_test("w, total", use_f=False).pvalue)
    assert res.wald_test_terms().table.pvalue.isna().tolist() == [0, 0, 0, 1, 0]


def test_a_group_coefficient_with_an_aliased_part_is_nan():
    res = hierreg.ridge("y ~ x + z + total + (total | g)", panel()).fit()
    tables = [res.group_params, res.group_bse, res.sample_posterior(2, seed=0).group_params["g"]]
    tables += [res.group_intervals()[name].unstack() for name in ("estimate", "se", "lower")]
    for table in tables:
        assert table.total.isna().all() and table.Intercept.notna().all()
    assert res.deltas.notna().all(axis=None) and res.deltas_bse.notna().all(axis=None)
    difference = res.compare_groups(0, [1, 2, 3])
    assert_allclose(difference.estimate, res.deltas.loc[0] - res.deltas.loc[[1, 2, 3]].mean())
    assert difference.notna().all(axis=None) and "nan" in str(res.summary(total=True))


@pytest.mark.parametrize(
    ("terms", "dummies", "aliased"),
    [
        ("x + age + (1 | g) + (1 | t)", "x + C(g) + C(t)", ["age"]),
        ("C(t) + x + age + (1 | g)", "x + C(g) + C(t)", ["age"]),
        ("x * level + w + (x | g)", "w + x * C(g)", ["level", "x:level"]),
        ("C(region) + x + (1 | g)", "x + C(g)", [f"C(region)[T.{j}]" for j in (1, 2, 3)]),
        ("0 + C(t) + level + x + (1 | g)", "x + C(g) + C(t)", ["level"]),
        ("x + z + total + I(level + 1e6) + (1 | g)", "x + z + C(g)", ["total", "I(level + 1e6)"]),
    ],
)
def test_unpenalised_deviations_alias_what_dummies_would(terms, dummies, aliased):
    data = panel().drop([3, 20, 21, 50])
    res = hierreg.ridge(f"y ~ {terms}", data).fit(lambda_delta=0)
    expected, slope = smf.ols(f"y ~ {dummies}", data).fit(), "w" if "w" in terms else "x"
    assert res.params.index[res.params.isna()].tolist() == aliased
    assert_allclose(
        [res.params[slope], res.bse[slope], res.df_resid],
        [expected.params[slope], expected.bse[slope], expected.df_resid],
    )
    assert_allclose(res.predict(data), expected.fittedvalues)
    assert res.predict(data, population=True).isna().all()
    assert res.predict(population=True).isna().all()


def test_tables_give_no_number_or_star_to_an_absorbed_predictor():
    import maketables

    from hierreg.integrations.stargazer import Stargazer

    data = load_dataset("wooldridge/wagepan")
    res = hierreg.ridge("lwage ~ educ + union + (1 | nr)", data).fit(lambda_delta=0)
    assert res.tidy().set_index("term").loc["educ"].isna().all()
    for text in (res.summary(), hierreg.compare([res])):
        assert "Not estimable" in str(text)
    texts = [res.summary(), hierreg.compare([res]), Stargazer([res]).render_latex()]
    for text in (*texts, maketables.ETable([res]).df.to_string()):
        line = next(line for line in str(text).splitlines() if "educ" in line and "~" not in line)
        assert not set(line) & set("0123456789*")
    assert all("nan" in str(text) for text in texts)


@pytest.mark.parametrize("dropped", [[], [3, 20, 21, 50, 77]])
def test_mundlak_cannot_separate_age_from_periods(dropped):
    data = panel().drop(dropped)
    model = hierreg.ridge("y ~ C(t) + age + x + level + (1 | g)", data)
    res, within = model.fit(), model.fit(lambda_delta=0).params.drop(["Intercept", "level"])
    mended = res.mundlak()
    assert mended.params[["age", "mean(age)"]].isna().all()
    assert mended.bse[["level", "mean(x)"]].notna().all()
    assert_allclose(mended.params[within.index], within)
    assert_allclose(mended.predict(data), mended.fittedvalues)
    # Only the means that the model's own columns do not span are tested.
    added = {f"m{j}": (data.t == j).groupby(data.g).transform("mean") for j in range(1, 6)}
    added = (added if dropped else {}) | {"mx": data.x.groupby(data.g).transform("mean")}
    by_hand = hierreg.ridge(f"{model.formula} + {' + '.join(added)}", data.assign(**added))
    expected = by_hand.fit(cov_type="cluster")
    expected = expected.f_test(", ".join(expected.params[list(added)].dropna().index))
    assert_allclose(res.mundlak_test().statistic, expected.fvalue, rtol=1e-4)


@pytest.mark.parametrize("name", PAIRS)
def test_the_lasso_aliases_its_unpenalised_columns(name):
    options = {"lambda_beta": {"w": 5}} | ({"lambda_delta": 3} if name == "aliased" else {})
    res, smaller, aliased = both(name, hierreg.lasso, **options)
    same_but_for(aliased, res.params, smaller.params)
    assert_allclose([res.edf, res.edf_beta], [smaller.edf, smaller.edf_beta])
    assert res.predict(panel().assign(**{aliased[0]: 9.0})).isna().all()
    assert "nan" in str(res.summary()) and "Not estimable" in res.notes[0]


def test_paths_and_folds():
    res, smaller, aliased = both("aliased")
    for build in (hierreg.ridge, hierreg.lasso):
        found, expected = (
            build(fit.model.formula, panel()).path("lambda_delta", [1, 10], lambda_beta=0, cv=3)
            for fit in (res, smaller)
        )
        same_but_for(aliased, found.params, expected.params)
        assert_allclose(found.criteria.cv, expected.criteria.cv)
    model = hierreg.ridge("y ~ x + level | g", panel())
    path = model.path(lambdas=[0, 1], cv=3)
    for value in (0, 1):
        assert_allclose(path.params.loc[value], model.fit(lambda_delta=value).params)
    assert path.params.level.isna().tolist() == [True, False]
    assert not path.deltas["g"].level[0].any() and path.deltas["g"].level[1].all()


def test_other_ways_in():
    import dask.dataframe as dd

    from hierreg.integrations.sklearn import HierarchicalRidgeRegressor

    data, (res, _, _) = panel(), both("aliased")
    formula, columns = res.model.formula, ["x", "z", "total", "w"]
    exog = data[columns].assign(Intercept=1.0)[["Intercept", *columns]]
    regressor = HierarchicalRidgeRegressor(groups="g", varying=["x"])
    fits = [
        hierreg.ridge(formula, dd.from_pandas(data, 3)).fit(),
        hierreg.ridge(formula, data[:40]).update(data[40:]).fit(),
        hierreg.HierarchicalRidge(data.y, exog, data.g, exog[["Intercept", "x"]]).fit(),
        regressor.fit(data[[*columns, "g"]], data.y).results_,
    ]
    for fit in fits:
        assert_allclose(fit.params, res.params, rtol=1e-5)
    assert_allclose(regressor.predict(data[[*columns, "g"]]), res.fittedvalues, atol=1e-5)
    assert fits[0].predict(dd.from_pandas(data.assign(total=0.0), 2)).compute().isna().all()


def test_an_update_can_fill_an_empty_cell():
    whole = load_dataset("nlme/Oats").rename(columns={"yield": "harvest"})
    first = oats(OATS["inner"])
    res = hierreg.ridge(SPLIT_PLOT, first).update(whole.drop(first.index)).fit()
    assert_allclose(res.params, hierreg.ridge(SPLIT_PLOT, whole).fit().params, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "factor", "penalties"),
    [
        ("x + w + (1 | g)", "g", 0),
        ("x + w + level + (x | g)", "g", 0),
        ("x + w + (x | g)", "g", {"Intercept": 0, "x": 2}),
        ("x + (1 | g) + (1 | t)", "t", 0),
        ("x + (1 | g) + (1 | region)", "region", {"g": 0, "region": 2}),
        ("x + (1 | g) + (1 | region)", "region", {"g": 2, "region": 0}),
        ("x + (1 | g) + (1 | region)", "g", {"g": 0, "region": 2}),
    ],
)
def test_dfbeta_without_a_penalty_equals_refits(terms, factor, penalties):
    data = panel().drop([3, 20, 21, 50])

    def fit(rows):
        return hierreg.ridge(f"y ~ {terms}", rows).fit(lambda_delta=penalties)

    res = fit(data)
    for group, change in res.group_dfbeta(factor)[:3].iterrows():
        assert_allclose(change, res.params - fit(data[data[factor] != group]).params, atol=1e-9)


def test_the_short_form_gives_no_deviation_to_a_column_spanned_within_groups():
    data = load_dataset("nlme/Orthodont")
    res = hierreg.ridge("distance ~ age * Sex | Subject", data).fit()
    explicit = hierreg.ridge("distance ~ age * Sex + (age | Subject)", data).fit()
    assert list(res.deltas) == ["Intercept", "age"] and res.search.identified
    assert_allclose(res.bse, explicit.bse, rtol=1e-6)
    assert_allclose(res.df_params, 25, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "varying"),
    [
        ("y ~ x:level + x + level | g", ["Intercept", "x"]),
        ("y ~ x + z + total | g", ["Intercept", "x", "z"]),
        ("y ~ t + age | g", ["Intercept", "t"]),
        ("y ~ 0 + level + x | g", ["level", "x"]),
        ("y ~ x + z + level | pair", ["Intercept", "x", "z"]),
    ],
)
def test_which_columns_vary_in_the_short_form(formula, varying):
    assert (
        list(hierreg.ridge(formula, panel().assign(pair=np.arange(96) // 2)).fit().deltas)
        == varying
    )


def test_advice_for_repeated_measures_gives_the_paired_test():
    from scipy.stats import ttest_rel

    data = load_dataset("datasets/sleep").rename(columns={"ID": "subject", "group": "condition"})
    data = data.assign(y=data.extra, condition=data.condition.map({1: "a", 2: "b"}))
    with pytest.raises(hierreg.DataError, match="write `") as error:
        hierreg.ridge("y ~ condition | subject", data).fit()
    res = hierreg.ridge(str(error.value).split("`")[1], data).fit()
    assert_allclose(res.pvalues.iloc[1], ttest_rel(data.y[:10], data.y[10:]).pvalue, rtol=1e-4)


def test_advice_for_testing_unpenalised_effects_can_be_followed():
    within = hierreg.ridge("y ~ x + (1 | g)", panel()).fit(lambda_delta=0)
    pooled = hierreg.ridge("y ~ x", panel()).fit()
    with pytest.raises(hierreg.OptionError, match=r"write them as `C\(g\)`"):
        within.compare_lr_test(pooled)
    larger = hierreg.ridge("y ~ x + C(g)", panel()).fit()
    expected = smf.ols("y ~ x + C(g)", panel()).fit()
    assert_allclose(
        tuple(larger.compare_lr_test(pooled)),
        expected.compare_lr_test(smf.ols("y ~ x", panel()).fit()),
    )


def test_thousands_of_dummies_are_sent_to_the_bar():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(15_000, 2)), columns=["x", "y"])
    data["f"] = np.arange(len(data)) % 4_999
    with pytest.raises(hierreg.LimitError, match="after the bar") as error:
        hierreg.ridge("y ~ x + C(f)", data)
    res = hierreg.ridge(str(error.value).split("`")[1], data).fit(lambda_delta={"f": 0})
    x, y = (data[name] - data.groupby("f")[name].transform("mean") for name in "xy")
    assert_allclose(res.params["x"], x @ y / (x @ x))


def test_bias_and_variance_are_those_without_the_aliased_column():
    res, smaller, _ = both("aliased")
    assert_allclose(hierreg.bias_variance(res), hierreg.bias_variance(smaller), 1e-4, 1e-9)
    with pytest.raises(hierreg.DataError, match="cannot estimate 96 of the points"):
        hierreg.bias_variance(res, panel().assign(total=0.0))


@pytest.mark.parametrize("penalty", [0, "auto"])
def test_a_duration_is_aliased_beside_its_start_and_end(penalty):
    data = panel().eval("start = 1.7e9 + 100 * x").eval("end = start + z")
    res = hierreg.ridge("y ~ start + end + z + w + (1 | g)", data).fit(lambda_delta=penalty)
    expected = hierreg.ridge("y ~ x + z + w + (1 | g)", data).fit(lambda_delta=penalty)
    assert res.params.index[res.params.isna()].tolist() == ["z"]
    assert_allclose(res.predict(data), expected.fittedvalues, atol=1e-5)
    assert res.predict(data.eval("z = z + 1")).isna().all()


def test_a_version_1_file_shows_no_test_of_an_absorbed_predictor():
    """The first release saved `y ~ x + region + (1 | shop)` under lambda_delta=0."""
    res = hierreg.load(Path(__file__).parents[1] / "storage" / "absorbed_version_1.hierreg")
    expected = smf.ols("y ~ x + C(shop)", shops()).fit()
    assert res.pvalues.isna().tolist() == [False, False, True]
    assert_allclose([res.params["x"], res.bse["x"]], [expected.params["x"], expected.bse["x"]])
    assert_allclose(res.predict(shops()), expected.fittedvalues)
    assert np.isnan(res.t_test("x + region").pvalue)


def test_unpenalised_factors_whose_rows_fall_into_two_sets():
    data = panel().eval("period = t + 6 * (g >= 8)")
    res = hierreg.ridge("y ~ x + (1 | g) + (1 | period)", data).fit(lambda_delta=0)
    dummies = smf.ols("y ~ x + C(period) + C(g)", data).exog
    assert_allclose(res.fittedvalues, dummies @ np.linalg.lstsq(dummies, data.y, rcond=1e-10)[0])
    assert_allclose(res.edf, np.linalg.matrix_rank(dummies))
