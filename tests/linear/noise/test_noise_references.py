"""Noise structures give the fits of nlme, and a known scale those of metafor."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from tests.reference.cases import load_dataset

REFERENCE = json.loads((Path(__file__).parents[2] / "reference" / "noise.json").read_text())
META = REFERENCE["metafor"]


@cache
def datasets():
    cigar = load_dataset("plm/Cigar").eval(
        "y = log(sales) \n x = log(price / cpi) \n z = log(ndi / cpi)"
    )
    growth = load_dataset("nlme/Orthodont")
    growth = growth.assign(Sex=pd.Categorical(growth["Sex"], ["Male", "Female"]))
    return {
        "cigar": cigar,
        "holes": cigar.query("(state * 7 + year * 3) % 11 > 1 and year < 75 + state % 13"),
        "growth": growth,
        "dropout": growth[np.arange(1, 109) % 7 != 0],
        "rats": load_dataset("nlme/BodyWeight"),
    }


YEARLY = {"panel": ("state", "year"), "noise": "ar1"}
AR1 = {"panel": ("Subject", "age"), "noise": "ar1"}
FREE = AR1 | {"noise": "unstructured"}
SEX = {"noise_by": "Sex"}
CASES = {
    "cigar_gls": ("y ~ x + z", "cigar", YEARLY),
    "cigar_slopes": ("y ~ x + z + (x || state)", "cigar", YEARLY),
    "holes_ml": ("y ~ x + z + (0 + x | state)", "holes", YEARLY),
    "holes_weighted": ("y ~ x + z", "holes", YEARLY | {"weights": "pop"}),
    "growth_ar1": ("distance ~ age * Sex + (1 | Subject)", "growth", AR1),
    "growth_by_sex": ("distance ~ age * Sex + (age | Subject)", "growth", SEX),
    "growth_ar1_by_sex": ("distance ~ age * Sex", "growth", AR1 | SEX),
    "mmrm": ("distance ~ C(age) * Sex", "dropout", FREE),
    "mmrm_ml": ("distance ~ age * Sex", "dropout", FREE),
    "mmrm_by_sex": ("distance ~ age * Sex", "dropout", FREE | SEX),
    "rats": ("weight ~ Time * C(Diet)", "rats", {"panel": ("Rat", "Time"), "noise": "ar1"}),
}


@pytest.mark.parametrize("name", CASES)
def test_fit_is_that_of_nlme(name):
    (formula, data, options), expected = CASES[name], REFERENCE["nlme"][name]
    data, method = datasets()[data], "ml" if name.endswith("ml") else "reml"
    model = hierreg.ridge(formula, data.sample(frac=1, random_state=0), **options)
    res = model.fit(method=method, df_method="satterthwaite")
    assert res.converged
    assert res.llf == pytest.approx(expected["llf"], abs=1e-5)
    assert res.aic == pytest.approx(2 * expected["n_parameters"] - 2 * expected["llf"], abs=1e-4)
    # Patsy and R order the terms differently. Under ML, gls scales its covariance by n/(n - p).
    factor = np.sqrt(1 - len(res.params) / res.nobs) if name == "mmrm_ml" else 1
    assert_allclose(np.sort(res.params), np.sort(expected["params"]), rtol=1e-3, atol=1e-5)
    assert_allclose(np.sort(res.bse), factor * np.sort(expected["bse"]), rtol=1e-3)
    correlations = res.noise_params.filter(regex="rho|corr")
    assert_allclose(correlations, expected["correlations"], atol=1e-4)
    # nlme's residuals under corSymm are not those of the Cholesky factor in the order of time.
    if options.get("noise") != "unstructured":
        assert_allclose(res.resid_whitened[data.index[:12]], expected["normalized"], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "formula", "data", "method"),
    [
        ("reml", "yi ~ ablat + (1 | trial)", "bcg", "reml"),
        ("ml", "yi ~ 1 + (1 | trial)", "bcg", "ml"),
        ("common", "yi ~ 1", "bcg", "ml"),
        ("three", "yi ~ 1 + (1 | district) + (1 | district:school)", "schools", "reml"),
    ],
)
def test_meta_analysis_is_that_of_metafor(name, formula, data, method):
    model, expected = hierreg.ridge(formula, pd.DataFrame(META[data]), "1 / vi"), META[name]
    res = model.fit(scale=1, method=method, df_method="satterthwaite")
    assert res.scale == 1
    assert res.llf == pytest.approx(expected["llf"], abs=1e-6)
    assert_allclose(res.params, expected["params"], rtol=1e-5)
    assert_allclose(res.bse, expected["bse"], rtol=1e-4)
    variances = [factor.cov_delta.iloc[0, 0] for factor in res.factors.values()]
    assert_allclose(variances, expected["variances"], rtol=1e-4)
    assert res.aic == pytest.approx(2 * (len(res.params) + len(variances) - res.llf))
    if name == "ml":
        assert_allclose(res.group_params["Intercept"], META["blups"], rtol=1e-5)
    if name == "reml":
        assert_allclose(res.variances_conf_int().iloc[0], META["profile"], atol=2e-4)
    if name == "common":
        assert res.df_method == "normal"
        assert_allclose(res.conf_int().iloc[0, 1], res.params + 1.959963985 * res.bse)
        assert res.f_test("Intercept = -0.4").pvalue == pytest.approx(
            res.t_test("Intercept = -0.4").pvalue
        )


def test_refusal_of_single_rows_leads_to_a_meta_analysis():
    data = pd.DataFrame(META["bcg"]).rename(columns={"vi": "v"})
    with pytest.raises(hierreg.DataError, match=r"weights='1 / v' and call fit\(scale=1\)"):
        hierreg.ridge("yi ~ 1 + (1 | trial)", data).fit()
    assert hierreg.ridge("yi ~ 1 + (1 | trial)", data, weights="1 / v").fit(scale=1).converged


def test_studies_that_all_agree_have_no_spread():
    data = pd.DataFrame(META["bcg"]).assign(yi=0.5)
    res = hierreg.ridge("yi ~ 1 + (1 | trial)", data, "1 / vi").fit(scale=1)
    assert res.cov_delta.iloc[0, 0] == 0
    assert_allclose([*res.params, *res.bse], [0.5, (1 / data["vi"]).sum() ** -0.5])
    assert_allclose(res.model.fit(**res.penalties).bse, res.bse)
    assert res.group_intervals().notna().all(axis=None)
    assert "(known)" in str(res.summary())
