"""Features in pairs: each call works or is refused, and no row order or file changes a number."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg


def make_data(n_units=12, n_times=7):
    rng = np.random.default_rng(0)
    unit, n = np.arange(n_units).repeat(n_times), n_units * n_times
    data = pd.DataFrame({"g": unit, "t": np.tile(np.arange(n_times), n_units), "arm": unit % 2})
    data = data.assign(x=rng.normal(size=n), z=rng.normal(size=n), w=rng.uniform(0.5, 2, n))
    data = data.assign(a=rng.choice(list("uvw"), n), k=rng.integers(4, size=n))
    levels, slopes = rng.normal(size=(2, n_units))[:, unit]
    data["y"] = 2 + levels + (0.5 + 0.6 * slopes) * data["x"] + rng.normal(size=n)
    return data.assign(count=rng.poisson(np.exp(data["y"] / 3))).drop(index=[3, 20, 41])


DATA, PANEL = make_data(), ("g", "t")
NEW = DATA[DATA["t"] == 6].head(3).assign(t=7)
OF_MODEL = {
    "weights": {"weights": "w"},
    "ar1": {"noise": "ar1"},
    "noise_by": {"noise_by": "arm"},
    "absorb": {"absorb": "k"},
    "poisson": {"family": "poisson"},
}
OF_FIT = {
    "scale": {"scale": 0.8},
    "cluster": {"cov_type": "cluster"},
    "wishart": {"covariance_prior": "wishart"},
    "prior": {"group_prior_mean": pd.DataFrame({"x": np.linspace(-0.5, 0.5, 12)})},
    "bounds": {"bounds": {"x": (0.2, None)}},
}
PAIRS = [
    ("ar1", "absorb"),
    ("ar1", "bounds"),
    ("noise_by", "prior"),
    ("absorb", "scale"),
    ("absorb", "poisson"),
    ("poisson", "wishart"),
    ("weights", "cluster"),
]
CALLS = {
    "tidy": lambda res: res.tidy(),
    "anova": lambda res: res.anova().tidy(),
    "means": lambda res: res.marginal_means("a").pairs().tidy(),
    "effects": lambda res: res.marginal_effects("x", by="g").tidy(),
    "ratio": lambda res: res.delta_method("z / x").tidy(),
    "rankings": lambda res: res.rankings("x").tidy(),
    "groups": lambda res: res.group_intervals(),
    "forecast": lambda res: res.get_prediction(NEW).summary_frame(),
}


def fit(pair, data):
    of_model, of_fit = (
        {key: value for name in pair for key, value in table.get(name, {}).items()}
        for table in (OF_MODEL, OF_FIT)
    )
    formula = f"{'count' if 'poisson' in pair else 'y'} ~ x + lag(z) + z + a + (x | g)"
    return hierreg.ridge(formula, data, panel=PANEL, **of_model).fit(**of_fit)


def numbers(res):
    """The values of all attributes and of `CALLS`, but for those that hierreg refuses."""
    kind, found = type(res), {}
    names = [n for n in dir(kind) if n[0] != "_" and not inspect.isfunction(getattr(kind, n))]
    for name in (*names, *CALLS):
        try:
            value = CALLS[name](res) if name in CALLS else getattr(res, name)
        except hierreg.HierregError:
            continue
        if isinstance(value, pd.Series | pd.DataFrame):
            found[name] = pd.DataFrame(value).sort_index().select_dtypes("number").to_numpy(float)
        elif isinstance(value, float):
            found[name] = value
    return found


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_row_order_and_saving_change_nothing(pair, tmp_path):
    res = fit(pair, DATA)
    res.save(tmp_path / "fit")
    loaded = hierreg.load(tmp_path / "fit")
    expected, of_loaded = numbers(res), numbers(loaded)
    shuffled = numbers(fit(pair, DATA.sample(frac=1, random_state=0)))
    assert shuffled.keys() == expected.keys()
    assert {"params", "groups", "forecast"} <= of_loaded.keys()
    for other, tolerance in ((shuffled, 1e-3), (of_loaded, 1e-8)):
        for name, value in other.items():
            assert_allclose(value, expected[name], tolerance, tolerance, err_msg=name)
    for other in (loaded, pickle.loads(pickle.dumps(res))):
        assert str(other.summary()) == str(res.summary())
    again = res.model.fit(**res.penalties)
    assert_allclose(again.fittedvalues, res.fittedvalues, atol=1e-3)


def test_a_likelihood_ratio_refuses_bounds_on_either_side():
    small = hierreg.ridge("y ~ x + (1 | g)", DATA).fit()
    large = hierreg.ridge("y ~ x + z + (1 | g)", DATA).fit(bounds={"z": (1, None)})
    for first, second in ((small, large), (large, small)):
        with pytest.raises(hierreg.OptionError, match="unbounded"):
            first.compare_lr_test(second)
    assert small.compare_lr_test(large.unbounded).df == 1


@pytest.mark.parametrize(("option", "test"), [("ar1", "hausman_test"), ("absorb", "absorbed_test")])
def test_tests_take_group_prior_means_as_an_offset(option, test):
    offset = OF_FIT["prior"]["group_prior_mean"]["x"].to_numpy()[DATA["g"]] * DATA["x"]
    options = {"formula": "y ~ x + z + (x | g)", "data": DATA, "panel": PANEL, **OF_MODEL[option]}
    res = hierreg.ridge(**options).fit(**OF_FIT["prior"])
    expected = hierreg.ridge(**options, offset=offset).fit()
    assert_allclose(getattr(res, test)().statistic, getattr(expected, test)().statistic, 1e-4)


def test_clusters_across_absorbed_effects_keep_a_known_scale():
    res, expected = (
        hierreg.ridge(formula, DATA, panel=PANEL, noise="ar1", absorb=absorb).fit(
            scale=5, cov_type="cluster"
        )
        for formula, absorb in (("y ~ x", "g + t"), ("y ~ x + C(t)", "g"))
    )
    assert_allclose(res.bse["x"], expected.bse["x"], 1e-4)


@pytest.mark.parametrize("options", [{"df_method": "kenward-roger"}, {"lambda_delta": 0}])
def test_a_bound_that_does_not_bind_leaves_the_covariance(options):
    model = hierreg.ridge("y ~ x + z + I(2 * z) + a + (x | g)", DATA)
    bounded = model.fit(bounds={"x": (-1e3, 1e3)}, **options)
    assert_allclose(bounded.cov_params(), model.fit(**options).cov_params(), 1e-6, 1e-10)


def test_unstructured_noise_on_too_few_units_is_refused_and_not_searched_for_ever():
    few = DATA[(DATA["t"] < 4) & (DATA["g"] < 6)]
    with pytest.raises(hierreg.DataError, match="so few units"):
        hierreg.ridge("y ~ x + z + a", few, panel=PANEL, noise="unstructured").fit()
    assert hierreg.ridge("y ~ x + z + a", few, panel=PANEL, noise="ar1", noise_by="t").fit().scale


def test_a_lasso_takes_lags_by_the_panel(tmp_path):
    earlier = DATA[["g", "t", "z"]].assign(t=DATA["t"] + 1).rename(columns={"z": "before"})
    penalties = {"lambda_beta": 1.0, "lambda_delta": 3.0}
    expected = hierreg.lasso("y ~ x + before | g", DATA.merge(earlier)).fit(**penalties)
    res = hierreg.lasso("y ~ x + lag(z) | g", DATA, panel=PANEL).fit(**penalties)
    assert_allclose(res.params, expected.params, atol=1e-8)
    res.save(tmp_path / "fit")
    for each in (res, hierreg.load(tmp_path / "fit")):
        assert_allclose(each.predict(NEW), expected.predict(NEW.merge(earlier)), atol=1e-8)
    with pytest.raises(hierreg.OptionError, match="lagged response cannot"):
        hierreg.lasso("y ~ lag(y) | g", DATA, panel=PANEL)


def test_a_panel_without_lags_can_be_updated():
    early, late = DATA[DATA["t"] < 4], DATA[DATA["t"] >= 4]
    res = hierreg.ridge("y ~ x | g", early, panel=PANEL).update(late).fit()
    expected = hierreg.ridge("y ~ x | g", DATA).fit()
    assert_allclose(res.predict(NEW), expected.predict(NEW), atol=1e-6)
    for formula, noise in (("y ~ lag(x) | g", "independent"), ("y ~ x | g", "ar1")):
        with pytest.raises(hierreg.OptionError, match="all the rows"):
            hierreg.ridge(formula, early, panel=PANEL, noise=noise).update(late)
