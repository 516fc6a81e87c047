"""The posterior distribution of the groups' ranks, after Laird and Louis (1989).

A group's rank is one plus the number of groups above it. The G deviations are taken as independent
normal variables, once the error that all of them share has been removed: it changes no rank.
"""

from __future__ import annotations

import numpy as np

from hierreg.arrays import Floats
from hierreg.pls.posterior import Posterior

# Up to this many groups, the expected ranks compare every pair.
_MOST_PAIRED = 400
# About this many pairs of points stand for all the groups' distributions together.
_POINTS = 2**15
# Their distribution function is interpolated between this many of them.
_KNOTS = 2**12
# Multiples of these two numbers, modulo 1, fill the unit square evenly.
_STEPS = 0.7548776662466927, 0.5698402909980532


def separate_variances(posterior: Posterior, positions: slice, variances: Floats) -> Floats:
    """(G,): variances of independent errors that spread the groups as their joint errors do.

    `positions` are those of the G deviations in (β, δ), and `variances` their own, over σ².
    """
    n = len(variances)
    mean = np.zeros(len(posterior.shared))
    mean[positions] = 1 / n
    with_mean = posterior.covariance_times(mean)[positions]
    centred = variances - 2 * with_mean + with_mean.mean()
    if n <= 2:
        return np.asarray(2 * np.maximum(centred, 0))
    # Independent errors with variances w have (1 - 2/G)w + mean(w)/G around their own mean.
    return np.asarray(np.maximum(centred - centred.mean() / (n - 1), 0) / (1 - 2 / n))


def rank_distribution(means: Floats, sds: Floats, quantile: float) -> tuple[Floats, Floats, Floats]:
    """The (G,) expected ranks, where 1 is the highest, and their lower and upper bounds.

    The bounds lie the normal `quantile` from the centre of each rank's distribution.
    """
    from scipy.special import ndtr

    n, order = len(means), np.argsort(means)
    # Sorted queries are several times faster. The floor makes exact ties share their ranks.
    means, sds = means[order], np.maximum(sds[order], 1e-9 * (np.ptp(means) or 1))
    others = _CountAbove(means, sds)
    if n <= _MOST_PAIRED:
        expected = ndtr((means - means[:, None]) / np.hypot(sds, sds[:, None])).sum(axis=1) + 0.5
    else:
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        counts = np.array([others.mean(means + node * sds) for node in nodes])
        expected = weights @ counts / weights.sum() + 0.5

    # A rank varies with the group's own error and, at a given value, with the others' errors.
    median, bounds = others.mean(means) + 0.5, []
    for side in (-1, 1):
        values, own = means - side * quantile * sds, ndtr(side * quantile)
        rank = others.mean(values) - own + 1
        from_others = np.maximum(others.variance(values) - own * (1 - own), 0)
        reach = np.sqrt((rank - median) ** 2 + quantile**2 * from_others)
        bounds.append(np.clip(np.round(median + side * reach), 1, n))
    ranks = np.empty((3, n))
    ranks[:, order] = np.clip(expected, 1, n), *bounds
    return ranks[0], ranks[1], ranks[2]


class _CountAbove:
    """The mean and variance of the number of groups above a value, in time G log G.

    Each group is stood for by pairs of evenly spread draws. A pair falls on both sides of a value
    with the chance 2p(1 - p), which is twice that group's part of the variance.
    """

    def __init__(self, means: Floats, sds: Floats) -> None:
        from scipy.special import ndtri

        # The groups are in order, so an even pick of them stands well for all.
        self._n_groups = n = len(means)
        steps = np.arange(1, n * -(-_POINTS // n) + 1 if n < _POINTS else _POINTS + 1)
        picked = (2 * steps - 1) * n // (2 * len(steps))
        first, second = (means[picked] + sds[picked] * ndtri((steps * step) % 1) for step in _STEPS)
        self._n_points = 2 * len(steps)
        self._low = self._counts(np.minimum(first, second))
        self._high = self._counts(np.maximum(first, second))
        self._all = self._counts(np.r_[first, second])

    def _counts(self, points: Floats) -> tuple[Floats, Floats]:
        """Knots among the points, and how many lie above each, over the points per group."""
        kept = np.linspace(0, len(points) - 1, min(len(points), _KNOTS)).astype(np.intp)
        return np.sort(points)[kept], (len(points) - kept - 0.5) * self._n_groups / self._n_points

    def mean(self, values: Floats) -> Floats:
        return np.interp(values, *self._all)

    def variance(self, values: Floats) -> Floats:
        return np.interp(values, *self._high) - np.interp(values, *self._low)
