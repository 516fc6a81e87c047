"""What the tests of Dask and of `update` share: data, and the comparison of two fits."""

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal


def sales(n=600, seed=0):
    """Stores in regions, crossed with brands. Late rows bring new stores and a new `kind`."""
    rng = np.random.default_rng(seed)
    store = (rng.random(n) * np.linspace(8, 30, n)).astype(int)
    frame = pd.DataFrame(
        {
            "x": rng.normal(3, 1, n) + np.linspace(0, 4, n),
            "z": rng.uniform(1, 2, n),
            "w": rng.lognormal(0, 0.5, n),
            "o": rng.normal(size=n),
            "store": [f"s{code}" for code in store],
            "region": store % 6,
            "brand": rng.integers(5, size=n),
            "kind": np.where(np.arange(n) < 0.9 * n, rng.choice(["m", "n"], n), "a"),
            "unused": "never read",
        }
    )
    effects = rng.normal(size=(4, 30))
    frame["y"] = (
        (1 + effects[0, store] / 2) * frame["x"]
        + 2 * effects[1, store]
        + 2 * effects[2, frame["region"]]
        + effects[3, frame["brand"]]
        + rng.normal(size=n)
    )
    frame.loc[rng.choice(n, 12), "x"] = np.nan
    frame.loc[rng.choice(n, 5), "store"] = None
    frame.loc[rng.choice(n, 5), "w"] = 0
    return frame


def assert_same_fit(actual, expected, tolerance=1e-8):
    close = {"rtol": tolerance, "atol": tolerance}
    assert (actual.nobs, actual.n_dropped) == (expected.nobs, expected.n_dropped)
    for name in ["params", "bse", "df_params"]:
        assert_series_equal(getattr(actual, name), getattr(expected, name), **close)
    for name in ["scale", "edf", "llf", "gcv"]:
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), **close)
    assert list(actual.factors) == list(expected.factors)
    for name, factor in expected.factors.items():
        assert_index_equal(actual.factors[name].deltas.index, factor.deltas.index)
        assert_series_equal(actual.factors[name].group_sizes, factor.group_sizes)
        assert_frame_equal(actual.factors[name].deltas, factor.deltas, **close)
        assert_frame_equal(actual.factors[name].deltas_bse, factor.deltas_bse, **close)


def purchases(n=600, seed=0):
    """Stores in regions, with a binary, a count and a positive response."""
    rng = np.random.default_rng(seed)
    store = (rng.random(n) * np.linspace(8, 30, n)).astype(int)
    x, o, effects = rng.normal(size=n), rng.normal(0, 0.2, n), rng.normal(size=(3, 30))
    eta = (0.4 + 0.4 * effects[0, store]) * x + 0.7 * (effects[1, store] + effects[2, store % 6])
    return pd.DataFrame(
        {
            "x": np.where(np.arange(n) % 50 == 3, np.nan, x),
            "z": rng.uniform(1, 2, n),
            "w": rng.integers(3, size=n) / 2 + 0.5,
            "o": o,
            "store": [f"s{code}" for code in store],
            "region": store % 6,
            "kind": rng.choice(["a", "b", "c"], n),
            "bought": rng.logistic(size=n) < eta,
            "units": rng.poisson(np.exp(eta + o) * rng.gamma(4, 1 / 4, n)),
            "returns": rng.poisson(2, n),
            "spent": np.exp(eta + o) * rng.gamma(3, 1 / 3, n),
        }
    )


def assert_same_family_fit(actual, expected):
    assert (actual.nobs, actual.quadrature) == (expected.nobs, expected.quadrature)
    assert actual.converged and expected.converged
    for name in ["params", "bse", "df_params", "llf", "edf", "deviance", "dispersion"]:
        values = getattr(actual, name), getattr(expected, name)
        np.testing.assert_allclose(*values, rtol=1e-6, atol=1e-8, err_msg=name)
    for name, factor in expected.factors.items():
        for table in ["deltas", "deltas_bse", "cov_delta"]:
            frames = getattr(actual.factors[name], table), getattr(factor, table)
            assert_frame_equal(*frames, rtol=1e-6, atol=1e-7)
