"""The effective number of clusters of Carter, Schnepel and Steigerwald (2017).

If cluster g contributes γ_g to the variance of an estimate, the number is (Σγ)²/Σγ². That is the
count of clusters if all contribute equally, and 1 if one contributes everything. The contributions
are those under the fitted model.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.linear.fit import Fit


def effective_clusters(fit: Fit, rows: Rows, clusters: Ints) -> Floats:
    """(p + 1,): for each coefficient of β and then σ̂², given (n,) clusters that hold whole groups.

    It is infinite for an estimate that has no variance.
    """
    factors, shared = fit.design.factors, fit.posterior.shared
    rows, weights = replace(rows, offset=None), 1.0 if rows.weights is None else rows.weights
    owners = [np.zeros(len(factor.labels), dtype=np.intp) for factor in factors]
    for owner, codes in zip(owners, rows.codes, strict=True):
        owner[codes] = clusters

    def of_coefficient(j: int) -> Floats:
        # The estimate is a weighted sum of the responses, and these are its weights.
        column = replace(fit.coefficients, coefs=fit.posterior.settle(shared @ shared[j]))
        pulls = weights * linear_predictor(column, rows)
        parts = np.bincount(clusters, pulls**2 / weights).astype(float)
        for factor, prior, codes, owner in zip(
            factors, fit.priors, rows.codes, owners, strict=False
        ):
            sums = [np.bincount(codes, pulls * rows.columns[c]) for c in factor.columns]
            parts += np.bincount(owner, np.square(prior.proper_cov_factor.T @ sums).sum(axis=0))
        return parts

    # A cluster informs σ̂² by its residual degrees of freedom.
    residual_df = np.bincount(clusters).astype(float)
    for owner, edf in zip(owners, fit.edf_parts.groups, strict=True):
        residual_df -= np.bincount(owner, edf)
    counts = [_count(of_coefficient(j)) for j in range(fit.design.n_exog)]
    return np.array([*counts, _count(residual_df)])


def _count(contributions: Floats) -> float:
    total = contributions.sum()
    return float(1 / np.square(contributions / total).sum()) if total > 0 else np.inf
