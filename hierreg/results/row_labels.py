"""Give the index of the data to values that were computed for its usable rows."""

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.design import Rows


def by_used_row(values: Floats, rows: Rows) -> pd.Series:
    """Label one value per usable row, with the index of those rows only."""
    return pd.Series(values, rows.used_index, copy=True)


def by_input_row(values: Floats, rows: Rows) -> pd.Series:
    """Label one value per usable row with the index of all rows, and NaN for the unusable."""
    if rows.used is not None:
        usable, values = values, np.full(len(rows.index), np.nan)
        values[rows.used] = usable
    return pd.Series(values, rows.index.view(), copy=False)
