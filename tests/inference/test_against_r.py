"""Small-sample inference on real data equals that of lmerTest, pbkrtest and clubSandwich."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from tests.reference.cases import LME4_CASES, cases_with, fit_case, load_dataset

# Written by tests/reference/inference.R.
CASES = json.loads((Path(__file__).parents[1] / "reference" / "inference.json").read_text())


@cache
def model_of(name):
    case = CASES[name]
    return hierreg.ridge(case["formula"], load_dataset(case["dataset"]), case.get("weights"))


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name, case in CASES.items() for kind in case["tests"]]
)
def test_single_and_joint_tests(name, kind):
    case, expected = CASES[name], CASES[name]["tests"][kind]
    options = {"df_method": kind}
    if kind.startswith("CR"):
        options = {"cov_type": kind, "cov_kwds": {"groups": case["cluster"]}}
    results = model_of(name).fit(method=case["method"], **options)
    joint = results.f_test(np.eye(len(results.params))[case["joint"]])
    assert results.singular == case["singular"]
    assert_allclose(results.bse, expected["bse"], rtol=1e-4)
    assert_allclose(results.df_params, expected["df"], rtol=1e-4)
    assert joint.fvalue == pytest.approx(expected["joint"]["statistic"], rel=1e-4)
    assert joint.df_denom == pytest.approx(expected["joint"]["df"], rel=1e-4)
    assert joint.pvalue == pytest.approx(expected["joint"]["pvalue"], rel=1e-3)


def assert_stored(actual, name, field, rtol):
    expected = pd.Series(LME4_CASES[name][field])
    assert_allclose(actual[expected.index], expected, rtol=rtol)


# InstEval's fit alone takes longer than all the rest.
@pytest.mark.parametrize("name", [n for n in cases_with("df_satterthwaite") if "insteval" not in n])
def test_satterthwaites_degrees_of_freedom(name):
    results = fit_case(name, df_method="satterthwaite")
    assert_stored(results.df_params, name, "df_satterthwaite", 1e-3)


@pytest.mark.parametrize("name", cases_with("bse_cr2"))
def test_cluster_means_cr2_by_the_outermost_factor(name):
    results = fit_case(name, cov_type="cluster")
    assert results.cov_type == "CR2"
    assert_stored(results.bse, name, "bse_cr2", 1e-5)
    assert_stored(results.df_params, name, "df_cr2", 1e-5)
