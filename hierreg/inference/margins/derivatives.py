"""The derivative of a formula's expression in one of its columns, by central differences."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.columns import Column, as_numbers
from hierreg.errors import OptionError
from hierreg.inference.margins.grid import ReferenceGrid

# The step, as a share of the predictor's size.
_STEP = 1e-6
# The temporaries of this many rows stay in the cache.
_ROWS = 32_768


def derivative(
    grid: ReferenceGrid, v: int, name: Hashable, data: Mapping[Hashable, Column]
) -> Floats:
    """(n, width): the derivative of the numeric variable v in the column `name` of `data`."""
    x = np.asarray(as_numbers(data[name], f"Column {name!r}"), float)
    extent = grid.covariates.numbers.get(name) if grid.covariates else None
    low, high = (extent.low, extent.high) if extent else (np.nanmin(x), np.nanmax(x))
    span = high - low or abs(high) or 1.0

    def difference(rows: Ints, share: float) -> tuple[Floats, Floats, Floats]:
        """The (m, width) change in the variable, the (m,) one in x, and the variable after it."""
        centre = x[rows]
        # A positive number may be under a logarithm, which bends on the scale of the number itself.
        step = share * (np.clip(centre, min(low, span), span) if low > 0 else span)
        ends = centre - step, centre + step
        if low < high:
            # Steps stay within the data's range, outside of which a spline is not defined.
            ends[0][(ends[0] < low) & (centre >= low)] = low
            ends[1][(ends[1] > high) & (centre <= high)] = high
        taken = {key: column.take(rows) for key, column in data.items()}
        before, after = (
            grid.compute(
                v, taken | {name: replace(taken[name], source=end, labels=None)}, len(rows)
            )
            for end in ends
        )
        # Where x is missing and the expression fills it in, nothing changes.
        return after - before, np.fmax(ends[1] - ends[0], np.finfo(float).tiny), after

    slopes = np.empty((grid.variables[v].width, len(x)))
    for start in range(0, len(x), _ROWS):
        rise, run, _ = difference(np.arange(start, min(start + _ROWS, len(x))), _STEP)
        np.divide(rise.T, run, out=slopes[:, start : start + _ROWS])

    # Over a much shorter step a smooth function changes much less, but one that jumps does not.
    steepest = np.concatenate([slopes.argmin(axis=1), slopes.argmax(axis=1)])
    (rise, _, values), shorter = difference(steepest, _STEP), difference(steepest, _STEP / 64)[0]
    rise, is_noise = np.abs(rise), np.abs(rise) <= 1e-9 * np.abs(values).max(axis=0)
    if ((np.abs(shorter) > rise / 16) & ~is_noise).any():
        raise OptionError(
            f"{grid.variables[v].expression.name} jumps or is vertical at some values of {name!r}, "
            f"so it has no slope there. Compare two values instead, as in marginal_means({name!r}, "
            f"at={{{name!r}: [1, 0]}}).pairs()."
        )
    return slopes.T
