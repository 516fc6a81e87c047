"""The lasso against its optimality conditions and scikit-learn."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import hierreg
from hierreg.l1 import solver
from tests.l1.oracle import DenseLasso, lasso_model, stacked_design, theta_of
from tests.oracle import LAYOUTS, DenseFit, random_problem

GROUPED = [layout for layout in LAYOUTS if layout != "none"]


def fit(problem, lambda_beta, lambda_delta, **options):
    delta = {"lambda_delta": lambda_delta} if problem.varying else {}
    return lasso_model(problem).fit(lambda_beta=lambda_beta, **delta, **options)


@pytest.mark.parametrize(
    ("layout", "sparse"),
    [("none", "both"), *((name, s) for name in GROUPED for s in ("both", "beta", "delta"))],
)
def test_optimality_conditions_and_degrees_of_freedom(layout, sparse):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        problem = random_problem(rng, layout)
        lambdas, mean = 10 ** rng.uniform(-3, 2, 2), rng.normal(size=len(problem.exog))
        mean *= np.not_equal(problem.exog, "Intercept")
        prior_mean = dict(zip(problem.exog, mean, strict=True))
        res = fit(problem, *lambdas, sparse=sparse, prior_mean=prior_mean)
        dense, theta = DenseLasso(problem, *lambdas, sparse, mean), theta_of(res, problem)
        assert res.converged
        assert dense.violation(theta) < 1e-9
        assert res.objective == pytest.approx(dense.loss(theta), rel=1e-9)
        assert 0 <= res.duality_gap <= 1e-9 * res.objective
        assert res.edf == pytest.approx(dense.edf(theta), abs=1e-6)
        assert res.ssr == pytest.approx(problem.w @ res.resid**2, rel=1e-7)
        penalised = dense.l1 & (dense.lambdas > 0)
        assert res.n_nonzero == len(res.nonzero) == (theta != dense.centre)[penalised].sum()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_equals_scikit_learn_on_the_stacked_design(layout):
    problem = random_problem(np.random.default_rng(3), layout, n=120)
    res = fit(problem, 9.0, 9.0, penalize_intercept=True)
    dense = DenseLasso(problem, 9.0, 9.0)
    dense.lambdas[:] = 9.0
    peer = Lasso(alpha=9.0 / (2 * 120), fit_intercept=False, tol=1e-13, max_iter=200_000)
    expected, theta = peer.fit(dense.design, dense.response).coef_, theta_of(res, problem)
    np.testing.assert_allclose(dense.design @ theta, dense.design @ expected, atol=1e-7)
    assert res.objective == pytest.approx(dense.loss(expected), rel=1e-11)
    if res.unique:
        np.testing.assert_allclose(theta, expected, atol=1e-7)
        np.testing.assert_array_equal(theta == 0, expected == 0)


AWKWARD = {
    "year": lambda f: f.assign(x1=f.x1 + 2000),
    "epoch": lambda f: f.assign(x1=1.7e9 + 1e4 * f.x1),
    "units": lambda f: f.assign(x2=f.x2 * 1e6, x3=f.x3 * 1e-6),
    "collinear": lambda f: f.assign(x2=2 * f.x1, x3=f.x1),
}


@pytest.mark.parametrize("change", AWKWARD)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_awkward_predictors_converge(layout, change):
    for seed in (2, 8, 13):
        rng = np.random.default_rng(seed)
        problem = random_problem(rng, layout)
        problem.frame = AWKWARD[change](problem.frame)
        lambdas = 10 ** rng.uniform(-3, 2, 2)
        res = fit(problem, *lambdas)
        assert res.converged
        assert DenseLasso(problem, *lambdas).violation(theta_of(res, problem)) < 1e-7


@pytest.mark.parametrize(
    ("layout", "seed"), [("nested", 10), ("three crossed", 108), ("three crossed", 198)]
)
def test_degrees_of_freedom_far_from_zero_equal_the_exact_rank(layout, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, layout)
    problem.frame = AWKWARD["epoch"](problem.frame)
    res = fit(problem, *10 ** rng.uniform(-3, 2, 2))
    used = stacked_design(problem)[:, theta_of(res, problem) != 0]
    columns, rank = [np.array([Fraction(value) for value in column]) for column in used.T], 0
    while columns:
        if (pivot := columns.pop()).any():
            j, rank = pivot.nonzero()[0][0], rank + 1
            columns = [column - column[j] / pivot[j] * pivot for column in columns]
    assert res.edf == rank < used.shape[1]


def full_problem(layout, n=200):
    problem = random_problem(np.random.default_rng(5), layout, n=n)
    problem.exog = ["Intercept", "x1", "x2"]
    problem.varying = {name: ["Intercept", "x1"] for name in problem.varying}
    return problem


def test_level_of_the_response_and_size_of_the_weights_do_not_matter():
    problem = full_problem("one")
    problem.weights = "w"
    plain = fit(problem, 3.0, 8.0)
    problem.frame = problem.frame.assign(y=problem.frame.y + 1e8, w=problem.frame.w * 1e8)
    moved = fit(problem, 3e8, 8e8)
    np.testing.assert_allclose(moved.fittedvalues - 1e8, plain.fittedvalues, atol=1e-6)
    assert moved.edf == plain.edf


@pytest.mark.parametrize("layout", ["one", "crossed"])
@pytest.mark.parametrize("sparse", ["both", "beta", "delta"])
def test_zero_penalties_give_least_squares_with_centred_deviations(layout, sparse):
    problem = full_problem(layout)
    res = fit(problem, 0, 0, sparse=sparse)
    dense = DenseFit(problem, np.zeros((3, 3)), dict.fromkeys(problem.varying, np.zeros((2, 2))))
    assert res.ssr == pytest.approx(dense.rss)
    assert (res.edf, res.edf_beta) == pytest.approx((dense.edf, 3))
    assert res.unique
    for factor in res.factors.values():
        np.testing.assert_allclose(factor.deltas.sum(), 0, atol=1e-9)


def test_free_group_intercepts_beside_sparse_slopes():
    problem = full_problem("one")
    res = fit(problem, 2.0, {"Intercept": 0, "x1": 30.0})
    dense = DenseLasso(problem, 2.0, 30.0)
    dense.lambdas[3::2] = 0
    assert dense.violation(theta_of(res, problem)) < 1e-9
    assert res.deltas["Intercept"].sum() == pytest.approx(0, abs=1e-9)


def test_infinite_penalties_leave_the_weighted_mean():
    problem = full_problem("mixed")
    res = fit(problem, np.inf, np.inf)
    assert res.params.tolist() == pytest.approx([np.average(problem.y, weights=problem.w), 0, 0])
    assert (res.n_nonzero, res.edf) == (0, 1)


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 80)), rng.normal(size=20)
    res = hierreg.HierarchicalLasso(y, x).fit(lambda_beta=0.1)
    peer = Lasso(alpha=0.1 / 40, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(x, y)
    np.testing.assert_allclose(res.params, peer.coef_, atol=1e-8)
    assert res.edf == np.count_nonzero(peer.coef_)


@pytest.mark.parametrize(("means", "unique"), [([0, 1, 7], True), ([0, 1, 5, 7], False)])
def test_a_small_penalty_makes_beta_a_median(means, unique):
    data = {"y": np.repeat(means, 2) + np.tile([-1.0, 1], len(means)), "g": np.repeat(means, 2)}
    res = hierreg.lasso("y ~ 1 | g", data).fit(lambda_delta=1e-3)
    assert 1 - 1e-3 <= res.params.iloc[0] <= (1 if unique else 5) + 1e-3
    assert res.unique is unique
    assert any("median" in note for note in res.notes) is not unique


def test_a_solver_cut_short_warns_and_its_gap_bounds_the_excess(monkeypatch):
    problem = full_problem("nested")
    best = fit(problem, 1.0, 1.0)
    monkeypatch.setattr(solver, "_MAX_ACTIVE_SET_STEPS", 2)
    monkeypatch.setattr(solver, "_MAX_INTERIOR_STEPS", 0)
    with pytest.warns(hierreg.ConvergenceWarning, match="duality gap"):
        short = fit(problem, 1.0, 1.0)
    assert not short.converged
    assert 0 < short.objective - best.objective <= short.duality_gap


@pytest.mark.parametrize("bars", ["({0} | a)", "({0} | a) + (x8 + x2 | a:b)"])
def test_many_varying_terms_in_any_order(bars):
    rng = np.random.default_rng(0)
    names = [f"x{j}" for j in range(9)]
    frame = pd.DataFrame(rng.normal(size=(150, 10)), columns=[*names, "y"])
    frame["a"], frame["b"] = rng.integers(5, size=150), rng.integers(2, size=150)
    formula = "y ~ x0 + " + bars.format(" + ".join(rng.permutation(names)))
    res = hierreg.lasso(formula, frame).fit(lambda_beta=0, lambda_delta=2)
    columns = frame[names].assign(Intercept=1.0).mul(2 * res.resid, axis=0)
    for name, factor in res.factors.items():
        pull = columns.groupby([frame[key] for key in name.split(":")]).sum()[factor.terms]
        pull, signs = pull.to_numpy(), np.sign(factor.deltas.to_numpy())
        np.testing.assert_allclose(pull[signs != 0], 2 * signs[signs != 0], rtol=1e-7)
        assert np.abs(pull).max() < 2 + 1e-7


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_an_l1_penalty_scales_with_the_response(unit):
    problem = full_problem("nested")
    plain = fit(problem, 3.0, 8.0)
    problem.frame = problem.frame.assign(y=problem.frame.y * unit)
    scaled = fit(problem, 3 * unit, 8 * unit)
    np.testing.assert_allclose(scaled.fittedvalues / unit, plain.fittedvalues, atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_a_penalty_near_overflow_acts_as_an_infinite_one():
    problem = full_problem("one")
    huge, infinite = (fit(problem, np.inf, {"Intercept": 1, "x1": v}) for v in (1e307, np.inf))
    pd.testing.assert_frame_equal(huge.deltas, infinite.deltas)


def test_nested_and_short_groups_need_no_interior_point_steps(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1500), "g": rng.integers(300, size=1500)})
    levels, slopes = rng.normal(size=(2, 300))[:, frame.g]
    frame = frame.assign(h=frame.g // 5, y=levels + slopes * frame.x + rng.normal(size=1500))
    monkeypatch.setattr(solver, "_MAX_INTERIOR_STEPS", 0)
    for formula in ("y ~ x | g", "y ~ x + (1 | h/g)"):
        assert hierreg.lasso(formula, frame).fit(lambda_beta=0, lambda_delta=0.7).converged
