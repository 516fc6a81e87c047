"""Data on which mixed-model software tends to fail, under default settings."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import hierreg
from tests.oracle import DenseFit, Problem, dense_llf, random_problem


def panel(n_groups=12, size=8, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), size)
    x, z, noise = rng.normal(size=(3, len(g)))
    y = 1 + x + rng.normal(size=n_groups)[g] + x * rng.normal(size=n_groups)[g] + noise
    t = np.tile(np.arange(size), n_groups)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "t": t, "noise": noise})


def test_no_group_variance_is_a_singular_fit_equal_to_ols():
    data = panel()
    data["y"] = data.t + data.noise - 0.9 * data.groupby("g").noise.transform("mean")
    res = hierreg.ridge("y ~ t + (1 | g)", data).fit()
    assert res.singular and res.converged
    assert res.cov_delta.iloc[0, 0] == 0
    assert_allclose(res.conf_int(), smf.ols("y ~ t", data).fit().conf_int(), rtol=1e-10)


@pytest.mark.parametrize("sign", [1, -1])
def test_perfect_correlation(sign):
    data = panel()
    data["y"] = (data.g - 5) * (1 + sign * data.t) + data.noise.to_numpy()[data.t]
    res = hierreg.ridge("y ~ t | g", data).fit()
    covariance = res.cov_delta.to_numpy()
    assert res.singular and res.converged
    assert_allclose(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), sign, rtol=1e-12)


@pytest.mark.parametrize("ratio", [1e2, 1e4, 1e6])
@pytest.mark.parametrize("factors", ["g", "g + t", "h / g"])
def test_huge_group_variance_matches_the_analysis_of_variance(factors, ratio):
    """In balanced data, REML equals the estimates from mean squares."""
    data, rng = panel(), np.random.default_rng(1)
    data["h"] = data.g // 3
    other = {"g": None, "g + t": "t", "h / g": "h"}[factors]
    data["y"] = data.noise + ratio * rng.normal(size=12)[data.g]
    if other:
        data["y"] += 3 * ratio * rng.normal(size=8)[data[other]]
    means = {name: data.groupby(name).y.transform("mean") for name in "gth"}
    residual, df = data.y - means["g"], 84
    if other == "t":
        residual, df = residual - means["t"] + data.y.mean(), 77
    scale = residual @ residual / df
    between = data.groupby("g").y.mean().var()
    if other == "h":
        between = ((means["g"] - means["h"]) ** 2).sum() / 8 / 8
    res = hierreg.ridge(f"y ~ 1 | {factors}", data).fit()
    assert res.converged and not res.singular
    assert_allclose(res.scale, scale, rtol=1e-6)
    variance = res.factors["h:g" if other == "h" else "g"].cov_delta.iloc[0, 0]
    assert_allclose(variance, between - scale / 8, rtol=1e-5)


def test_collinear_columns_are_aliased_unless_penalised():
    data = panel().eval("total = 3 * x - z + 1e5").eval("other = t ** 2")
    model = hierreg.ridge("y ~ other + x + z + total + (1 | g)", data)
    assert model.fit().params.isna().tolist() == [False] * 4 + [True]
    problem = Problem(data, ["Intercept", "other", "x", "z", "total"], {"g": ["Intercept"]})
    dense = DenseFit(problem, np.diag([0, 1.0, 1, 1, 1]), {"g": np.eye(1)})
    assert_allclose(model.fit(lambda_beta=1, lambda_delta=1).params, dense.beta, rtol=1e-7)


def test_collinear_varying_columns_fit_like_one_of_them():
    data = panel().eval("twice = 2 * x")
    res = hierreg.ridge("y ~ x + (x + twice | g)", data).fit()
    single = hierreg.ridge("y ~ x | g", data).fit()
    assert_allclose(res.fittedvalues, single.fittedvalues, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x | one", "only one group"),
        ("y ~ x | row", "one row per group"),
        ("y ~ x + C(g) + (1 | g)", r"'Intercept' across 'g'.*also a fixed factor"),
        ("y ~ x + C(g) + (x | g)", r"of 'Intercept' across 'g'"),
        ("y ~ x + C(g) | g", "also a fixed factor"),
        ("y ~ x + (1 | g) + (1 | alias)", "the same groups"),
        ("y ~ odd | pair", "cannot be told from the noise"),
    ],
)
@pytest.mark.parametrize("method", ["reml", "ml"])
def test_unidentified_variances_are_refused_and_given_ones_fit(formula, cause, method):
    data = panel().assign(one=1, row=range(96)).eval("alias = -g").eval("pair = row // 2")
    model = hierreg.ridge(formula, data.eval("odd = row % 2"))
    with pytest.raises(hierreg.DataError, match=cause):
        model.fit(method=method)
    res = model.fit(lambda_delta=2, method=method)
    assert_allclose(res.resid.sum(), 0, atol=1e-9)
    assert np.isfinite(res.bse).all()


def test_more_coefficients_than_rows():
    rng = np.random.default_rng(2)
    problem = random_problem(rng, "one", n=60)
    problem.frame["a"] = np.arange(60) % 25
    problem.varying = {"a": ["Intercept", "x1", "x2"]}
    res = problem.model().fit()
    assert res.converged and 0 < res.edf < 60

    x = rng.normal(size=(10, 40))
    y = x[:, 0] + rng.normal(size=10)
    wide = hierreg.HierarchicalRidge(y, x).fit(lambda_beta=3)
    assert_allclose(wide.params, x.T @ np.linalg.solve(x @ x.T + 3 * np.eye(10), y), rtol=1e-9)
    with pytest.raises(hierreg.DataError, match="40 unpenalised columns for 10 rows"):
        wide.model.fit()


def test_zero_weights_equal_dropped_rows():
    data = panel().assign(w=lambda d: (d.g != 3) * (d.t != 1) * (1.0 + d.t))
    res = hierreg.ridge("y ~ x | g", data, weights="w").fit()
    kept = hierreg.ridge("y ~ x | g", data[data.w > 0], weights="w").fit()
    assert (res.nobs, res.llf, res.n_dropped) == (kept.nobs, kept.llf, 19)
    pd.testing.assert_frame_equal(res.group_bse, kept.group_bse)


@pytest.mark.parametrize("response", ["0 * x", "0 * x + 7.3", "0.1 + 3 * x", "g ** 2 + g * x"])
@pytest.mark.parametrize("factors", ["g", "g + t"])
def test_exact_fit_says_so(response, factors):
    model = hierreg.ridge(f"y ~ x | {factors}", panel().eval(f"y = {response}"))
    with pytest.raises(hierreg.DataError, match="fit is exact"):
        model.fit()
    res = model.fit(lambda_delta=0)
    assert res.scale == 0 and np.isnan(res.llf)
    assert "The fit is exact" in str(res.summary())


def test_exact_fit_says_so_past_the_variances_that_crossed_factors_resolve():
    data = panel(n_groups=3).eval("y = t ** 2 + g * x").eval("year = 2000 + x")
    with pytest.raises(hierreg.DataError, match="fit is exact"):
        hierreg.ridge("y ~ year + (year || g) + (1 | t)", data).fit()


def test_crossed_slopes_far_from_zero_that_only_light_groups_show():
    rng, n = np.random.default_rng(2), 120
    a, b = rng.choice(3, n, p=[0.9, 0.05, 0.05]), rng.integers(4, size=n)
    x, noise = rng.normal(size=(2, n))
    w = np.where(a == 0, 100.0, 1.0)
    y = x * rng.normal(size=3)[a] + rng.normal(size=4)[b] + rng.normal(size=3)[a]
    data = pd.DataFrame({"a": a, "b": b, "x": x + 2000, "w": w, "y": y + 0.3 * noise / np.sqrt(w)})
    res = hierreg.ridge("y ~ x + (x || a) + (1 | b)", data, weights="w").fit()
    problem = Problem(data, ["Intercept", "x"], {"a": ["Intercept", "x"], "b": ["Intercept"]}, "w")
    truth = {"a": np.diag([2000**2, 1]) / 0.09, "b": np.eye(1) / 0.09}
    assert res.converged and res.llf > dense_llf(problem, truth)


@pytest.mark.parametrize("seed", [0, 10])
def test_an_optimum_without_noise_is_an_exact_fit(seed):
    data = panel(6, 2, seed).drop([1, 3, 5, 7]).assign(b=lambda d: d.t * (d.g == 5))
    model = hierreg.ridge("y ~ x + z + (1 | g) + (1 | g:b)", data)
    with pytest.raises(hierreg.DataError, match="fit is exact"):
        model.fit()
    assert model.fit(lambda_delta=1).scale > 0


def test_columns_constant_within_groups_get_no_deviation():
    data = panel().assign(sector=lambda d: np.where(d.g % 2, "a", "b"), h=lambda d: d.g // 2)
    data["size"] = np.log(data.g + 2.0)
    res = hierreg.ridge("y ~ x + sector + size | g", data).fit()
    spelled_out = hierreg.ridge("y ~ x + sector + size + (x | g)", data).fit()
    pd.testing.assert_frame_equal(res.deltas, spelled_out.deltas)
    assert "'sector[T.b]', 'size': constant within every group" in res.notes[0]
    assert res.model.fit(lambda_delta=1).deltas.shape == (12, 4)
    nested = hierreg.ridge("y ~ size | h / g", data).fit()
    assert [f.terms for f in nested.factors.values()] == [["Intercept", "size"], ["Intercept"]]


def test_limits_are_refused_before_any_work():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 401))).add_prefix("x").assign(g=np.arange(400) % 5)
    terms = [f"x{j}" for j in range(1, 401)]
    for formula, message in [
        (f"x0 ~ {' + '.join(terms[:40])} | g", r"41 terms.*`\|\|`"),
        (f"x0 ~ {' + '.join(terms)} || g", "401 columns vary"),
    ]:
        model = hierreg.ridge(formula, data)
        with pytest.raises(hierreg.LimitError, match=message):
            model.fit()
        assert "reduced" not in vars(model.sample)
    ids = pd.DataFrame(rng.integers(20_000, size=(60_000, 2)), columns=["a", "b"]).assign(y=1.0)
    with pytest.raises(hierreg.LimitError, match="several unpenalised factors"):
        hierreg.ridge("y ~ 1 | a + b", ids).fit(lambda_delta=0)


def test_a_thousand_predictors():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(1500, 1000))).add_prefix("x")
    data = x.assign(g=np.arange(1500) % 20, y=x.x0 + rng.normal(size=1500))
    res = hierreg.ridge(f"y ~ {' + '.join(x)} + (1 | g)", data).fit(lambda_delta=np.inf)
    expected = np.linalg.lstsq(np.c_[np.ones(1500), x], data.y, rcond=None)[0]
    assert_allclose(res.params, expected, atol=1e-10)


def test_sizes_past_double_precision_are_refused():
    data = panel()
    for column, unit in [("x", 1e-150), ("x", 1e130), ("y", 1e150)]:
        with pytest.raises(hierreg.DataError, match=f"'{column}' lie outside"):
            hierreg.ridge("y ~ x | g", data.assign(**{column: data[column] * unit})).fit()
    with pytest.raises(hierreg.PenaltyError, match="'x' is below 1e-24"):
        hierreg.ridge("y ~ x | g", data.eval("x = 1e15 * x")).fit(lambda_delta=1)


def test_one_group_on_a_far_larger_scale():
    data = panel()
    data.loc[data.g == 0, "x"] *= 1e8
    res = hierreg.ridge("y ~ x + (x || g)", data).fit()
    grid = [{"Intercept": a, "x": b} for a in (0.5, 2, 8) for b in np.logspace(-1, 17, 37)]
    assert res.converged
    assert res.llf >= max(res.model.fit(lambda_delta=penalty).llf for penalty in grid)


def test_an_exact_fit_by_a_contrived_covariance_is_not_an_estimate():
    rng = np.random.default_rng(211)
    problem = random_problem(rng, "deep", max_terms=2)
    noise = rng.normal(size=len(problem.frame))
    designs = map(problem.z, problem.varying)
    effects = (z @ rng.normal(size=z.shape[1]) * rng.choice([0, 0.3, 1, 10]) for z in designs)
    problem.frame["y"] = noise + sum(effects)
    res = problem.model().fit(method="ml")
    assert res.converged and 0.1 < res.scale < 10


def test_constant_columns_beside_dummies_that_stand_for_the_intercept():
    data = panel().assign(late=lambda d: d.t > 3, size=lambda d: np.log(d.g + 2.0))
    res = hierreg.ridge("y ~ 0 + late + size | g", data).fit()
    assert res.factors["g"].terms == ["late[False]", "late[True]"]
    assert hierreg.ridge("y ~ 0 + x + size | g", data).fit().factors["g"].terms == ["x", "size"]


def test_factors_with_the_same_groups_share_their_totals():
    data = panel().eval("alias = (5 * g) % 12")
    res = hierreg.ridge("y ~ 1 + (1 | g) + (1 | alias)", data).fit(
        lambda_delta={"g": 1, "alias": 3}
    )
    for name, factor in res.factors.items():
        assert_allclose(factor.group_params.Intercept[data[name]], res.fittedvalues)
