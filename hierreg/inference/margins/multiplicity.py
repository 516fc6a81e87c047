"""P-values and critical values that allow for a family of comparisons."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtr

from hierreg.arrays import Floats
from hierreg.errors import names_option, read_option
from hierreg.inference.margins import max_t
from hierreg.inference.prediction.intervals import t_quantile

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


class Family:
    """Some m > 0 comparisons whose errors are controlled together.

    Parameters
    ----------
    adjust : str
        A key of `ADJUSTMENTS`.
    df : (m,) array
    correlations : callable
        Gives the (m, m) correlations of the estimates, which Dunnett's method needs.
    """

    def __init__(self, adjust: str, df: Floats, correlations: Callable[[], Floats]) -> None:
        self._adjust, self._df = adjust if len(df) > 1 else "none", df
        self._largest = None
        if self._adjust == "tukey":
            # The least number of means that has so many pairs; some may not be estimable.
            self._largest = max_t.tukey(math.ceil((1 + math.sqrt(1 + 8 * len(df))) / 2))
        elif self._adjust == "dunnett":
            self._largest = max_t.dunnett(correlations())

    def p_values(self, t: Floats) -> Floats:
        """(m,): the adjusted two-sided p-values of (m,) t statistics."""
        if self._largest is not None:
            return self._largest.tail(t, self._df)
        single: Floats = 2 * stdtr(self._df, -np.abs(t))
        if self._adjust == "none":
            return single
        if self._adjust == "holm":
            # statsmodels' version runs the garbage collector, which takes longer than a fit.
            order = np.argsort(single)
            single[order] = np.maximum.accumulate(single[order] * np.arange(len(order), 0, -1))
            return np.minimum(single, 1)
        from statsmodels.stats.multitest import multipletests

        method = "fdr_bh" if self._adjust == "fdr" else self._adjust
        with np.errstate(divide="ignore"):
            return np.asarray(multipletests(single, method=method)[1])

    def critical_values(self, alpha: float) -> Floats:
        """(m,): the multiples of the standard errors that give simultaneous intervals."""
        if self._largest is not None:
            return self._largest.quantile(alpha, self._df)
        size = 1 if self._adjust == "none" else len(self._df)
        each = -math.expm1(math.log1p(-alpha) / size) if self._adjust == "sidak" else alpha / size
        return t_quantile(each, self._df)
