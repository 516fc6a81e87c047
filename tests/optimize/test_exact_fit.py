"""With more predictors than rows, the best prior for β can leave no noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg.integrations.sklearn import HierarchicalRidgeRegressor


def wide_problem(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 100))
    return 0.2 * x @ rng.normal(size=100) + rng.normal(size=30), x, rng.normal(size=(5, 100))


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_the_fit_is_exact_and_predicts_as_the_interpolant_of_least_norm(method, tmp_path):
    y, x, new = wide_problem()
    res = hierreg.HierarchicalRidge(y, x).fit(lambda_beta="auto", method=method)
    assert res.converged and res.scale == 0 and np.isnan(res.llf) and res.pvalues.isna().all()
    assert "The fit is exact" in str(res.summary())
    assert_allclose(res.resid, 0, atol=1e-8)
    assert_allclose(res.predict(new), new @ np.linalg.pinv(x) @ y, atol=1e-7)
    res.save(tmp_path / "fit.npz")
    assert_allclose(hierreg.load(tmp_path / "fit.npz").predict(new), res.predict(new))


def test_so_is_a_fit_whose_likelihood_has_no_bound():
    # A repeated row costs no loss, so the likelihood grows for as long as σ² falls.
    y, x, new = wide_problem()
    rows = [*range(30), 0, 1]
    res = hierreg.HierarchicalRidge(y[rows], x[rows]).fit(lambda_beta="auto")
    assert res.converged and res.scale == 0
    assert_allclose(res.predict(new), new @ np.linalg.pinv(x) @ y, atol=1e-7)


def test_the_regressor_predicts_from_an_exact_fit():
    y, x, new = wide_problem(2)
    means = x.mean(axis=0)
    expected = y.mean() + (new - means) @ np.linalg.pinv(x - means, 1e-10) @ (y - y.mean())
    regressor = HierarchicalRidgeRegressor(lambda_beta="auto").fit(x, y)
    assert_allclose(regressor.predict(new), expected, atol=1e-7)
