"""Tests on β: against least squares where that is exact, and against dense definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import hierreg
from tests.inference.dense_inference import DenseModel, panel
from tests.oracle import LAYOUTS, Problem, random_problem

FORMULA = "y ~ C(b) + x1 + x2"


@pytest.fixture(scope="module")
def plain():
    return hierreg.ridge(FORMULA, panel()).fit(), smf.ols(FORMULA, panel()).fit()


@pytest.fixture(scope="module")
def mixed():
    return hierreg.ridge(f"{FORMULA} + (x1 | g)", panel()).fit()


@pytest.mark.parametrize(
    "constraints",
    ["x1 = 1", "x1 = x2, C(b)[T.1] + 2 * x2 = 3", np.eye(5)[1:], (np.eye(5)[:2], [1, 2])],
)
def test_without_groups_the_tests_are_those_of_least_squares(plain, constraints):
    ours, theirs = plain
    assert_allclose(*(r.t_test(constraints).summary_frame(alpha=0.1) for r in plain), rtol=1e-8)
    for use_f in (True, False):
        actual, expected = (r.wald_test(constraints, use_f=use_f, scalar=True) for r in plain)
        assert actual.statistic == pytest.approx(expected.statistic)
        assert actual.pvalue == pytest.approx(expected.pvalue)
    assert ours.f_test(constraints).df_denom == pytest.approx(theirs.df_resid)


@pytest.mark.parametrize("skip_single", [False, True])
def test_a_joint_test_per_term(plain, skip_single):
    actual = plain[0].wald_test_terms(skip_single).table
    expected = plain[1].wald_test_terms(skip_single, scalar=True).table
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


@pytest.mark.parametrize("options", [{}, {"df_method": "kenward-roger"}, {"cov_type": "CR2"}])
def test_single_coefficients_agree_with_the_summary(options):
    results = hierreg.ridge("y ~ x1 + x2 + (x1 | g)", panel()).fit(**options)
    single = results.t_test(np.eye(3))
    assert_allclose(single.pvalue, results.pvalues)
    assert_allclose(single.conf_int(0.2), results.conf_int(0.2))
    assert_allclose(results.wald_test_terms().table["pvalue"], results.pvalues)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "none"])
def test_kenward_roger_equals_its_definition(layout):
    problem = random_problem(np.random.default_rng(1), layout, n=90, max_terms=2)
    results = problem.model().fit(df_method="kenward-roger")
    covariance, df = DenseModel(problem, results).kenward_roger()
    assert_allclose(results.bse, np.sqrt(covariance.diagonal()), rtol=1e-5)
    assert_allclose(results.df_params, df, rtol=1e-5)


@pytest.mark.parametrize("df_method", ["satterthwaite", "kenward-roger"])
@pytest.mark.parametrize("n_groups", [5, 9])
def test_balanced_groups_give_the_exact_analysis_of_means(df_method, n_groups):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(n_groups), 4)
    frame = pd.DataFrame({"g": g, "arm": g % 3, "y": 5 * np.sin(g) + rng.normal(size=len(g))})
    results = hierreg.ridge("y ~ C(arm) + (1 | g)", frame).fit(df_method=df_method)
    means = smf.ols("y ~ C(arm)", frame.groupby(["g", "arm"], as_index=False).mean()).fit()
    assert_allclose(results.conf_int(), means.conf_int(), rtol=1e-5)
    assert_allclose(*(r.f_test(np.eye(3)[1:]).pvalue for r in (results, means)), rtol=1e-5)


def test_penalties_from_cross_validation_are_not_taken_as_known():
    problem = Problem(panel(), ["Intercept", "x2"], {"g": ["Intercept"]})
    results = problem.model().fit(method="gcv", df_method="satterthwaite")
    assert_allclose(results.df_params, DenseModel(problem, results).kenward_roger()[1], rtol=1e-5)


def test_kenward_roger_needs_reml():
    with pytest.raises(hierreg.OptionError, match="derived for REML"):
        hierreg.ridge("y ~ x1 | g", panel()).fit(method="ml", df_method="kenward-roger")


@pytest.mark.parametrize("n_groups", [14, 80])
def test_a_robust_joint_test_has_a_limit(n_groups):
    frame = panel(n=600, n_groups=n_groups).assign(f=np.arange(600) % 62)
    results = hierreg.ridge("y ~ x1 + C(f)", frame).fit(cov_type="CR1", cov_kwds={"groups": "g"})
    for test in (results.wald_test_terms, lambda: results.f_test(np.eye(63)[1:62])):
        with pytest.raises(hierreg.LimitError, match="up to 60 constraints, not 61"):
            test()


def test_constraints_by_name_and_implied_ones(mixed):
    expected = mixed.f_test("x1 = 0, x2 = 0")
    by_name = pd.DataFrame({"x2": [0, 1], "x1": [1, 0]})
    for constraints in (by_name, ["x1", "x2"], {"x1": 0, "x2": 0}):
        assert mixed.f_test(constraints).pvalue == pytest.approx(expected.pvalue)
    repeated = mixed.f_test("x1 = 0, x2 = 0, x1 + x2 = 0")
    assert (repeated.df_num, repeated.fvalue) == (2, pytest.approx(expected.fvalue))
    assert list(mixed.t_test("x1 = 2 * x2 + 1").summary_frame().index) == ["x1 - 2*x2 = 1"]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ("x3 = 0", "cannot be read"),
        ("x1 * x2 = 0", "cannot be read"),
        (np.eye(3), "cannot be read"),
        (None, "cannot be read"),
        (pd.Series({"x3": 1}), "name 'x3'"),
        ([np.nan, 1, 0, 0, 0], "finite"),
        ("x1 = 0, x1 = 1", "contradict"),
    ],
)
def test_bad_constraints(mixed, constraints, message):
    with pytest.raises(hierreg.OptionError, match=message):
        mixed.f_test(constraints)


def test_what_cannot_be_tested_is_refused():
    model = hierreg.ridge("y ~ C(region) + x1", panel())
    few = model.fit(cov_type="CR2", cov_kwds={"groups": "b"})
    with pytest.raises(hierreg.DataError, match="too few clusters"):
        few.f_test(np.eye(6)[1:5])
    assert few.wald_test_terms().table["pvalue"].isna().tolist() == [False, True, False]
    with pytest.raises(hierreg.OptionError, match="infinite penalty"):
        model.fit(lambda_beta={"x1": np.inf}).f_test("x1 = 0")


@pytest.mark.parametrize("options", [{}, {"cov_type": "CR2", "cov_kwds": {"groups": "g"}}])
def test_an_exact_fit_has_no_tests(options):
    results = hierreg.ridge("I(2 * x1) ~ x1 + x2", panel()).fit(**options)
    assert np.isnan([results.t_test("x1").pvalue, results.f_test("x1, x2").pvalue]).all()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"lambda_delta": 2}, "conditional on the given lambda_delta"),
        ({"lambda_beta": 2}, "conditional on the given lambda_beta"),
        ({"lambda_beta": "auto"}, "conditional on the estimated lambda_beta"),
        ({"method": "gcv"}, "chosen for prediction"),
        ({"cov_type": "CR3"}, "(CR3), over 14 clusters of 'g'"),
    ],
)
def test_notes_say_what_intervals_rest_on(options, phrase):
    model = hierreg.ridge("y ~ x1 | g", panel())
    assert phrase in " ".join(model.fit(**options).notes)
    assert phrase not in " ".join(model.fit().notes)
