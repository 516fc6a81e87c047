"""The stages of a fit, and what a fit keeps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg.linear import driver, fit
from hierreg.linear.criteria import make_criterion
from hierreg.linear.problem import FitOptions
from hierreg.priors import PriorOptions


def model(seed=0, formula="y ~ x | g"):
    rng = np.random.default_rng(seed)
    g, h, x = rng.integers(12, size=90), rng.integers(6, size=90), rng.normal(size=90)
    effects = rng.normal(size=(3, 12))
    y = effects[0, g] + (1 + 0.5 * effects[1, g]) * x + effects[2, h] + rng.normal(size=90)
    return hierreg.ridge(formula, pd.DataFrame({"y": y, "x": x, "g": g, "h": h}))


def test_the_stages_called_one_by_one_give_the_public_fit():
    ridge = model()
    problem = driver.make_problem(ridge.sample, FitOptions(PriorOptions(lambda_beta=2.0), "ml"))
    problem = driver.reduce_problem(problem)
    space = driver.make_space(problem.design, problem.sample.reduced, problem.specification)
    staged = driver.make_fit(problem, *driver.search_and_solve(space, make_criterion(problem)))
    res = ridge.fit(lambda_beta=2.0, method="ml")
    assert_allclose(staged.coefficients.params, res.params)
    assert_allclose([staged.scale, staged.llf], [res.scale, res.llf])


@pytest.mark.parametrize("method", ["reml", "ml", "gcv", "loo", "logo", "cv"])
def test_a_fit_keeps_the_criterion_that_its_search_minimised(method):
    res = pickle.loads(pickle.dumps(model().fit(method=method)))
    solved = res._fit.solved("A test")
    assert_allclose(solved.criterion.value(solved.solution), min(res.search.optima), atol=1e-3)


@pytest.mark.parametrize("formula", ["y ~ x | g", "y ~ x || g", "y ~ x + (x | g) + (1 | h)"])
@pytest.mark.parametrize("lambda_beta", [0.0, 50.0, "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_the_reml_scale_is_rss_over_the_residual_degrees_of_freedom(formula, lambda_beta, seed):
    res = model(seed, formula).fit(lambda_beta=lambda_beta)
    assert_allclose(res.scale, np.square(res.resid).sum() / (90 - res.edf), rtol=1e-6)


def test_edf_is_computed_once_and_only_on_use(monkeypatch):
    calls, effective_df = [], fit.effective_df
    monkeypatch.setattr(fit, "effective_df", lambda *args: calls.append(1) or effective_df(*args))
    res = model().fit()
    assert res.scale > 0
    assert not calls
    assert res.edf == pytest.approx(res.edf_beta + res.group_edf.sum())
    assert len(calls) == 1
