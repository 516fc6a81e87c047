"""The effective number of clusters of Carter, Schnepel and Steigerwald (2017).

If cluster g contributes γ_g to the variance of an estimate, the number is (Σγ)²/Σγ². That is the
count of clusters if all contribute equally, and 1 if one contributes everything. The contributions
are computed under the fitted model.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.linear.fit import Fit
from hierreg.linear.noise.covariance import NoiseCovariance


def effective_clusters(fit: Fit, rows: Rows, clusters: Ints) -> Floats:
    """(p + 1,): the effective number of clusters for each fixed effect, and then for σ̂².

    `clusters` has each row's cluster, (n,), and must not split any group. The number is infinite
    for an estimate that has no variance.
    """
    factors, shared = fit.design.factors, fit.posterior.shared
    rows, weights = replace(rows, offset=None), 1.0 if rows.weights is None else rows.weights
    owners = [np.zeros(len(factor.labels), dtype=np.intp) for factor in factors]
    for owner, codes in zip(owners, rows.codes, strict=True):
        owner[codes] = clusters

    noise = fit.noise and NoiseCovariance.of_rows(fit.noise, rows)

    def of_coefficient(j: int) -> Floats:
        # The estimate is a weighted sum of the responses, and these are its weights.
        column = replace(fit.coefficients, coefs=fit.posterior.minimum_norm(shared @ shared[j]))
        fitted = linear_predictor(column, rows)
        response_weights = weights * fitted
        if noise:
            response_weights = np.sqrt(weights) * noise.solve((np.sqrt(weights) * fitted)[None])[0]
        # Each cluster's variance comes from its noise, and from its groups' random effects.
        parts = np.bincount(clusters, response_weights * fitted).astype(float)
        for factor, prior, codes, owner in zip(
            factors, fit.priors, rows.codes, owners, strict=False
        ):
            sums = [np.bincount(codes, response_weights * rows.columns[c]) for c in factor.columns]
            parts += np.bincount(owner, np.square(prior.proper_cov_factor.T @ sums).sum(axis=0))
        return parts

    # A cluster's contribution to σ̂² is proportional to its residual degrees of freedom.
    residual_df = np.bincount(clusters).astype(float)
    for owner, edf in zip(owners, fit.edf_parts.groups, strict=True):
        residual_df -= np.bincount(owner, edf)
    counts = [_effective_number(of_coefficient(j)) for j in range(fit.design.n_exog)]
    return np.array([*counts, _effective_number(residual_df)])


def _effective_number(contributions: Floats) -> float:
    total = contributions.sum()
    return float(1 / np.square(contributions / total).sum()) if total > 0 else np.inf
