"""The regressor's families, absorbed effects and noise structures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict
from statsmodels.datasets import grunfeld

import hierreg
from hierreg.integrations.sklearn import HierarchicalRidgeRegressor as Regressor

DATA = grunfeld.load_pandas().data.sample(frac=1, random_state=0)
DATA = DATA.assign(
    y=DATA["invest"].round(),
    x=np.log(DATA["value"]),
    o=np.log(DATA["capital"]) / 5,
    big=DATA["value"] > 500,
)
TRAIN, TEST = DATA[DATA["year"] < 1952], DATA[DATA["year"] >= 1952]
AR1 = {"panel": ("firm", "year"), "noise": "ar1"}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("options", "columns", "formula", "of_model", "of_fit"),
    [
        ({"groups": "firm"}, "x firm", "x | firm", {"family": "gamma"}, {"quadrature": 1}),
        ({"groups": "firm"}, "x firm o", "x | firm", {"family": "poisson", "offset": "o"}, {}),
        ({"groups": "firm", "varying": []}, "x firm", "x + (1 | firm)", {}, {"scale": 900}),
        ({}, "x o firm", "x + o", {"absorb": "firm"}, {}),
        ({}, "x firm", "x", {"absorb": "firm", "family": "poisson"}, {}),
        ({"groups": "firm", "varying": []}, "x firm year", "x + (1 | firm)", AR1, {}),
        ({"fit_intercept": False}, "x big", "0 + x", {"noise_by": "big"}, {}),
        ({"formula": "x"}, "x firm big", "x", {"absorb": "firm + big"}, {}),
        ({"formula": "x"}, "x value", "x", {"family": "poisson", "offset": "np.log(value)"}, {}),
    ],
)
def test_it_fits_and_predicts_as_the_model(options, columns, formula, of_model, of_fit, weighted):
    rows = TRAIN[TRAIN["y"] > 0]
    weights = 1.0 + np.arange(len(rows)) % 3 if weighted else None
    expected = hierreg.ridge(f"y ~ {formula}", rows, weights, **of_model).fit(**of_fit)
    regressor = clone(Regressor(**options, **of_model, **of_fit))
    regressor.fit(rows[columns.split()], rows["y"], weights)
    assert_allclose(regressor.predict(TEST[columns.split()]), expected.predict(TEST), rtol=1e-5)
    assert_allclose(regressor.coef_, expected.params.drop("Intercept", errors="ignore"), rtol=1e-5)


def test_columns_by_position_or_by_any_name():
    X, y = DATA[["x", "big", "firm", "year"]], DATA["y"]
    expected = hierreg.ridge("y ~ x + big + (x | firm)", DATA, absorb="year").fit().fittedvalues
    by_position = Regressor(2, varying=0, absorb=-1).fit(X.to_numpy(), y)
    assert_allclose(by_position.predict(X.to_numpy()), expected, atol=1e-3)
    X = X.set_axis(["log value", "class", "firm's id", "the year"], axis=1)
    by_name = Regressor("firm's id", varying="log value", absorb="the year").fit(X, y)
    assert_allclose(by_name.predict(X), expected, atol=1e-3)


def test_without_groups_poisson_is_scikit_learns():
    X, y = DATA[["x", "o"]], DATA["y"]
    theirs = PoissonRegressor(alpha=5, solver="newton-cholesky", tol=1e-12).fit(X, y)
    ours = Regressor(family="poisson", lambda_beta=5 * len(y)).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-7)


def test_a_new_absorbed_level_is_refused_with_advice_that_works():
    X, y = DATA[["x", "firm"]], DATA["y"]
    folds = list(GroupKFold(2).split(X, y, X["firm"]))
    with pytest.raises(hierreg.DataError, match="make the factor a group"):
        cross_val_predict(Regressor(absorb="firm"), X, y, cv=folds)
    assert np.isfinite(cross_val_predict(Regressor("firm", varying=[]), X, y, cv=folds)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "firm", "noise": "ar1"}, "Name the unit and the time"),
        ({"groups": "firm", "quadrature": 5}, "needs no quadrature"),
        ({"groups": "firm", "family": "poisson", "method": "reml"}, "Leave method out"),
        ({"absorb": "state"}, "absorb names 'state'"),
        ({"groups": "firm", "offset": ["x", "year"]}, "offset must name one column"),
        ({"groups": "firm", "absorb": "year", "varying": "year"}, "predictors, not 'year'"),
    ],
)
def test_no_option_is_ignored(options, message):
    with pytest.raises(hierreg.OptionError, match=message):
        Regressor(**options).fit(DATA[["x", "firm", "year"]], DATA["y"])
