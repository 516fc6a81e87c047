"""Carry a unit's residuals over to its other periods, where the noise is correlated.

The best linear unbiased predictor of a new row adds K times the unit's residuals, where K is the
regression of the new row's noise on the observed rows' (Goldberger, 1962). Under AR(1) noise only
the last residual counts, by ρ to the power of the periods ahead. The forecast's error is that of
the new row less K times the observed rows, plus the noise that those leave unexplained.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.data.panel import PanelIndex
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.inference.prediction.row_variances import noise_variance
from hierreg.linear.fit import Fit
from hierreg.linear.noise.correlation import Autoregressive, Links, Unstructured, Visits
from hierreg.linear.noise.parameters import Noise
from hierreg.linear.noise.rows import cutting_factors

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class ObservedRows:
    """The m training rows that forecasts lean on, and that a saved fit therefore keeps.

    They are each unit's last row under AR(1) noise. Under unstructured noise they are the rows of
    the units that lack some time.

    Attributes
    ----------
    rows : Rows
        Their columns, groups, units and periods.
    residuals, sds : (m,) arrays
        Their residuals, and the standard deviations of their noise.
    cutting : tuple of int
        The factors whose group changes within a unit, as one of years does.
    """

    rows: Rows
    residuals: Floats
    sds: Floats
    cutting: tuple[int, ...]

    @classmethod
    def from_rows(cls, fit: Fit, rows: Rows) -> ObservedRows:
        """Choose them from the training rows of a fit with correlated noise."""
        assert rows.panel is not None and fit.noise is not None
        order, units = rows.panel.order, rows.panel.units
        if fit.noise.kind == "ar1":
            chosen = order[np.diff(units[order], append=-1) != 0]
        else:
            chosen = order[np.bincount(units)[units[order]] < len(fit.noise.periods)]
        kept = rows.take(chosen)
        assert kept.endog is not None
        residuals = kept.endog - linear_predictor(fit.coefficients, kept)
        sds = np.sqrt(np.broadcast_to(noise_variance(fit, kept), len(chosen)))
        kept = replace(kept, endog=None, weights=None, offset=None, noise_codes=None)
        return cls(kept, residuals, sds, cutting_factors(rows))

    @property
    def index(self) -> PanelIndex:
        """Their units and periods."""
        assert self.rows.panel is not None
        return self.rows.panel

    def regression(self, noise: Noise, new: PanelIndex) -> tuple[csr_array, Floats]:
        """K (n, m) for noise of unit variance, and the (n,) share of it that K leaves.

        A row that the fit has, or one before a unit's last under AR(1) noise, gets nothing.
        """
        from scipy.sparse import csr_array

        solve = _after_last if noise.kind == "ar1" else _at_absent_times
        rows, observed, weights, correlations = solve(noise, self.index, new)
        n = len(new.units)
        left = np.ones(n) - np.bincount(rows, weights * correlations, n)
        return csr_array((weights, (rows, observed)), (n, len(self.sds))), left

    def draw(
        self, noise: Noise, new: PanelIndex, generator: np.random.Generator, size: int
    ) -> tuple[Floats, Floats]:
        """Joint draws of noise of unit variance: (n, size) for `new` rows, (m, size) for these."""
        both = np.column_stack(
            [np.r_[new.units, self.index.units], np.r_[new.periods, self.index.periods]]
        )
        if noise.kind == "unstructured":
            # A row at a time that the fit lacks has no variance, and is NaN whatever is drawn.
            both[~np.isin(both[:, 1], noise.periods), 1] = noise.periods[0]
        distinct, places = np.unique(both, axis=0, return_inverse=True)
        index = PanelIndex(*distinct.T)
        correlation = (
            Autoregressive(Links(index), noise.rho)
            if noise.kind == "ar1"
            else Unstructured(Visits(index, noise.periods), noise)
        )
        draws = correlation.colour(generator.standard_normal((size, len(distinct)))).T
        draws = draws[places.ravel()]
        return draws[: len(new.units)], draws[len(new.units) :]


# The entries of K: the new rows, the observed rows, the weights, and the rows' correlations.
_Entries = tuple[Ints, Ints, Floats, Floats]


def _after_last(noise: Noise, last: PanelIndex, new: PanelIndex) -> _Entries:
    """K under AR(1) noise, where `last` has one row per unit, sorted by unit."""
    places = np.minimum(np.searchsorted(last.units, new.units), len(last.units) - 1)
    ahead = new.periods - last.periods[places]
    rows = np.flatnonzero((last.units[places] == new.units) & (ahead > 0))
    weights = noise.rho ** ahead[rows]
    return rows, places[rows], weights, weights


def _at_absent_times(noise: Noise, observed: PanelIndex, new: PanelIndex) -> _Entries:
    """K under unstructured noise, solved once for each pattern of observed times."""
    is_absent = np.isin(new.periods, noise.periods) & (observed.find(new) < 0)
    rows = np.flatnonzero(is_absent & np.isin(new.units, observed.units))
    if len(rows) == 0:
        return rows, rows, np.zeros(0), np.zeros(0)
    visits, n_times = Visits(observed, noise.periods), len(noise.periods)
    seen = visits.patterns[:, :, None] & visits.patterns[:, None]
    precisions = np.linalg.inv(np.where(seen, noise.correlations, np.eye(n_times))) * seen
    by_pattern = noise.correlations @ precisions  # (P, T, T)
    units = np.searchsorted(np.unique(observed.units), new.units[rows])
    times, patterns = np.searchsorted(noise.periods, new.periods[rows]), visits.pattern_of[units]
    positions = visits.to_grid(np.arange(len(observed.units), dtype=float)[None])[0].astype(np.intp)
    has = visits.patterns[patterns]
    return (
        rows.repeat(has.sum(axis=1)),
        positions[units][has],
        by_pattern[patterns, times][has],
        noise.correlations[times][has],
    )
