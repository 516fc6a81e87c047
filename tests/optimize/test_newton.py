"""Newton's method from far away, on balanced groups, whose optimum is known in closed form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg.criteria.likelihood import Likelihood
from hierreg.optimize.iterate import Iterate
from hierreg.optimize.newton import descend

Y = np.random.default_rng(0).normal(size=(8, 50)) + 30 * np.arange(8)[:, None]
# The analysis of variance's estimate, in units of a group mean's standard error.
OPTIMUM = np.sqrt(50 * Y.mean(axis=1).var(ddof=1) / Y.var(axis=1, ddof=1).mean() - 1)


def start_at(multiple):
    frame = pd.DataFrame({"y": Y.ravel(), "g": np.arange(8).repeat(50)})
    space = hierreg.ridge("y ~ 1 | g", frame).fit()._fit.source.space
    return Iterate.of_criterion(
        space, Likelihood(restricted=True), [np.array([[multiple * OPTIMUM]])]
    )


@pytest.mark.parametrize("multiple", [1e-3, 1e-1, 10, 1e5])
def test_orders_of_magnitude_take_few_steps(multiple):
    descent = descend(start_at(multiple))
    assert descent.converged and descent.n_steps <= 12
    assert_allclose(np.abs(descent.end.theta[0]), OPTIMUM, rtol=1e-6)


def test_a_descent_stops_near_a_known_optimum_only_if_that_is_one():
    optimum, cut_short = descend(start_at(1)), descend(start_at(1e-2), max_steps=1)
    alone, joined = descend(start_at(10)), descend(start_at(10), known=optimum)
    assert joined.end is optimum.end and joined.n_steps < alone.n_steps
    past = descend(start_at(1e-2), known=cut_short)
    assert_allclose(np.abs(past.end.theta[0]), OPTIMUM, rtol=1e-6)
