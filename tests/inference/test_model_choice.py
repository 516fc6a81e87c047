from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hierreg
from tests.oracle import random_problem
from tests.reference.cases import fit_case, load_dataset
from tests.reference.panel_cases import PANEL

SLEEP = load_dataset("lme4/sleepstudy")


def sleep(formula, data=SLEEP, weights=None, offset=None, **options):
    return hierreg.ridge(f"Reaction ~ {formula}", data, weights, offset).fit(**options)


def test_different_terms_are_compared_by_ml_as_in_lme4():
    stored, small = PANEL["sleepstudy"]["without_days"], sleep("1 + (Days | Subject)")
    test = fit_case("sleepstudy").compare_lr_test(small)
    assert_allclose(tuple(test), [stored["statistic"], stored["pvalue"], stored["df"]], rtol=1e-6)
    assert "refitted by ML" in repr(test)
    assert small.compare_lr_test(fit_case("sleepstudy")) == test


def test_a_zero_variance_gets_the_mixture_and_a_zero_correlation_does_not():
    stored, full = PANEL["sleepstudy"]["without_slopes"], fit_case("sleepstudy")
    small = sleep("Days + (1 | Subject)")
    test = fit_case("sleepstudy_ml").compare_lr_test(small)
    statistic = 2 * (fit_case("sleepstudy_ml").llf - small.model.fit(method="ml").llf)
    assert_allclose(test.statistic, statistic)
    for test in (full.compare_lr_test(small), full.slopes_test()):
        assert_allclose(test.statistic, stored["statistic"], rtol=1e-7)
        assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, [1, 2]).mean())
    test = full.compare_lr_test(fit_case("sleepstudy_diagonal"))
    assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, 1))


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        (sleep("I(Days + 1e6) + (1 | Subject)"), sleep("C(Days) + (1 | Subject)"), 8),
        (sleep("1 | Subject", offset=10 * SLEEP.Days), sleep("Days + (1 | Subject)"), 1),
        (
            sleep("Days + (1 | Subject)", lambda_beta={"Days": np.inf}),
            sleep("Days + (1 | Subject)"),
            1,
        ),
        (sleep("Days"), sleep("Days | Subject"), 3),
        (sleep("Days | Subject", structure="scalar"), sleep("Days || Subject"), 1),
        (sleep("Days | Subject", lambda_delta=3), sleep("Days | Subject"), 3),
    ],
)
def test_nesting_is_judged_by_values(small, large, df):
    assert large.compare_lr_test(small).df == df


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (sleep("Days", SLEEP.iloc[1:]), "different rows"),
        (sleep("Days", SLEEP.iloc[::-1]), "different rows"),
        (sleep("Days", SLEEP.assign(Reaction=np.log(SLEEP.Reaction))), "different responses"),
        (sleep("Days", weights=SLEEP.Days + 1), "different weights"),
        (sleep("I(Days**2) + (1 | Subject)"), "not nested"),
        (sleep("Days + (1 | Days)"), "not nested"),
        (sleep("Days + (0 + I(Days**2) | Subject)"), "not nested"),
        (sleep("Days | Subject", method="ml"), "same model"),
        (sleep("Days", lambda_beta=1), "penalised"),
        (sleep("Days | Subject", lambda_delta=0), "lambda_delta = 0"),
        (3, "another ridge fit"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(other, message):
    with pytest.raises(hierreg.HierregError, match=message):
        fit_case("sleepstudy").compare_lr_test(other)


def test_the_simulated_null_gives_the_exact_f_test_of_a_balanced_design():
    data = load_dataset("lme4/Dyestuff")
    exact = stats.f_oneway(*(part for _, part in data.groupby("Batch").Yield)).pvalue
    test = fit_case("dyestuff").slopes_test("Intercept", n_boot=1999)
    assert abs(test.pvalue - exact) < 3 * np.sqrt(exact / 1999)
    assert "1,999 simulations" in repr(test)
    assert fit_case("dyestuff2_zero_variance").slopes_test("Intercept").pvalue == 1


def test_slopes_are_chosen_by_term_and_factor():
    problem = random_problem(np.random.default_rng(0), "nested", n=120)
    varying = {"a": ["Intercept", "x1", "x2"], "a:b": ["Intercept", "x1"]}
    res = replace(problem, varying=varying).model().fit()
    for options, left, df in [
        ({}, {"a": ["Intercept"], "a:b": ["Intercept"]}, 7),
        ({"factor": "a:b"}, varying | {"a:b": ["Intercept"]}, 2),
        ({"terms": "x2"}, varying | {"a": ["Intercept", "x1"]}, 3),
    ]:
        test, null = (
            res.slopes_test(n_boot=0, **options),
            replace(problem, varying=left).model().fit(),
        )
        assert_allclose(test.statistic, 2 * (res.llf - null.llf), atol=1e-4)
        assert test.df == df


@pytest.mark.parametrize(
    ("res", "terms", "message"),
    [
        (sleep("Days + (1 | Subject)"), None, "No slope"),
        (sleep("Days"), None, "No slope"),
        (sleep("Days | Subject", lambda_delta=1), None, "No slope"),
        (sleep("Days | Subject", structure="scalar"), None, "share one variance"),
        (sleep("Days | Subject"), "Weeks", "terms must be among"),
    ],
)
def test_slopes_that_cannot_be_tested_are_refused(res, terms, message):
    with pytest.raises(hierreg.OptionError, match=message):
        res.slopes_test(terms)


def test_shares_of_variance_agree_with_lme4():
    res, (beta, groups, noise) = fit_case("sleepstudy"), PANEL["sleepstudy"]["shares"]
    assert_allclose(res.variance_shares, [beta, groups, noise], rtol=1e-5)
    expected = [beta, beta + groups, groups / (groups + noise)]
    assert_allclose([res.rsquared_marginal, res.rsquared_conditional, res.icc], expected, rtol=1e-5)


def test_shares_of_variance_are_weighted_and_cover_all_factors():
    problem = replace(random_problem(np.random.default_rng(4), "mixed", n=90), weights="w")
    res, w, n = problem.model().fit(lambda_delta=2), problem.w, 90
    parts = [np.cov(problem.x @ res.params, aweights=w, ddof=0) * n / (n - 1)]
    for terms in problem.varying.values():
        parts.append(np.average((problem.columns(terms) ** 2).sum(1), weights=w) * res.scale / 2)
    parts.append(res.scale / w.mean())
    assert_allclose(res.variance_shares, np.array(parts) / sum(parts), atol=1e-12)
    with pytest.raises(hierreg.OptionError, match="finite variance"):
        sleep("Days | Subject", lambda_delta=0).icc  # noqa: B018


@pytest.mark.parametrize(
    ("layout", "options"),
    [("one", {}), ("one", {"method": "ml"}), ("one", {"lambda_delta": 2}), ("nested", {}),
     ("none", {"lambda_beta": "auto", "penalize_intercept": True})],
)  # fmt: skip
def test_the_conditional_aic_counts_the_trace_of_the_whole_procedure(layout, options):
    problem = random_problem(np.random.default_rng(2), layout, n=18, max_terms=2)
    res, trace = problem.model().fit(**options), 0
    for j, unit in enumerate(1e-3 * np.eye(18)):
        frames = (problem.frame.assign(y=problem.frame.y + sign * unit) for sign in (1, -1))
        up, down = (replace(problem, frame=frame).model().fit(**options) for frame in frames)
        trace += (up.fittedvalues[j] - down.fittedvalues[j]) / 2e-3
    llf = stats.norm.logpdf(res.resid, scale=np.sqrt(res.scale / problem.w)).sum()
    assert_allclose(res.caic, -2 * llf + 2 * (trace + 1), atol=2e-3)


@pytest.mark.parametrize(
    ("case", "formula", "dataset"),
    [
        ("sleepstudy", "Reaction ~ Days | Subject", "sleepstudy"),
        ("dyestuff", "Yield ~ 1 | Batch", "Dyestuff"),
        ("dyestuff2", "Yield ~ 1 | Batch", "Dyestuff2"),
        ("penicillin", "diameter ~ 1 | plate + sample", "Penicillin"),
    ],
)
def test_profile_intervals_agree_with_lme4(case, formula, dataset):
    res = hierreg.ridge(formula, load_dataset(f"lme4/{dataset}")).fit(method="ml")
    # lme4 reads its bounds off a spline through a few points of the profile.
    assert_allclose(res.variances_conf_int(), PANEL["profiles"][case], rtol=1e-3)


def test_the_reml_profile_of_a_balanced_design_is_that_of_its_mean_squares():
    groups = load_dataset("lme4/Dyestuff").groupby("Batch").Yield
    squares, df = np.array([5 * groups.mean().var(), groups.var().mean()]), np.array([5, 24])

    def rise(variance):
        def deviance(scale):
            ratios = squares / [scale + 5 * variance, scale]
            return df @ (ratios - 1 - np.log(ratios))

        return optimize.minimize_scalar(deviance, bounds=(100, 1e5)).fun

    bounds = fit_case("dyestuff").variances_conf_int(0.1).loc["Batch", "Intercept"]
    assert_allclose([rise(bound) for bound in bounds], stats.chi2.ppf(0.9, 1), rtol=1e-5)


@pytest.mark.parametrize("seed", [2, 7])
def test_reml_bounds_of_correlated_terms_lie_on_the_dense_profile(seed):
    problem = random_problem(np.random.default_rng(seed), "one", n=35, max_terms=2)
    res, z, cutoff = problem.model().fit(), problem.z("a"), stats.chi2.ppf(0.95, 1)

    def deviance(free, term, variance):
        root = np.array([[np.sqrt(variance), 0], free[:2]])[[term, 1 - term]]
        spread = z @ np.kron(np.eye(z.shape[1] // 2), root)
        lower = np.linalg.cholesky(np.diag(np.exp(free[2]) / problem.w) + spread @ spread.T)
        rows = np.linalg.solve(lower, np.column_stack([problem.x, problem.y]))
        *pivots, last = np.abs(np.linalg.qr(rows, mode="r").diagonal())
        logdet = 2 * np.log([*lower.diagonal(), *pivots]).sum()
        return logdet + last**2 + (35 - len(pivots)) * np.log(2 * np.pi)

    bounds = res.variances_conf_int().to_numpy()[:2]
    assert (bounds == 0).sum() == 1
    for (term, _), bound in np.ndenumerate(bounds):
        ends = [optimize.minimize(deviance, [sign, 0.5, 0], (term, bound)) for sign in (-1, 1)]
        rise = min(end.fun for end in ends) + 2 * res.llf
        assert rise < cutoff if bound == 0 else rise == pytest.approx(cutoff, abs=1e-4)


def test_profile_intervals_follow_the_units_and_cover_shared_variances():
    base = fit_case("sleepstudy").variances_conf_int()
    data = SLEEP.assign(Days=SLEEP.Days * 1e6, Reaction=SLEEP.Reaction + 1e8)
    assert_allclose(
        sleep("Days | Subject", data).variances_conf_int().T * [1, 1e12, 1], base.T, rtol=1e-5
    )
    res = sleep("Days | Subject", lambda_beta="auto", structure="scalar")
    bounds = res.variances_conf_int()
    assert bounds.index.tolist()[:3] == [
        ("beta", "Days"),
        ("Subject", "Intercept"),
        ("Subject", "Days"),
    ]
    estimates = pd.concat(
        [res.prior_variances.variance, pd.Series({("noise", "scale"): res.scale})]
    )
    assert estimates[bounds.index].between(bounds[0], bounds[1], inclusive="neither").all()
    with pytest.raises(hierreg.OptionError, match="bootstrap"):
        sleep("Days | Subject", method="gcv").variances_conf_int()
