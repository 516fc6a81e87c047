"""group_prior_mean, against the literal stacked system and against an offset made by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg

FORMULA = "y ~ x + z + (x | g)"
MEANS = pd.DataFrame(
    {"x": [0.5, -1.0, 0.3, 2.0], "Intercept": [1.0, -2.0, 0.4, 3.0]}, ["c", "a", "f", "shut"]
)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g = np.arange(96) // 8
    frame = pd.DataFrame(rng.normal(size=(96, 3)), columns=["x", "z", "y"])
    frame["y"] += rng.normal(size=12)[g] + frame["x"] * rng.normal(size=12)[g]
    frame = frame.assign(g=np.array(list("abcdefghijkl"))[g], t=np.arange(96) % 8, h=g // 3)
    listed = MEANS.reindex(frame["g"], fill_value=0).to_numpy()
    return frame.assign(w=rng.uniform(0.5, 2, 96), known=listed[:, 0] * frame["x"] + listed[:, 1])


def both(data, formula=FORMULA, options=None, **arguments):
    """The fit with prior means, and that with the same offset."""
    options = options or {}
    res = hierreg.ridge(formula, data, **arguments).fit(group_prior_mean={"g": MEANS}, **options)
    return res, hierreg.ridge(formula, data, offset="known", **arguments).fit(**options)


def test_minimises_the_stacked_system(data):
    res = hierreg.ridge(FORMULA, data, weights="w").fit(lambda_delta=4.0, group_prior_mean=MEANS)
    dummies, root = pd.get_dummies(data["g"]).to_numpy(float), np.sqrt(data[["w"]].to_numpy())
    design = np.c_[np.ones(96), data[["x", "z"]], dummies, dummies * data[["x"]].to_numpy()]
    means = MEANS.reindex(res.deltas.index, fill_value=0)[["Intercept", "x"]].to_numpy()
    rows = np.r_[root * design, 2 * np.eye(27)[3:]]
    expected = np.linalg.lstsq(rows, np.r_[root[:, 0] * data["y"], 2 * means.T.ravel()])[0]
    assert_allclose(np.r_[res.params, res.deltas.to_numpy().T.ravel()], expected, atol=1e-10)


@pytest.mark.parametrize(
    ("formula", "options", "arguments"),
    [
        (FORMULA, {"cov_type": "cluster"}, {"weights": "w"}),
        (FORMULA, {"method": "loo"}, {}),
        (FORMULA, {"variance_delta": 0.5}, {}),
        (FORMULA, {"covariance_prior": "wishart"}, {"panel": ("g", "t"), "noise": "ar1"}),
        (FORMULA, {}, {"absorb": "t"}),
        (f"{FORMULA} + (1 | h)", {}, {}),
        (f"{FORMULA} + (1 | t)", {}, {}),
    ],
)
def test_is_an_offset(data, formula, options, arguments):
    res, offset = both(data, formula, options, **arguments)
    for name in ("params", "bse", "llf", "edf", "fittedvalues"):
        assert_allclose(getattr(res, name), getattr(offset, name), atol=1e-8)
    assert_allclose(res.predict(data), offset.predict(data), atol=1e-8)
    deltas = offset.factors["g"].deltas.add(MEANS.drop("shut"), fill_value=0)
    assert_allclose(res.factors["g"].deltas, deltas[["Intercept", "x"]], atol=1e-8)


@pytest.mark.parametrize(
    "use",
    [
        lambda res: [res.loo, res.logo, res.caic, res.slopes_test(n_boot=0).statistic],
        lambda res: res.group_dfbeta(),
        lambda res: res.resid_studentized_external,
        lambda res: res.simulate(2, seed=0),
        lambda res: res.bootstrap(3, seed=0).params,
        lambda res: res.bootstrap(3, kind="cluster", seed=0).params,
        lambda res: res.variances_conf_int(),
        lambda res: res.mundlak().params,
        lambda res: res.get_prediction().summary_frame().select_dtypes(float),
    ],
)
def test_refits_and_diagnostics_keep_the_means(data, use):
    assert_allclose(*map(use, both(data)), atol=1e-7)


def test_forecasts_carry_on_the_same_residuals(data):
    fits = both(data[data["t"] < 7], panel=("g", "t"), noise="ar1")
    assert_allclose(*(res.resid_autocorr for res in fits))
    assert_allclose(*(res.get_prediction(data[data["t"] == 7]).conf_int() for res in fits))


def test_unpooled_estimates_do_not_depend_on_a_prior(data):
    model = hierreg.ridge("y ~ x | g", data)
    res, plain = model.fit(group_prior_mean=MEANS), model.fit()
    assert_allclose(res.group_ols(), plain.group_ols())
    assert_allclose(
        res.panel_estimates().params.iloc[:, :3], plain.panel_estimates().params.iloc[:, :3]
    )
    with pytest.raises(hierreg.OptionError, match="not nested"):
        res.compare_lr_test(hierreg.ridge("y ~ x + (1 | g)", data).fit())


def test_a_listed_group_without_rows_is_predicted_from_its_mean(data, tmp_path):
    fitted = hierreg.ridge(FORMULA, data).fit(group_prior_mean=MEANS)
    fitted.save(tmp_path / "fit")
    new = pd.DataFrame({"x": 2.0, "z": 1.0, "g": ["shut", "other"]})
    again = fitted.model.fit(**fitted.penalties)
    for res in (fitted, hierreg.load(tmp_path / "fit"), again):
        overall = res.params @ [1, 2, 1]
        assert_allclose(res.deltas, fitted.deltas)
        assert_allclose(res.predict(new), [overall + 7, overall])
        assert_allclose(res.predict(new, population=True), overall)
        assert_allclose(res.predict(new[:1], new_groups="raise"), overall + 7)
        table = res.get_prediction(new).summary_frame()
        assert_allclose(table["mean"], [overall + 7, overall])
        assert table["mean_se"].nunique() == 1
    assert fitted.model.fit().predict(new).nunique() == 1
    with pytest.raises(hierreg.DataError, match="Shut"):
        fitted.predict(new.assign(g="Shut "))


def test_a_model_without_rows_takes_the_means_too(data):
    model = hierreg.ridge(FORMULA, data[::2]).update(data[1::2])
    res = model.fit(group_prior_mean=MEANS, cov_type="cluster")
    expected = hierreg.ridge(FORMULA, data).fit(group_prior_mean=MEANS, cov_type="cluster")
    assert_allclose(res.deltas, expected.deltas, atol=1e-7)
    assert_allclose(res.bse, expected.bse, atol=1e-7)


def test_takes_last_years_deltas_as_a_file_returns_them(data):
    model = hierreg.ridge("y ~ x + (1 | h:g)", data)
    last = model.fit().deltas
    expected = model.fit(group_prior_mean=last).deltas
    for frame in (last.reset_index(), last.swaplevel()[::-1], last["Intercept"]):
        assert_allclose(model.fit(group_prior_mean=frame).deltas, expected)


@pytest.mark.parametrize(
    ("means", "message"),
    [
        (MEANS.rename(index={"a": "a "}), "'a '"),
        (MEANS.rename(index={"a": "c"}), "more than once"),
        (MEANS.reset_index(drop=True), "same type"),
        (MEANS.rename(columns={"x": "z"}), "terms that vary"),
        (MEANS.replace(0.5, np.nan), "fillna"),
        ({"store": MEANS}, "factors are"),
        (MEANS.to_numpy(), "DataFrame"),
    ],
)
def test_refuses_what_it_cannot_match(data, means, message):
    with pytest.raises(ValueError, match=message):
        hierreg.ridge(FORMULA, data).fit(group_prior_mean=means)


@pytest.mark.parametrize("prior", [None, "wishart"])
def test_is_an_offset_on_the_scale_of_the_link(data, prior):
    counts = data.assign(y=np.random.default_rng(1).poisson(np.exp(data["y"] / 3 + data["known"])))
    res, offset = both(counts, options={"covariance_prior": prior}, family="poisson")
    assert_allclose([res.llf, *res.bse], [offset.llf, *offset.bse], rtol=1e-6)
    if prior is None:
        assert_allclose(
            *(fit.bootstrap(2, seed=0).variances_conf_int() for fit in (res, offset)), 1e-4
        )
    new = counts[:1].assign(g="shut", known=3 + 2 * counts["x"])
    assert_allclose(res.predict(pd.concat([counts, new])), offset.predict(pd.concat([counts, new])))


def test_the_regressor_takes_all_three_priors(data):
    from sklearn.base import clone

    from hierreg import HierarchicalRidgeRegressor

    options = {"group_prior_mean": MEANS, "bounds": {"x": (0, 1)}, "covariance_prior": "wishart"}
    regressor = clone(HierarchicalRidgeRegressor("g", **options)).fit(data[["x", "g"]], data["y"])
    res = hierreg.ridge("y ~ x | g", data).fit(**options)
    new = data[["x", "g"]].replace("b", "shut")
    assert_allclose(regressor.predict(new), res.predict(new))
