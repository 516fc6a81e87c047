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
