"""Intervals for the means and the responses of rows, on the response's own scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from hierreg.arrays import Floats
from hierreg.families.family import Binomial, Family
from hierreg.inference.generalised.distribution import quantiles
from hierreg.inference.prediction.intervals import Band


@dataclass(frozen=True, kw_only=True)
class MeanBand(Band):
    """The interval of the linear predictor, taken through the inverse link.

    Its standard error is the standard deviation of the mean under a normal η. The delta method
    gives the same for small errors, but too little for a new group.
    """

    family: Family

    @property
    def se(self) -> Floats:
        """(n,)."""
        return np.sqrt(self._moments()[1])

    def _moments(self) -> tuple[Floats, Floats]:
        """The (n,) mean and variance of the inverse link."""
        variance = self.errors.variance
        with np.errstate(over="ignore", invalid="ignore"):
            if not isinstance(self.family, Binomial):
                mean = np.exp(self.centre + variance / 2)
                return mean, mean**2 * np.expm1(variance)
            nodes, weights = np.polynomial.hermite_e.hermegauss(32)
            middle, sd = self.family.mean(self.centre), np.sqrt(variance)
            first, second = np.zeros((2, len(middle)))
            for node, weight in zip(nodes, weights / weights.sum(), strict=True):
                change = self.family.mean(self.centre + node * sd) - middle
                first += weight * change
                second += weight * change**2
        return middle + first, np.maximum(second - first**2, 0)


@dataclass(frozen=True, kw_only=True)
class ResponseBand(MeanBand):
    """Quantiles of a new response. For a discrete one, they cover at least as often as stated."""

    weights: Floats | None

    @property
    def se(self) -> Floats:
        """(n,): the standard deviation of the response."""
        family, (mean, variance) = self.family, self._moments()
        # Every variance function is quadratic, so its mean follows from two moments.
        with np.errstate(invalid="ignore", divide="ignore"):
            ends = mean + np.outer([-1, 1], np.sqrt(variance))
            noise = family.scale * family.variance(ends).mean(axis=0)
            noise = noise if self.weights is None else noise / self.weights
            return np.asarray(np.sqrt(variance + noise))

    def bounds(self, alpha: float) -> tuple[Floats, Floats]:
        """The (n,) bounds. η is taken as the normal that is as wide as its t interval."""
        sd = self.errors.margin(alpha) / -ndtri(alpha / 2)
        low, high = (
            quantiles(self.family, level, self.centre, sd, self.weights)
            for level in (alpha / 2, 1 - alpha / 2)
        )
        return low, high
