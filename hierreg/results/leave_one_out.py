"""Leverages and leave-one-out errors of a ridge fit."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.inference.combinations import row_variance
from hierreg.results.base import by_used_row
from hierreg.results.core import RidgeCore


class LeaveOneOut(RidgeCore):
    """Leverages and leave-one-out errors of a ridge fit."""

    @property
    def leverage(self) -> pd.Series:
        """The hat matrix's diagonal: each row's weight in its own fitted value. It sums to `edf`."""
        return by_used_row(self._leverage, self._model.sample.rows("leverage"))

    @property
    def resid_loo(self) -> pd.Series:
        """The response less its prediction from all other rows, at the fitted penalties.

        It is not weighted, and NaN for a row that alone determines an unpenalised coefficient.
        """
        self._model.sample.rows("resid_loo")
        left = 1 - self._leverage
        return self.resid / np.where(left > 1e-10, left, np.nan)

    @cached_property
    def _leverage(self) -> Floats:
        rows = self._model.sample.rows("leverage")
        variances = row_variance(self._fit, rows)
        return np.minimum(variances if rows.weights is None else variances * rows.weights, 1)
