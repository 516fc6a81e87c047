"""The limits λ = 0 and λ = ∞, and ordinary regression."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from statsmodels.datasets import grunfeld, longley

import hierreg
from tests.oracle import DenseFit, edf_shares, random_problem

FIRMS = grunfeld.load_pandas().data


def test_longley_has_ten_certified_digits():
    # NIST's Statistical Reference Datasets.
    certified = pd.DataFrame(
        {
            "Intercept": [-3482258.63459582, 890420.383607373],
            "GNPDEFL": [15.0618722713733, 84.9149257747669],
            "GNP": [-0.358191792925910e-01, 0.334910077722432e-01],
            "UNEMP": [-2.02022980381683, 0.488399681651699],
            "ARMED": [-1.03322686717359, 0.214274163161675],
            "POP": [-0.511041056535807e-01, 0.226073200069370],
            "YEAR": [1829.15146461355, 455.478499142212],
        }
    )
    formula = "TOTEMP ~ " + " + ".join(certified.columns[1:])
    res = hierreg.ridge(formula, longley.load_pandas().data).fit()
    assert_allclose([res.params, res.bse], certified, rtol=1e-10)
    assert_allclose(np.sqrt(res.scale), 304.854073561965, rtol=1e-10)


@pytest.mark.parametrize("bar", ["", "| firm", "| firm + year"])
def test_infinite_penalty_is_pooled_least_squares(bar):
    options = {"lambda_delta": np.inf} if bar else {}
    res = hierreg.ridge(f"invest ~ value + capital {bar}", FIRMS).fit(method="ml", **options)
    ols = smf.ols("invest ~ value + capital", FIRMS).fit()
    assert_allclose([res.llf, res.edf], [ols.llf, 3], rtol=1e-11)
    res = res.model.fit(**options)
    assert_allclose(res.conf_int(0.1), ols.conf_int(0.1), rtol=1e-9)
    assert_allclose(res.pvalues, ols.pvalues, rtol=1e-7)
    for factor in res.factors.values():
        assert not factor.deltas.to_numpy().any()
        assert not factor.deltas_bse.to_numpy().any()


def test_zero_penalty_is_each_groups_own_least_squares():
    res = hierreg.ridge("invest ~ value + capital | firm", FIRMS).fit(lambda_delta=0)
    own = FIRMS.groupby("firm")[["invest", "value", "capital"]].apply(
        lambda rows: smf.ols("invest ~ value + capital", rows).fit().params
    )
    assert_allclose(res.group_params, own, rtol=1e-8)
    assert_allclose(res.params, own.mean(), rtol=1e-9)
    summing = smf.ols("invest ~ C(firm, Sum) * (value + capital)", FIRMS).fit()
    assert_allclose(res.bse, summing.bse[res.params.index], rtol=1e-9)
    assert_allclose(res.deltas_bse.value[:-1], summing.bse.filter(like="]:value"), rtol=1e-9)
    separate = smf.ols("invest ~ 0 + C(firm) + C(firm):(value + capital)", FIRMS).fit()
    assert_allclose(res.group_bse.T.to_numpy().ravel(), separate.bse, rtol=1e-8)
    assert_allclose([res.edf, res.edf_beta, *res.df_params], [33, 3, 187, 187, 187])
    assert np.isinf(res.prior_variances.variance).all()


@pytest.mark.parametrize("factors", [["firm"], ["firm", "year"]])
def test_zero_penalty_on_intercepts_is_the_within_estimator(factors):
    data = FIRMS.sample(frac=0.8, random_state=0)
    bars = " + ".join(f"(1 | {name})" for name in factors)
    res = hierreg.ridge(f"invest ~ value + capital + {bars}", data).fit(lambda_delta=0)
    dummies = " + ".join(f"C({name}, Sum)" for name in factors)
    ols = smf.ols(f"invest ~ value + capital + {dummies}", data).fit()
    assert_allclose(res.conf_int(), ols.conf_int().loc[res.params.index], rtol=1e-8)
    assert_allclose([res.scale, res.df_resid], [ols.scale, ols.df_resid], rtol=1e-10)
    for name in factors:
        effects = ols.bse.filter(like=f"C({name}")
        assert_allclose(res.factors[name].deltas_bse.Intercept.iloc[:-1], effects, rtol=1e-8)


def test_fixed_effects_beside_estimated_slopes_equal_dummies():
    flat = hierreg.ridge("invest ~ value + (value || firm)", FIRMS).fit(
        lambda_delta={"Intercept": 0}
    )
    dummies = hierreg.ridge("invest ~ value + C(firm) + (0 + value | firm)", FIRMS).fit()
    assert_allclose([flat.llf, flat.edf], [dummies.llf, dummies.edf], rtol=1e-8)
    for name in ("params", "bse", "df_params"):
        assert_allclose(getattr(flat, name).value, getattr(dummies, name).value, rtol=1e-5)


def limit_of_small_penalties(dense):
    """The coefficients and edf shares under Λ_δ + εI as ε → 0: the minimiser with the least ‖δ‖.

    A small ε is no substitute, since the fit can move by 1e8 times ε.
    """
    p, stacked = len(dense.beta), np.vstack([dense.weighted, dense.prior_rows])
    null = null_space(stacked, rcond=1e-12)
    hat = np.linalg.pinv(stacked, 1e-12)[:, : len(dense.weighted)]
    hat -= null @ np.linalg.pinv(null[p:]) @ hat[p:]
    influence, penalty = hat @ dense.weighted, dense.prior_rows.T @ dense.prior_rows
    shares = np.zeros(len(hat))
    for place in [np.arange(p), *(group for groups in dense.places.values() for group in groups)]:
        shares[place] = edf_shares(influence[np.ix_(place, place)], penalty[np.ix_(place, place)])
    return hat @ (np.sqrt(dense.problem.w) * dense.problem.y), shares


@pytest.mark.parametrize("layout", ["one", "nested", "crossed"])
@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
@example(100)
@example(105)
def test_a_singular_matrix_is_the_limit_of_small_penalties(layout, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, layout, n=400)
    matrices = {factor: np.eye(len(names)) for factor, names in problem.varying.items()}
    factor = "b" if layout == "crossed" and seed % 2 else "a"
    root = rng.normal(size=(len(matrices[factor]) - 1, len(matrices[factor])))
    matrices[factor] = root.T @ root
    lambda_beta = np.diag(rng.choice([0.0, 2.0], len(problem.exog)))
    res = problem.model().fit(lambda_beta=lambda_beta, lambda_delta=matrices)
    dense = DenseFit(problem, lambda_beta, matrices)
    coefs, shares = limit_of_small_penalties(dense)
    assert_allclose(res.params, coefs[: len(dense.beta)], atol=1e-7)
    assert_allclose(res.prior_variances.edf["beta"], shares[: len(dense.beta)], atol=1e-7)
    for name, place in dense.places.items():
        assert_allclose(res.factors[name].deltas, coefs[place], atol=1e-7)
        assert_allclose(res.factors[name].deltas_edf, shares[place], atol=1e-7)
        assert res.prior_variances.edf[name].between(-1e-12, len(place) + 1e-12).all()


def test_zero_penalty_names_the_groups_that_cannot_support_it():
    data = FIRMS[(FIRMS.firm != "IBM") | (FIRMS.year < 1937)].copy()
    data.loc[data.firm == "Chrysler", "value"] = 0.0
    with pytest.raises(hierreg.DataError, match=r"2 of the 11 groups.*'Chrysler', 'IBM'"):
        hierreg.ridge("invest ~ value + capital | firm", data).fit(lambda_delta=0)


@pytest.mark.parametrize("factors", ["firm / late", "firm + late_firm", "firm / late + year"])
def test_zero_penalties_with_redundant_deviations_are_the_limit_of_small_ones(factors):
    data = FIRMS.assign(late=FIRMS.year > 1944, late_firm=FIRMS.year + 100 * (FIRMS.firm > "G"))
    model = hierreg.ridge(f"invest ~ value + (1 | {factors})", data)
    res, limit = model.fit(lambda_delta=0), model.fit(lambda_delta=1e-8)
    assert_allclose(res.params, limit.params, rtol=1e-5)
    for name, factor in res.factors.items():
        assert_allclose(factor.deltas, limit.factors[name].deltas, atol=1e-3)


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1), st.sampled_from(["crossed", "mixed", "interaction"]))
def test_crossed_factors_under_a_negligible_penalty_are_right_or_refused(seed, layout):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, layout)
    size = 10 ** rng.uniform(4, 9)
    problem.frame["x1"] = size * (1 + problem.frame.x1 / 1000)
    design = np.sqrt(problem.w)[:, None] * np.hstack([problem.x, *map(problem.z, problem.varying)])
    stacked = np.vstack([design, np.eye(design.shape[1])[len(problem.exog) :]])
    try:
        edf = problem.model().fit(lambda_delta=1).edf
    except hierreg.DataError as error:
        assert size > 3e6 and "Centre or rescale" in str(error)
    else:
        assert_allclose(edf, np.square(np.linalg.qr(stacked)[0][: len(design)]).sum(), atol=1e-6)


def test_ml_with_a_zero_penalty_is_ml_with_dummies():
    model = hierreg.ridge("invest ~ value + (1 | firm) + (1 | year)", FIRMS)
    res = model.fit(lambda_delta={"firm": 0, "year": 7}, method="ml")
    dummies = hierreg.ridge("invest ~ value + C(firm) + (1 | year)", FIRMS)
    other = dummies.fit(lambda_delta=7, method="ml")
    assert_allclose([res.llf, res.scale, res.aic], [other.llf, other.scale, other.aic], rtol=1e-10)
    with pytest.raises(hierreg.OptionError, match="ML cannot estimate"):
        model.fit(lambda_delta={"firm": 0}, method="ml")


def test_a_flat_direction_has_infinite_covariances_of_its_own_sign():
    res = hierreg.ridge("invest ~ value | firm", FIRMS).fit(lambda_delta=[[1, 1], [1, 1]])
    assert res.cov_delta.to_numpy().tolist() == [[np.inf, -np.inf], [-np.inf, np.inf]]
    assert "firm" in str(res.summary())
