"""Analytic derivatives against finite differences of the criterion's value."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hierreg.criteria.likelihood import Likelihood
from hierreg.linear.driver import make_space
from hierreg.optimize.iterate import Iterate
from hierreg.priors import PriorOptions, specify
from tests.oracle import LAYOUTS, random_problem


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_gradient_and_hessian(layout, restricted, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, layout, n=150)
    sample = problem.model().sample
    lambda_beta = {name: ["auto", 0.0, 2.0][rng.integers(3)] for name in problem.exog}
    if layout == "none":
        lambda_beta[problem.exog[-1]] = "auto"
    specification = specify(
        sample.encoder.design,
        PriorOptions(
            lambda_beta=lambda_beta,
            lambda_delta={
                f: {names[0]: 3.0} if names[2:] else 3.0
                for f, names in list(problem.varying.items())[1:] or problem.varying.items()
                if rng.random() < 0.4 and (names[2:] or len(problem.varying) > 1)
            },
            structure={
                f: rng.choice(["full", "full", "diagonal", "scalar"]) for f in problem.varying
            },
        ),
    )
    space = make_space(sample.encoder.design, sample.reduced, specification)
    theta = [rng.normal(size=(c.size, c.size)) for c in space.components]
    if seed % 3 == 0:
        theta[0][:, -1] = 0
    iterate = Iterate.of_criterion(space, Likelihood(restricted), theta)

    def value(step):
        return iterate.try_theta(iterate.local_coords.move(step)).value

    gradient, hessian, h = iterate.gradient, iterate.hessian(exact=True), 1e-4
    for direction in rng.normal(size=(3, len(gradient))):
        up, down = value(h * direction), value(-h * direction)
        assert_allclose(
            gradient @ direction, (up - down) / (2 * h), atol=1e-5 * np.abs(gradient).max()
        )
        assert_allclose(
            direction @ hessian @ direction,
            (up + down - 2 * iterate.value) / h**2,
            atol=2e-4 * max(1, np.abs(hessian).max()),
        )
