"""The likelihood of a generalised model, written plainly from scipy.stats and dense matrices."""

import numpy as np
from scipy import special, stats

MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
}


def log_density(family, link, y, eta, weights=1, dispersion=1):
    """Each row's log density. A binomial y is a proportion of `weights` trials."""
    mean = MEANS[link](eta)
    if family == "binomial":
        return stats.binom.logpmf(np.round(y * weights), weights, mean)
    if family == "poisson":
        return weights * stats.poisson.logpmf(y, mean)
    if family == "negative_binomial":
        return weights * stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * mean))
    return stats.gamma.logpdf(y, weights / dispersion, scale=mean * dispersion / weights)


def integrated(density, fixed, z, groups, cov, n_nodes=161):
    """The log-likelihood by the trapezoidal rule on one fixed, fine grid of deviations.

    `density(rows, eta)` gives the log densities of some rows at (nodes, rows) linear predictors.
    """
    values, vectors = np.linalg.eigh(cov)
    line = np.linspace(-8, 8, n_nodes)
    u = np.stack(np.meshgrid(*[line] * len(cov)), axis=-1).reshape(-1, len(cov))
    deviations = u @ (vectors * np.sqrt(np.maximum(values, 0))).T
    logs = -np.square(u).sum(axis=1) / 2
    logs -= special.logsumexp(logs)
    total = 0.0
    for group in np.unique(groups):
        rows = groups == group
        eta = fixed[rows] + deviations @ z[rows].T
        total += special.logsumexp(logs + density(rows, eta).sum(axis=1))
    return total
