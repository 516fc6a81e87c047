"""Cross-validation, paths, results and storage of the lasso."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold

import hierreg

FORMULA = "y ~ x1 + x2 + x3 + (x1 | g)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(420, 3)), columns=["x1", "x2", "x3"])
    frame["g"], frame["h"] = np.repeat(list("abcdefghijklmnopqrstu"), 20), rng.integers(4, size=420)
    frame["w"], frame["fold"] = rng.uniform(0.5, 2, 420), np.arange(420) % 3
    signal = 1 + 2 * frame.x1 + 4 * (frame.g == "c") - 3 * frame.x1 * (frame.g == "k")
    return frame.assign(y=signal + rng.normal(size=420) / np.sqrt(frame.w))


@pytest.fixture(scope="module")
def model(data):
    return hierreg.lasso(FORMULA, data, weights="w")


@pytest.fixture(scope="module")
def res(model):
    return model.fit()


def refitted_error(formula, data, **options):
    total = 0
    for _, test in data.groupby("fold"):
        fit = hierreg.lasso(formula, data.drop(test.index), weights="w").fit(**options)
        total += test.w @ (test.y - fit.predict(test)) ** 2
    return total / len(data)


def test_auto_finds_the_groups_that_deviate(res):
    deviations = res.nonzero.query("block == 'g'")
    largest = deviations.loc[deviations.coef.abs().nlargest(2).index]
    assert largest[["group", "term"]].to_numpy().tolist() == [["c", "Intercept"], ["k", "x1"]]
    assert len(deviations) < 21
    assert res.cv_results["cv"].iloc[0] == pytest.approx(res.cv_results["cv"].min())


@pytest.mark.parametrize("sparse", ["both", "beta", "delta"])
@pytest.mark.parametrize("formula", [FORMULA, FORMULA + " + (1 | h)"])
def test_cv_error_equals_refitting(data, formula, sparse):
    res = hierreg.lasso(formula, data, weights="w").fit(sparse=sparse, cv="fold")
    expected = refitted_error(formula, data, **res.penalties)
    assert res.cv_results["cv"].iloc[0] == pytest.approx(expected, rel=1e-8)


def test_auto_is_as_good_as_a_full_grid(model):
    chosen = model.fit(cv="fold").cv_results["cv"].iloc[0]
    paths = (
        model.path(lambdas=np.geomspace(3, 300, 15), lambda_beta=b, standardize=True, cv="fold")
        for b in np.geomspace(1, 1000, 7)
    )
    assert chosen <= 1.003 * min(path.criteria["cv"].min() for path in paths)


@pytest.mark.parametrize("sparse", ["both", "beta", "delta"])
def test_auto_does_not_depend_on_units(data, model, sparse):
    scaled = data.assign(
        x1=data.x1 * 1e6, x2=data.x2 * 1e-6 + 1e-3, y=data.y * 1e3 + 1e7, w=data.w * 1e4
    )
    plain = model.fit(sparse=sparse)
    other = hierreg.lasso(FORMULA, scaled, weights="w").fit(sparse=sparse)
    np.testing.assert_allclose((other.fittedvalues - 1e7) / 1e3, plain.fittedvalues, atol=1e-7)
    assert other.n_nonzero == plain.n_nonzero


@pytest.mark.parametrize("noise", [1e-2, 1e-5])
def test_deviations_do_not_stand_in_for_beta_when_the_noise_is_faint(data, noise):
    errors = noise * np.random.default_rng(1).normal(size=len(data))
    res = hierreg.lasso(FORMULA, data.assign(y=2 * data.x1 + (data.g == "c") + errors)).fit()
    assert res.params["x1"] == pytest.approx(2, abs=noise)


@pytest.mark.parametrize("sparse", ["both", "beta", "delta"])
@pytest.mark.parametrize("group_level", [False, True])
def test_deviations_do_not_stand_in_for_beta_when_every_group_deviates(data, sparse, group_level):
    rng, codes = np.random.default_rng(5), data.g.factorize()[0]
    levels, slopes, sizes = rng.normal(size=(3, 21))[:, codes]
    x1, slopes = (sizes, 0) if group_level else (data.x1, slopes)
    frame = data.assign(x1=x1, y=levels + (3 + slopes) * x1 + rng.normal(size=420) / data.w**0.5)
    formula = "y ~ x1 + x2 + x3 + (1 | g)" if group_level else FORMULA
    res = hierreg.lasso(formula, frame, weights="w").fit(sparse=sparse, cv="fold")
    assert res.params["x1"] == pytest.approx(3, abs=0.5)
    expected = refitted_error(formula, frame, **res.penalties)
    assert res.cv_results["cv"].iloc[0] == pytest.approx(expected, rel=1e-8)


def test_auto_leaves_beta_free_beside_unpenalised_deviations(model):
    res = model.fit(lambda_delta={"x1": 0})
    assert res.params["x1"] == pytest.approx(res.group_params["x1"].mean())


def test_values_too_large_to_square_are_named(data):
    with pytest.raises(hierreg.DataError, match="'x2' lie outside"):
        hierreg.lasso(FORMULA, data.assign(x2=data.x2 * 1e200)).fit()


def test_folds_are_seeded(model, res):
    pd.testing.assert_frame_equal(model.fit().cv_results, res.cv_results)
    assert model.fit(seed=1).cv_results["cv"].iloc[0] != res.cv_results["cv"].iloc[0]


def test_folds_may_hold_out_whole_groups_of_nested_factors(data):
    res = hierreg.lasso("y ~ x1 + (1 | g/h)", data).fit(cv=GroupKFold(3))
    assert res.converged
    assert res.params["x1"] == pytest.approx(2, abs=0.4)


def test_a_constant_response_is_fitted_exactly(data):
    res = hierreg.lasso(FORMULA, data.assign(y=0.1)).fit()
    assert (res.n_nonzero, res.ssr, res.converged) == (0, 0, True)
    assert "Intercept" in res.summary().as_text()


def test_auto_gives_no_deviation_to_a_column_that_is_constant_within_groups(data):
    model = hierreg.lasso("y ~ x1 + size | g", data.assign(size=data.g.map(ord) % 5))
    res = model.fit()
    assert list(res.deltas) == ["Intercept", "x1"]
    assert "'size'" in res.notes[0]
    np.testing.assert_allclose(model.fit(**res.penalties).fittedvalues, res.fittedvalues)


def test_a_varying_predictor_far_from_zero_gets_a_note(data, res):
    far = hierreg.lasso(FORMULA, data.assign(x1=data.x1 + 2000)).fit()
    assert far.converged
    assert ["center()" in " ".join(fit.notes) for fit in (far, res)] == [True, False]


def test_ridge_block_takes_the_covariance_of_a_ridge_fit(data, model):
    ridge = hierreg.ridge(FORMULA, data, weights="w").fit()
    res = model.fit(sparse="beta", lambda_beta=1e-9, lambda_delta=ridge.penalties["lambda_delta"])
    np.testing.assert_allclose(res.deltas, ridge.deltas, atol=1e-8)
    assert res.edf == pytest.approx(ridge.edf)
    np.testing.assert_allclose(model.fit(**res.penalties).deltas, res.deltas)


@pytest.mark.parametrize(
    ("over", "other"),
    [("lambda_delta", {"lambda_beta": 5.0}), ("lambda_beta", {"lambda_delta": 20})],
)
@pytest.mark.parametrize("sparse", ["both", "beta", "delta"])
def test_path_equals_single_fits(model, over, other, sparse):
    path = model.path(over, sparse=sparse, **other)
    assert len(path.lambdas) == 50
    for value in path.lambdas[::12]:
        res, row = model.fit(sparse=sparse, **other, **{over: value}), path.criteria.loc[value]
        expected = [res.edf, res.edf_beta, res.ssr, res.gcv]
        np.testing.assert_allclose(row[["edf", "edf_beta", "ssr", "gcv"]], expected, rtol=1e-7)
        if res.unique:
            np.testing.assert_allclose(path.params.loc[value], res.params, atol=1e-8)
            np.testing.assert_allclose(path.deltas["g"].loc[value], res.deltas, atol=1e-8)


def test_default_path_starts_where_the_first_deviation_enters(model, res):
    path = model.path()
    top = path.lambdas[0]
    assert not path.deltas["g"].loc[top].any(axis=None)
    held = res.penalties | {"lambda_delta": top}
    np.testing.assert_allclose(path.params.loc[top], model.fit(**held).params)
    assert model.fit(**held | {"lambda_delta": 0.999 * top}).deltas.any(axis=None)


def test_path_keeps_the_given_order_and_cross_validates(data, model):
    path = model.path(lambdas=[10, 0, np.inf, 40], lambda_beta=2.0, cv="fold")
    assert path.lambdas.tolist() == [10, 0, np.inf, 40]
    for value, error in path.criteria["cv"].items():
        expected = refitted_error(FORMULA, data, lambda_beta=2.0, lambda_delta=value)
        assert error == pytest.approx(expected)


def test_path_moves_only_the_terms_that_are_auto(model):
    path = model.path(lambdas=[25], lambda_beta=1, lambda_delta={"Intercept": 0})
    res = model.fit(lambda_beta=1, lambda_delta={"Intercept": 0, "x1": 25})
    np.testing.assert_allclose(path.deltas["g"].loc[25], res.deltas, atol=1e-9)


def test_implied_priors(model):
    res = model.fit(lambda_beta=4.0, lambda_delta=10.0, sparse="delta")
    table = res.prior_variances
    assert table["prior"].tolist() == ["flat", *["normal"] * 3, *["laplace"] * 2]
    assert table.loc[("g", "x1"), "scale"] == pytest.approx(2 * res.scale / 10)
    assert table.loc[("g", "x1"), "variance"] == pytest.approx(8 * res.scale**2 / 100)
    assert table.loc[("beta", "x1"), "variance"] == pytest.approx(res.scale / 4)


def test_summary_lists_what_is_non_zero_and_no_tests(model):
    res = model.fit(lambda_beta=150, lambda_delta=40)
    text = res.summary().as_text()
    assert [row[0] for row in res.summary().tables[-1].rows] == ["c", "k"]
    assert "Exactly zero: 'x2', 'x3'." in text
    assert "Laplace" in text
    assert "P>|t|" not in text
    assert len(res.summary(groups="all").tables[-1].rows) == 21
    for render in ("as_latex", "as_html", "as_markdown", "as_csv"):
        assert "Laplace" in getattr(res.summary(), render)()
    assert not hasattr(res, "pvalues")
    with pytest.raises(hierreg.OptionError, match="chose the non-zero"):
        res.conf_int()


def test_predicts_and_stores_as_ridge_does(data, res, tmp_path):
    new = data.iloc[[45, 3, 7]].assign(g=["c", "new", "a"], x2=[0, 0, np.nan])
    slopes = res.params["x1"] + np.array([res.deltas.loc["c", "x1"], 0, np.nan])
    levels = res.params["Intercept"] + np.array([res.deltas.loc["c", "Intercept"], 0, 0])
    res.save(tmp_path / "fit")
    for copy in (res, hierreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        expected = levels + slopes * new.x1 + res.params["x3"] * new.x3
        np.testing.assert_allclose(copy.predict(new), expected)
        assert copy.summary().as_text() == res.summary().as_text()
        pd.testing.assert_frame_equal(copy.cv_results, res.cv_results)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ("fit", {"sparse": "all"}, "sparse must be"),
        ("fit", {"lambda_delta": np.eye(2)}, "L1 penalty"),
        ("fit", {"lambda_beta": [1, 2]}, "use `path`"),
        ("fit", {"lambda_beta": -1}, "zero or positive"),
        ("fit", {"seed": None}, "seed"),
        ("fit", {"lambda_delta": 0, "cv": "g"}, "fold 0"),
        ("path", {"lambda_delta": 1}, "there are none"),
        ("fit", {"lambda_beta": 1, "lambda_delta": 1, "cv": 3}, "there are none"),
        ("path", {"standardize": "no"}, "True or False"),
        ("path", {"over": "lambda_delta", "sparse": "beta", "lambdas": [1, 1e-40]}, "rounding"),
        ("path", {"over": "alpha"}, "over must be"),
    ],
)
def test_bad_options_are_named(model, call, options, message):
    with pytest.raises(hierreg.HierregError, match=message):
        getattr(model, call)(**options)


def test_without_groups(data):
    model = hierreg.lasso("y ~ x1 + x2 + x3", data)
    assert model.fit().summary().title == "Lasso Regression Results"
    assert model.path().criteria["n_nonzero"].iloc[[0, 1, -1]].tolist() == [0, 1, 3]
    with pytest.raises(hierreg.OptionError, match="needs groups"):
        model.fit(sparse="delta")
