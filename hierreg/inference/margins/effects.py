"""Marginal effects: how the model-matrix row changes with one predictor, averaged over the data.

By the product rule, a column's derivative is a sum of products of variables. Each variable is
either set by the request, or as observed, or computed anew from both kinds of column. Only the last
two need rows.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierreg.arrays import Floats, Ints
from hierreg.data.columns import Column
from hierreg.data.design import Rows
from hierreg.errors import OptionError
from hierreg.formula.covariates import is_computable
from hierreg.formula.group_means import GroupMeans
from hierreg.formula.model_matrix import VariableColumn
from hierreg.inference.generalised.population import Population
from hierreg.inference.margins.combinations import Combinations
from hierreg.inference.margins.derivatives import derivative
from hierreg.inference.margins.grid import (
    Axis,
    ReferenceGrid,
    cross,
    part_values,
    positions_among,
    size_of,
)
from hierreg.inference.margins.row_averages import RowAverages
from hierreg.inference.margins.scales import InverseLink
from hierreg.inference.prediction.combinations import linear_predictor, row_deviations, with_factors
from hierreg.linear.fit import Coefficients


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

    def through(
        self, link: InverseLink, coefficients: Coefficients, population: Population | None
    ) -> Floats:
        """Like `rows`, for the response on the scale of a `link`, with each row in its own groups.

        The first c rows are the effect's gradient in the columns' coefficients, and the last is
        its value. The factors of a `population` are integrated out instead, and the e rows before
        the last are then what the fit's errors add to the effect through the variances.
        """
        grid, averages, rows = self._grid, self._averages, self._averages.rows
        if population:
            rows = with_factors(rows, set(range(len(rows.codes))) - {*population.factors})
        at_names = {axis.name for axis in self._at}

        def on_rows(factors: Sequence[_Factor], a: int) -> Floats:
            moved = [
                f for f in factors if f.is_slope or at_names & {*grid.sources[f.part.variable]}
            ]
            observed = [factor.part for factor in factors if factor not in moved]
            values = averages.product(observed) if observed else np.ones(rows.columns.shape[1])
            return np.asarray(
                math.prod((self._on_rows(factor, a) for factor in moved), start=values)
            )

        def linear(matrix: Floats) -> Floats:
            return linear_predictor(
                coefficients, replace(rows, columns=matrix[:-1], offset=matrix[-1])
            )

        results = []
        matrix, slopes = np.zeros((2, len(grid.columns), rows.columns.shape[1]))
        origin = linear(slopes)
        for a in range(size_of(self._at)):
            for j, parts in enumerate(grid.columns):
                if parts is not None:
                    matrix[j] = on_rows([_Factor(part) for part in parts], a)
                    if not self._is_factor:
                        slopes[j] = sum(on_rows(factors, a) for factors in self._products(parts))
            predictor, change = linear(matrix), linear(slopes) - origin
            if population:
                results.append(self._integrated(population, predictor, change, matrix, slopes))
                continue
            if self._is_factor:
                values, gradient = link.value(predictor), link.slope(predictor) * matrix
            else:
                rate = link.slope(predictor)
                values = rate * change
                gradient = link.curvature(predictor) * change * matrix + rate * slopes
            results.append(np.array([averages.average(each) for each in (*gradient[:-1], values)]))
        return np.hstack(results)

    def _integrated(
        self, population: Population, eta: Floats, change: Floats, matrix: Floats, slopes: Floats
    ) -> Floats:
        """(c + e + 1, B): `through` at one setting, where the predictor moves η by `change`."""
        average, means = self._averages.average, population.derivatives(eta, matrix)
        # The effect on each row, and its first two derivatives in η.
        effects = means[:3]
        if not self._is_factor:
            effects = means[1:4] * change + means[2:] * population.covariance(matrix, slopes)
        gradient = effects[1] * matrix + means[1] * slopes
        by_entry = effects[2] * matrix / 2 + means[2] * slopes
        of_variances = np.sum(
            [np.outer(e, average(matrix[a] * by_entry[b])) for a, b, e in population.entries()], 0
        )
        return np.vstack([*map(average, gradient[:-1]), of_variances, average(effects[0])])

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
            return derivative(self._grid, factor.part.variable, self._name, data)
        return self._grid.evaluate(factor.part.variable, data, size)


def _times(constant: Floats, means: Floats) -> Floats:
    """Their product, in which zero times the mean of no rows is zero."""
    return np.where(constant == 0, 0, constant * means)


def with_deviations(coefficients: Coefficients, rows: Floats, k: int, groups: Ints) -> Combinations:
    """Apply (c + 1, m) model-matrix rows to β plus the deviations of m groups of factor k."""
    enclosing = coefficients.lineage(k)
    codes = tuple(
        enclosing[j][groups] if j in enclosing else np.full(len(groups), -1)
        for j in range(len(coefficients.design.factors))
    )
    placed = Rows(
        np.nan_to_num(rows[:-1]), None, codes, None, None, pd.RangeIndex(len(groups)), None
    )
    fixed = Combinations.from_rows(rows, coefficients.design.n_exog)
    return replace(fixed, deviations=row_deviations(coefficients, placed))
