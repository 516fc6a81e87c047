"""Profile intervals where variances are given, and where the likelihood has several optima."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hierreg
from hierreg.pls.solution import Solution
from tests.oracle import Problem, random_problem
from tests.reference.cases import fit_case, load_dataset

CUTOFF = stats.chi2.ppf(0.95, 1)


def dense_deviance(covariance, x, y, restricted=True):
    lower = np.linalg.cholesky(covariance)
    rows = np.linalg.solve(lower, np.column_stack([x, y]))
    *pivots, last = np.abs(np.linalg.qr(rows, mode="r").diagonal())
    return 2 * np.log(lower.diagonal()).sum() + 2 * restricted * np.log(pivots).sum() + last**2


def least(function, starts):
    ends = (optimize.minimize(function, start) if len(start) else None for start in starts)
    return min(function(np.zeros(0)) if end is None else end.fun for end in ends)


def assert_on_profile(bounds, known, parts, x, y, restricted=True):
    """For a covariance of `known` plus each of the `parts` times its variance."""

    def deviance(sds):
        return dense_deviance(known + np.tensordot(np.square(sds), parts, 1), x, y, restricted)

    def profile(j, variance):
        starts = product(*np.delete(guesses, j, axis=0))
        return least(lambda sds: deviance(np.insert(sds, j, np.sqrt(variance))), starts)

    guesses = np.sqrt(bounds @ [[0.99, 0.3], [0.01, 0.7]])
    best = least(deviance, product(*guesses))
    for (j, _), bound in np.ndenumerate(bounds):
        rise = profile(j, bound) - best
        assert rise < CUTOFF if bound == 0 else rise == pytest.approx(CUTOFF, abs=1e-4)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"variance_delta": {"Days": 3}}, ["estimated", 3]),
        ({"variance_delta": {"Intercept": 900}}, [900, "estimated"]),
        ({"variance_delta": 100}, [100, 100]),
        ({"variance_delta": {"Days": 3}, "lambda_delta": 1}, ["as the noise", 3]),
    ],
)
def test_given_variances_are_held_as_variances(options, kinds, method):
    data = load_dataset("lme4/sleepstudy")[:60]
    res = hierreg.ridge("Reaction ~ Days | Subject", data).fit(method=method, **options)
    x, same = np.c_[np.ones(60), data.Days], np.equal.outer(*[data.Subject.to_numpy()] * 2)
    known, parts = np.zeros((60, 60)), [np.eye(60)]
    for column, kind in zip(x.T, kinds, strict=True):
        part = same * np.outer(column, column)
        if kind == "estimated":
            parts.insert(0, part)
        elif kind == "as the noise":
            parts[-1] += part
        else:
            known += kind * part
    bounds = res.variances_conf_int().to_numpy()
    assert_on_profile(bounds, known, parts, x, data.Reaction, method == "reml")


def test_a_given_variance_of_beta_is_held_beside_crossed_factors_and_weights():
    frame = random_problem(np.random.default_rng(1), "crossed", n=40).frame
    problem = Problem(frame, ["Intercept", "x1", "x2"], {f: ["Intercept"] for f in "ab"}, "w")
    bounds = problem.model().fit(variance_beta=0.5).variances_conf_int().to_numpy()
    x, parts = problem.x, [*(z @ z.T for z in map(problem.z, "ab")), np.diag(1 / problem.w)]
    assert_on_profile(bounds, 0.5 * x[:, 1:] @ x[:, 1:].T, parts, x[:, :1], problem.y)


def test_a_given_variance_is_held_beside_a_column_that_gets_no_deviation():
    data = load_dataset("lme4/sleepstudy").assign(odd=lambda d: d.Subject.astype(int) % 2)
    implicit, explicit = (
        hierreg.ridge(f"Reaction ~ odd + Days {bar}", data).fit(variance_delta={"Days": 9})
        for bar in ("| Subject", "+ (Days | Subject)")
    )
    assert_allclose(implicit.variances_conf_int(), explicit.variances_conf_int(), rtol=1e-6)


@pytest.mark.parametrize("given", [1, 5, 8])
def test_with_a_row_per_group_the_noise_is_the_total_less_the_given_variance(given):
    y = np.random.default_rng(0).normal(0, 3, 200)
    res = hierreg.ridge("y ~ 1 | g", {"y": y, "g": range(200)}).fit(variance_delta=given)

    def excess(ratio):
        return 199 * (1 / ratio - 1 + np.log(ratio)) - CUTOFF

    totals = y.var(ddof=1) * np.array([optimize.brentq(excess, 1, end) for end in (0.5, 2)])
    assert_allclose(res.variances_conf_int(), [np.maximum(totals - given, 0)], rtol=1e-5)


def test_the_interval_spans_both_scales_that_a_prior_against_the_data_allows():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(10), 4)
    y = 10 * rng.normal(size=10)[g] + 0.155 * rng.normal(size=40)
    res = hierreg.ridge("y ~ 1 | g", {"y": y, "g": g}).fit(variance_delta=2)
    scales, between = np.geomspace(1e-4, 300, 1000), 2 * np.equal.outer(g, g)
    curve = np.array([dense_deviance(s * np.eye(40) + between, np.ones(40), y) for s in scales])
    within = curve < curve.min() + CUTOFF
    assert np.count_nonzero(np.diff(within)) == 4
    assert_allclose(res.variances_conf_int(), [scales[within][[0, -1]]], rtol=0.02)


def test_the_intervals_span_two_optima_that_are_about_as_likely():
    """The slope between groups is 0, and that within them is not."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(15), 4)
    within = rng.normal(size=60)
    x, y = within + 10 * rng.normal(size=15)[g], 2.4 * within + rng.normal(size=60)
    res = hierreg.ridge("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}).fit()
    assert 0.01 < np.ptp(res.search.optima) < CUTOFF
    bounds = res.variances_conf_int().to_numpy()
    assert_on_profile(bounds, 0, [np.equal.outer(g, g), np.eye(60)], np.c_[np.ones(60), x], y)
    assert bounds[0, 0] == 0
    assert bounds[0, 1] > 100


def test_a_bound_is_on_the_lowest_branch_of_the_profile():
    """Here the likelihood has one optimum, but two once σ² is held at its upper bound."""
    problem = random_problem(np.random.default_rng(93), "one", max_terms=2)
    res, z = problem.model().fit(method="ml"), problem.z("a")
    assert np.ptp(res.search.optima) < 1e-4
    noise = np.diag(res.variances_conf_int().loc["noise", "scale"][1] / problem.w)

    def deviance(entries):
        spread = z @ np.kron(np.eye(z.shape[1] // 2), [[entries[0], 0], entries[1:]])
        return dense_deviance(noise + spread @ spread.T, problem.x, problem.y, restricted=False)

    lowest = least(deviance, np.random.default_rng(0).normal(size=(6, 3)))
    rise = lowest + len(z) * np.log(2 * np.pi) + 2 * res.llf
    assert rise == pytest.approx(CUTOFF, abs=1e-4)


def test_a_bound_takes_about_ten_solves(monkeypatch):
    res, solves, solve = fit_case("sleepstudy"), [], Solution.__init__
    monkeypatch.setattr(Solution, "__init__", lambda *given: solves.append(solve(*given)))
    n_bounds = res.variances_conf_int().size
    assert 0 < len(solves) < 10 * n_bounds


def test_collinear_terms_are_refused():
    data = load_dataset("lme4/sleepstudy").assign(twice=lambda d: 2 * d.Days)
    res = hierreg.ridge("Reaction ~ Days + (Days + twice | Subject)", data).fit()
    with pytest.raises(hierreg.OptionError, match="collinear"):
        res.variances_conf_int()
