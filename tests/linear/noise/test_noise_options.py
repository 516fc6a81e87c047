"""Noise structures beside the other options and methods, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

import hierreg
from hierreg import DataError, LimitError, OptionError

AR1 = {"panel": ("unit", "time"), "noise": "ar1"}
FREE = AR1 | {"noise": "unstructured"}
FORMULA = "y ~ x + (1 | unit)"


def simulate(rho, n_units=30, n_times=6, sd=1.0, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(n_times, n_units))
    for t in range(1, n_times):
        noise[t] = rho * noise[t - 1] + np.sqrt(1 - rho**2) * noise[t]
    time, unit = np.divmod(np.arange(noise.size), n_units)
    x = rng.normal(size=noise.size)
    y = x + sd * rng.normal(size=n_units)[unit] + noise.ravel()
    return pd.DataFrame({"y": y, "x": x, "unit": unit, "time": time, "arm": unit % 2})


@pytest.fixture(scope="module")
def data():
    return simulate(0.5)


@pytest.fixture(scope="module")
def res(data):
    return hierreg.ridge(FORMULA, data, **AR1).fit()


@pytest.mark.parametrize("rho", [-0.98, -0.5, 0, 0.999])
def test_rho_is_recovered_across_its_range(rho):
    data = simulate(rho, 300, 20, sd=0).sample(frac=0.7, random_state=0)
    res = hierreg.ridge("y ~ x", data, **AR1).fit()
    lower, upper = res.noise_conf_int(0.001).loc["rho"]
    assert res.converged
    assert lower < rho < upper < lower + 0.15 * (1 - rho**2) + 0.02


def test_random_walk_beside_free_intercepts(data):
    walk = data.assign(y=data["x"] + data["y"].sub(data["x"]).groupby(data["unit"]).cumsum())
    res = hierreg.ridge(FORMULA, walk, **AR1).fit(lambda_delta=0)
    changes = walk.groupby("unit")[["y", "x"]].diff().dropna()
    differenced = hierreg.ridge("y ~ 0 + x", changes).fit()
    assert res.converged
    assert res.noise_params["rho"] > 0.999
    assert res.noise_conf_int().loc["rho", 1] == 1
    assert_allclose([res.params["x"], res.bse["x"]], [*differenced.params, *differenced.bse], 0.01)


def test_arrays_give_the_fit_of_the_formula(data, res):
    exog = np.column_stack([np.ones(len(data)), data["x"]])
    panel = data["unit"].to_numpy(), data["time"].to_numpy()
    model = hierreg.HierarchicalRidge(
        data["y"], exog, panel[0], exog[:, :1], panel=panel, noise="ar1"
    )
    assert model.fit().llf == pytest.approx(res.llf)


def test_noise_is_estimated_beside_given_priors(res):
    for given in (res.penalties, {"variance_delta": res.cov_delta.iloc[0, 0]}):
        again = res.model.fit(**given)
        assert_allclose(again.noise_params, res.noise_params, rtol=1e-4)
        assert again.llf == pytest.approx(res.llf)
    assert res.model.fit(lambda_delta=50).noise_params["rho"] > res.noise_params["rho"] + 0.1
    assert res.model.fit(scale=res.scale).llf == pytest.approx(res.llf)


def test_unstructured_noise_includes_the_units_intercepts(data):
    with_groups, without = (hierreg.ridge(f, data, **FREE).fit() for f in (FORMULA, "y ~ x"))
    assert with_groups.aic == pytest.approx(without.aic)
    assert any("already includes" in note for note in with_groups.notes)


def test_times_that_never_meet_have_no_correlation():
    data = simulate(0.5, 80, 3).query("time != 2 * arm")
    res = hierreg.ridge("y ~ x", data, **FREE).fit()
    assert res.converged
    assert res.noise_params.isna().tolist() == [False] * 4 + [True, False]
    assert res.aic == pytest.approx(2 * 7 - 2 * res.llf)
    assert np.isfinite(res.df_params).all()


def test_likelihood_ratio_tests(data, res):
    plain, free = hierreg.ridge(FORMULA, data).fit(), hierreg.ridge("y ~ x", data, **FREE).fit()
    for large, small, df in [(res, plain, 1), (free, plain, 19), (free, res, 18)]:
        test = large.compare_lr_test(small)
        assert test.df == df
        assert test.pvalue == pytest.approx(chi2.sf(2 * (large.llf - small.llf), df))
    with pytest.raises(OptionError, match="noise of one is not a special case"):
        hierreg.ridge(FORMULA, data, noise_by="time").fit().compare_lr_test(res)


@pytest.mark.parametrize("kind", ["parametric", "cluster"])
def test_bootstraps_estimate_rho_again(res, kind):
    boot = res.bootstrap(30, kind=kind, seed=0)
    lower, upper = res.noise_conf_int().loc["rho"]
    assert boot.n_failed == 0
    assert lower < boot.noise_params["rho"].mean() < upper
    assert boot.noise_params["rho"].std() == pytest.approx((upper - lower) / 4, rel=0.5)
    assert_allclose(boot.bse, res.bse, rtol=0.5)
    assert "rho" in str(boot.summary())


@pytest.mark.parametrize(
    ("options", "fit_options"),
    [(AR1, {}), (FREE | {"noise_by": "arm"}, {}), ({}, {"scale": 2, "lambda_delta": 1})],
)
def test_saved_and_pickled_fits_are_whole(data, options, fit_options, tmp_path):
    res = hierreg.ridge("y ~ x + (1 | arm)", data, **options).fit(**fit_options)
    res.save(tmp_path / "fit")
    for other in (hierreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        pd.testing.assert_series_equal(other.noise_params, res.noise_params)
        pd.testing.assert_frame_equal(other.tidy(), res.tidy())
        pd.testing.assert_frame_equal(other.group_intervals(), res.group_intervals())
    assert res.group_intervals().notna().all(axis=None)


def test_summary_shows_the_noise(data, res):
    assert f"{res.noise_params['rho']:.3f}" in str(res.summary())
    text = str(hierreg.ridge("y ~ x", data, **FREE, noise_by="arm").fit().summary())
    assert "Noise by time" in text
    assert "Noise by arm" in text
    assert "(known)" in str(hierreg.ridge(FORMULA, data).fit(scale=1).summary())


def test_variance_shares_are_those_of_the_unwhitened_rows(data, res):
    parts = np.array([res.params["x"] ** 2 * data["x"].var(), res.cov_delta.iloc[0, 0], res.scale])
    assert_allclose(res.variance_shares, parts / parts.sum())


def test_a_crossed_fit_can_be_saved(data, tmp_path):
    res = hierreg.ridge(f"{FORMULA} + (1 | time)", data, **AR1).fit()
    res.save(tmp_path / "fit")
    assert hierreg.load(tmp_path / "fit").search == res.search
    assert res.converged is True


def test_a_model_without_global_terms(data):
    res = hierreg.ridge("y ~ 0 + (1 | unit)", data, **AR1, noise_by="arm").fit()
    assert res.llf == pytest.approx(res.model.fit(method="ml").llf)
    assert "rho" in str(res.summary())


def test_refusals(data, res, tmp_path):
    def model(frame=data, **options):
        return hierreg.ridge(FORMULA, frame, **options)

    rows = np.arange(len(data))
    for call, error, message in [
        (lambda: model(noise="ar1"), OptionError, "Name the unit and the time"),
        (lambda: model(noise="ar2"), OptionError, "noise must be"),
        (lambda: res.model.fit(method="gcv"), OptionError, "method='reml' or 'ml'"),
        (lambda: res.model.fit(method="ml", lambda_delta=0), OptionError, "Use REML"),
        (res.model.path, OptionError, "with each penalty"),
        (lambda: res.model.save(tmp_path / "model"), OptionError, "res.save"),
        (lambda: res.logo, OptionError, "noise structure"),
        (lambda: hierreg.bias_variance(res), OptionError, "noise structure"),
        (lambda: model().fit(scale=data["x"]), OptionError, "one positive number"),
        (lambda: model().fit(scale=1, cv=3), OptionError, "known scale"),
        (lambda: model(noise_by="arm").fit(scale=1), OptionError, "Leave scale out"),
        (lambda: model(**FREE, noise_by="time").fit(), OptionError, "adds nothing"),
        (lambda: model(noise_by="x").fit(), DataError, "have one row"),
        (lambda: model(data.eval("y = y * time"), **FREE).fit(), DataError, "at the time 0"),
        (lambda: model(simulate(0, 5), **FREE).fit(), DataError, "more units"),
        (lambda: model(simulate(0, 3, 31), **FREE).fit(), LimitError, "31 times"),
        (lambda: model(panel=(rows, rows), noise="ar1").fit(), DataError, "one row"),
        (
            lambda: hierreg.ridge("y ~ x", data, **AR1).fit(
                cov_type="cluster", cov_kwds={"groups": "time"}
            ),
            DataError,
            "each unit must lie in one cluster",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_two_way_fixed_effects_are_those_of_dummies(data):
    holes = data.sample(frac=0.8, random_state=0)
    free = hierreg.ridge(f"{FORMULA} + (1 | time)", holes, **AR1).fit(lambda_delta=0)
    dummies = hierreg.ridge("y ~ x + C(unit) + C(time)", holes, **AR1).fit()
    assert_allclose(free.noise_params, dummies.noise_params, rtol=1e-4)
    assert_allclose(free.fittedvalues, dummies.fittedvalues, atol=1e-4)


def test_plot_shows_that_whitening_removes_the_autocorrelation():
    res = hierreg.ridge("y ~ x", simulate(0.7, 200, 10, sd=0), **AR1).fit()
    raw, whitened = res.plot_residuals("autocorrelation").axes[0].lines
    assert_allclose(raw.get_ydata()[:3], [0.7, 0.49, 0.343], atol=0.06)
    assert_allclose(whitened.get_ydata()[:3], 0, atol=0.06)
