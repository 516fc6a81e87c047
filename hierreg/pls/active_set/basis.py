"""The rank of the active columns of W = [X Z], from the pivots of their block factorisation."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from hierreg.arrays import Bools, Floats
from hierreg.pls.active_set.newton_system import (
    CrossedFactorisation,
    Factorisation,
    NestedFactorisation,
)
from hierreg.pls.stacked import Stacked

# A column is independent if this share of its length is left after elimination.
_RANK_TOLERANCE = 1e-8


class Basis:
    """A largest linearly independent subset of the columns that the (t,) mask `among` marks.

    Attributes
    ----------
    kept : (t,) bool array
        The subset. For crossed factors it marks orthonormalised columns, not W's own, and may
        have fewer than `rank`.
    rank : int
    """

    def __init__(self, stacked: Stacked, among: Bools) -> None:
        self._stacked = stacked
        self._scales = 1 / np.where(among & (stacked.norms > 0), stacked.norms, np.inf)
        # Without slight regularisation, the rounding error that is left of a dependent column
        # would be used as a pivot, and make later columns look dependent.
        first = NestedFactorisation(stacked).refactor(1e14 * self._scales)
        self.kept = first.pivots > 1e14 * _RANK_TOLERANCE
        self.rank = int(self.kept.sum())
        if isinstance(first, CrossedFactorisation):
            self.kept = self.factor.active
            n_dropped = self.rank - int(self.kept.sum())
            self.rank += self._count_missed(n_dropped) - n_dropped

    def _count_missed(self, most: int) -> int:
        """Count the independent columns, up to `most`, that rounding made look dependent.

        That is the rank of the residuals when random combinations of all columns are regressed on
        the kept ones.
        """
        stacked, generator = self._stacked, np.random.default_rng(0)
        residuals, count = list[Floats](), 0
        while count < most and len(residuals) < count + 2:
            rows = stacked.times(self._scales * generator.standard_normal(len(self._scales)))
            for _ in range(3):
                rows -= stacked.times(self.factor.solve(stacked.transposed(rows)))
            residuals.append(rows)
            count = int(np.linalg.matrix_rank(np.array(residuals), _RANK_TOLERANCE))
        return count

    @cached_property
    def factor(self) -> Factorisation:
        """The factorisation of the kept columns, with negligible regularisation."""
        factor = NestedFactorisation(self._stacked).refactor(1e20 * self._scales * self.kept)
        if isinstance(factor, CrossedFactorisation):
            factor.drop_redundant()
        return factor
