"""The distribution of a response given its mean, and its quantiles when η is normal.

A row of weight w is the mean of w observations: for the binomial, a share of w trials.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from hierreg.arrays import Floats
from hierreg.errors import OptionError
from hierreg.families.family import Binomial, Family, Gamma, NegativeBinomial
from hierreg.pls.kernels import pieces

# NumPy cannot draw Poisson counts with a mean much above this.
_MAX_MEAN = 1e18
# Quantiles that are not small whole numbers are found to this relative accuracy.
_TOLERANCE = 1e-5
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)


def is_whole(values: Floats) -> bool:
    """Whether all are whole numbers, up to rounding error."""
    return bool(np.allclose(values, np.rint(values), rtol=1e-9, atol=1e-6))


def why_undefined(family: Family, weights: Floats | None) -> str | None:
    """Why rows with these weights have no distribution; None if they have one."""
    if weights is None:
        return None
    if isinstance(family, Binomial) and not is_whole(weights):
        return "the binomial's weights are not whole numbers of trials. Fit without weights"
    if isinstance(family, NegativeBinomial) and (weights != 1).any():
        return (
            "weights give a negative binomial count no distribution. Fit without them, and give an "
            "exposure as offset='np.log(exposure)'"
        )
    return None


def draw(
    family: Family, eta: Floats, weights: Floats | None, generator: np.random.Generator
) -> Floats:
    """(..., n): a response for each linear predictor; NaN where that is, or the weight is zero."""
    if cause := why_undefined(family, weights):
        raise OptionError(f"Responses cannot be simulated: {cause}.")
    sizes = np.ones(1) if weights is None else weights
    known = ~np.isnan(eta) & (sizes > 0)
    sizes = np.where(sizes > 0, sizes, 1)
    means = family.mean(np.where(known, np.minimum(eta, 700), 0))
    if isinstance(family, Binomial):
        totals = generator.binomial(np.rint(sizes).astype(np.int64), means).astype(float)
    elif isinstance(family, Gamma):
        totals = generator.gamma(sizes / family.dispersion, means * family.dispersion)
        totals = np.maximum(totals, np.finfo(float).tiny)
    else:
        if isinstance(family, NegativeBinomial):
            means = generator.gamma(1 / family.dispersion, means * family.dispersion)
        totals = generator.poisson(np.minimum(sizes * means, _MAX_MEAN)).astype(float)
    return np.where(known, totals / sizes, np.nan)


def _conditional_cdf(family: Family, totals: Floats, means: Floats, sizes: Floats) -> Floats:
    """The chance that the response times its weight is at most `totals`."""
    if isinstance(family, Binomial):
        return np.asarray(special.betaincc(totals + 1, sizes - totals, means))
    if isinstance(family, Gamma):
        shape = sizes / family.dispersion
        return np.asarray(special.gammainc(shape, totals / (means * family.dispersion)))
    if isinstance(family, NegativeBinomial):
        excess = family.dispersion * means
        return np.asarray(special.betaincc(totals + 1, 1 / family.dispersion, 1 / (1 + 1 / excess)))
    return np.asarray(special.gammaincc(totals + 1, sizes * means))


def _cdf(family: Family, totals: Floats, eta: Floats, sd: Floats, sizes: Floats) -> Floats:
    """(n,): `_conditional_cdf` averaged over a normal linear predictor.

    It falls from 1 to 0 within a window of η, which is narrow for large counts. All the nodes go
    into the part of that window that η can reach.
    """
    middle = totals / sizes if isinstance(family, Gamma) else (totals + 1) / sizes
    if isinstance(family, Binomial):
        middle = (totals + 1) / (sizes + 1)
    centre = family.link(middle)
    slope = (family.mean(centre + 1e-5) - family.mean(centre - 1e-5)) / 2e-5
    noise = np.sqrt(family.scale * family.variance(middle) / sizes) / slope
    reach = 6 * noise * (1 + noise)
    low, high = (np.clip((centre + side * reach - eta) / sd, -5.5, 5.5) for side in (-1, 1))
    z = (low + high) / 2 + np.outer(_NODES, (high - low) / 2)
    within = _conditional_cdf(family, totals, family.mean(eta + sd * z), sizes) * np.exp(-z * z / 2)
    return np.asarray(special.ndtr(low) + _WEIGHTS @ within * (high - low) / np.sqrt(8 * np.pi))


def quantiles(
    family: Family, level: float, eta: Floats, sd: Floats, weights: Floats | None
) -> Floats:
    """(n,): a quantile of each response, whose linear predictor is normal with this `sd`."""
    sizes = np.ones(len(eta)) if weights is None else weights
    found = np.full(len(eta), np.nan)
    known = np.flatnonzero(np.isfinite(eta) & np.isfinite(sd) & (sizes > 0))
    for piece in pieces(len(known), 4096):
        rows = known[piece]
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            totals = _bisect(family, level, eta[rows], np.maximum(sd[rows], 1e-9), sizes[rows])
        found[rows] = totals / sizes[rows]
    return found


def _bisect(family: Family, level: float, eta: Floats, sd: Floats, sizes: Floats) -> Floats:
    """(n,): the least totals at which `_cdf` reaches the `level`."""
    is_count = not isinstance(family, Gamma)
    low = np.full(len(eta), -1.0 if is_count else 0.0)
    high = np.rint(sizes) if isinstance(family, Binomial) else np.full(len(eta), np.inf)
    trial = sizes * family.mean(eta + sd * special.ndtri(level))
    trial = np.minimum(np.floor(trial), high - 1) if is_count else trial
    active = np.flatnonzero(np.isfinite(trial))
    while len(active):
        reached = _cdf(family, trial[active], eta[active], sd[active], sizes[active]) >= level
        above, below = active[reached], active[~reached]
        high[above], low[below] = trial[above], trial[below]
        trial = np.where(high < np.inf, (low + high) / 2, 2 * low + is_count)
        trial = np.floor(trial) if is_count else trial
        is_open = (low < trial) & (trial < high) & (high - low > _TOLERANCE * low)
        active = active[is_open[active]]
    return high
