"""Simulated data with a response for each family."""

import numpy as np
import pandas as pd
from scipy.special import expit

RESPONSES = {
    "binomial": "bought",
    "poisson": "visits",
    "negative_binomial": "claims",
    "gamma": "cost",
}


def outcomes(seed=0, n_groups=20, size=12, sd=0.7, slope_sd=0.0):
    rng, n = np.random.default_rng(seed), n_groups * size
    g, x, kind = np.arange(n) % n_groups, rng.normal(size=n), rng.choice(list("abc"), n)
    intercepts, slopes = rng.normal(size=(2, n_groups))[:, g]
    eta = (0.5 + slope_sd * slopes) * x + 0.4 * (kind == "b") + sd * intercepts
    columns = {
        "bought": 1 * (rng.random(n) < expit(eta)),
        "visits": rng.poisson(np.exp(eta + 1)),
        "claims": rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))),
        "cost": rng.gamma(3, np.exp(eta) / 3),
    }
    return pd.DataFrame({"g": g, "t": np.arange(n) // n_groups, "x": x, "kind": kind, **columns})
