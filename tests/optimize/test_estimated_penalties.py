"""The search against an independent optimiser on the dense likelihood."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import hierreg
from hierreg.optimize import newton, search
from tests.benchmarks.hard_problems import problem as hard_problem
from tests.benchmarks.reml_reference import Likelihood, best_log_likelihood
from tests.benchmarks.two_optima import outlier_problem, two_slopes_problem
from tests.oracle import dense_llf, random_problem

TERMS = ["Intercept", "x1", "x2"]


def lower(values, size):
    root = np.zeros((size, size))
    root[np.tril_indices(size)] = values
    return root @ root.T


def one_given(values):
    covariance = np.diag([0, 0.25, 0])
    covariance[np.ix_([0, 2], [0, 2])] = lower(values, 2)
    return covariance


# Options, how many parameters they leave, and Ψ and β's variances from those.
CASES = {
    "full": ({}, 6, lambda t: (lower(t, 3), None)),
    "diagonal": ({"structure": "diagonal"}, 3, lambda t: (np.diag(t**2), None)),
    "scalar": ({"structure": "scalar"}, 1, lambda t: (t**2 * np.eye(3), None)),
    "one given": ({"lambda_delta": {"x1": 4}}, 3, lambda t: (one_given(t), None)),
    "classic": (
        {"lambda_beta": "auto", "structure": "scalar"},
        2,
        lambda t: (t[0] ** 2 * np.eye(3), [np.inf, t[1] ** 2, t[1] ** 2]),
    ),
    "beta by term": (
        {"lambda_beta": {"x1": "auto", "x2": 2}, "lambda_delta": 1},
        1,
        lambda t: (np.eye(3), [np.inf, t[0] ** 2, 0.5]),
    ),
}


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("case", CASES)
def test_reaches_the_dense_optimum(case, method):
    options, size, priors = CASES[case]
    problem = random_problem(np.random.default_rng(5), "one", n=60)
    problem.exog, problem.varying = TERMS, {"a": TERMS}
    res = problem.model().fit(method=method, **options)

    def llf(covariance, variances):
        return dense_llf(problem, {"a": covariance}, variances, method == "reml")

    best = minimize(lambda t: -llf(*priors(t)), np.linspace(0.5, 1, size))
    assert res.converged
    assert_allclose(res.llf, -best.fun, atol=1e-6)
    variances = res.prior_variances.variance["beta"] / res.scale
    assert_allclose(res.llf, llf(res.cov_delta / res.scale, variances), atol=1e-9)


@pytest.mark.parametrize("seed", [539, 880, 235])
def test_finds_optima_that_one_descent_misses(seed):
    frame, formula, structure = hard_problem(seed)
    res = hierreg.ridge(formula, frame).fit(structure=structure)
    columns = frame.y, frame.filter(like="x"), frame.filter(["w"]), frame.g
    reference = best_log_likelihood(Likelihood(*(c.to_numpy() for c in columns)), structure)
    assert res.converged
    assert res.llf > reference - 1e-4


@pytest.mark.parametrize("seed", [576, 57, 530, 284, 1054])
def test_finds_the_better_of_the_slopes_within_and_between_groups(seed):
    problem = two_slopes_problem(seed, n_groups=32)
    sizes = [len(terms) for terms in problem.varying.values()]
    ends = np.cumsum([size * (size + 1) // 2 for size in sizes])

    def deviance(parameters):
        covariances = map(lower, np.split(np.sinh(parameters), ends), sizes)
        return -2 * dense_llf(problem, dict(zip(problem.varying, covariances, strict=True)))

    starts = np.array([[0.01, 0.01], [4, 0.01], [0.01, 4], [4, 4]]).repeat([1, 2], axis=1)
    starts = np.unique(starts[:, : ends[-1]], axis=0)
    optima = [minimize(deviance, start, bounds=[(-8, 8)] * ends[-1]).fun for start in starts]
    assert_allclose(-2 * problem.model().fit().llf, min(optima), atol=1e-3)


@pytest.mark.parametrize(
    "problem",
    [outlier_problem(290, 24), two_slopes_problem(490, 20)],
    ids=["outliers", "long axis"],
)
def test_finds_the_better_of_two_covariances(problem):
    def deviance(parameters):
        return -2 * dense_llf(problem, {"g": lower(np.sinh(parameters), 2)})

    starts = [[0.1, 0.1, 0.1], [0.1, -0.1, 0.1], [3, 3, 0.1], [3, -3, 0.1], [5, 0, 5]]
    optima = [minimize(deviance, start, bounds=[(-9, 9)] * 3).fun for start in starts]
    assert np.ptp(optima) > 0.1
    assert_allclose(-2 * problem.model().fit().llf, min(optima), atol=1e-3)


@pytest.mark.parametrize("seed", [2466, 2490])
def test_finds_the_huge_covariance_that_fits_outlying_groups(seed):
    problem = outlier_problem(seed)
    res = problem.model().fit()
    pooled = minimize(lambda root: -dense_llf(problem, {"g": lower(root, 2)}), [0.1, 0, 0.1])
    assert res.llf > -pooled.fun + 100
    assert_allclose(res.llf, dense_llf(problem, {"g": res.cov_delta.to_numpy() / res.scale}), 1e-6)


def test_turns_a_covariance_that_one_group_makes():
    problem = outlier_problem(10495)
    res = problem.model().fit()
    relative = {name: part.cov_delta.to_numpy() / res.scale for name, part in res.factors.items()}
    assert -2 * dense_llf(problem, relative) < res.search.optima[0] - 400


def test_a_search_cut_short_does_not_claim_convergence(monkeypatch):
    monkeypatch.setattr(search, "descend", partial(newton.descend, max_steps=1))
    frame, formula, _ = hard_problem(993)
    with pytest.warns(hierreg.ConvergenceWarning):
        res = hierreg.ridge(formula, frame).fit()
    assert not res.converged
    assert "stopped short" in " ".join(res.notes)


def test_says_when_a_correlation_is_not_identified():
    problem = random_problem(np.random.default_rng(1), "one", n=200)
    frame = problem.frame.assign(g=np.arange(200) % 20)
    frame["kind"] = np.where(frame.g % 2, "odd", "even")
    frame["y"] += frame.g % 7
    res = hierreg.ridge("y ~ kind + (0 + kind | g)", frame).fit()
    assert res.converged and not res.search.identified


@pytest.mark.parametrize("given", ["a", "a:b", "a:b:c"])
def test_any_level_of_three_may_be_given(given):
    model = random_problem(np.random.default_rng(4), "deep", n=200, max_terms=1).model()
    best = model.fit()
    held = model.fit(lambda_delta={given: best.penalties["lambda_delta"][given]})
    assert_allclose([held.llf, held.edf], [best.llf, best.edf], rtol=1e-6)


def test_beta_alone_may_be_estimated_beside_crossed_factors():
    problem = random_problem(np.random.default_rng(2), "crossed", n=60, max_terms=1)
    problem.exog = TERMS[:2]
    res = problem.model().fit(lambda_beta="auto", lambda_delta=2)
    covariances = {factor: np.eye(1) / 2 for factor in problem.varying}
    best = minimize(lambda t: -dense_llf(problem, covariances, [np.inf, t[0] ** 2]), [1])
    assert_allclose(res.llf, -best.fun, atol=1e-6)


def test_a_crossed_factor_without_pooling_may_take_up_all_of_beta():
    frame = random_problem(np.random.default_rng(2), "crossed", n=60).frame
    res = hierreg.ridge("y ~ 1 + (1 | a) + (1 | b)", frame).fit(lambda_delta={"b": 0})
    dummies = hierreg.ridge("y ~ C(b) + (1 | a)", frame).fit()
    assert "Intercept" in str(res.summary())
    assert_allclose(res.fittedvalues, dummies.fittedvalues, atol=1e-6)
