"""Joint posterior draws of the fixed and the random effects.

They are made in batches and only the requested combinations are kept, so the memory needed is
little more than that of the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import LimitError
from hierreg.formula.limits import memory_limit
from hierreg.inference.prediction.combinations import group_sums
from hierreg.inference.prediction.intervals import combination_errors
from hierreg.inference.uncertainty import Uncertainty
from hierreg.pls.kernels import pieces

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# How many random numbers are drawn at a time.
_BATCH = 2**20
# The memory per number kept: 8 bytes, and at most 4 for the index of its table.
_BYTES = 12


def draw_combinations(
    uncertainty: Uncertainty, sums: Sequence[csr_array], size: int, generator: np.random.Generator
) -> list[Floats]:
    """Draw β, (size, p), and each (n, t) matrix of `sums` times (β, δ), (size, n)."""
    fit = uncertainty.fit
    coefs, p = fit.coefficients.coefs, fit.design.n_exog
    beta, *kept = _allocate(size, [p, *(part.shape[0] for part in sums)])
    posterior, sds = fit.posterior, np.full(size, np.sqrt(fit.scale))
    if uncertainty.prasad_rao.posterior is not None:
        # With estimated variances, draw from a multivariate t as wide as the groups' intervals.
        posterior, df = uncertainty.prasad_rao.posterior, _typical_df(uncertainty)
        if np.isfinite(df):
            sds *= np.sqrt(df / generator.chisquare(df, size))
    for draws in pieces(size, _BATCH // max(1, len(coefs))):
        errors = sds[draws] * posterior.draw(generator, len(sds[draws]))
        drawn = uncertainty.draws(errors, sds[draws], generator)
        beta[draws] = drawn[:p].T
        for values, part in zip(kept, sums, strict=True):
            values[draws] = (part @ drawn).T
    return [beta, *kept]


def _typical_df(uncertainty: Uncertainty) -> float:
    """The median degrees of freedom of the intervals for the groups' coefficients."""
    coefficients = uncertainty.fit.coefficients
    sums = (
        group_sums(coefficients, k, np.arange(len(factor.labels)), total=True)
        for k, factor in enumerate(coefficients.design.factors)
    )
    df = np.concatenate([combination_errors(uncertainty, part).df for part in sums])
    return max(1.0, float(np.nanmedian(df)))


def _allocate(size: int, widths: Sequence[int]) -> list[Floats]:
    """An empty (size, width) array for each width, or an error if they would not fit."""
    needed = _BYTES * size * sum(widths)
    error = LimitError(
        f"{size:,} posterior draws of these groups would need {needed / 2**30:,.1f} GiB, which is "
        "more than the memory allows. Keep only some groups, as in groups=[...], or none with "
        "groups=[]; or take fewer draws at a time."
    )
    if needed > memory_limit():
        raise error
    try:
        return [np.empty((size, width)) for width in widths]
    except MemoryError:
        raise error from None
