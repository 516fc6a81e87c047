"""Find out why a fit is singular: zero variances, or perfectly correlated random effects."""

from __future__ import annotations

import numpy as np

from hierreg.linear.fit import Fit
from hierreg.optimize.parameters import BETA


def covariance_rank(fit: Fit, block: int) -> tuple[int, list[int], int]:
    """Examine the estimated prior covariance of one factor's random effects, or of β.

    Returns the number of terms with an estimated variance, the positions of those whose variance
    is zero, and the rank of the covariance.
    """
    terms = sorted(fit.specification.estimated_terms(block))
    edf = fit.edf_parts.beta if block == BETA else fit.edf_parts.deviations[block].max(axis=1)
    # A variance is judged by its edf, which does not depend on the units.
    zero = [j for j in terms if edf[j] < 1e-12]
    cov_factor = fit.priors[block].cov_factor[[j for j in terms if j not in zero]]
    correlation_factor = cov_factor / np.linalg.norm(cov_factor, axis=1)[:, None]
    singular_values = np.linalg.svd(correlation_factor, compute_uv=False)
    return len(terms), zero, int((singular_values > 1e-7).sum())
