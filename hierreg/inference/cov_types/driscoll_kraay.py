"""Driscoll and Kraay's (1998) covariance, for panels whose units are correlated with each other.

The scores are summed within each period, and those sums get Newey and West's (1987) estimator. With
a bandwidth that is a share b of the periods, that estimator is both too small and noisy. Tests
therefore use the fixed-b critical values that Vogelsang (2012) shows to hold for it.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.errors import DataError, OptionError
from hierreg.inference.cov_types.protocol import CovType
from hierreg.inference.cov_types.robust import not_robust_notes, refuse_shared_deviations
from hierreg.inference.df.estimate import CovarianceEstimate
from hierreg.inference.robust.clusters import check_has_scores, penalised_factors
from hierreg.inference.robust.sandwich import Sandwich
from hierreg.linear.sample import Sample

# Kiefer and Vogelsang's (2005) 97.5% point of t under Bartlett's kernel, as a polynomial in b.
_CRITICAL_VALUE = (-0.5324, 0.4160, 2.9694, 1.9600)
# With fewer periods than this, the summary warns.
_FEW_PERIODS = 20


@dataclass(frozen=True)
class FixedB(CovarianceEstimate):
    """A sandwich under Bartlett's kernel.

    Attributes
    ----------
    lags, n_periods : int
    by_period : Sandwich
        The sandwich without lags, whose clusters are the periods.
    """

    df_method: ClassVar[str] = "fixed-b"

    lags: int
    n_periods: int
    by_period: Sandwich

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        return _matching_df(self._b(self.by_period.df(weights)))

    def bulk_df(self, weights: Floats) -> Floats:
        """`df`, with the periods' own approximation for many contrasts."""
        return _matching_df(self._b(self.by_period.bulk_df(weights)))

    def joint(self, weights: Floats) -> tuple[float, float]:
        """Sun's (2014) F approximation to the fixed-b distribution, for (m, K) contrasts."""
        uncorrelated = np.linalg.svd(weights, full_matrices=False)[2]
        b = float(self._b(self.by_period.bulk_df(uncorrelated)).mean())
        # Bartlett's kernel has the integral 1, and its square 2/3.
        m, spread = len(weights), b * 2 / 3
        bias = b + (m - 1) * spread
        return 2 / (math.exp(bias) + 1 + bias), max(1 / spread, m)

    def _b(self, period_df: Floats) -> Floats:
        """The bandwidth as a share of the periods that in effect inform each contrast.

        Their number is one more than Bell and McCaffrey's degrees of freedom. That is all of them
        if they have equal leverage, as the fixed-b theory assumes.
        """
        return np.minimum((self.lags + 1) / np.minimum(period_df + 1, self.n_periods), 1)


def _matching_df(b: Floats) -> Floats:
    """The degrees of freedom at which t has the fixed-b critical value of a 5% test."""
    from scipy.special import stdtrit

    reciprocals = np.linspace(1e-9, 0.6, 601)
    critical_values = np.polyval(_CRITICAL_VALUE, b)
    return np.asarray(1 / np.interp(critical_values, stdtrit(1 / reciprocals, 0.975), reciprocals))


class DriscollKraay(CovType):
    """Robust to any correlation between units, and to correlation over time that fades."""

    name = "driscoll-kraay"
    keywords = ("lags",)

    @classmethod
    def check_before_fit(
        cls, sample: Sample, method: str, cov_kwds: Mapping[str, Any], df_method: str | None
    ) -> None:
        """Refuse a model without a panel, and lags that its periods do not allow."""
        if sample.encoder.panel is None:
            raise OptionError(
                "cov_type='driscoll-kraay' needs each row's time. Build the model with "
                "panel=(unit, time), as in panel=('state', 'year')."
            )
        _read_lags(cov_kwds.get("lags"), len(_periods(sample)[0]))

    def prepare(self) -> None:
        """Refuse penalised factors whose groups last for more than a period."""
        from hierreg.inference.robust.score_rows import parents_of

        fit, rows, members = self.fit, self.sample.rows(self.name), _periods(self.sample)[1]
        lasting = [k for k in penalised_factors(fit) if parents_of(fit, rows, k, members) is None]
        refuse_shared_deviations(fit, lasting, self.name, "distant periods to be independent")
        check_has_scores(fit)

    def compute(self) -> FixedB:
        """Sum the products of the periods' scores, with weights that fall with their distance."""
        from hierreg.inference.robust.score_rows import ScoreRows

        fit, (periods, members) = self.fit, _periods(self.sample)
        lags = _read_lags(self.cov_kwds.get("lags"), len(periods))
        rows = ScoreRows.from_fit(fit, self.sample.rows(self.name))
        by_period = Sandwich.from_rows(rows, members, "CR0", self.df_noise)
        scores = by_period.scores
        assert scores is not None
        k, earlier = len(scores), np.zeros_like(scores)
        for step in range(1, lags + 1):
            # Where periods are absent, those that are `step` places apart are further apart.
            kernel = np.maximum(1 - (periods[step:] - periods[:-step]) / (lags + 1), 0)
            earlier[:, step:] += kernel * scores[:, :-step]
        covariance, lagged = by_period.covariance.copy(), scores @ earlier.T
        covariance[:k, :k] += lagged + lagged.T
        return FixedB(covariance, lags, len(periods), by_period)

    def notes(self, variances: Floats) -> list[str]:
        """Give the lags, and name the coefficients that rest on one period."""
        estimate = self.estimate
        assert isinstance(estimate, FixedB)
        note = (
            f"Standard errors of β are Driscoll-Kraay, with lags={estimate.lags} over "
            f"{estimate.n_periods:,} periods. The df give the fixed-b critical value."
        )
        if estimate.n_periods < _FEW_PERIODS:
            note += " So few periods make them unreliable, however many units there are."
        source = "period or group" if self.fit.design.factors else "period"
        return [note, *not_robust_notes(self.fit, estimate.by_period.single_cluster, source)]


def _periods(sample: Sample) -> tuple[Ints, Ints]:
    """The (T,) periods that have rows, in order, and each row's position among them."""
    panel = sample.rows("cov_type='driscoll-kraay'").panel
    assert panel is not None
    periods = np.unique(panel.periods)
    return periods, np.searchsorted(periods, panel.periods)


def _read_lags(lags: Any, n_periods: int) -> int:
    """The last lag with a positive weight. The default bandwidth is Lazarus et al.'s (2018)."""
    if n_periods < 3:
        raise DataError(
            f"Driscoll-Kraay errors need at least three periods, and the rows have {n_periods}. "
            "Use cov_type='cluster', with the units as the clusters."
        )
    if lags is None:
        return math.ceil(1.3 * math.sqrt(n_periods)) - 1
    if isinstance(lags, bool) or not isinstance(lags, numbers.Real) or lags not in range(n_periods):
        raise OptionError(
            f"cov_kwds['lags'] must be a whole number from 0 to {n_periods - 1}, since the rows "
            f"have {n_periods} periods, not {lags!r}."
        )
    return int(float(lags))
