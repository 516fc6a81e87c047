"""Penalties chosen by prediction error: against mgcv, scikit-learn and a derivative-free search."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import hierreg
from hierreg.linear import criteria
from hierreg.linear.driver import fit_problem
from hierreg.linear.problem import Problem
from hierreg.linear.sample import cells_only
from hierreg.optimize.iterate import Iterate
from hierreg.priors import PriorOptions, specify
from tests.reference.cases import load_dataset

MGCV = json.loads((Path(__file__).parents[1] / "reference" / "mgcv.json").read_text())


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    g = rng.permutation(np.repeat(np.arange(20), rng.integers(1, 14, 20)))
    x, e = rng.normal(size=(2, len(g)))
    u = rng.normal(size=(2, 20))[:, g]
    return pd.DataFrame({"y": u[0] + (0.5 + 0.6 * u[1]) * x + e, "x": x, "g": g})


@pytest.fixture(scope="module")
def sleep():
    return hierreg.ridge("Reaction ~ Days | Subject", load_dataset("lme4/sleepstudy"))


@pytest.mark.parametrize("name", MGCV)
def test_gcv_and_its_optimum_agree_with_mgcv(name):
    case = MGCV[name]
    data = load_dataset(case["dataset"])
    model = hierreg.ridge(case["formula"], data, weights=case.get("weights"))
    res = model.fit(method="gcv", **case["options"])
    lambdas = res.prior_variances["lambda"]
    assert_allclose(lambdas[lambdas > 0].round(10).unique(), case["lambdas"], rtol=1e-4)
    assert_allclose(res.gcv, case["gcv"], rtol=1e-10)
    assert_allclose([res.edf, res.scale], [case["edf"], case["scale"]], rtol=1e-6)
    assert_allclose(res.params[: len(case["flat_params"])], case["flat_params"], rtol=1e-6)
    assert res.converged and res.search.identified and res.method == "gcv"


@pytest.mark.parametrize(("n", "p", "weighted"), [(60, 8, False), (60, 8, True), (30, 36, False)])
def test_without_groups_loo_agrees_with_ridge_cv(n, p, weighted):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n, p))
    y, weights = x[:, :8].sum(axis=1) + 2 * rng.normal(size=n), rng.lognormal(size=n) ** weighted
    model = hierreg.HierarchicalRidge(y, np.c_[np.ones(n), x], weights=weights)
    res = model.fit(lambda_beta="auto", method="loo")
    chosen = res.prior_variances["lambda"].iloc[1]
    alphas = chosen * np.r_[np.geomspace(1e-3, 1e3, 12), 0.999, 1, 1.001]
    peer = RidgeCV(alphas, store_cv_results=True).fit(x, y, sample_weight=weights)
    assert peer.alpha_ == chosen
    assert_allclose(res.loo, -peer.best_score_, rtol=1e-9)
    assert_allclose(res.params, np.r_[peer.intercept_, peer.coef_], rtol=1e-8)
    path = model.path("lambda_beta", alphas, criteria="loo")
    assert_allclose(path.criteria["loo"], peer.cv_results_.mean(axis=0), rtol=1e-7)


@pytest.mark.parametrize("method", ["gcv", "loo", "logo"])
def test_no_value_of_the_penalty_does_better(frame, method):
    model = hierreg.ridge("y ~ x | g", frame)
    res = model.fit(method=method, structure="scalar")
    errors = [getattr(model.fit(lambda_delta=v), method) for v in np.geomspace(1e-3, 1e4, 22)]
    assert getattr(res, method) <= min(errors) * (1 + 1e-6)
    assert res.converged


@pytest.mark.parametrize("method", ["gcv", "loo"])
def test_richer_structures_do_better_and_full_ignores_units(frame, method):
    model = hierreg.ridge("y ~ x | g", frame)
    fits = [model.fit(method=method, structure=s) for s in ("scalar", "diagonal", "full")]
    assert np.all(np.diff([getattr(res, method) for res in fits]) < 0)
    moved = frame.assign(x=1e6 * frame.x + 1e10, y=frame.y + 1e7)
    other = hierreg.ridge("y ~ x | g", moved).fit(method=method)
    assert_allclose(other.resid, fits[-1].resid, atol=1e-6)


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), GroupKFold(3)])
def test_folds_choose_what_refitting_would(frame, splitter):
    groups = frame.g if isinstance(splitter, GroupKFold) else None
    folds = [(frame.iloc[a], frame.iloc[b]) for a, b in splitter.split(frame, groups=groups)]
    models = [(hierreg.ridge("y ~ x | g", train), test) for train, test in folds]

    def error(log_lambda):
        options = {"lambda_beta": 2.0, "lambda_delta": {"Intercept": np.exp(log_lambda), "x": 3}}
        return sum(((t.y - m.fit(**options).predict(t)) ** 2).sum() for m, t in models)

    best = minimize_scalar(error, bounds=(-5, 25), method="bounded")
    res = hierreg.ridge("y ~ x | g", frame).fit(lambda_beta=2.0, lambda_delta={"x": 3}, cv=splitter)
    assert_allclose(error(np.log(res.prior_variances["lambda"].iloc[2])), best.fun, rtol=1e-8)
    assert res.method == "cv"


def test_holding_out_each_group_as_a_fold_is_logo(frame):
    path = hierreg.ridge("y ~ x | g", frame).path(lambdas=[0.5, np.inf], cv="g")
    assert_allclose(path.criteria["cv"], path.criteria["logo"], rtol=1e-10)


def test_gcv_needs_only_the_reduced_rows(sleep):
    design = sleep.sample.encoder.design
    cells = cells_only(sleep.sample.encoder, sleep.sample.reduced)
    fit = fit_problem(Problem(design, cells, specify(design, PriorOptions()), "gcv"))
    # In a balanced design with a full covariance, GCV and REML have the same optimum.
    assert_allclose(fit.edf_parts.total, sleep.fit().edf, rtol=1e-6)
    with pytest.raises(hierreg.OptionError, match="needs the"):
        fit_problem(Problem(design, cells, specify(design, PriorOptions()), "loo"))


def test_where_logo_is_flat_reml_decides_and_the_notes_say_so(sleep):
    res = sleep.fit(method="logo")
    assert_allclose(res.cov_delta, sleep.fit().cov_delta, rtol=1e-3)
    assert res.converged and not res.search.identified
    assert "no minimum" in " ".join(res.notes) and "new groups" in " ".join(res.notes)
    assert pickle.loads(pickle.dumps(res)).logo == res.logo


@pytest.mark.parametrize("method", ["gcv", "loo", "cv"])
def test_an_optimum_at_complete_pooling_is_a_singular_fit(method):
    res = hierreg.ridge("Yield ~ 1 | Batch", load_dataset("lme4/Dyestuff2")).fit(method=method)
    assert res.singular and res.converged and res.edf_delta == 0


def test_an_optimum_at_no_penalty_is_reached_and_flagged():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 60))
    y = x @ rng.normal(size=60)
    res = hierreg.HierarchicalRidge(y, np.c_[np.ones(30), x]).fit(lambda_beta="auto", method="loo")
    peer = RidgeCV(np.geomspace(1e-4, 1e3, 8)).fit(x, y)
    assert peer.alpha_ == 1e-4
    assert_allclose(res.params[1:], peer.coef_, atol=1e-4)
    assert res.converged and not res.search.identified
    assert "passes through every row" in " ".join(res.notes)


def test_what_cannot_be_predicted_is_named(frame):
    data = frame.assign(once=frame.index == 4).set_axis(frame.index + 100)
    model = hierreg.ridge("y ~ x + once + (1 | g)", data)
    for options, message in [
        ({"method": "loo"}, "rows 104 "),
        ({"method": "logo"}, f"groups of 'g' {frame.g[4]} "),
        ({"cv": 3}, r"fold \d of cv.*once"),
    ]:
        with pytest.raises(hierreg.DataError, match=message):
            model.fit(**options)
    res = model.fit(method="gcv")
    assert res.resid_loo.index[res.resid_loo.isna()].tolist() == [104]
    assert np.isnan(res.loo) and np.isnan(res.logo)


def test_dropped_rows_and_constant_columns_do_not_count(frame):
    data = frame.assign(w=(frame.index != 2) * 1.0, x=frame.x.mask(frame.index == 5), k=frame.g % 2)
    clean = hierreg.ridge("y ~ x + k + (x || g)", data.drop([2, 5]))
    model = hierreg.ridge("y ~ x + k || g", data, weights="w")
    for options in ({"method": "loo"}, {"cv": pd.Series(frame.index % 2)}):
        res, expected = model.fit(**options), clean.fit(**options)
        pd.testing.assert_series_equal(res.resid_loo, expected.resid_loo, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "aic"}, "must be one of"),
        ({"method": "gcv", "cv": 3}, "only one"),
        ({"method": "reml", "cv": 3}, "only one"),
        ({"cv": 1, "cov_type": "HC9"}, "cov_type must be"),
        ({"lambda_delta": 1, "cv": 3}, "there are none"),
    ],
)
def test_options_that_contradict(sleep, options, message):
    with pytest.raises(hierreg.OptionError, match=message):
        sleep.fit(**options)


def test_logo_needs_groups_within_its_limits(frame, monkeypatch):
    pooled = hierreg.ridge("y ~ x", frame)
    with pytest.raises(hierreg.OptionError, match="no groups"):
        pooled.fit(lambda_beta="auto", method="logo")
    assert not hasattr(pooled.fit(), "logo")
    monkeypatch.setattr(criteria, "MAX_CROSSED_GROUP_ROWS", 3)
    with pytest.raises(hierreg.LimitError, match="cv='g'"):
        hierreg.ridge("y ~ x + (1 | g) + (1 | h)", frame.assign(h=frame.x > 0)).fit(method="logo")


def test_a_steep_minimum_is_found_without_differences(monkeypatch):
    rng = np.random.default_rng(0)
    groups = rng.integers(1000, size=5000)
    frame = pd.DataFrame({"g": groups, "y": rng.normal(size=1000)[groups] + rng.normal(size=5000)})
    model = hierreg.ridge("y ~ 1 | g", frame)
    monkeypatch.delattr(Iterate, "_differences")
    res = model.fit(method="loo")
    chosen = res.prior_variances.loc[("g", "Intercept"), "lambda"]
    assert res.search.identified
    assert all(model.fit(lambda_delta=chosen * step).loo > res.loo for step in (0.999, 1.001))


def test_folds_ignore_units_and_origins(frame):
    plain, moved = (
        hierreg.ridge("y ~ x | g", frame.assign(x=x)).fit(cv=3)
        for x in (frame.x, 1.7e15 + 1e12 * frame.x)
    )
    assert moved.edf == pytest.approx(plain.edf, rel=1e-5)


def test_converges_where_the_approximate_hessian_is_misleading():
    frame = load_dataset("plm/Gasoline").sample(frac=1, random_state=0)
    frame = frame.sort_values("country", kind="stable")[np.arange(len(frame)) % 5 != 2]
    model = hierreg.ridge("lgaspcar ~ lincomep + lrpmg + lcarpcap | country", frame)
    res = model.fit(method="loo")
    assert res.converged
    for factor in (0.9, 1.1):
        assert res.loo < model.fit(variance_delta=factor * res.cov_delta).loo
