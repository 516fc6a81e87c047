"""Forecasts under correlated noise, against universal kriging with the whole n × n covariance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg

PANEL, N_UNITS, N_TIMES = ("unit", "t"), 30, 5


def simulate():
    rng = np.random.default_rng(0)
    unit, t = np.indices((N_UNITS + 1, N_TIMES + 3)).reshape(2, -1)
    noise = rng.normal(size=(N_UNITS + 1, N_TIMES + 3))
    for j in range(1, noise.shape[1]):
        noise[:, j] += 0.7 * noise[:, j - 1]
    x, w = rng.normal(size=len(t)), rng.uniform(0.5, 2, len(t))
    y = x + noise.ravel() + rng.normal(size=N_UNITS + 1)[unit]
    data = pd.DataFrame({"unit": unit, "t": t, "x": x, "w": w, "y": y, "arm": unit % 2})
    # Units drop out at different times, and the last one is never seen.
    return data.assign(seen=(t < N_TIMES - unit % 3) & (unit < N_UNITS)).sample(
        frac=1, random_state=0
    )


DATA = simulate()
PAST = DATA[DATA["seen"]]


def same(data, name):
    return np.equal.outer(*[data[name].to_numpy()] * 2)


def kriged(data, covariance):
    """The BLUPs of the unseen rows and the covariance of their errors."""
    seen, x = data["seen"].to_numpy(), np.c_[np.ones(len(data)), data["x"]]
    inverse, cross = np.linalg.inv(covariance[seen][:, seen]), covariance[~seen][:, seen]
    of_beta = np.linalg.inv(x[seen].T @ inverse @ x[seen])
    left = x[~seen] - cross @ inverse @ x[seen]
    weights = cross @ inverse + left @ of_beta @ x[seen].T @ inverse
    errors = covariance[~seen][:, ~seen] - cross @ inverse @ cross.T + left @ of_beta @ left.T
    return weights @ data["y"][seen], errors


def ar1(data, rho):
    return same(data, "unit") * rho ** np.abs(np.subtract.outer(*[data["t"].to_numpy()] * 2))


@pytest.mark.parametrize("factors", [[], ["unit"], ["unit", "t"]])
@pytest.mark.parametrize("weights", [None, "w"])
def test_ar1_forecasts_are_the_best_linear_predictors(factors, weights, tmp_path):
    formula = "y ~ x" + "".join(f" + (1 | {name})" for name in factors)
    model = hierreg.ridge(formula, PAST, weights, panel=PANEL, noise="ar1")
    res = model.fit(df_method="satterthwaite", **({"lambda_delta": 2.0} if factors else {}))
    sds = DATA["w"].to_numpy() ** -0.5 if weights else np.ones(len(DATA))
    covariance = np.outer(sds, sds) * ar1(DATA, res.noise_params["rho"])
    covariance = res.scale * (covariance + sum(same(DATA, name) / 2 for name in factors))
    mean, errors = kriged(DATA, covariance)
    new = DATA[~DATA["seen"]].drop(columns="y")
    res.save(tmp_path / "fit")
    for fit in res, hierreg.load(tmp_path / "fit"):
        assert_allclose(fit.predict(new), mean)
        assert_allclose(fit.get_prediction(new).se_obs ** 2, errors.diagonal())
    draws = res.simulate(3000, seed=0, data=new)
    sds = np.sqrt(errors.diagonal())
    assert_allclose(np.corrcoef(draws), errors / np.outer(sds, sds), atol=0.09)


def test_unstructured_noise_predicts_missed_visits_from_all_the_others(tmp_path):
    data = DATA[DATA["t"] < N_TIMES]
    data = data.assign(seen=data["seen"] & ((data["unit"] != 3) | (data["t"] != 1)))
    model = hierreg.ridge("y ~ x", data[data["seen"]], panel=PANEL, noise="unstructured")
    res = model.fit(df_method="satterthwaite")
    found, times = res.noise_params, range(N_TIMES)
    sds = np.sqrt([found[f"variance[{t}]"] for t in times])
    within = [[found.get(f"corr[{min(s, t)}, {max(s, t)}]", 1) for s in times] for t in times]
    within = (within * np.outer(sds, sds))[np.ix_(data["t"], data["t"])]
    mean, errors = kriged(data, same(data, "unit") * within)
    new = data[~data["seen"]]
    res.save(tmp_path / "fit")
    for fit in res, hierreg.load(tmp_path / "fit"):
        assert_allclose(fit.predict(new), mean)
        assert_allclose(fit.get_prediction(new).se_obs ** 2, errors.diagonal())
    anonymous = res.get_prediction(new[["x", "t"]])
    assert_allclose(anonymous.se_obs**2 - anonymous.se_mean**2, sds[new["t"]] ** 2)


def test_nothing_is_carried_to_fitted_rows_to_the_population_or_between_periods():
    res = hierreg.ridge("y ~ x + (1 | unit)", PAST, panel=PANEL, noise="ar1").fit()
    assert_allclose(res.predict(PAST), res.fittedvalues)
    assert_allclose(res.predict(PAST.assign(t=PAST["t"] / 4)), res.fittedvalues)
    expected = res.params["Intercept"] + res.params["x"] * DATA["x"]
    assert_allclose(res.predict(DATA, population=True), expected)
    assert_allclose(res.get_prediction(DATA, population=True).predicted_mean, expected)


def test_arrays_forecast_as_the_formula_does():
    new, panel = DATA[~DATA["seen"]], (PAST["unit"], PAST["t"])
    res = hierreg.HierarchicalRidge(PAST["y"], PAST["x"], panel=panel, noise="ar1").fit()
    expected = hierreg.ridge("y ~ 0 + x", PAST, panel=PANEL, noise="ar1").fit().predict(new)
    assert_allclose(res.predict(new["x"], panel=(new["unit"], new["t"])), expected)
