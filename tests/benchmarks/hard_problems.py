"""Seeded one-factor problems of the kinds on which mixed-model optimisers fail."""

from typing import NamedTuple

import numpy as np
import pandas as pd

STRUCTURES = ("full", "diagonal", "scalar")
LARGEST_GROUP = 400


class Problem(NamedTuple):
    """The frame holds y, g, the varying predictors x1, x2, ... and perhaps a global one, w."""

    frame: pd.DataFrame
    formula: str
    structure: str


def problem(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    structure = STRUCTURES[seed % len(STRUCTURES)]
    n_terms = int(rng.integers(1, 7))
    sizes = _group_sizes(rng, n_terms)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))

    centred = _centred_predictors(rng, groups, n_terms - 1)
    far_from_zero = rng.random(n_terms - 1) < rng.choice([0.0, 0.4, 1.0], p=[0.4, 0.45, 0.15])
    origins = far_from_zero * _log_uniform(rng, 3, 3e3, n_terms - 1)
    units = _log_uniform(rng, 1e-2, 1e2, n_terms - 1) ** rng.integers(2)
    predictors = (centred + origins) * units

    # Lines that pivot inside the data, not at a distant zero, give `||` a second optimum.
    pivot_at_zero = rng.random() < 0.4
    slopes = (centred + origins) / np.hypot(1, origins) if pivot_at_zero else centred
    varying = np.column_stack([np.ones(len(groups)), slopes])
    coefficients = rng.normal(size=n_terms) + _deviations(rng, len(sizes), n_terms)
    y = (varying * coefficients[groups]).sum(axis=1) + rng.normal(size=len(groups))

    columns = {f"x{k}": column for k, column in enumerate(predictors.T, start=1)}
    varying_terms = " + ".join(columns) or "1"
    bar = "||" if structure == "diagonal" else "|"
    formula = f"y ~ {varying_terms} {bar} g"
    if rng.random() < 0.3:
        columns["w"] = rng.normal(size=len(groups))
        y += columns["w"]
        formula = f"y ~ {varying_terms} + w + ({varying_terms} {bar} g)"
    y *= _log_uniform(rng, 1e-2, 1e2)
    return Problem(pd.DataFrame({"y": y, "g": groups, **columns}), formula, structure)


def _log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _group_sizes(rng, n_terms):
    n_groups = round(_log_uniform(rng, 2.6, 200))
    typical, imbalance = _log_uniform(rng, 2, 25), rng.choice([0.0, 0.7, 1.5, 2.0])
    sizes = np.ceil(typical * rng.lognormal(0, imbalance, n_groups)).clip(max=LARGEST_GROUP)
    sizes[rng.random(n_groups) < rng.choice([0.0, 0.3, 0.7])] = 1
    # Without residual degrees of freedom within groups, the optimum can lie at infinity.
    sizes[:2] = np.maximum(sizes[:2], n_terms + 3)
    return sizes.astype(int)


def _centred_predictors(rng, groups, n_predictors):
    """Unit-variance columns that correlate with each other and with the groups."""
    shared, between = rng.choice([0.0, 2.0], size=2, p=[0.7, 0.3])
    columns = rng.normal(size=(len(groups), n_predictors))
    columns += shared * rng.normal(size=(len(groups), 1))
    columns += between * rng.normal(size=(groups.max() + 1, n_predictors))[groups]
    return columns / np.sqrt(1 + shared**2 + between**2)


def _deviations(rng, n_groups, n_terms):
    """Each group's true deviations, in noise standard deviations."""
    sds = _log_uniform(rng, 0.1, 3, n_terms)
    huge = rng.random(n_terms) < rng.choice([0.0, 0.4, 1.0], p=[0.65, 0.25, 0.1])
    sds[huge] = 10.0 ** rng.integers(2, 7, huge.sum())
    sds[rng.random(n_terms) < rng.choice([0.0, 0.4, 1.0], p=[0.55, 0.35, 0.1])] = 0
    # Rank one gives correlations of ±1.
    rank = rng.choice([1, rng.integers(1, n_terms + 1), n_terms], p=[0.25, 0.15, 0.6])
    loadings = rng.normal(size=(n_terms, rank))
    if rank == n_terms and rng.random() < 0.4:
        loadings = np.eye(n_terms)
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    return rng.normal(size=(n_groups, rank)) @ loadings.T * sds
