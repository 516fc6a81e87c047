"""Posterior draws under estimated penalties, and what they cost in memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from tests.inference.dense_inference import panel


@pytest.mark.parametrize("formula", ["y ~ x1 | g", "y ~ x1 + (1 | g) + (1 | b)"])
def test_percentiles_of_draws_are_the_groups_intervals(formula):
    results = hierreg.ridge(formula, panel()).fit()
    draws, table = results.sample_posterior(20_000, seed=0), results.group_intervals("g")
    low, high = np.quantile(
        draws.group_params["g"].to_numpy().reshape(20_000, -1), [0.025, 0.975], 0
    )
    assert_allclose(high - low, table.upper - table.lower, rtol=0.06)


def test_choosing_groups_keeps_their_draws():
    results = hierreg.ridge("y ~ x1 + (x1 | g) + (1 | b)", panel()).fit()
    whole, part = (results.sample_posterior(5, seed=1, groups=g) for g in (None, {"g": [7, 2]}))
    pd.testing.assert_frame_equal(part.deltas["b"], whole.deltas["b"])
    assert_allclose(part.group_params["g"].loc[3], whole.group_params["g"].loc[3].loc[[7, 2]])
    alone = results.sample_posterior(5, seed=1, groups=[])
    pd.testing.assert_frame_equal(alone.params, whole.params)
    assert alone.deltas["g"].empty
    for groups, message in [([1], "whose labels"), ({"g": [99]}, "no group"), ({"h": []}, "key")]:
        with pytest.raises(hierreg.OptionError, match=message):
            results.sample_posterior(groups=groups)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_is_in_proportion_to_what_is_kept(monkeypatch):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(5000), 3)
    frame = pd.DataFrame({"g": g, "y": rng.normal(size=5000)[g] + rng.normal(size=len(g))})
    results, kept = hierreg.ridge("y ~ 1 | g", frame).fit(), 2 * 8 * 5000 * 400
    results.sample_posterior(1)
    monkeypatch.setattr("hierreg.inference.resampling.posterior_draws._BATCH", 2**15)
    assert peak_bytes(lambda: results.sample_posterior(400)) < 1.5 * kept
    monkeypatch.setattr(
        "hierreg.inference.resampling.posterior_draws.memory_limit", lambda: kept // 10
    )
    with pytest.raises(hierreg.LimitError, match=r"groups=\[\.\.\.\]"):
        results.sample_posterior(400)
    assert peak_bytes(lambda: results.sample_posterior(400, groups=[3, 4])) < kept / 10
