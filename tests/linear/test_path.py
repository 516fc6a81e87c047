"""The ridge penalty path."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg.linear import sample
from tests.oracle import DenseFit, dense_llf, random_problem
from tests.reference.cases import load_dataset


@pytest.fixture(scope="module")
def sleep():
    return hierreg.ridge("Reaction ~ Days | Subject", load_dataset("lme4/sleepstudy"))


@pytest.mark.parametrize("layout", ["one", "nested", "crossed"])
def test_each_step_is_the_dense_fit(layout):
    problem = random_problem(np.random.default_rng(len(layout)), layout)
    path = problem.model().path(lambdas=[30, 0.5, 4])
    assert path.over == "lambda_delta" and path.lambdas.tolist() == [30, 0.5, 4]
    n, p = problem.x.shape
    for value, row in path.criteria.iterrows():
        penalties = {f: value * np.eye(len(names)) for f, names in problem.varying.items()}
        dense = DenseFit(problem, np.zeros((p, p)), penalties)
        assert_allclose(path.params.loc[value], dense.beta)
        for factor, places in dense.places.items():
            assert_allclose(path.deltas[factor].xs(value), dense.coefs[places], atol=1e-10)
        relative = {factor: np.linalg.inv(penalty) for factor, penalty in penalties.items()}
        expected = {
            "edf": dense.edf,
            "edf_beta": p,
            "edf_delta": dense.edf - p,
            "reml": -2 * dense_llf(problem, relative),
            "ml": -2 * dense_llf(problem, relative, restricted=False),
            "gcv": n * dense.rss / (n - dense.edf) ** 2,
        }
        assert_allclose(row[list(expected)], list(expected.values()))
    assert ("logo" in path.criteria) == (layout != "crossed")


def test_the_other_penalty_is_estimated_at_each_step_or_held(sleep):
    held = {"lambda_delta": sleep.fit().penalties["lambda_delta"]}
    for options in ({}, held):
        path = sleep.path("lambda_beta", [100, 3000], prior_mean={"Days": 5}, **options)
        res = sleep.fit(lambda_beta=3000, prior_mean={"Days": 5}, **options)
        assert_allclose(path.params.loc[3000], res.params)
        assert_allclose(path.criteria.loc[3000, ["loo", "logo"]], [res.loo, res.logo])


def test_with_many_terms_groups_are_left_out_only_on_request():
    frame = random_problem(np.random.default_rng(0), n=400).frame.assign(k=np.arange(400) % 31)
    model = hierreg.ridge("y ~ C(k) + (1 | a)", frame)
    assert "logo" not in model.path(lambdas=[2]).criteria
    asked = model.path(lambdas=[2], criteria="logo").criteria
    errors = []
    for _, held in frame.groupby("a"):
        others = hierreg.ridge(model.formula, frame.drop(held.index)).fit(lambda_delta=2)
        errors.append(held.y - others.predict(held))
    assert_allclose(asked["logo"], np.square(np.concatenate(errors)).mean())


def test_only_the_auto_terms_follow_the_path(sleep):
    path = sleep.path(lambdas=[7], lambda_delta={"Intercept": 1})
    res = sleep.fit(lambda_delta={"Intercept": 1, "Days": 7})
    assert_allclose(path.deltas["Subject"].loc[7], res.deltas)
    assert path.deltas["Subject"].index.names == ["lambda_delta", "Subject"]


def test_the_ends_are_no_pooling_and_complete_pooling(sleep):
    criteria = sleep.path(lambdas=[0, np.inf]).criteria
    assert_allclose(criteria["edf"], [36, 2])
    assert criteria.isna().sum().loc[lambda counts: counts > 0].to_dict() == {"reml": 1, "ml": 1}


@pytest.mark.parametrize("units", [1e-4, 1, 1e4])
@pytest.mark.parametrize("over", ["lambda_beta", "lambda_delta"])
def test_the_default_range_covers_the_shrinkage(over, units, monkeypatch):
    problem = random_problem(np.random.default_rng(0), "one", n=200)
    names, frame = ["Intercept", "x1", "x2"], problem.frame.assign(x1=problem.frame.x1 * units)
    model = replace(problem, frame=frame, exog=names, varying={"a": names[:2]}).model()
    calls, reduce_rows = [], sample.reduce_rows
    monkeypatch.setattr(sample, "reduce_rows", lambda *a: calls.append(a) or reduce_rows(*a))
    held = {"lambda_delta": np.inf} if over == "lambda_beta" else {}
    edf = model.path(over, criteria=[], **held).criteria["edf"].to_numpy()
    most, least = (model.fit(**{over: value}, **held).edf for value in (0, np.inf))
    assert len(calls) == 1 and len(edf) == 50 and np.all(np.diff(edf) < 0)
    assert_allclose(edf[[0, -1]], [most, least], atol=0.02 * (most - least))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "delta"}, "over must be"),
        ({"lambdas": [1, -1]}, "zero or positive"),
        ({"lambdas": 20}, "list of numbers"),
        ({"lambdas": [1, 1]}, "twice"),
        ({"lambda_delta": 3}, "there are none"),
        ({"criteria": ["aic"]}, "criteria must be one of"),
        ({"criteria": "cv"}, "needs folds"),
    ],
)
def test_bad_paths(sleep, options, message):
    with pytest.raises(hierreg.HierregError, match=message):
        sleep.path(**options)


def test_without_groups_the_path_is_over_lambda_beta():
    model = hierreg.ridge("Reaction ~ Days", load_dataset("lme4/sleepstudy"))
    path = model.path(lambdas=[300], criteria=np.array(["gcv"]))
    assert path.over == "lambda_beta"
    assert path.criteria["gcv"].item() == pytest.approx(model.fit(lambda_beta=300).gcv)
