"""The means, ranges and labels of a model's predictors, which outlast its rows.

A reference grid sets numbers to their means. Those are the means of the data's columns, so that
``np.log(x)`` is taken at the mean of x, and the model matrix alone does not give them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.columns import as_numbers, holds_numbers
from hierreg.data.design import Design, Rows
from hierreg.data.frames import InputFrame, RowView
from hierreg.errors import HierregError
from hierreg.formula.encoder import Encoder
from hierreg.formula.expression import Expression
from hierreg.formula.model_matrix import MatrixColumn, Variable, VariableColumn

# A column with more labels than this is an identifier or a date, and no factor to average over.
_MOST_LABELS = 1000


class Extent(NamedTuple):
    """A numeric column's size, mean and range, and whether it takes only the range's two ends."""

    size: int
    mean: float
    low: float
    high: float
    is_binary: bool

    @classmethod
    def of(cls, values: Floats) -> Extent:
        """Describe (n,) finite values, where n > 0."""
        low, high = float(values.min()), float(values.max())
        # The first few values settle it for most columns.
        is_binary = all(((part == low) | (part == high)).all() for part in (values[:64], values))
        return cls(len(values), float(values.mean()), low, high, is_binary)


class Centroid(NamedTuple):
    """The weighted mean row of [X Z], at which a fit with absorbed factors meets the mean response.

    Attributes
    ----------
    total_weight : float
    exog : (p,) array
    groups : list of (q, G) arrays
        For each grouping factor, the means of its columns of Z.
    """

    total_weight: float
    exog: Floats
    groups: list[Floats]

    @classmethod
    def of(cls, design: Design, rows: Rows) -> Centroid:
        """Average some training rows."""
        weights = np.ones(rows.columns.shape[1]) if rows.weights is None else rows.weights
        shares = weights / weights.sum()
        groups: list[Floats] = [
            np.array([np.bincount(codes, shares * rows.columns[j]) for j in factor.columns], float)
            for factor, codes in zip(design.factors, rows.codes, strict=True)
        ]
        return cls(float(weights.sum()), rows.columns[: design.n_exog] @ shares, groups)


@dataclass(frozen=True)
class Covariates:
    """A description of the fitted rows, in which each counts once whatever its weight.

    Attributes
    ----------
    nobs : int
    column_means : (c + 1,) array
        The mean of each model-matrix column, and then of the offset.
    numbers : dict
        The `Extent` of numeric data columns, and of numeric expressions by their names.
    labels : dict
        The labels of the other columns that expressions read.
    centroid : Centroid or None
        Only for a model with absorbed factors, which is never built from several batches.
    """

    nobs: int
    column_means: Floats
    numbers: dict[Hashable, Extent]
    labels: dict[Hashable, pd.Index]
    centroid: Centroid | None = None


def with_offset(encoder: Encoder) -> tuple[list[Variable], list[MatrixColumn | None]]:
    """The variables and the c model-matrix columns, followed by the offset as one more of each.

    The last column is None if the model has no offset.
    """
    source = encoder.offset
    if source is False:
        return list(encoder.variables), [*encoder.matrix_columns, None]
    if isinstance(source, str):
        source = Expression(source, None, (source,))
    elif not isinstance(source, Expression):
        source = Expression("offset", None, (), rowwise=False)
    column = (VariableColumn(len(encoder.variables)),)
    return [*encoder.variables, Variable(source)], [*encoder.matrix_columns, column]


def is_computable(expression: Expression) -> bool:
    """Whether the values follow from one row's columns, unlike ranks or group means."""
    return type(expression) is Expression and expression.rowwise


def is_bare(expression: Expression) -> bool:
    """Whether the expression is a data column as it stands."""
    return is_computable(expression) and expression.source is None


def column_values(rows: Rows, j: int) -> Floats:
    """(n,): column j of `with_offset`."""
    values = rows.columns[j] if j < len(rows.columns) else rows.offset
    assert values is not None
    return np.asarray(values)


def frame_of(rows: Rows) -> tuple[InputFrame, RowView]:
    """The data behind some rows, and the view of those that are used."""
    table = InputFrame({} if rows.frame is None else rows.frame, rows.index)
    for name, column in rows.added.items():
        table.add(name, column)
    return table, RowView(table, None if rows.used is None else np.flatnonzero(rows.used))


def describe_rows(encoder: Encoder, rows: Rows) -> Covariates:
    """Describe n > 0 training rows."""
    variables, columns = with_offset(encoder)
    numbers: dict[Hashable, Extent] = {}
    for j, column in enumerate(columns):
        if column and len(column) == 1:
            variable = variables[column[0].variable]
            if variable.levels is None and variable.width == 1:
                expression = variable.expression
                name = expression.columns[0] if is_bare(expression) else expression.name
                numbers[name] = Extent.of(column_values(rows, j))
    factors = {
        v.expression.columns[0] for v in variables if v.levels is not None and is_bare(v.expression)
    }
    inputs = [
        name for v in variables if is_computable(v.expression) for name in v.expression.columns
    ]
    labels: dict[Hashable, pd.Index] = {}
    if unread := [name for name in dict.fromkeys(inputs) if name not in {*numbers, *factors}]:
        table, view = frame_of(rows)
        changed = changed_columns(encoder, rows, view)
        for name in (name for name in unread if name in table and name not in changed):
            data = view[name]
            if data.source.dtype == bool and data.labels is None:
                labels[name] = pd.Index([False, True])
            elif data.labels is not None and (data.from_categorical or not holds_numbers(data)):
                if len(used := data.used_labels()) <= _MOST_LABELS:
                    labels[name] = used if data.from_categorical else in_label_order(used)
            elif data.width == 1:
                values = as_numbers(data, f"Column {name!r}")
                values = values if data.missing is None else values[~data.missing]
                if len(values):
                    numbers[name] = Extent.of(values)
    means = np.append(rows.columns.mean(axis=1), 0 if rows.offset is None else rows.offset.mean())
    centroid = Centroid.of(encoder.design, rows) if encoder.design.absorbed else None
    return Covariates(rows.columns.shape[1], means, numbers, labels, centroid)


def changed_columns(encoder: Encoder, rows: Rows, view: RowView) -> set[Hashable]:
    """The data columns that no longer give the model matrix, judged by a few hundred rows.

    A model shares its frame's memory, so the caller can overwrite a column after the fit.
    """
    picked = np.arange(0, view.size, 1 + view.size // 256)
    few, changed = RowView(view, picked), set[Hashable]()
    own = {c[0].variable: (j, c[0]) for j, c in enumerate(encoder.matrix_columns) if len(c) == 1}
    for position, (j, part) in own.items():
        variable = encoder.variables[position]
        expression = variable.expression
        if variable.levels is None and is_computable(expression) and not is_bare(expression):
            try:
                values = as_numbers(expression.evaluate(few), expression.name)
                now, then = values.reshape(few.size, -1)[:, part.index], rows.columns[j, picked]
                same = np.abs(now - then).max() <= 1e-8 * np.abs(then).max()
            except HierregError:
                same = False
            changed.update(() if same else expression.columns)
    return changed


def in_label_order(labels: pd.Index) -> pd.Index:
    """Labels sorted by value, or by their text if they have no order."""
    try:
        return labels.sort_values()
    except TypeError:
        return labels[np.argsort([repr(label) for label in labels])]


def merge_covariates(parts: Sequence[Covariates | None]) -> Covariates | None:
    """The description of all the rows of some batches; None if one of them has none."""
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    numbers, labels = {}, {}
    for name in known[0].numbers:
        if all(name in part.numbers for part in known):
            sizes, means, lows, highs, binary = np.array([part.numbers[name] for part in known]).T
            mean, ends = float(np.average(means, weights=sizes)), np.union1d(lows, highs).tolist()
            is_binary = bool(binary.all()) and len(ends) <= 2
            numbers[name] = Extent(int(sizes.sum()), mean, ends[0], ends[-1], is_binary)
    for name, first in known[0].labels.items():
        if all(name in part.labels for part in known):
            union = first.append([part.labels[name] for part in known[1:]]).unique()
            if len(union) <= _MOST_LABELS:
                labels[name] = first if len(union) == len(first) else in_label_order(union)
    counts = [part.nobs for part in known]
    means = np.average([part.column_means for part in known], axis=0, weights=counts)
    return Covariates(sum(counts), means, numbers, labels)
