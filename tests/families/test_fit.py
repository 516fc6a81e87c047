"""What a user gets from `family=`: responses, penalties, hard data, results and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats

import hierreg
from hierreg import DataError, OptionError
from hierreg.families import optimum
from tests.families.oracle import MEANS
from tests.families.test_likelihood import KINDS, build, simulate
from tests.reference.family_cases import load

families, links = sm.families, sm.families.links


@pytest.fixture(autouse=True)
def _one_start(monkeypatch):
    """Further starts change none of these fits, and would take most of the time."""
    monkeypatch.setattr(optimum, "_SMALL", 0)


def assert_same_fit(res, other, tolerance=1e-5):
    assert_allclose(res.params, other.params, atol=tolerance)
    assert_allclose(res.fittedvalues, other.fittedvalues, rtol=10 * tolerance)


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        (KINDS[0], families.Binomial()),
        (KINDS[1], families.Binomial(links.Probit())),
        (KINDS[2], families.Binomial(links.CLogLog())),
        (KINDS[3], families.Poisson()),
        (KINDS[4], families.NegativeBinomial(alpha=0.7)),
        (KINDS[5], families.Gamma(links.Log())),
    ],
)
def test_complete_pooling_is_the_glm_of_statsmodels(kind, family):
    data, scale = simulate(*kind), 0.5 if kind[0] == "gamma" else 1.0
    glm = smf.glm("y ~ x", data, family=family, var_weights=data["w"], offset=data["o"])
    # Newton's method gives the errors from the observed information.
    expected = glm.fit(method="newton", scale=scale)
    model = hierreg.ridge("y ~ x | g", data, "w", "o", family=family)
    res = model.fit(lambda_delta=np.inf, scale=scale)
    assert_same_fit(res, expected, 1e-7)
    assert_allclose(res.bse, expected.bse, rtol=1e-5)
    assert_allclose(res.pvalues, expected.pvalues, rtol=1e-3)
    assert res.deviance == pytest.approx(expected.deviance)
    assert res.edf == pytest.approx(2) and res.quadrature is None and res.df_method == "normal"
    if kind[0] != "binomial":  # statsmodels does not take weights for trials.
        assert res.llf == pytest.approx(expected.llf)


def test_all_forms_of_a_binomial_response_agree():
    data = load("cbpp").astype({"incidence": "int8", "well": "int8"})
    right = " ~ period + (1 | herd)"
    counts = hierreg.ridge("incidence + well" + right, data, family="binomial").fit()
    single = data.loc[data.index.repeat(data["size"])]
    single = single.assign(ill=single.groupby(level=0).cumcount() < single["incidence"])
    empty = pd.concat([data, data[:1].assign(incidence=0, well=0)], ignore_index=True)
    others = [
        hierreg.ridge("cbind(incidence, size - incidence)" + right, data, family="binomial"),
        hierreg.ridge("I(incidence / size)" + right, data, "size", family=families.Binomial),
        hierreg.ridge("incidence + well" + right, empty, family="Binomial"),
        hierreg.ridge("ill" + right, single, family="binomial"),
        hierreg.HierarchicalRidge(
            single["ill"],
            counts.model.exog[single.index],
            single["herd"],
            np.ones(842),
            family="binomial",
        ),
    ]
    for model in others:
        res = model.fit()
        assert_allclose(res.params, counts.params, atol=1e-4)
        assert_allclose(res.bse, counts.bse, rtol=1e-3)
    assert counts.predict(data[["period", "herd"]]).equals(counts.fittedvalues)


@pytest.mark.parametrize(
    ("family", "link", "bars", "options"),
    [
        (*KINDS[0], "(x | g)", {}),
        (*KINDS[0], "(1 | g) + (1 | h)", {"lambda_beta": "auto"}),
        (*KINDS[4], "(1 | g)", {"lambda_beta": "auto"}),
        (*KINDS[5], "(x | g)", {"lambda_beta": "auto"}),
        (*KINDS[5], "(1 | g)", {"quadrature": 0}),
    ],
)
def test_the_penalties_give_the_fit_again(family, link, bars, options):
    model = build(f"y ~ x + {bars}", simulate(family, link, seed=2), family, link)
    res = model.fit(**options)
    again = model.fit(**res.penalties, quadrature=res.quadrature)
    assert_same_fit(again, res, 1e-4)
    assert again.llf == pytest.approx(res.llf, abs=1e-4)


@pytest.mark.parametrize(("family", "link"), [KINDS[3], KINDS[5]])
def test_given_variances_and_prior_means(family, link):
    data = simulate(family, link)
    options = {"variance_delta": 0.7, "variance_beta": {"x": 0.01}}
    res = build("y ~ x + (1 | g)", data, family, link).fit(**options, prior_mean={"x": 2})
    assert_allclose(res.prior_variances["variance"], [np.inf, 0.01, 0.7], rtol=1e-6)
    moved = build("y ~ x + (1 | g)", data.assign(o=data["o"] + 2 * data["x"]), family, link)
    assert_allclose(moved.fit(**options).params + np.array([0, 2]), res.params, atol=1e-4)


def test_simpler_structures_are_nested_in_the_full_one():
    model = build("y ~ x | g", simulate(*KINDS[3], n_groups=30), *KINDS[3])
    full, diagonal, scalar = (model.fit(structure=s) for s in ("full", "diagonal", "scalar"))
    assert full.llf > diagonal.llf > scalar.llf
    variance = scalar.cov_delta.iloc[0, 0]
    assert_allclose(scalar.cov_delta, variance * np.eye(2))
    assert diagonal.cov_delta.iloc[0, 1] == 0
    assert all(model.fit(variance_delta=variance * f).llf < scalar.llf for f in (0.97, 1.03))


def test_edf_and_the_modes_follow_from_the_final_weights():
    data = simulate(*KINDS[3])
    res = build("y ~ x + (1 | g)", data, *KINDS[3]).fit(lambda_delta=2)
    columns = np.column_stack([res.model.exog, pd.get_dummies(data["g"], dtype=float)])
    products = (columns.T * (data["w"] * res.fittedvalues).to_numpy()) @ columns
    covariance = np.linalg.inv(products + np.diag([0, 0] + [2] * 12))
    assert res.edf == pytest.approx(np.trace(covariance @ products))
    assert_allclose(
        columns[:, 2:].T @ (data["w"] * res.resid), 2 * res.deltas["Intercept"], atol=1e-4
    )
    assert_allclose(res.deltas_bse["Intercept"], np.sqrt(covariance.diagonal()[2:]), rtol=0.01)


def gravity(n_countries=8, n_years=3):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(n_countries)] * 2 + [range(n_years)])
    data = index.to_frame(index=False, name=["exporter", "importer", "year"])
    size, data["distance"] = rng.normal(0, 2, n_countries), rng.normal(size=len(data))
    mean = np.exp(12 + size[data["exporter"]] + size[data["importer"]] - data["distance"])
    trade = mean * rng.lognormal(0, 1, len(data)) * (rng.random(len(data)) > 0.2)
    return data.assign(trade=trade.where((data["exporter"] > 0) | (data["year"] > 0), 0))


def test_a_gravity_model_equals_poisson_with_dummies():
    data = gravity()
    absorb = "exporter:year + importer:year"
    res = hierreg.ridge("trade ~ distance", data, family="poisson", absorb=absorb).fit()
    kept = data[(data["exporter"] > 0) | (data["year"] > 0)]
    kept = kept.assign(a=kept["exporter"] * 3 + kept["year"], b=kept["importer"] * 3 + kept["year"])
    importers = pd.get_dummies(kept["b"], dtype=float).iloc[:, 3:]
    exog = pd.concat([kept["distance"], pd.get_dummies(kept["a"], dtype=float), importers], axis=1)
    expected = sm.GLM(kept["trade"], exog, families.Poisson()).fit()
    assert res.params["distance"] == pytest.approx(expected.params["distance"], rel=1e-7)
    assert res.bse["distance"] == pytest.approx(expected.bse["distance"], rel=1e-4)
    assert_allclose(res.fittedvalues[kept.index], expected.fittedvalues, rtol=1e-6)
    assert res.fittedvalues.drop(kept.index).max() < 1e-6
    assert any(note.startswith("8 rows are in groups") for note in res.notes)


def test_absorbed_levels_of_only_zeros_in_real_data():
    data = load("grouseticks").assign(x=lambda frame: np.sin(frame["INDEX"]))
    res = hierreg.ridge(
        "TICKS ~ x + cHEIGHT", data, family="poisson", absorb="LOCATION + YEAR"
    ).fit()
    kept = data[data.groupby("LOCATION")["TICKS"].transform("sum") > 0]
    glm = smf.glm("TICKS ~ x + C(LOCATION) + YEAR + cHEIGHT", kept, family=families.Poisson())
    assert res.params["x"] == pytest.approx(glm.fit().params["x"], rel=1e-6)


@pytest.mark.parametrize(
    ("family", "link", "bars"),
    [
        *((*kind, " + (1 | g)") for kind in KINDS[:5]),
        (*KINDS[0], ""),
        (*KINDS[3], " + (1 | g) + (1 | h)"),
    ],
)
def test_separation_names_the_term_and_a_penalty_cures_it(family, link, bars):
    data = simulate(family, link)
    data["rare"] = 1.0 * ((data["y"] == 0).cumsum() <= 3) * (data["y"] == 0)
    model = build("y ~ x + rare" + bars, data, family, link)
    with pytest.raises(DataError, match=r"Separation: 'rare' predicts .*lambda_beta=1"):
        model.fit()
    res = model.fit(lambda_beta=1)
    assert res.converged and -3 < res.params["rare"] < 0


def test_complete_separation_by_a_sum_names_both_terms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 3)), columns=["a", "b", "c"])
    data = data.assign(y=data["a"] + data["c"] > 1, g=np.arange(500) % 10)
    with pytest.raises(DataError, match="Separation: 'a', 'c' together"):
        hierreg.ridge("y ~ a + b + c + (1 | g)", data, family="binomial").fit()


def test_separation_within_unpooled_groups_names_them():
    data = simulate(*KINDS[3], n_groups=20).assign(y=lambda frame: frame["y"] > 1)
    model = hierreg.ridge("y ~ x | g", data, family="binomial")
    with pytest.raises(DataError, match=r"Separation: 'x' .* within the groups"):
        model.fit(lambda_delta=0)
    assert model.fit(lambda_delta="auto").converged


def test_a_response_that_never_varies_within_groups_does_not_converge():
    data = simulate(*KINDS[3], n_groups=20).assign(y=lambda frame: frame["g"] % 2)
    with pytest.warns(hierreg.ConvergenceWarning):
        res = hierreg.ridge("y ~ x + (1 | g)", data, family="binomial").fit()
    assert not res.converged and "still moving" in res.notes[0]


def test_separation_with_the_help_of_absorbed_effects():
    data = gravity()
    data["deal"] = data["importer"] + 1.0 * (data["trade"] == 0) * (data["exporter"] == 3)
    model = hierreg.ridge("trade ~ distance + deal", data, family="poisson", absorb="importer")
    with pytest.raises(DataError, match="Separation: 'deal' predicts"):
        model.fit()


@pytest.mark.parametrize("bars", ["(x | g)", "(x | g) + (1 | h)"])
@pytest.mark.parametrize(("factor", "origin"), [(1e-9, 0), (1e9, 1e15)])
def test_units_and_origins_of_predictors_do_not_matter(bars, factor, origin):
    data = simulate(*KINDS[0], n_groups=30)
    res = build(f"y ~ x + {bars}", data, *KINDS[0]).fit()
    other = build(f"y ~ x + {bars}", data.assign(x=data["x"] * factor + origin), *KINDS[0]).fit()
    assert other.converged and other.llf == pytest.approx(res.llf, abs=1e-3)
    assert other.tvalues["x"] == pytest.approx(res.tvalues["x"], rel=2e-3)


@pytest.mark.parametrize("bars", ["(1 | g)", "(1 | g) + (1 | h)"])
@pytest.mark.parametrize("level", [1e6, 1e11])
def test_huge_counts_give_the_normal_model_of_the_groups_logs(bars, level):
    rng = np.random.default_rng(0)
    g, h, x, effects = (
        np.arange(120) % 20,
        np.arange(120) // 20,
        rng.random(120),
        rng.normal(size=20),
    )
    data = pd.DataFrame({"y": rng.poisson(level * np.exp(effects[g] + x)), "x": x, "g": g, "h": h})
    res = hierreg.ridge(f"y ~ x + {bars}", data, family="poisson").fit()
    assert res.converged
    assert_allclose(res.params, [np.log(level) + effects.mean(), 1], atol=1e-3)
    assert res.factors["g"].cov_delta.iloc[0, 0] == pytest.approx(effects.var(), rel=1e-3)
    assert res.bse["Intercept"] == pytest.approx(effects.std() / np.sqrt(20), rel=1e-3)


def test_a_negative_binomial_without_overdispersion_is_poisson():
    data = simulate(*KINDS[3])
    data["y"] = np.round(np.exp(1 + data["x"] / 2 + data["o"] + data["g"] % 2))
    res = build("y ~ x + (1 | g)", data, *KINDS[4]).fit()
    assert res.converged and res.dispersion < 1e-6
    assert_same_fit(res, build("y ~ x + (1 | g)", data, *KINDS[3]).fit(), 1e-4)


def test_an_aliased_column_is_nan_and_changes_nothing():
    data = simulate(*KINDS[0])
    res = build("y ~ x + I(2 * x) + (1 | g)", data, *KINDS[0]).fit()
    expected = build("y ~ x + (1 | g)", data, *KINDS[0]).fit()
    assert_allclose(res.params, [*expected.params, np.nan], rtol=1e-6)
    assert_allclose(res.bse, [*expected.bse, np.nan], rtol=1e-6)


def test_a_saturated_table_gives_the_log_odds_ratio():
    data = pd.DataFrame({"s": [30, 10], "f": [20, 40], "x": [0, 1]})
    res = hierreg.ridge("s + f ~ x", data, family="binomial").fit()
    assert_allclose(res.params, [np.log(1.5), -np.log(6)])
    assert res.bse["x"] == pytest.approx(np.sqrt((1 / data[["s", "f"]]).sum().sum()))


@pytest.mark.parametrize(("family", "link"), KINDS[:4])
def test_predictions_on_both_scales_and_for_new_groups(family, link):
    data = simulate(family, link)
    res = build("y ~ x + (1 | g)", data, family, link).fit(variance_delta=4)
    assert_allclose(MEANS[link](res.predict(which="linear")), res.fittedvalues)
    assert_allclose(res.predict(data), res.fittedvalues)
    new = pd.DataFrame({"x": [0.5, np.nan], "g": -1, "o": -3.0})
    eta = res.params @ [1, 0.5] - 3
    mean = integrate.quad(lambda d: MEANS[link](eta + d) * stats.norm.pdf(d, 0, 2), -20, 20)[0]
    assert_allclose(res.predict(new, which="linear"), [eta, np.nan])
    assert_allclose(res.predict(new), [mean, np.nan], rtol=1e-6)
    assert_allclose(res.predict(new, population=True), [MEANS[link](eta), np.nan])


def test_the_summary_says_how_the_model_was_fitted():
    model = build("y ~ x + (1 | g)", simulate(*KINDS[4]), *KINDS[4])
    res = model.fit()
    text = " ".join(str(res.summary()).split())
    assert "Family: negative binomial" in text and "Link: log" in text
    assert f"adaptive, {res.quadrature} points" in text and "Residual SD" not in text
    assert f"Dispersion (alpha): {res.dispersion:.4g}" in text
    assert "Quadrature: Laplace" in " ".join(str(model.fit(quadrature=1).summary()).split())
    assert str(pickle.loads(pickle.dumps(res)).summary()) == str(res.summary())


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("binomial", [1, 2, 1, 2], "outside 0 to 1 in 2 rows"),
        ("binomial", [0, 0.5, 1, 1], "without a number of trials"),
        ("binomial", [1, 1, 1, 1], "is 1 in every row"),
        ("binomial", ["no", "yes", "no", "no"], "Say which value is the success"),
        ("poisson", [3, -99, 0, 1], r"negative in 1 row \(such as -99\)"),
        ("negative_binomial", [0, 0, 0, 0], "is 0 in every row"),
        ("gamma", [3, 0, 2, 1], "not positive in 1 row"),
    ],
)
def test_a_response_outside_the_range_is_refused(family, y, message):
    with pytest.raises(DataError, match=message):
        hierreg.ridge("y ~ x", {"y": y, "x": [1, 2, 4, 3]}, family=family).fit()


def test_a_negative_count_is_refused_even_if_the_trials_are_zero():
    data = {"s": [-1, 2, np.nan], "f": [1, 3, 2]}
    with pytest.raises(DataError, match="'s' is negative in 1 row"):
        hierreg.ridge("s + f ~ 1", data, family="binomial")


@pytest.mark.parametrize(
    "options",
    [
        {"method": "reml"},
        {"method": "gcv"},
        {"cv": 5},
        {"scale": 2},
        {"df_method": "kenward-roger"},
        {"quadrature": 5},
        {"quadrature": -1},
        {"quadrature": 1.5},
    ],
)
def test_options_that_do_not_apply_are_refused(options):
    with pytest.raises(OptionError):
        build("y ~ x + (1 | g) + (1 | h)", simulate(*KINDS[3]), *KINDS[3]).fit(**options)


def test_other_uses_of_a_model_with_a_family_are_refused(tmp_path):
    data = simulate(*KINDS[3])
    model = build("y ~ x + (1 | g)", data, *KINDS[3])
    for call in [
        model.path,
        lambda: model.update(data),
        lambda: model.save(tmp_path / "model"),
        lambda: model.fit().hausman_test(),
        lambda: model.fit().predict(retransform=True),
        lambda: hierreg.ridge("y ~ x", data, family="poisson", noise_by="h"),
        lambda: hierreg.ridge("y ~ x", data, family=families.Gamma()),
        lambda: hierreg.ridge("y ~ x", data, family="tweedie"),
        lambda: hierreg.ridge("y ~ x", data).fit(quadrature=1),
        lambda: hierreg.HierarchicalLasso.from_formula("y ~ x", data, family="poisson"),
    ]:
        with pytest.raises(OptionError):
            call()
