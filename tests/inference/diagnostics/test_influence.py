from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import hierreg
from tests.oracle import LAYOUTS, DenseFit, Problem, random_problem
from tests.reference.cases import fit_case, load_dataset
from tests.reference.panel_cases import PANEL


def fits(layout, seed):
    """A random problem, its fit, and a function for the oracle's fit with other weights."""
    problem = random_problem(np.random.default_rng(seed), layout)
    penalties = {name: 0.5 * np.eye(len(terms)) for name, terms in problem.varying.items()}
    lambda_beta = seed % 2 * np.eye(len(problem.exog))
    res = problem.model().fit(lambda_beta=lambda_beta, lambda_delta=penalties)

    def dense(kept):
        frame = problem.frame.assign(w=problem.w * kept)
        return DenseFit(replace(problem, frame=frame, weights="w"), lambda_beta, penalties)

    return problem, res, dense


def test_row_diagnostics_agree_with_lme4():
    res, stored = fit_case("sleepstudy"), PANEL["sleepstudy"]
    assert_allclose(res.leverage, stored["leverage"], rtol=1e-5)
    # lme4 divides by the number of terms in β, where the fit as a whole has `edf`.
    assert_allclose(res.cooks_distance * res.edf / 2, stored["cooks_distance"], rtol=1e-3)


def test_without_groups_they_are_those_of_least_squares():
    data = load_dataset("plm/Grunfeld")
    res = hierreg.ridge("inv ~ value + capital", data).fit()
    expected = smf.ols("inv ~ value + capital", data).fit().get_influence()
    assert_allclose(res.resid_studentized, expected.resid_studentized_internal)
    assert_allclose(res.resid_studentized_external, expected.resid_studentized_external)
    assert_allclose(res.cooks_distance, expected.cooks_distance[0])


@pytest.mark.parametrize("layout", ["one", "nested", "crossed"])
@pytest.mark.parametrize("seed", range(2))
def test_row_diagnostics_equal_those_of_refits(layout, seed):
    problem, res, dense = fits(layout, seed)
    whole, n = dense(1), len(problem.frame)
    for j in range(0, n, 9):
        without = dense(np.arange(n) != j)
        change, row = whole.coefs - without.coefs, whole.design[j]
        distance = change @ np.linalg.solve(whole.covariance, change) / whole.edf
        assert_allclose(res.cooks_distance[j], distance, rtol=1e-7)
        error = problem.y[j] - without.fitted[j]
        error /= np.sqrt(1 / problem.w[j] + row @ without.unscaled @ row)
        assert_allclose(res.resid_studentized[j], error / np.sqrt(whole.scale))
        loss = without.rss + np.square(without.prior_rows @ without.coefs).sum()
        n_left = n - 1 - (0 if seed % 2 else len(problem.exog))
        assert_allclose(res.resid_studentized_external[j], error / np.sqrt(loss / n_left))


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "none"])
@pytest.mark.parametrize("seed", range(2))
def test_group_diagnostics_equal_those_of_refits(layout, seed):
    problem, res, dense = fits(layout, seed)
    whole, p = dense(1), len(problem.exog)
    for factor in problem.varying:
        codes = problem.codes(factor)
        changes = np.array([whole.beta - dense(codes != g).beta for g in range(2)])
        assert_allclose(res.group_dfbeta(factor)[:2], changes, rtol=1e-7, atol=1e-11)
        distances = (changes @ np.linalg.inv(whole.covariance[:p, :p]) * changes).sum(axis=1) / p
        assert_allclose(res.group_cooks_distance(factor).iloc[:2], distances, rtol=1e-6)


def test_groups_with_fewer_rows_than_predictors_equal_refits():
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(12)]
    frame = pd.DataFrame(rng.normal(size=(60, 13)), columns=[*names, "y"])
    frame["g"] = rng.permutation(np.repeat(np.arange(15), [7, 2, 4, 6, 1] * 3))
    frame["own"] = frame.x1 * (frame.g == 3)
    problem = Problem(frame, ["Intercept", *names, "own"], {"g": ["Intercept", "x0"]})
    changes = problem.model().fit(lambda_delta=2).group_dfbeta()
    assert changes.index[changes.isna().any(axis=1)].tolist() == [3]

    def beta(kept):
        weighted = replace(problem, frame=frame.assign(w=1.0 * kept), weights="w")
        return DenseFit(weighted, np.zeros((14, 14)), {"g": 2 * np.eye(2)}).beta

    for g, change in changes.dropna().iterrows():
        assert_allclose(change, beta(True) - beta(frame.g != g), atol=1e-11)


def test_what_the_other_groups_cannot_identify_is_nan():
    data = load_dataset("plm/Grunfeld").assign(own=lambda d: d.value * (d.firm == 3))
    distances = hierreg.ridge("inv ~ value + own + (1 | firm)", data).fit().group_cooks_distance()
    assert distances.index[distances.isna()].tolist() == [3]

    def within(frame):
        return hierreg.ridge("inv ~ value + (1 | firm)", frame).fit(lambda_delta=0)

    changes = within(data).params - within(data[data.firm != 1]).params
    assert_allclose(within(data).group_dfbeta().loc[1], changes)


def test_crossed_groups_that_cannot_be_downdated_are_solved_for():
    data = load_dataset("plm/Grunfeld").assign(own=lambda d: d.value * (d.firm == 3))

    def fit(frame, terms):
        model = hierreg.ridge(f"inv ~ {terms} + (1 | firm) + (1 | year)", frame)
        return model.fit(lambda_delta={"firm": 0, "year": 2})

    changes = fit(data, "value").params - fit(data[data.firm != 1], "value").params
    assert_allclose(fit(data, "value").group_dfbeta("firm").value[1], changes.value)
    distances = fit(data, "value + own").group_cooks_distance("firm")
    assert distances.index[distances.isna()].tolist() == [3]
