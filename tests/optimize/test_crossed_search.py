"""Crossed factors with more deviations than rows, and with variances at the limit of precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import hierreg
from tests.benchmarks.crossed_problems import reordered, saturated_problem, weighted_problem


@pytest.mark.parametrize("seed", [38, 53, 57])
def test_an_optimum_without_noise_is_refused_in_any_order(seed):
    problem = saturated_problem(seed)
    for model in (problem.model(), reordered(problem).model()):
        with pytest.raises(hierreg.DataError, match=r"fit is exact.*more coefficients than rows"):
            model.fit()
    assert model.fit(lambda_delta=1).scale > 0.1
    assert hierreg.ridge("y ~ x + z + (1 | a) + (1 | b)", problem.frame).fit().scale > 0.1


@pytest.mark.parametrize("seed", [1, 22])
def test_the_search_visits_the_same_optima_in_any_order(seed):
    problem = saturated_problem(seed)
    one, other = problem.model().fit(), reordered(problem).model().fit()
    assert one.converged and other.converged
    assert_allclose(one.fittedvalues, other.fittedvalues, atol=1e-5)
    assert_allclose(sorted(one.search.optima), sorted(other.search.optima), atol=1e-3)


def stacked_llf(problem, variances):
    """REML for independent terms, from one QR of the stacked system, which keeps its digits."""
    z = [
        problem.z(factor) * np.tile(np.sqrt(own), problem.codes(factor).max() + 1)
        for factor, own in zip(problem.varying, np.split(variances, [2]), strict=True)
    ]
    rows = np.sqrt(problem.w)[:, None] * np.column_stack([*z, problem.x - [0, 2000], problem.y])
    penalty = np.eye(rows.shape[1])[:-3]
    pivots = np.abs(np.linalg.qr(np.vstack([rows, penalty]), mode="r").diagonal())
    df = len(rows) - 2
    logdet = 2 * np.log(pivots[:-1]).sum() - np.log(problem.w).sum()
    return -(logdet + df * (1 + np.log(2 * np.pi * pivots[-1] ** 2 / df))) / 2


def fit_independent(problem):
    return hierreg.ridge(problem.formula.replace("|", "||"), problem.frame, weights="w").fit()


@pytest.mark.parametrize("seed", [7, 14])
def test_unequal_weights_and_a_predictor_far_from_zero_reach_the_optimum(seed):
    problem = weighted_problem(seed)
    res = fit_independent(problem)
    # The lines pivot at the data, so the intercepts vary 2,000 times as much as the slopes.
    start = np.log([4e10, 1e4, 1e2])
    best = minimize(lambda t: -stacked_llf(problem, np.exp(t)), start, options={"eps": 1e-4}).fun
    assert res.converged
    assert_allclose(res.llf, -best, atol=1e-4)


@pytest.mark.parametrize("seed", [20, 38])
def test_an_optimum_past_the_limit_of_precision_is_announced_and_centring_reaches_it(seed):
    problem = weighted_problem(seed)
    with pytest.warns(hierreg.ConvergenceWarning):
        assert not fit_independent(problem).converged
    problem.frame["x"] -= 2000
    assert fit_independent(problem).converged


@pytest.mark.parametrize(("seed", "origin"), [(12, 2e4), (34, 2e5)])
def test_the_limit_of_precision_passes_for_neither_an_optimum_nor_an_exact_fit(seed, origin):
    problem = weighted_problem(seed)
    problem.frame["x"] += origin - 2000
    with pytest.warns(hierreg.ConvergenceWarning):
        assert not fit_independent(problem).converged
