"""An objective with a scalar parameter and re-weighted rows uses the linear model's search."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import hierreg
from hierreg.criteria.likelihood import Likelihood
from hierreg.criteria.prediction_error import PlainDerivatives
from hierreg.optimize.iterate import Iterate
from hierreg.optimize.search import search

REML = Likelihood(restricted=True)


def make_frame(n_groups):
    rng = np.random.default_rng(1)
    g = np.tile(np.arange(n_groups), 12)
    x, noise = rng.normal(size=(2, len(g)))
    late = np.arange(len(g)) >= len(g) / 2
    intercepts, slopes = rng.normal(size=(2, n_groups))
    y = 2 * intercepts[g] + x * slopes[g] + noise * np.where(late, 3, 1)
    return pd.DataFrame({"y": y, "x": x, "g": g, "late": late})


class VarianceRatio:
    """REML with a noise variance that is exp(scalar) times as large in the later rows."""

    initial_scalars = np.zeros(1)

    def __init__(self, frame, differenced=False, **options):
        self.frame, self.differenced = frame, differenced
        self.likelihood = None if differenced else REML
        self.space = self.weighted_space(0.0, **options)

    def weighted_space(self, log_ratio, **options):
        frame = self.frame.assign(w=np.exp(-log_ratio * self.frame.late))
        model = hierreg.ridge("y ~ x | g", frame, weights="w")
        return model.fit(**options)._fit.source.space

    def solve(self, theta, log_ratio):
        return self.space.on_rows(self.weighted_space(log_ratio, lambda_delta=1).system).solve(
            theta
        )

    def evaluate(self, theta, scalars, previous):
        return VarianceRatioAt(self, theta, scalars[0])


class VarianceRatioAt:
    def __init__(self, objective, theta, log_ratio):
        self.objective, self.log_ratio = objective, log_ratio
        self.solution = objective.solve(theta, log_ratio)
        self.value = REML.value(self.solution)

    def derivatives(self, perturbations):
        derivatives = REML.derivatives(self.solution, perturbations)
        return PlainDerivatives(derivatives.gradient) if self.objective.differenced else derivatives

    def scalar_gradient(self):
        """tr(P dV) - y'P dV P y / σ², where dV is the later rows' noise variance."""
        frame, cov_factor = self.objective.frame, self.solution.priors[0].cov_factor
        p, py, _ = dense_reml(frame, cov_factor, self.log_ratio)
        change = np.exp(self.log_ratio) * frame.late.to_numpy()
        return np.array([change @ (p.diagonal() - py**2 * (len(py) - 2) / (frame.y @ py))])

    def scalar_hessian(self, perturbations, exact):
        return None


def dense_reml(frame, cov_factor, log_ratio):
    """P, Py and the REML deviance, from the rows' whole covariance."""
    y, g, x = frame.y.to_numpy(), frame.g.to_numpy(), np.vander(frame.x, 2, increasing=True)
    v = (g[:, None] == g) * (x @ cov_factor @ cov_factor.T @ x.T)
    v += np.diag(np.exp(log_ratio * frame.late))
    inverse, n_free = np.linalg.inv(v), len(y) - 2
    information = x.T @ inverse @ x
    p = inverse - inverse @ x @ np.linalg.solve(information, x.T @ inverse)
    logdet = np.linalg.slogdet(v)[1] + np.linalg.slogdet(information)[1]
    return p, p @ y, logdet + n_free * (1 + np.log(2 * np.pi * (y @ p @ y) / n_free))


@pytest.mark.parametrize(("n_groups", "differenced"), [(5, False), (10, False), (10, True)])
def test_a_variance_ratio_is_estimated_jointly_with_theta(n_groups, differenced):
    frame = make_frame(n_groups)
    end, record = search(VarianceRatio(frame, differenced))

    def cov_factor(values):
        return np.array([[values[0], 0], values[1:3]])

    dense = minimize(lambda v: dense_reml(frame, cov_factor(v), v[3])[2], [1, 0, 1, 0])
    assert record.converged and record.identified
    assert_allclose(end.value, dense.fun, atol=1e-6)
    assert_allclose(end.scalars, dense.x[3:], atol=1e-3)
    found, expected = end.solution.priors[0].cov_factor, cov_factor(dense.x)
    assert_allclose(found @ found.T, expected @ expected.T, rtol=1e-3, atol=1e-3)
    if n_groups == 5:
        # So few groups call on the table of further starts.
        assert len(record.optima) > 1


def test_a_scalar_is_estimated_beside_given_penalties():
    frame = make_frame(10)
    end, record = search(VarianceRatio(frame, lambda_delta=0.25))
    dense = minimize(lambda v: dense_reml(frame, 2 * np.eye(2), v[0])[2], [0.0])
    assert record.converged and not end.theta
    assert_allclose(end.scalars, dense.x, atol=1e-4)


def test_the_joint_hessian_matches_second_differences():
    iterate = Iterate(VarianceRatio(make_frame(5)), [np.array([[2, 0], [0.5, 1]])], np.ones(1))
    hessian, h = iterate.hessian(exact=True), 1e-3
    for direction in np.random.default_rng(0).normal(size=(3, 4)):
        up, down = (iterate.try_step(sign * h * direction).value for sign in (1, -1))
        assert_allclose(iterate.gradient @ direction, (up - down) / (2 * h), atol=1e-3)
        second = (up + down - 2 * iterate.value) / h**2
        assert_allclose(direction @ hessian @ direction, second, atol=1e-2)
