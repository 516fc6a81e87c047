"""Forecasts from a lagged response, against the recursion written out by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg

PANEL, LAST, AHEAD = ("unit", "t"), 59, 6


def simulate():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 5, LAST + 1 + AHEAD))
    y = 0.1 * (y + x) + rng.normal(1, 0.1, size=(5, 1))
    y[:, :2] *= 3
    for t in range(2, y.shape[1]):
        y[:, t] += 0.5 * y[:, t - 1] + 0.2 * y[:, t - 2]
    unit, t = np.indices(y.shape).reshape(2, -1)
    data = pd.DataFrame({"unit": unit, "t": t, "x": x.ravel(), "y": y.ravel()})
    return data.assign(sales=np.exp(data["y"]), pop=2.0)


DATA = simulate()
PAST, FUTURE = DATA[DATA["t"] <= LAST], DATA.loc[DATA["t"] > LAST, ["unit", "t", "x"]]


def fit(formula, **options):
    return hierreg.ridge(formula, PAST, panel=PANEL, **options).fit()


def by_hand(params, intercepts=0.0):
    """The forecasts of y ~ lag(y) + lag(y, 2) + x, in the order of FUTURE."""
    y, x = (DATA[name].to_numpy().reshape(5, -1).copy() for name in "yx")
    for t in range(LAST + 1, y.shape[1]):
        y[:, t] = intercepts + params @ np.array([np.ones(5), y[:, t - 1], y[:, t - 2], x[:, t]])
    return y[:, LAST + 1 :].ravel()


def impulses(first, second):
    weights = [1, first]
    while len(weights) < AHEAD:
        weights.append(first * weights[-1] + second * weights[-2])
    return np.array(weights)


def test_forecasts_feed_on_each_other_in_any_order_and_after_loading(tmp_path):
    res = fit("y ~ lag(y) + lag(y, 2) + x + (1 | unit)")
    res.save(tmp_path / "fit")
    expected = by_hand(res.params.to_numpy(), res.deltas["Intercept"].to_numpy())
    for each in res, hierreg.load(tmp_path / "fit"):
        for new in FUTURE.sample(frac=1, random_state=0), FUTURE.assign(y=np.nan):
            assert_allclose(each.predict(new).sort_index(), expected)
            assert_allclose(each.get_prediction(new).predicted_mean.sort_index(), expected)
    assert_allclose(res.predict(FUTURE, population=True), by_hand(res.params.to_numpy()))


def test_errors_are_the_delta_method_plus_the_impulse_responses():
    res = fit("y ~ lag(y) + lag(y, 2) + x")
    params = res.params.to_numpy()
    gradient = (
        np.array([by_hand(params + h) - by_hand(params - h) for h in 1e-6 * np.eye(4)]) / 2e-6
    )
    of_mean = np.einsum("in,ij,jn->n", gradient, res.cov_params(), gradient)
    noise = res.scale * np.tile(np.cumsum(impulses(*params[1:3]) ** 2), 5)
    prediction = res.get_prediction(FUTURE)
    assert_allclose(prediction.se_mean**2, of_mean, rtol=1e-5)
    assert_allclose(prediction.se_obs**2, of_mean + noise, rtol=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        "np.log(sales) ~ lag(np.log(sales)) + lag(np.log(sales), 2) + x",
        "np.log(sales) ~ np.log(lag(sales)) + np.log(lag(lag(sales))) + x",
        "y ~ center(lag(y)) + lag(diff(y)) + x",
        "I(2 * y / pop) ~ lag(2 * y / pop) + lag(I(2*y/pop), 2) + x",
    ],
)
def test_other_spellings_of_the_model_give_the_same_intervals(formula):
    expected = fit("y ~ lag(y) + lag(y, 2) + x").get_prediction(FUTURE).summary_frame()
    found = fit(formula).get_prediction(FUTURE).summary_frame()
    assert_allclose(found.astype(float), expected.astype(float), rtol=1e-4)


@pytest.mark.parametrize("response", ["diff(y)", "diff(np.log(sales))", "I(1 * diff(y))"])
def test_a_differenced_response_adds_up_to_the_levels(response):
    level = "np.log(sales)" if "sales" in response else "y"
    changes = fit(f"{response} ~ lag({level}) + lag(diff({level})) + x").predict(FUTURE)
    start = PAST.loc[PAST["t"] == LAST, "y"].to_numpy().repeat(AHEAD)
    expected = fit("y ~ lag(y) + lag(y, 2) + x").predict(FUTURE)
    assert_allclose(start + changes.groupby(FUTURE["unit"]).cumsum(), expected)


def test_responses_that_the_new_rows_have_are_used():
    res = fit("y ~ lag(y) + x")
    one_step = res.params @ [1 + 0 * DATA["x"], DATA["y"].shift(), DATA["x"]]
    prediction = res.get_prediction(DATA.loc[FUTURE.index])
    assert_allclose(prediction.predicted_mean, one_step[FUTURE.index])
    assert_allclose(prediction.se_obs**2 - prediction.se_mean**2, res.scale)


def test_a_period_that_is_left_out_stops_the_forecasts():
    predicted = fit("y ~ lag(y) + x").get_prediction(FUTURE[FUTURE["t"] != LAST + 3])
    assert predicted.se_obs.notna().tolist() == [True, True, False, False, False] * 5


def test_a_new_groups_deviation_builds_up_but_those_of_new_periods_do_not():
    for factor, total in ("unit", lambda w: np.cumsum(w) ** 2), ("t", lambda w: np.cumsum(w**2)):
        model = hierreg.ridge(f"y ~ lag(y) + x + (1 | {factor})", PAST, panel=PANEL)
        res = model.fit(lambda_delta=20.0)
        weights = impulses(res.params["lag(y)"], 0)
        prediction = res.get_prediction(FUTURE, population=True)
        expected = res.scale * (np.cumsum(weights**2) + total(weights) / 20)
        found = prediction.se_obs**2 - prediction.se_mean**2
        assert_allclose(found, np.tile(expected, 5), rtol=1e-5)


def test_simulated_paths_have_the_intervals_variance_and_persist():
    res = fit("y ~ lag(y) + x + (1 | unit)")
    draws = res.simulate(4000, seed=0, data=FUTURE)
    assert_allclose(draws.std(axis=1), res.get_prediction(FUTURE).se_obs, rtol=0.06)
    assert draws.iloc[4].corr(draws.iloc[5]) == pytest.approx(res.params["lag(y)"], abs=0.06)


def test_retransformed_forecasts_count_all_the_noise_to_come():
    res = fit("np.log(sales) ~ lag(np.log(sales)) + x")
    logs = res.get_prediction(FUTURE)
    expected = (logs.se_obs**2 - 2 * logs.se_mean**2) / 2
    found = np.log(res.predict(FUTURE, retransform=True)) - logs.predicted_mean
    assert_allclose(found, expected, rtol=0.05)


def test_a_family_forecasts_one_period_only():
    res = fit("sales ~ np.log(lag(sales)) + x", family="gamma")
    first = FUTURE[FUTURE["t"] == LAST + 1]
    expected = res.params @ [np.ones(5), PAST.loc[PAST["t"] == LAST, "y"], first["x"]]
    assert_allclose(res.predict(first), np.exp(expected))
    with pytest.raises(hierreg.OptionError, match="one period at a time"):
        res.predict(FUTURE)
