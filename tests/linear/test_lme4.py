"""hierreg gives lme4's fit of real data, and without Kenward-Roger its standard errors too."""

import numpy as np
import pandas as pd
import pytest

import hierreg
from tests.benchmarks.reml_reference import Likelihood
from tests.reference.cases import LME4_CASES, fit_case, two_optima

TOLERANCE = 1e-3


@pytest.fixture(params=LME4_CASES)
def name(request):
    return request.param


@pytest.fixture
def expected(name):
    return LME4_CASES[name]


@pytest.fixture
def results(name):
    return fit_case(name, df_method="satterthwaite")


def assert_close(actual, desired, scale):
    """Compare in units of `scale`, since a relative error means nothing near zero."""
    np.testing.assert_allclose(
        np.asarray(actual) / scale, np.asarray(desired) / scale, rtol=0, atol=TOLERANCE
    )


def prior_sds(expected, factor):
    # The floor gives a variance of zero a scale to be compared in.
    variances = np.diag(expected["cov_delta"][factor]["matrix"])
    return np.sqrt(np.where(variances > 0, variances, TOLERANCE * expected["scale"]))


def r_label(label):
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def test_reaches_the_same_optimum(results, expected):
    assert results.nobs == expected["nobs"]
    assert results.llf == pytest.approx(expected["llf"], abs=1e-4, rel=0)
    assert results.converged
    assert results.singular == expected["singular"]


def test_scale_and_effective_degrees_of_freedom(results, expected):
    assert results.scale == pytest.approx(expected["scale"], rel=TOLERANCE)
    assert results.edf == pytest.approx(expected["edf"], rel=TOLERANCE)


def test_global_coefficients(results, expected):
    params, bse = pd.Series(expected["params"]), pd.Series(expected["bse"])
    assert sorted(results.params.index) == sorted(params.index)
    assert_close(results.params[params.index], params, bse.to_numpy())
    assert_close(results.bse[bse.index], bse, bse.to_numpy())


def test_fitted_values(results, expected):
    head = expected["fitted_head"]
    # With weights, the scale is not in the units of the residuals.
    assert_close(results.fittedvalues.iloc[: len(head)], head, results.resid.std())


def test_covariance_of_the_deviations(results, expected):
    assert sorted(results.factors) == sorted(expected["cov_delta"])
    for factor, stored in expected["cov_delta"].items():
        cov_delta, terms = results.factors[factor].cov_delta, stored["terms"]
        sds = prior_sds(expected, factor)
        assert sorted(cov_delta.columns) == sorted(terms)
        assert_close(cov_delta.loc[terms, terms], stored["matrix"], np.outer(sds, sds))


def test_deviations(results, expected):
    for factor, stored in expected["deltas"].items():
        deltas = results.factors[factor].deltas
        deltas = deltas.set_axis([r_label(label) for label in deltas.index])
        chosen = deltas.loc[stored["groups"], expected["cov_delta"][factor]["terms"]]
        assert_close(chosen, stored["matrix"], prior_sds(expected, factor))


@pytest.mark.parametrize(("singleton_sd", "better_peak"), [(3.4, 0), (3.7, 1)])
def test_finds_the_better_of_two_optima(singleton_sd, better_peak):
    frame = two_optima(singleton_sd)
    no_columns = np.empty((len(frame), 0))
    likelihood = Likelihood(frame["y"].to_numpy(), no_columns, no_columns, frame["g"].to_numpy())
    relative_sds = np.linspace(0, 6, 1201)
    grid = np.array([-likelihood.deviance(np.array([[sd]]))[0] / 2 for sd in relative_sds])
    slopes = np.diff(np.r_[-np.inf, grid, -np.inf])
    peaks = np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] < 0))
    assert len(peaks) == 2
    assert grid.argmax() == peaks[better_peak]

    results = hierreg.ridge("y ~ 1 | g", frame).fit()
    relative_sd = np.sqrt(results.cov_delta.iloc[0, 0] / results.scale)
    assert results.llf == pytest.approx(grid.max(), abs=1e-4, rel=0)
    assert relative_sd == pytest.approx(relative_sds[grid.argmax()], abs=relative_sds[1])
    assert results.converged
