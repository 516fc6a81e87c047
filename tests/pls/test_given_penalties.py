"""Given penalties against least squares on the literal stacked system."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from hierreg.inference.prediction.combinations import row_variance
from tests.oracle import LAYOUTS, DenseFit, dense_llf, random_problem

seeds = st.integers(0, 2**32 - 1)


def close(actual, expected, tolerance=1e-8):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1e-3))


def random_penalty(rng, names, may_be_flat):
    """A penalty as a user would write it, and as a matrix."""
    q, kind = len(names), rng.choice(["number", "mapping", "matrix"])
    if kind == "matrix":
        root = rng.normal(size=(q - (may_be_flat and rng.random() < 0.5), q)) * rng.lognormal()
        return root.T @ root, root.T @ root
    values = 10 ** rng.uniform(-2, 3, q)
    if kind == "number":
        return values[0], values[0] * np.eye(q)
    values *= rng.random(q) > 0.3 * may_be_flat
    return dict(zip(names, values, strict=True)), np.diag(values)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(seeds)
def test_fit_matches_stacked_least_squares(layout, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, layout)
    beta_penalty, beta_matrix = random_penalty(rng, problem.exog, may_be_flat=True)
    penalties = {f: random_penalty(rng, names, False) for f, names in problem.varying.items()}
    prior_mean = rng.normal(size=len(problem.exog)) * np.any(beta_matrix)
    res = problem.model().fit(
        lambda_beta=beta_penalty,
        lambda_delta={factor: pair[0] for factor, pair in penalties.items()},
        prior_mean=prior_mean,
        penalize_intercept=True,
    )
    dense = DenseFit(
        problem, beta_matrix, {f: pair[1] for f, pair in penalties.items()}, prior_mean
    )

    p = len(problem.exog)
    close(res.params, dense.beta)
    close(res.cov_params(), dense.covariance[:p, :p])
    close(res.resid, problem.y - dense.fitted)
    close([res.edf, res.scale, res.edf_beta], [dense.edf, dense.scale, dense.edf_parts[:p].sum()])
    close(res.prior_variances.edf["beta"], dense.edf_parts[:p])
    for factor, place in dense.places.items():
        result = res.factors[factor]
        close(result.deltas, dense.coefs[place])
        close(result.deltas_bse, np.sqrt(np.diag(dense.covariance))[place])
        close(result.deltas_edf, dense.edf_parts[place])
        close(result.group_edf, dense.edf_parts[place].sum(axis=1))
        close(result.cov_delta, dense.scale * np.linalg.inv(penalties[factor][1]))
        sums = total_coefficients(dense, factor)
        close(result.group_params, sums @ dense.coefs)
        close(result.group_bse, np.sqrt(((sums @ dense.covariance) * sums).sum(axis=2)))
    leverages = ((dense.design @ dense.unscaled) * dense.design).sum(axis=1)
    close(row_variance(res._fit, res.model.sample.rows("")), leverages)


def total_coefficients(dense, factor):
    """(G, q, t) weights that add β and the deviations of every factor that contains the group."""
    problem, codes = dense.problem, dense.problem.codes(factor)
    sums = np.zeros((*dense.places[factor].shape, len(dense.coefs)))
    for j, name in enumerate(problem.varying[factor]):
        if name in problem.exog:
            sums[:, j, problem.exog.index(name)] = 1
        for other, names in problem.varying.items():
            outer = problem.codes(other)
            if name in names and len(set(zip(codes, outer, strict=True))) == len(sums):
                sums[codes, j, dense.places[other][outer, names.index(name)]] = 1
    return sums


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("layout", ["none", "one", "deep", "mixed"])
@given(seeds)
def test_likelihood_matches_dense_covariance(layout, method, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, layout)
    variances = np.where(rng.random(len(problem.exog)) < 0.5, np.inf, rng.lognormal())
    matrices = {f: random_penalty(rng, names, False)[1] for f, names in problem.varying.items()}
    prior_mean = rng.normal(size=len(variances)) * np.isfinite(variances).any()
    res = problem.model().fit(
        lambda_beta=np.diag(1 / variances),
        lambda_delta=matrices,
        prior_mean=prior_mean,
        method=method,
    )
    covariances = {factor: np.linalg.inv(matrix) for factor, matrix in matrices.items()}
    close(res.llf, dense_llf(problem, covariances, variances, method == "reml", prior_mean))


@pytest.mark.parametrize("layout", ["deep", "mixed"])
def test_joint_covariance_and_draws(layout):
    rng = np.random.default_rng(3)
    problem = random_problem(rng, layout)
    posterior = problem.model().fit(lambda_delta=2.0)._fit.posterior
    p = len(problem.exog)
    dense = DenseFit(
        problem, np.zeros((p, p)), {f: 2 * np.eye(len(v)) for f, v in problem.varying.items()}
    )
    order = np.concatenate([np.arange(p), *(place.T.ravel() for place in dense.places.values())])
    expected = dense.unscaled[np.ix_(order, order)]
    # The variances of all pairs' sums determine the covariance.
    pairs = (np.eye(len(order))[:, None] + np.eye(len(order))).reshape(-1, len(order))
    close(posterior.variance(csr_array(pairs)), ((pairs @ expected) * pairs).sum(axis=1))
    close(np.cov(posterior.draw(rng, 40_000)), expected, 0.03)
