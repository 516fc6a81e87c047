"""Every refit holds what was given, and chooses the rest as the fit did."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import hierreg

HELD = {"variance_delta": {"Intercept": 0.25}}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(12), 6)
    x, z = rng.normal(size=(2, 72)) + rng.normal(size=(2, 12))[:, g] / 2
    y = rng.normal(size=12)[g] + (1 + 0.6 * rng.normal(size=12)[g]) * x + rng.normal(size=72)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g})


def dense_deviance(data, exog, covariance, n_parameters, restricted=True):
    """The least deviance when the rows have `covariance(same group, *variances)`."""
    same = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())
    x, y = np.column_stack([np.ones(len(data)), data[exog]]), data.y.to_numpy()

    def deviance(logs):
        inverse = np.linalg.inv(covariance(same, *np.exp(logs)))
        information = x.T @ inverse @ x
        r = y - x @ np.linalg.solve(information, x.T @ inverse @ y)
        of_beta = restricted * np.linalg.slogdet(information)[1]
        return of_beta - np.linalg.slogdet(inverse)[1] + r @ inverse @ r

    return minimize(deviance, np.zeros(n_parameters)).fun


def held(data, exog, slopes, restricted=True):
    def covariance(same, scale, slope=0.0):
        return scale * np.eye(len(data)) + same * (0.25 + slope * np.outer(data.x, data.x))

    return dense_deviance(data, exog, covariance, 1 + slopes, restricted)


def test_likelihood_ratios_hold_a_variance_as_a_variance(data):
    full = hierreg.ridge("y ~ x + (x || g)", data).fit(**HELD)
    expected = held(data, ["x"], False) - held(data, ["x"], True)
    assert_allclose(full.slopes_test(n_boot=0).statistic, expected, atol=1e-4)
    small = hierreg.ridge("y ~ x + (1 | g)", data).fit(**HELD)
    assert_allclose(full.compare_lr_test(small).statistic, expected, atol=1e-4)

    large = hierreg.ridge("y ~ x + z + (x || g)", data).fit(**HELD)
    expected = held(data, ["x"], True, False) - held(data, ["x", "z"], True, False)
    assert_allclose(large.compare_lr_test(full).statistic, expected, atol=1e-4)


def test_a_variance_and_a_penalty_are_each_held_as_given(data):
    def covariance(same, scale, slope=0.0):
        of_z = scale / 50 * np.outer(data.z, data.z)
        return scale * np.eye(72) + same * (0.25 + slope * np.outer(data.x, data.x) + of_z)

    res = hierreg.ridge("y ~ x + z + (x + z || g)", data).fit(lambda_delta={"z": 50}, **HELD)
    null, full = (dense_deviance(data, ["x", "z"], covariance, n) for n in (1, 2))
    assert_allclose(res.slopes_test(n_boot=0).statistic, null - full, atol=1e-4)


def test_a_variance_is_not_nested_in_the_penalty_that_it_implies(data):
    full = hierreg.ridge("y ~ x + (x || g)", data).fit(**HELD)
    small = hierreg.ridge("y ~ x + (1 | g)", data).fit(lambda_delta=full.scale / 0.25)
    with pytest.raises(hierreg.OptionError, match="not nested"):
        full.compare_lr_test(small)


@pytest.mark.parametrize(
    "options",
    [HELD, {"cv": 4}, {"cv": 4, **HELD}, {"method": "loo"}, {"method": "logo"}, {"method": "gcv"}],
)
def test_mundlak_is_the_same_call_with_the_means_added(data, options):
    formula = "y ~ x + (x || g)" if "variance_delta" in options else "y ~ x + (1 | g)"
    refitted = hierreg.ridge(formula, data).fit(**options).mundlak()
    with_means = data.assign(m=data.groupby("g").x.transform("mean"))
    direct = hierreg.ridge(formula.replace("x +", "x + m +"), with_means).fit(**options)
    assert_allclose(refitted.params, direct.params, rtol=1e-5)
    assert_allclose(refitted.cov_delta, direct.cov_delta, rtol=1e-4)


def test_a_fit_by_folds_is_bootstrapped_over_the_same_folds(data):
    res = hierreg.ridge("y ~ x + (1 | g)", data).fit(cv=3)
    stream = np.random.default_rng(np.random.default_rng(0).integers(2**63)).spawn(1)[0]
    drawn = data.assign(y=res.simulate(seed=stream)[0])
    direct = hierreg.ridge("y ~ x + (1 | g)", drawn).fit(cv=3)
    assert_allclose(res.bootstrap(2, seed=0).params.iloc[0], direct.params, rtol=1e-6)


def test_a_prior_mean_must_reach_a_penalised_term(data):
    ridge, lasso = hierreg.ridge("y ~ x + z | g", data), hierreg.lasso("y ~ x + z | g", data)
    for model in (ridge, lasso):
        with pytest.raises(hierreg.PenaltyError, match=r"lambda_beta=\{'x': 1.0\}"):
            model.fit(lambda_beta={"z": 3}, lambda_delta=2, prior_mean={"x": 5})
        res = model.fit(lambda_beta={"x": 1.0}, lambda_delta=2, prior_mean={"x": 5, "z": 77.7})
        assert res.penalties["prior_mean"] == {"Intercept": 0, "x": 5, "z": 0}
        assert "77.7" not in str(res.summary())
        assert_allclose(model.fit(**res.penalties).params, res.params)
        path = model.path("lambda_beta", [0, 1e9], lambda_delta=2, prior_mean={"x": 5})
        assert_allclose(path.params["x"].loc[1e9], 5, rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g)", "y ~ x + (x || g)"])
def test_a_cluster_bootstrap_is_refused_where_one_cluster_carries_the_weight(formula):
    rng = np.random.default_rng(0)
    g = np.append(np.zeros(10_000, dtype=int), np.arange(1, 200))
    x = rng.normal(size=len(g))
    y = x + rng.normal(size=200)[g] + rng.normal(size=len(g))
    res = hierreg.ridge(formula, {"y": y, "x": x, "g": g}).fit()
    with pytest.raises(hierreg.DataError, match=r"effective number is 1\.0.*'parametric'"):
        res.bootstrap(kind="cluster")
    assert res.bootstrap(5, kind="parametric", seed=0).n_failed == 0


def test_effective_clusters_equal_the_dense_formula(data):
    from hierreg.inference.resampling.effective_clusters import effective_clusters

    data = data.iloc[np.random.default_rng(0).permutation(72)[:60]]
    w = 1 + data.z.to_numpy() ** 2
    res = hierreg.ridge("y ~ x | g", data, weights=w).fit(lambda_delta=2)
    x, clusters = np.column_stack([np.ones(60), data.x]), data.g.to_numpy() // 2
    v = np.diag(1 / w) + np.equal.outer(data.g.to_numpy(), data.g.to_numpy()) * (x @ x.T) / 2
    pulls = np.linalg.solve(x.T @ np.linalg.solve(v, x), np.linalg.solve(v, x).T)
    parts = np.array([np.bincount(clusters, row * (v @ row)) for row in pulls])
    found = effective_clusters(res._fit, res.model.sample.rows(""), clusters)
    assert_allclose(found[:2], parts.sum(axis=1) ** 2 / np.square(parts).sum(axis=1))


def test_replicates_run_on_the_users_backend(data):
    res, started = hierreg.ridge("y ~ x + (1 | g)", data).fit(), []

    class Watched(joblib.parallel.ThreadingBackend):
        def configure(self, n_jobs=1, *args, **kwargs):
            started.append(n_jobs)
            return super().configure(n_jobs, *args, **kwargs)

    with joblib.parallel_config(Watched()):
        boot = res.bootstrap(20, seed=0, n_jobs=2)
    assert started == [2]
    assert_allclose(boot.params, res.bootstrap(20, seed=0).params)
