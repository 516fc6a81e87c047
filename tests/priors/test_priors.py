"""Reading the penalties, and refusing the ones that make no sense."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import grunfeld

import hierreg

FIRMS = grunfeld.load_pandas().data.assign(
    era=lambda d: (d.year // 7).astype(int).astype("category")
)
MODEL = hierreg.ridge("invest ~ value + era + (value | firm)", FIRMS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lambda_delta": -1}, "lambda_delta must be zero or positive"),
        ({"lambda_beta": np.nan}, "lambda_beta must be zero or positive"),
        ({"lambda_delta": "5"}, "number or 'auto'"),
        ({"lambda_delta": True}, "number or 'auto'"),
        ({"lambda_delta": {"value": -2}}, r"lambda_delta\['value'\]"),
        ({"lambda_delta": {"era": 1}}, "'era'.*terms that vary are 'Intercept', 'value'"),
        ({"lambda_beta": {"Value": 1}}, "'Value'.*its terms are"),
        ({"lambda_delta": {"firm": 1, "value": 2}}, "factors or terms"),
        ({"lambda_delta": [1, 2]}, "must be 2 × 2"),
        ({"lambda_delta": np.eye(3)}, "must be 2 × 2"),
        ({"lambda_delta": [[1, 2], [3]]}, "not a matrix of numbers"),
        ({"lambda_delta": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"lambda_delta": [[1, 2], [2, 1]]}, "semi-definite"),
        ({"lambda_delta": [[-1e-20, 0], [0, 1]]}, "semi-definite"),
        ({"lambda_delta": [[1, np.nan], [np.nan, 1]]}, "NaN"),
        ({"lambda_delta": pd.DataFrame(np.eye(2), ["a", "b"], ["a", "b"])}, "must be named"),
        ({"prior_mean": [1, 2]}, "one number for each"),
        ({"prior_mean": {"value": np.inf}}, "finite"),
        ({"prior_mean": {"size": 1}}, "'size'"),
        ({"structure": "unstructured"}, "structure must be one of"),
        ({"structure": {"plant": "full"}}, "'plant'"),
        ({"method": "bayes"}, "method must be one of"),
        ({"penalize_intercept": "no"}, "True or False"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(hierreg.HierregError, match=message) as caught:
        MODEL.fit(**options)
    assert isinstance(caught.value, ValueError)


def test_unknown_and_positional_arguments_are_type_errors():
    with pytest.raises(TypeError):
        MODEL.fit(reml=False)
    with pytest.raises(TypeError):
        MODEL.fit(1.0)


def test_a_group_penalty_needs_groups():
    with pytest.raises(hierreg.PenaltyError, match="no groups"):
        hierreg.ridge("invest ~ value", FIRMS).fit(lambda_delta=1)


def test_penalties_are_matched_by_name():
    res = MODEL.fit(lambda_beta={"value": 7, "era": 2, "era[T.278]": 3}, lambda_delta={"value": 5})
    assert_allclose(res.prior_variances["lambda"]["beta"], [0, 2, 3, 2, 7])
    assert_allclose(res.prior_variances.loc["firm", "value"].iloc[:2], [5, res.scale / 5])
    names = ["value", "Intercept"]
    labelled = MODEL.fit(lambda_delta=pd.DataFrame([[9e4, 1], [1, 2]], names, names))
    assert labelled.llf == MODEL.fit(lambda_delta=[[2, 1], [1, 9e4]]).llf


def test_the_intercept_is_penalised_only_on_request():
    assert MODEL.fit(lambda_beta=4).prior_variances.loc["beta", "Intercept"].variance == np.inf
    res = MODEL.fit(lambda_beta=4, penalize_intercept=True)
    assert res.prior_variances.loc["beta", "Intercept"]["lambda"] == 4


def test_an_infinite_penalty_pins_a_coefficient_to_its_prior_mean():
    res = MODEL.fit(lambda_beta={"value": np.inf}, prior_mean={"value": 0.1})
    offset = hierreg.ridge("invest ~ era + (value | firm)", FIRMS, offset=0.1 * FIRMS.value).fit()
    assert (res.params.value, res.bse.value) == (0.1, 0)
    assert_allclose(res.fittedvalues, offset.fittedvalues, rtol=1e-7)
    assert_allclose([res.llf, res.edf], [offset.llf, offset.edf], rtol=1e-8)
