"""Intervals and draws under bounds, against rejection sampling from the dense posterior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import truncnorm

import hierreg
from hierreg.inference.truncation import normal
from tests.linear.test_bounds import Dense, coefficients, simulate


def test_the_truncated_normal_equals_scipys():
    a, b = np.array([[-1, 2], [8, np.inf], [-np.inf, -30], [0.5, 0.6], [-9, np.inf]]).T
    assert_allclose(normal.moments(a, b), truncnorm.stats(a, b), rtol=1e-6, atol=1e-9)
    assert_allclose(normal.quantile(0.0, a, b), truncnorm.median(a, b), atol=1e-9)
    low, high = normal.shortest_interval(a, b, 0.1)
    assert_allclose(truncnorm.cdf(high, a, b) - truncnorm.cdf(low, a, b), 0.9)


@pytest.mark.parametrize(
    "formula", ["y ~ x | h", "y ~ x + (x | g) + (x | h)", "y ~ x + (x | h) + (x | t)"]
)
def test_equals_rejection_sampling(formula):
    data, rng = simulate(2), np.random.default_rng(0)
    model = hierreg.ridge(formula, data)
    free = model.fit(lambda_delta=20.0, scale=1.0)
    limit = max(factor.group_params["x"].max() for factor in free.factors.values()) - 0.05
    res = model.fit(lambda_delta=20.0, scale=1.0, bounds={"x": (None, limit)})
    dense = Dense(res, data)
    precision = dense.design.T @ dense.design + np.diag(20.0 * (np.arange(len(dense.terms)) > 1))
    draws = rng.multivariate_normal(coefficients(free), np.linalg.inv(precision), 100_000)
    sums = draws @ dense.sums.T
    sums = sums[(sums[:, np.array(dense.terms) == "x"] <= limit).all(axis=1)]
    sds = sums.std(axis=0)

    tables = res.tidy(), res.tidy("group_params")
    errors, low, high = (
        np.r_[tables[0][c], tables[1][c]] for c in ("std_error", "conf_low", "conf_high")
    )
    assert_allclose(errors, sds, rtol=0.04)
    assert_allclose(((sums >= low) & (sums <= high)).mean(axis=0), 0.95, atol=0.012)
    own = res.sample_posterior(10_000, seed=0)
    groups = [each.unstack().to_numpy() for each in own.group_params.values()]
    own = np.column_stack([own.params, *groups])
    assert own[:, np.array(dense.terms) == "x"].max() <= limit
    quantiles = [np.quantile(each, [0.1, 0.5, 0.9], axis=0) / sds for each in (own, sums)]
    assert_allclose(*quantiles, atol=0.08)
    means = np.linalg.solve(dense.sums, sums.T).T @ dense.design[:5].T
    low, high = res.get_prediction(data[:5]).conf_int().to_numpy().T
    assert_allclose(((means >= low) & (means <= high)).mean(axis=0), 0.95, atol=0.012)


def test_distant_bounds_change_nothing():
    model = hierreg.ridge("y ~ x | g", simulate(1))
    free, res = model.fit(), model.fit(bounds={"x": (-50, 50)})
    for use in [
        lambda fit: [fit.llf, fit.edf, *fit.bse, fit.pvalues["Intercept"]],
        lambda fit: fit.cov_params(),
        lambda fit: fit.conf_int(),
        lambda fit: fit.group_intervals(),
        lambda fit: fit.get_prediction().conf_int(obs=True),
        lambda fit: fit.sample_posterior(5, seed=0).group_params["g"],
    ]:
        assert_allclose(use(res), use(free), atol=1e-9)
