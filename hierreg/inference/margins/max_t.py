"""The distribution of the largest of several |t| statistics, as Tukey and Dunnett use it.

With a known variance its tail is a single integral, which is tabulated once for a family of
comparisons. An estimated variance adds an integral over a χ distribution. SciPy's
`studentized_range` does both anew for each value, which takes many seconds for the pairs of 50
levels, since each has its own degrees of freedom.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import log_ndtr, ndtr, stdtrit

from hierreg.arrays import Floats
from hierreg.pls.kernels import pieces

# The tail is tabulated at these values of |z|, more densely near zero. Beyond them it underflows.
_ROOT_STEP = 0.025
_KNOTS = np.square(_ROOT_STEP * np.arange(244))
_MOST_DF = 1e8


@dataclass(frozen=True)
class MaxT:
    """The largest |t| of a family.

    Attributes
    ----------
    log_ratios : (len(_KNOTS),) array
        With a known variance, the log of its tail probability over that of a single |z|. This is
        smooth, and lies between 0 and the log of `size`.
    size : int
        The number of comparisons.
    """

    log_ratios: Floats
    size: int

    def _log_normal_tail(self, z: Floats) -> Floats:
        """Interpolate by the cubic through the four nearest knots."""
        place = np.minimum(np.sqrt(z) / _ROOT_STEP, len(_KNOTS) - 1)
        first = np.clip(place.astype(np.intp) - 1, 0, len(_KNOTS) - 4)
        x = place - first
        d0, d1, d2, d3 = (np.diff(self.log_ratios, n).take(first) for n in range(4))
        ratio = d0 + x * (d1 + (x - 1) / 2 * (d2 + (x - 2) / 3 * d3))
        return np.asarray(ratio + np.log(2) + log_ndtr(-z))

    def tail(self, t: Floats, df: Floats) -> Floats:
        """(n,): the chance that the largest |t| exceeds each of (n,) values, on (n,) df."""
        tails = np.empty(len(t))
        for rows in pieces(len(t), 256):
            nu, size = np.minimum(df[rows, None], _MOST_DF), np.abs(t[rows, None])
            # With u the log of the estimated over the true error, the second integrand peaks here.
            centre = -np.log1p(size**2 / nu) / 2
            u, step = _nodes(nu)
            total = (np.exp(_log_chi(u, nu)) * step).sum(axis=1)
            u = u + centre
            logs = _log_chi(u, nu) + self._log_normal_tail(size * np.exp(u))
            tails[rows] = (np.exp(logs) * step).sum(axis=1) / total
        return np.minimum(tails, 1)

    def quantile(self, alpha: float, df: Floats) -> Floats:
        """(n,): the values that the largest |t| exceeds with chance alpha, on (n,) df."""
        distinct, places = np.unique(df.astype(np.float32), return_inverse=True)
        df = distinct.astype(float)
        # The secant method on the logs, from the unadjusted and Bonferroni's quantiles.
        old, new = (np.log(-stdtrit(df, alpha / 2 / m)) for m in (1, self.size))
        old_miss = np.log(self.tail(np.exp(old), df) / alpha)
        for _ in range(30):
            miss = np.log(self.tail(np.exp(new), df) / alpha)
            if not (moving := (np.abs(miss) > 1e-9) & (miss != old_miss)).any():
                break
            step = np.divide(miss * (new - old), miss - old_miss, np.zeros(len(df)), where=moving)
            old, old_miss, new = new, miss, new - step
        return np.asarray(np.exp(new)[places])


def _log_chi(u: Floats, df: Floats) -> Floats:
    """The log density, up to a constant, of u = log √(χ²/df)."""
    return np.asarray(df * (u - np.expm1(2 * u) / 2))


def _nodes(df: Floats) -> tuple[Floats, Floats]:
    """(n, nodes): trapezoid nodes about zero and their weights, wider apart in the long tail."""
    width = 1 / np.sqrt(2 * df)
    x = np.linspace(-1, 0.6, 72 if df.min() > 8 else 200) * np.arcsinh(5 + 20 * width)
    return 3 * width * np.sinh(x), np.cosh(x)


def _from_tails(tails: Floats, size: int) -> MaxT:
    return MaxT(np.log(tails / (2 * ndtr(-_KNOTS))), size)


@lru_cache(maxsize=16)
def tukey(n_means: int) -> MaxT:
    """All pairs of some means: the studentized range over √2."""
    ranges = np.sqrt(2) * _KNOTS[:, None]
    # Given the largest mean z, the range is exceeded unless all others lie within it of z.
    step = 0.2
    z = ranges / 2 + np.arange(-8, 8.1, step)
    below = ndtr(z)
    with np.errstate(divide="ignore"):
        outside = -np.expm1((n_means - 1) * np.log1p(-np.minimum(ndtr(z - ranges) / below, 1)))
    largest = n_means * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * below ** (n_means - 1)
    return _from_tails(step * (largest * outside).sum(axis=1), n_means * (n_means - 1) // 2)


def dunnett(correlations: Floats) -> MaxT:
    """Comparisons with a control, whose estimates have the (m, m) `correlations`.

    They are taken as independent given one common factor (Hsu, 1992). That is exact where they
    share nothing but the control's mean.
    """
    loadings, counts = np.unique(_one_factor(correlations).round(6), return_counts=True)
    spread = np.sqrt(1 - loadings**2)
    step = min(0.4, max(spread.min() / 2, 0.02))
    # The integrand is even in the factor. Far in the tail, Bonferroni's bound is all but exact.
    factor, knots = np.arange(step / 2, 16, step), _KNOTS[_KNOTS < 10, None]
    log_inside = np.zeros((len(knots), len(factor)))
    for loading, rest, count in zip(loadings, spread, counts, strict=True):
        outside = ndtr((loading * factor - knots) / rest) + ndtr((-loading * factor - knots) / rest)
        with np.errstate(divide="ignore"):
            log_inside += count * np.log1p(-np.minimum(outside, 1))
    near = -np.expm1(log_inside) @ np.exp(-(factor**2) / 2) * 2 * step / np.sqrt(2 * np.pi)
    ratios = near / (2 * ndtr(-knots[:, 0]))
    return MaxT(np.log(np.pad(ratios, (0, len(_KNOTS) - len(ratios)), "edge")), len(correlations))


def _one_factor(correlations: Floats) -> Floats:
    """(m,): loadings whose products fit the correlations, by iterated principal factors."""
    off_diagonal = correlations - np.eye(len(correlations))
    loadings = np.sqrt(np.abs(off_diagonal).max(axis=1))
    for _ in range(500):
        image = off_diagonal @ loadings + loadings**3
        if (length := loadings @ image) <= 0:
            return np.zeros(len(loadings))
        new = np.clip(image / np.sqrt(length), -0.999, 0.999)
        change, loadings = np.abs(new - loadings).max(), (new + loadings) / 2
        if change < 1e-8:
            break
    return np.asarray(np.abs(loadings))
