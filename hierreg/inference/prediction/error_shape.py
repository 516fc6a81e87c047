"""The shape of a prediction's error, and the average of an undone log or root over it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.formula.response_transform import ResponseTransform

# The smearing factor is interpolated between this many standard deviations.
_GRID = 512
# Residuals are pooled in bins this many standard deviations wide.
_BIN = 0.2


@dataclass(frozen=True)
class Shape:
    """A distribution with a variance of about one, as (m,) points and their probabilities.

    Every expected value is multiplied by `ratio`, which calibrates their total.
    """

    points: Floats
    probabilities: Floats
    ratio: float = 1.0

    @classmethod
    def normal(cls) -> Shape:
        """The standard normal distribution, by Gauss-Hermite quadrature."""
        points, weights = np.polynomial.hermite_e.hermegauss(24)
        return cls(points, weights / weights.sum())

    @classmethod
    def of_residuals(cls, residuals: Floats, variances: Floats, weights: Floats) -> Shape:
        """The distribution of (n,) residuals over their standard deviations, under `weights`."""
        kept = weights > 0
        values, weights = residuals[kept] / np.sqrt(variances[kept]), weights[kept]
        if len(values) < 2 or not np.ptp(values):
            return cls.normal()
        weights = weights / weights.sum()
        mean = weights @ values
        values -= mean
        sd = np.sqrt(weights @ values**2)
        bins = ((values - values.min()) / (_BIN * sd)).astype(np.intp)
        probabilities: Floats = np.bincount(bins, weights).astype(float)
        sums = np.bincount(bins, weights * values)
        points = sums[probabilities > 0] / probabilities[probabilities > 0]
        probabilities = probabilities[probabilities > 0]
        # Give back the little variance that lay within the bins.
        return cls(mean + points * sd / np.sqrt(probabilities @ points**2), probabilities)

    def expected(
        self,
        transform: ResponseTransform,
        centre: Floats,
        variance: Floats,
        unshrunk: Floats | float = 0.0,
    ) -> Floats:
        """(n,): the expected argument of the log or root, if the response is `centre` + an error.

        The error has this shape and the `variance`. The `unshrunk` part of that variance is to be
        taken off where the rest is added, and so is subtracted twice.
        """
        centre, squared = transform.to_core(centre), transform.slope**2
        variance, unshrunk = variance / squared, unshrunk / squared
        points = math.copysign(1, transform.slope) * self.points
        if transform.power == 0:
            factor = self._log_mean_exp(np.sqrt(variance), points)
            return self.ratio * transform.undo_core(centre + factor - unshrunk)
        sd, average = np.sqrt(np.maximum(variance - 2 * unshrunk, 0)), np.zeros(len(centre))
        if math.isclose(degree := round(1 / transform.power), 1 / transform.power):
            # By the binomial theorem, a whole power needs only the moments.
            centre = centre if transform.signed else np.maximum(centre, 0)
            for j in range(degree + 1):
                average *= centre
                average += math.comb(degree, j) * (self.probabilities @ points**j) * sd**j
        else:
            for point, probability in zip(points, self.probabilities, strict=True):
                average += probability * transform.undo_core(centre + point * sd)
        return self.ratio * (average if transform.signed else np.maximum(average, 0))

    def spread(self, transform: ResponseTransform, variance: Floats) -> Floats:
        """(n,): how many times wider a normal error must be, to vary as much once a log is undone.

        It is at least 1, since a sample seldom shows the whole of a long upper tail.
        """
        sd, points = (
            np.sqrt(variance) / abs(transform.slope),
            np.sign(transform.slope) * self.points,
        )
        matching = self._log_mean_exp(2 * sd, points) - 2 * self._log_mean_exp(sd, points)
        return np.asarray(np.sqrt(np.fmax(matching / np.where(sd > 0, sd, 1) ** 2, 1)))

    def _log_mean_exp(self, sd: Floats, points: Floats) -> Floats:
        """(n,): the log of the smearing factor, the mean of exp(sd·points)."""
        # The grid is the same for any rows, so that a prediction does not depend on the others.
        steps = np.arange(1, _GRID) / _GRID
        grid, top = steps / (1 - steps), points.max()
        table = np.log(np.exp(np.outer(grid, points - top)) @ self.probabilities) / grid + top
        # Divided by the standard deviation, as here, the curve is nearly straight.
        return np.asarray(
            sd * np.interp(sd, np.r_[0, grid], np.r_[self.probabilities @ points, table])
        )
