"""Marginal effects: how the model-matrix row changes with one predictor, averaged over the data.

By the product rule, a column's derivative is a sum of products of variables. Each variable is
either set by the request, or as observed, or computed anew from both kinds of column. Only the last
two need rows.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierreg.arrays import Floats, Ints
from hierreg.data.columns import Column, as_numbers
from hierreg.data.design import Rows
from hierreg.errors import OptionError
from hierreg.formula.covariates import is_computable
from hierreg.formula.group_means import GroupMeans
from hierreg.formula.model_matrix import VariableColumn
from hierreg.inference.margins.combinations import Combinations
from hierreg.inference.margins.grid import (
    Axis,
    ReferenceGrid,
    cross,
    part_values,
    positions_among,
    size_of,
)
from hierreg.inference.margins.row_averages import RowAverages
from hierreg.inference.prediction.combinations import row_deviations
from hierreg.linear.fit import Coefficients

# The step of a central difference, as a share of the predictor's size.
_STEP = 1e-6


class _Factor(NamedTuple):
    """One factor of a product: a variable's column or, with `is_slope`, its derivative."""

    part: VariableColumn
    is_slope: bool = False


class Effect:
    """The effect of one predictor, in B subgroups of the rows and at A settings of others.

    Parameters
    ----------
    grid : ReferenceGrid
    averages : RowAverages
    name : hashable
        The predictor.
    at : sequence of Axis
        The predictors that are set in all rows. If `name` is a factor, it is the last of them.
    """

    def __init__(
        self, grid: ReferenceGrid, averages: RowAverages, name: Hashable, at: Sequence[Axis]
    ) -> None:
        self._grid, self._averages, self._name, self._at = grid, averages, name, at
        self._axes = [*averages.axes, *at]
        self._is_factor = any(axis.name == name and axis.is_factor for axis in at)
        self._constants: dict[tuple[int, bool], NDArray[Any]] = {}
        self._latest: dict[tuple[int, bool], tuple[int, NDArray[Any]]] = {}
        grid.check_size(size_of(self._axes))
        for variable in grid.variables:
            expression = variable.expression
            is_opaque = not is_computable(expression) and not isinstance(expression, GroupMeans)
            if is_opaque and name in expression.columns:
                raise OptionError(
                    f"{expression.name} depends on other rows, so the effect of {name!r} through "
                    "it is not defined. Use center(), standardize() or pd.cut() with given bins."
                )

    def rows(self, columns: Iterable[int]) -> Floats:
        """(c + 1, A·B): the average of some columns' derivatives, with the subgroups fastest.

        For a factor it is the average of the columns that depend on it, for the caller to subtract.
        """
        grid, n_subgroups = self._grid, size_of(self._averages.axes)
        set_names = {axis.name for axis in self._axes}
        at_names = {axis.name for axis in self._at}
        rows = np.zeros((len(grid.columns), size_of(self._at), n_subgroups))
        pending = []
        for j in columns:
            for factors in self._products(grid.columns[j] or ()):
                constant, observed, computed = np.ones(rows[j].shape), [], []
                for factor in factors:
                    sources = set(grid.sources[factor.part.variable])
                    if sources and sources <= set_names:
                        constant *= self._constant(factor).reshape(constant.shape)
                    elif factor.is_slope or sources & at_names:
                        computed.append(factor)
                    else:
                        observed.append(factor.part)
                if computed:
                    pending.append((j, constant, observed, computed))
                else:
                    rows[j] += _times(constant, self._averages.mean_of(observed))
        for a in range(size_of(self._at) if pending else 0):
            for j, constant, observed, computed in pending:
                values = self._on_rows(computed[0], a)
                for factor in computed[1:]:
                    values = values * self._on_rows(factor, a)
                if observed:
                    values = values * self._averages.product(observed)
                rows[j, a] += _times(constant[a], self._averages.average(values))
        return rows.reshape(len(rows), -1)

    def _products(self, parts: Sequence[VariableColumn]) -> list[list[_Factor]]:
        """The products whose sum is a column's derivative; for a factor, the column itself."""
        grid = self._grid
        moved = [part for part in parts if self._name in grid.sources[part.variable]]
        if self._is_factor:
            return [[_Factor(part) for part in parts]] if moved else []
        return [
            [_Factor(other) for other in parts if other is not part]
            + ([] if grid.is_direct(part.variable) else [_Factor(part, is_slope=True)])
            for part in moved
            if grid.variables[part.variable].levels is None
        ]

    def _constant(self, factor: _Factor) -> Floats:
        """(A·B,): a factor whose variable the request sets."""
        key = v, _ = factor.part.variable, factor.is_slope
        if key not in self._constants:
            own = [axis for axis in self._axes if axis.name in self._grid.sources[v]]
            values = self._evaluate(factor, cross(own), size_of(own))
            self._constants[key] = values[positions_among(own, self._axes)]
        return self._column(factor, self._constants[key])

    def _on_rows(self, factor: _Factor, a: int) -> Floats:
        """(n,): a factor on every row, at setting a. Only the latest values are kept."""
        key = v, _ = factor.part.variable, factor.is_slope
        own = [axis for axis in self._at if axis.name in self._grid.sources[v]]
        setting = int(positions_among(own, self._at)[a])
        if key not in self._latest or self._latest[key][0] != setting:
            size = self._averages.rows.columns.shape[1]
            data = {name: each.take(np.full(size, setting)) for name, each in cross(own).items()}
            data |= {n: self._averages.column(n) for n in self._grid.sources[v] if n not in data}
            self._latest[key] = setting, self._evaluate(factor, data, size)
        return self._column(factor, self._latest[key][1])

    def _column(self, factor: _Factor, values: NDArray[Any]) -> Floats:
        is_factor = self._grid.variables[factor.part.variable].levels is not None
        return part_values(factor.part, values, is_factor)

    def _evaluate(self, factor: _Factor, data: dict[Hashable, Column], size: int) -> NDArray[Any]:
        if factor.is_slope:
            return _derivative(self._grid, factor.part.variable, self._name, data)
        return self._grid.evaluate(factor.part.variable, data, size)


def _times(constant: Floats, means: Floats) -> Floats:
    """Their product, in which zero times the mean of no rows is zero."""
    return np.where(constant == 0, 0, constant * means)


def _derivative(
    grid: ReferenceGrid, v: int, name: Hashable, data: Mapping[Hashable, Column]
) -> Floats:
    """(n, width): the derivative of a numeric variable with respect to the data column `name`."""
    x = np.asarray(as_numbers(data[name], f"Column {name!r}"), float)
    extent = grid.covariates.numbers.get(name) if grid.covariates else None
    low, high = (extent.low, extent.high) if extent else (np.nanmin(x), np.nanmax(x))
    span = high - low or abs(high) or 1.0
    # A positive number may be under a logarithm, which bends on the scale of the number itself.
    scale = np.clip(x, min(low, span), span) if low > 0 else np.full(len(x), span)

    def difference(rows: slice | Ints, step: float) -> tuple[Floats, Floats, Floats]:
        """The change in the variable, that in x, and the variable at one end."""
        # Steps stay within the data's range, outside of which a spline is not defined.
        ends = x[rows] - step * scale[rows], x[rows] + step * scale[rows]
        if low < high:
            ends[0][(ends[0] < low) & (x[rows] >= low)] = low
            ends[1][(ends[1] > high) & (x[rows] <= high)] = high
        others = {key: column.take(rows) for key, column in data.items() if key != name}  # type: ignore[arg-type]
        below, above = (
            grid.compute(v, others | {name: replace(data[name].take(rows), source=end)}, len(end))  # type: ignore[arg-type]
            for end in ends
        )
        return above - below, np.nan_to_num(ends[1] - ends[0], nan=1)[:, None], above

    rise, run, values = difference(slice(None), _STEP)
    # Over a shorter step a smooth function changes less, but one that jumps does not.
    steepest = np.abs(rise).argmax(axis=0)
    largest, columns = np.abs(rise[steepest]).diagonal(), np.arange(len(steepest))
    shorter = np.abs(difference(steepest, _STEP / 64)[0]).diagonal()
    if ((shorter > largest / 16) & (largest > 1e-9 * np.abs(values[steepest, columns]))).any():
        raise OptionError(
            f"{grid.variables[v].expression.name} jumps or is vertical at some values of {name!r}, "
            f"so it has no slope there. Compare two values instead, as in marginal_means({name!r}, "
            f"at={{{name!r}: [1, 0]}}).pairs()."
        )
    rise /= run
    return rise


def enclosing_groups(coefficients: Coefficients, k: int) -> dict[int, Ints]:
    """For factor k and each factor that it is nested in, the group that each of k's groups has."""
    size = len(coefficients.design.factors[k].labels)
    found = {k: np.arange(size)}
    for (inner, outer), parents in coefficients.parents.items():
        if inner == k:
            found[outer] = parents
        # Two factors with the same groups are each other's parent, but are listed only one way.
        elif outer == k and len(parents) == size:
            found[inner] = np.argsort(parents)
    return found


def with_deviations(coefficients: Coefficients, rows: Floats, k: int, groups: Ints) -> Combinations:
    """Apply (c + 1, m) model-matrix rows to β plus the deviations of m groups of factor k."""
    enclosing = enclosing_groups(coefficients, k)
    codes = tuple(
        enclosing[j][groups] if j in enclosing else np.full(len(groups), -1)
        for j in range(len(coefficients.design.factors))
    )
    placed = Rows(
        np.nan_to_num(rows[:-1]), None, codes, None, None, pd.RangeIndex(len(groups)), None
    )
    fixed = Combinations.from_rows(rows, coefficients.design.n_exog)
    return replace(fixed, deviations=row_deviations(coefficients, placed))
