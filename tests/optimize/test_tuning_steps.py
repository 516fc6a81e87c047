"""The search under a prediction error stays short when there are many variances."""

import numpy as np
import pandas as pd
import pytest

import hierreg
from hierreg.optimize.iterate import Iterate


@pytest.mark.parametrize(("method", "most"), [("loo", 25), ("gcv", 25), ("cv", 15)])
def test_tuning_many_variances_takes_few_steps_and_reaches_a_minimum(method, most):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(2400, 12)), np.arange(2400) % 80
    frame = pd.DataFrame(x).add_prefix("x")
    terms = " + ".join(frame)
    y = (x * rng.normal(0, 0.5, (80, 12))[g]).sum(axis=1) + rng.normal(size=2400)
    model = hierreg.ridge(f"y ~ {terms} + (0 + {terms} || g)", frame.assign(g=g, y=y))
    results = model.fit(method=method)
    assert results.converged and results.search.n_steps <= most
    solved = results._fit.source
    end = Iterate.of_criterion(solved.space, solved.criterion, solved.theta)
    for _ in range(4):
        nearby = end.try_theta([own * rng.uniform(0.98, 1.02) for own in end.theta])
        assert nearby.value > end.value
