from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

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
    # In the order of the days, the test of slopes would allow for autocorrelation.
    shuffled = sleep("Days + (Days | Subject)", SLEEP.sample(frac=1, random_state=0))
    for test in (full.compare_lr_test(small), shuffled.slopes_test()):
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
