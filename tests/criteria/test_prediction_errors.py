"""The error criteria against dense refits, and their gradients against differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hierreg.criteria.likelihood import KnownScale
from hierreg.linear.criteria import make_criterion
from hierreg.linear.driver import make_space
from hierreg.linear.folds import make_folds
from hierreg.linear.problem import Problem
from hierreg.optimize.iterate import Iterate
from hierreg.priors import PriorOptions, specify
from tests.oracle import LAYOUTS, DenseFit, random_problem

GROUPED = [layout for layout in LAYOUTS if layout != "none"]


def given_penalties(rng, problem):
    def matrix(size):
        root = rng.normal(size=(size, size + 1))
        return root @ root.T

    lambda_beta = matrix(len(problem.exog)) * rng.integers(2)
    return {
        "lambda_beta": lambda_beta,
        "lambda_delta": {f: matrix(len(names)) for f, names in problem.varying.items()},
        "prior_mean": rng.normal(size=len(problem.exog)) * lambda_beta.any(),
    }


def refit_errors(problem, penalties, folds):
    """Each fold's test errors from a dense fit in which all but its training rows weigh nothing."""
    errors = []
    for train, test in folds:
        weights = np.zeros(len(problem.w))
        weights[train] = problem.w[train]
        part = replace(problem, frame=problem.frame.assign(w=weights), weights="w")
        errors.append((problem.y - DenseFit(part, **penalties).fitted)[test])
    return errors


def refit_mean(problem, penalties, folds):
    weights = np.concatenate([problem.w[test] for _, test in folds])
    return np.mean(weights * np.concatenate(refit_errors(problem, penalties, folds)) ** 2)


def each_of(labels):
    return [(labels != label, labels == label) for label in np.unique(labels)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_leave_one_out_equals_refitting(layout):
    rng = np.random.default_rng([0, len(layout)])
    problem = random_problem(rng, layout, n=30, max_terms=2)
    penalties = given_penalties(rng, problem)
    model, dense = problem.model(), DenseFit(problem, **penalties)
    res = model.fit(**penalties)
    errors = np.concatenate(refit_errors(problem, penalties, each_of(np.arange(30))))
    assert_allclose(res.resid_loo, errors, rtol=1e-7)
    assert_allclose(res.leverage, np.diag(dense.weighted @ dense.unscaled @ dense.weighted.T))
    expected = {
        "loo": np.mean(problem.w * errors**2),
        "gcv": 30 * dense.rss / (30 - dense.edf) ** 2,
    }
    assert_allclose([res.loo, res.gcv], list(expected.values()), rtol=1e-8)
    # The search's own route to the same numbers.
    sample, solution = model.sample, res._fit.solved("").solution
    tuned = specify(sample.encoder.design, PriorOptions("auto", penalize_intercept=True))
    for method, error in expected.items():
        value = make_criterion(Problem(sample.encoder.design, sample, tuned, method)).value(
            solution
        )
        assert_allclose(value, 30 * np.log(error), atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", GROUPED)
def test_leave_one_group_out_equals_refitting(layout, seed):
    rng = np.random.default_rng([seed, len(layout)])
    problem = random_problem(rng, layout, n=[40, 60, 400][seed])
    penalties = given_penalties(rng, problem)
    folds = each_of(problem.codes(LAYOUTS[layout][0]))
    res = problem.model().fit(**penalties)
    assert_allclose(res.logo, refit_mean(problem, penalties, folds), rtol=1e-8)


@pytest.mark.parametrize("value", [0.0, 1e-9, np.inf])
def test_leaving_out_at_the_extremes_of_pooling(value):
    problem = random_problem(np.random.default_rng(5), "one", n=200)
    problem = replace(problem, exog=["Intercept", "x1", "x2"], varying={"a": ["Intercept", "x1"]})
    res = problem.model().fit(lambda_delta=value)
    # Refits through the public interface, which reach these limits by another route.
    squares = 0.0
    for train, test in each_of(problem.codes("a")):
        part = replace(problem, frame=problem.frame[train]).model().fit(lambda_delta=value)
        errors = (problem.frame.y[test] - part.predict(problem.frame[test])).to_numpy()
        squares += problem.w[test] @ errors**2
    assert_allclose(res.logo, squares / 200, rtol=1e-8)
    part = replace(problem, frame=problem.frame[1:]).model().fit(lambda_delta=value)
    error = problem.frame.y[0] - part.predict(problem.frame[:1])[0]
    assert_allclose(res.resid_loo[0], error, rtol=1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_error_over_folds_equals_refitting(layout):
    rng = np.random.default_rng(len(layout))
    problem = random_problem(rng, layout, n=60)
    penalties = given_penalties(rng, problem)
    # Folds that overlap, leave rows unused, and test on groups that they do not train on.
    a = problem.codes("a")
    folds = [(a != 0, a == 0), (np.arange(25), np.arange(30, 60)), (np.arange(20, 60), [3, 4, 5])]
    others = {key: penalties[key] for key in ("lambda_delta", "prior_mean")}
    path = problem.model().path("lambda_beta", [2.0], cv=folds, penalize_intercept=True, **others)
    penalties["lambda_beta"] = 2 * np.eye(len(problem.exog))
    assert_allclose(path.criteria["cv"], refit_mean(problem, penalties, folds), rtol=1e-8)


@pytest.mark.parametrize("method", ["gcv", "loo", "logo", "cv", "known scale"])
@pytest.mark.parametrize(
    ("layout", "seed"), [*zip([*LAYOUTS, "one", "nested"], [0, 1, 2] * 4, strict=False)]
)
def test_gradient(layout, method, seed):
    rng = np.random.default_rng([seed, len(layout), len(method)])
    if layout == "none" and method == "logo":
        layout = "one"
    problem = random_problem(rng, layout, n=120)
    sample = problem.model().sample
    lambda_beta = {name: ["auto", 0.0, 2.0][rng.integers(3)] for name in problem.exog}
    if layout == "none" or seed == 0:
        lambda_beta[problem.exog[-1]] = "auto"
    specification = specify(
        sample.encoder.design,
        PriorOptions(
            lambda_beta=lambda_beta,
            lambda_delta={f: {names[0]: 3.0} for f, names in problem.varying.items() if names[2:]},
            structure={
                f: rng.choice(["full", "full", "diagonal", "scalar"]) for f in problem.varying
            },
            prior_mean=rng.normal(size=len(problem.exog)) * any(lambda_beta.values()),
        ),
    )
    space = make_space(sample.encoder.design, sample.reduced, specification)
    criterion = KnownScale(1.7)
    if method != "known scale":
        criterion = make_criterion(
            Problem(
                sample.encoder.design, sample, specification, method, make_folds(3, sample.rows(""))
            )
        )
    theta = [rng.normal(size=(c.size, c.size)) for c in space.components]
    if seed < 2:
        theta[seed - 1][:, -1] = 0
    iterate = Iterate.of_criterion(space, criterion, theta)

    def value(step):
        return iterate.try_theta(iterate.local_coords.move(step)).value

    # On the boundary the gradient in Ψ shows only in the second derivative.
    gradient, hessian, h = iterate.gradient, iterate.hessian(exact=True), 1e-4
    for direction in rng.normal(size=(2, len(gradient))):
        up, down = value(h * direction), value(-h * direction)
        assert_allclose(
            gradient @ direction,
            (up - down) / (2 * h),
            atol=1e-5 * np.abs(gradient).max() + 100 * h**2,
        )
        assert_allclose(
            direction @ hessian @ direction,
            (up + down - 2 * iterate.value) / h**2,
            atol=1e-3 * max(1, np.abs(hessian).max()),
        )
