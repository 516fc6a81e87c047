"""Simulate the coverage of 95% cluster-robust intervals beside absorbed factors.

    python -m tests.benchmarks.absorbed_coverage [replicates]

The predictor and the noise are both correlated within clusters, and the noise is heteroskedastic.
In all designs but the first, the effects that cut across the clusters count by their mean leverage.
"""

import sys

import numpy as np
import pandas as pd

import hierreg


def panel(rng, n_units, n_times):
    return np.indices((n_units, n_times)).reshape(2, -1)


def movers(rng, n_workers, n_firms):
    firms = rng.integers(n_firms, size=(n_workers, 1)) + (rng.random((n_workers, 4)) < 0.3).cumsum(
        1
    )
    return np.arange(n_workers).repeat(4), firms.ravel() % n_firms


def ratings(rng, n_users, n_items):
    return rng.integers(n_users, size=5 * n_users), rng.integers(n_items, size=5 * n_users)


DESIGNS = [(panel, 30, 10), (panel, 15, 400), (movers, 600, 300), (ratings, 400, 400)]


def coverage(design, sizes, n_replicates):
    rng = np.random.default_rng(0)
    unit, other = design(rng, *sizes)
    covered = dict.fromkeys(["CR1", "CR2", "CR3"], 0)
    for _ in range(n_replicates):
        trend = np.sin(np.arange(len(unit)) * 2.0)
        x, noise = rng.normal(size=(2, len(unit))) + rng.normal(size=(2, sizes[0]))[:, unit] * trend
        data = pd.DataFrame({"y": noise * (1 + abs(x)) ** 0.5, "x": x, "a": unit, "b": other})
        model = hierreg.ridge("y ~ x", data, absorb="a + b")
        for cov_type in covered:
            covered[cov_type] += model.fit(cov_type=cov_type).pvalues["x"] > 0.05
    return {name: f"{count / n_replicates:.1%}" for name, count in covered.items()}


if __name__ == "__main__":
    for design, *sizes in DESIGNS:
        print(design.__name__, sizes, coverage(design, sizes, int([*sys.argv, 1000][1])))
