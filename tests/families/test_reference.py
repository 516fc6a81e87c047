"""Generalised fits against glmmTMB, glmer and mgcv."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import hierreg
from tests.reference.family_cases import CASES, load

EXPECTED = json.loads((Path(__file__).parents[1] / "reference" / "families.json").read_text())
LINKS = {"probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}


def build(case):
    family = sm.families.Binomial(LINKS[case.link]()) if case.link in LINKS else case.family
    return hierreg.ridge(case.formula, load(case.data), offset=case.offset, family=family)


def in_our_order(values, res):
    names = (re.sub(r"\[T\.|\]", "", name) for name in res.params.index)
    return np.array([values["(Intercept)" if name == "Intercept" else name] for name in names])


def check(res, expected):
    errors = in_our_order(expected["bse"], res)
    assert res.converged
    assert res.llf == pytest.approx(expected["llf"], abs=1e-3)
    assert res.aic == pytest.approx(expected["aic"], abs=2e-3)
    assert_allclose((res.params - in_our_order(expected["params"], res)) / errors, 0, atol=0.02)
    assert_allclose(res.bse, errors, rtol=0.005)
    assert res.dispersion == pytest.approx(expected["dispersion"], rel=1e-3)
    assert_allclose(res.fittedvalues[:20], expected["fitted"], rtol=0.005)
    for name, variances in expected["variances"].items():
        assert_allclose(np.diag(res.factors[name].cov_delta), variances, rtol=0.005)


@pytest.mark.parametrize("name", CASES)
def test_fits_equal_those_of_glmmtmb_and_glmer(name):
    check(build(CASES[name]).fit(quadrature=CASES[name].points), EXPECTED[name])


@pytest.mark.parametrize("name", ["cbpp-25", "grouseticks-25", "wagepan-100"])
def test_the_default_is_as_good_as_many_points(name):
    # On wagepan, 25 points still leave an error of 0.007 in the log-likelihood.
    res = build(CASES[name]).fit()
    assert res.quadrature > 1
    check(res, EXPECTED[name])


@pytest.mark.parametrize(
    ("kind", "beta", "delta"), [("given", 2, 3), ("estimated", "auto", "auto")]
)
def test_the_joint_mode_is_that_of_mgcv(kind, beta, delta):
    expected = EXPECTED["mgcv"][kind]
    model = hierreg.ridge(
        "y ~ lage + lbase + visit + (1 | subject)", load("epil"), family="poisson"
    )
    res = model.fit(lambda_beta=beta, lambda_delta=delta, quadrature=0)
    tolerance = 1e-7 if kind == "given" else 1e-4
    assert_allclose(res.prior_variances["lambda"].iloc[-2:], expected["sp"], rtol=10 * tolerance)
    assert_allclose(np.append(res.params, res.deltas), expected["coefs"], atol=tolerance)
    assert_allclose(res.bse, expected["bse"], rtol=tolerance)
    assert res.edf == pytest.approx(expected["edf"], rel=tolerance)
    assert res.deviance == pytest.approx(expected["deviance"], rel=tolerance)
