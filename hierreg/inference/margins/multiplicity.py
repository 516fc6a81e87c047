"""P-values and critical values that allow for a family of comparisons."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import names_option, read_option
from hierreg.inference.margins import max_t
from hierreg.inference.prediction.intervals import t_pvalues, t_quantile

ADJUSTMENTS = {
    "none": "",
    "tukey": "Tukey's method",
    "dunnett": "Dunnett's method",
    "bonferroni": "Bonferroni's method",
    "sidak": "Šidák's method",
    "holm": "Holm's method",
    "fdr": "Benjamini and Hochberg's false discovery rate",
}
# These have no intervals of their own, and take Bonferroni's.
STEPWISE = ("holm", "fdr")


def read_adjustment(adjust: object) -> str:
    """Read an `adjust` argument, which may also be spelled as in statsmodels or R."""
    if adjust is None:
        return "none"
    if names_option(adjust, "fdr_bh") or names_option(adjust, "BH"):
        return "fdr"
    return read_option("adjust", adjust, list(ADJUSTMENTS))


class ComparisonFamily:
    """Some comparisons whose errors are controlled together, of which m > 0 are estimable.

    Parameters
    ----------
    adjust : str
        A key of `ADJUSTMENTS`.
    size : int
        The number of comparisons. As in emmeans, those that are not estimable count too.
    df : (m,) array
    correlations : callable
        Gives the (m, m) correlations of the estimates, which Dunnett's method needs.
    """

    def __init__(
        self, adjust: str, size: int, df: Floats, correlations: Callable[[], Floats]
    ) -> None:
        # Dunnett's method has no place for a comparison whose correlations are unknown.
        self.size = len(df) if adjust == "dunnett" else size
        self._adjust, self._df = adjust if self.size > 1 else "none", df
        self._largest = None
        if self._adjust == "tukey":
            self._largest = max_t.tukey(math.isqrt(2 * size) + 1)  # k means have k(k - 1)/2 pairs.
        elif self._adjust == "dunnett":
            self._largest = max_t.dunnett(correlations())

    def p_values(self, t: Floats) -> Floats:
        """(m,): the adjusted two-sided p-values of (m,) t statistics."""
        if self._largest is not None:
            return self._largest.tail(t, self._df)
        single = np.ones(self.size)
        single[: len(t)] = t_pvalues(t, self._df)
        return adjusted(single, self._adjust)[: len(t)]

    def critical_values(self, alpha: float) -> Floats:
        """(m,): the multiples of the standard errors that give simultaneous intervals."""
        if self._largest is not None:
            return self._largest.quantile(alpha, self._df)
        if self._adjust == "sidak":
            return t_quantile(-math.expm1(math.log1p(-alpha) / self.size), self._df)
        return t_quantile(alpha / self.size, self._df)


def adjusted(p_values: Floats, adjust: str) -> Floats:
    """Apply a method that needs nothing but the p-values."""
    if adjust == "none":
        return p_values
    if adjust == "holm":
        # statsmodels' version runs the garbage collector, which takes longer than a small fit.
        order = np.argsort(p_values)
        stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
        return np.minimum(stepped, 1)[np.argsort(order)]
    from statsmodels.stats.multitest import multipletests

    with np.errstate(divide="ignore"):
        return np.asarray(multipletests(p_values, method=adjust.replace("fdr", "fdr_bh"))[1])
