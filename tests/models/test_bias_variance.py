"""The bias-variance decomposition against dense algebra and against refitting new responses."""

import numpy as np
import pandas as pd
import pytest

import hierreg
from tests.l1.oracle import lasso_model, stacked_design, theta_of
from tests.oracle import LAYOUTS, DenseFit, random_problem


def random_truth(rng, res, scale=0.7):
    deltas = {n: f.deltas * 0 + rng.normal(size=f.deltas.shape) for n, f in res.factors.items()}
    return {
        "params": res.params * 0 + rng.normal(size=len(res.params)),
        "deltas": deltas,
        "scale": scale,
    }


def true_theta(truth, problem):
    deltas = (truth["deltas"][name][terms].to_numpy() for name, terms in problem.varying.items())
    return np.concatenate([truth["params"][problem.exog], *(part.ravel() for part in deltas)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ridge_equals_dense_algebra(layout):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        problem = random_problem(rng, layout)
        roots = {name: rng.normal(size=(len(terms), 5)) for name, terms in problem.varying.items()}
        penalties = {name: root @ root.T for name, root in roots.items()}
        lambda_beta = np.diag(rng.choice([0, 3.0], len(problem.exog)))
        mean = rng.normal(size=len(problem.exog)) * lambda_beta.any()
        res = problem.model().fit(lambda_beta=lambda_beta, lambda_delta=penalties, prior_mean=mean)
        truth = random_truth(rng, res)
        table = hierreg.bias_variance(res, truth=truth)

        dense = DenseFit(problem, lambda_beta, penalties, mean)
        hat = dense.design @ dense.unscaled @ dense.weighted.T
        moved = true_theta(truth, problem) - dense.centre
        bias = hat @ dense.weighted @ moved - dense.design @ moved
        np.testing.assert_allclose(table["bias2"], bias**2, atol=1e-10)
        np.testing.assert_allclose(table["variance"], 0.7 * (hat**2).sum(axis=1), atol=1e-10)
        np.testing.assert_allclose(table["noise"], 0.7 / problem.w)
        np.testing.assert_allclose(table["error"], table.iloc[:, :3].sum(axis=1))


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"g": np.repeat(np.arange(5), 8), "h": np.tile(np.arange(4), 10)})
    frame["x"], frame["size"] = rng.normal(size=40), frame.g**2
    return frame.assign(y=frame.x * frame.g + frame.h + rng.normal(size=40))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + size + (x | g)", {"lambda_delta": 0}),
        ("y ~ x + size + (1 | g) + (1 | h)", {"lambda_delta": 0}),
        ("y ~ x + (x | g)", {"lambda_delta": {"Intercept": np.inf, "x": 2}}),
        ("y ~ x + size | g", {}),
    ],
)
def test_ridge_variance_at_new_points_sums_the_responses_to_each_row(panel, formula, options):
    res = hierreg.ridge(formula, panel).fit(**options)
    points = panel.iloc[::7].assign(x=2.5)
    units = (hierreg.ridge(formula, panel.assign(y=unit)) for unit in np.eye(len(panel)))
    hat = np.array([model.fit(**res.penalties).predict(points) for model in units])
    table = hierreg.bias_variance(res, points)
    np.testing.assert_allclose(table["variance"], res.scale * (hat**2).sum(axis=0), rtol=1e-8)
    bias = res.fittedvalues.to_numpy() @ hat - res.predict(points)
    np.testing.assert_allclose(table["bias2"], bias**2, atol=1e-9)


@pytest.mark.parametrize("kind", ["ridge", "lasso"])
def test_equals_refitting_simulated_rows(kind):
    rng, size = np.random.default_rng(4), 200
    problem = random_problem(rng, "one", n=40)
    problem.weights, problem.offset = "w", None
    build = lasso_model if kind == "lasso" else type(problem).model
    res = build(problem).fit(lambda_beta=2.0, lambda_delta=6.0)
    signal = stacked_design(problem) @ theta_of(res, problem)
    table = hierreg.bias_variance(res, n_simulations=size)
    errors = np.empty((size, 40))
    for row in errors:
        problem.frame = problem.frame.assign(y=rng.normal(signal, np.sqrt(res.scale / problem.w)))
        row[:] = build(problem).fit(**res.penalties).fittedvalues - signal
    # Four standard errors of the simulated means; the lasso's side is simulated too.
    margin = 4 * np.sqrt((1 + (kind == "lasso")) / size)
    centred = np.square(errors - errors.mean(axis=0)).mean(axis=1)
    assert table["variance"].mean() == pytest.approx(centred.mean(), abs=margin * centred.std())
    products = (errors * errors.mean(axis=0)).mean(axis=1)
    assert table["bias2"].mean() == pytest.approx(products.mean(), abs=2 * margin * products.std())
    assert table["bias2"].mean() > 2 * margin * products.std()


def test_unpenalised_lasso_has_the_variance_of_least_squares(panel):
    res = hierreg.lasso("y ~ x + (1 | g) + (1 | h)", panel).fit(lambda_beta=0, lambda_delta=0)
    means = hierreg.bias_variance(res, n_simulations=100).mean()
    assert means["variance"] == pytest.approx(res.scale * 9 / 40, rel=4 * np.sqrt(2 / 9 / 100))
    assert means["bias2"] < means["variance"] / 50


@pytest.mark.parametrize("build", [hierreg.ridge, hierreg.lasso])
@pytest.mark.parametrize("over", ["lambda_beta", "lambda_delta"])
def test_a_path_holds_the_means_of_single_penalties(panel, build, over):
    model, given = build("y ~ x | g", panel), {"lambda_beta": 1.0, "lambda_delta": 3.0}
    res = model.fit(**given)
    path = hierreg.bias_variance(res, over=over, lambdas=[2, 0, 50], n_simulations=10)
    assert path.index.name == over
    for value, row in path.iterrows():
        single = model.fit(**given | {over: value})
        means = hierreg.bias_variance(single, truth=res, n_simulations=10).mean()
        np.testing.assert_allclose(row[["variance", "noise"]], means[["variance", "noise"]], 1e-6)
        # Each point's squared bias is kept from falling below zero, and so is their mean.
        assert -1e-9 <= means["bias2"] - row["bias2"] <= row["variance"] / 10
    default = hierreg.bias_variance(res, over=over, n_simulations=2).sort_index()
    other = {name: value for name, value in given.items() if name != over}
    np.testing.assert_allclose(default.index, np.sort(model.path(over, **other).lambdas))


def test_simulation_is_seeded(panel):
    res = hierreg.lasso("y ~ x | g", panel).fit(lambda_beta=1, lambda_delta=3)
    first, again, other = (hierreg.bias_variance(res, n_simulations=5, seed=s) for s in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


def test_truths_and_points_are_read_by_label(panel):
    res = hierreg.ridge("y ~ x | g", panel).fit(lambda_delta=2)
    points = panel.iloc[[30, 2, 2]].assign(x=[1, np.nan, 0])
    deltas = np.zeros((5, 2))
    deltas[3, 1] = 4
    named = {"params": {"x": 2}, "deltas": pd.DataFrame({"x": [4]}, [3]), "scale": 2}
    placed = {"params": [0, 2], "deltas": deltas, "scale": 2}
    table = hierreg.bias_variance(res, points, truth=named, weights=[1, 1, 4])
    assert table.equals(hierreg.bias_variance(res, points, truth=placed, weights=[1, 1, 4]))
    assert table.index.tolist() == [30, 2, 2]
    np.testing.assert_array_equal(table["noise"], [2, np.nan, 0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": {"params": [1, 2]}}, "truth must be"),
        ({"truth": {"params": {"z": 1}, "scale": 1}}, "'z'"),
        ({"truth": {"params": [1], "scale": 1}}, "finite number"),
        ({"truth": {"params": [1, 2], "scale": -1}}, "scale"),
        ({"truth": {"params": {}, "scale": 1, "deltas": pd.DataFrame({"x": [1]}, ["3"])}}, "'3'"),
        ({"truth": {"params": {}, "scale": 1, "deltas": {"h": 0}}}, "factors"),
        ({"data": {"x": [1.0], "g": [99]}}, "has not seen"),
        ({"lambdas": [1]}, "over="),
        ({"weights": [1]}, "`data`"),
    ],
)
def test_bad_input_is_named(panel, options, message):
    res = hierreg.ridge("y ~ x | g", panel).fit(lambda_delta=2)
    with pytest.raises(hierreg.HierregError, match=message):
        hierreg.bias_variance(res, **options)


def test_a_point_without_weight_is_refused():
    frame = pd.DataFrame({"y": [1.0, 3, 2, 5], "w": [1, 1, 0, 1]})
    with pytest.raises(hierreg.DataError, match="weight 0"):
        hierreg.bias_variance(hierreg.ridge("y ~ 1", frame, weights="w").fit(), frame)
