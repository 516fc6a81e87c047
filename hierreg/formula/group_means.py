"""Group means of model-matrix columns as further fixed effects, after Mundlak (1978)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.columns import Column
from hierreg.data.design import Rows
from hierreg.data.frames import RowView
from hierreg.errors import DataError
from hierreg.formula.encoder import Encoder, number_groups
from hierreg.formula.expression import Expression, columns_of, required_by
from hierreg.formula.model_matrix import MatrixColumn, Variable, VariableColumn

# The position of the column that is averaged, and of one that multiplies the mean, if any.
MeanTerm = tuple[int, int | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupMeans(Expression):
    """Each row's group means: from training, or from the given rows for a new group.

    Attributes
    ----------
    encoder : Encoder
        The encoder of the model without these means.
    factor : int
        The position of the grouping factor.
    sources : tuple of int
        The m columns of `encoder` that are averaged.
    means : (G, m) array
    """

    encoder: Encoder
    factor: int
    sources: tuple[int, ...]
    means: Floats

    @classmethod
    def over(
        cls, encoder: Encoder, factor: int, sources: Sequence[int], means: Floats
    ) -> GroupMeans:
        """The expression for the (G, m) `means` of the columns `sources` by a grouping factor."""
        name = f"The group means by {encoder.design.factors[factor].name}"
        columns = tuple(columns_of(encoder.predictors))
        return cls(
            name, None, columns, encoder=encoder, factor=factor, sources=tuple(sources), means=means
        )

    @cached_property
    def required(self) -> Sequence[Hashable]:
        """The columns without which a row has no value."""
        return required_by(self.encoder.predictors)

    def evaluate(self, view: RowView) -> Column:
        """The (n, m) means of some rows."""
        encoder, grouping = self.encoder, self.encoder.groupings[self.factor]
        try:
            values = {expression: expression.evaluate(view) for expression in grouping}
        except DataError as error:
            raise DataError(
                f"{self.name} are predictors of this fit, so even with population=True the rows "
                "need their group labels. A label that the fit has not seen will do."
            ) from error
        values |= {expression: expression.evaluate(view) for expression in encoder.predictors}
        masks = [column.missing for column in values.values() if column.missing is not None]
        missing = np.logical_or.reduce(masks) if masks else None
        result = np.zeros((view.size, len(self.sources)))
        if missing is None:
            result[:] = self._look_up(values)
        elif not missing.all():
            result[~missing] = self._look_up({e: c.take(~missing) for e, c in values.items()})
        return Column(result, missing=missing)

    def _look_up(self, values: dict[Expression, Column]) -> Floats:
        """(n, m): the group means for rows that have no missing value."""
        encoder, grouping = self.encoder, self.encoder.groupings[self.factor]
        coded = number_groups([[grouper] for grouper in grouping], values)
        name = encoder.design.factors[self.factor].name
        codes = encoder.group_lookups[self.factor].find(coded, name)
        result = self.means.take(codes, axis=0)
        if (new := codes < 0).any():
            values = {expression: column.take(new) for expression, column in values.items()}
            [(codes, _)] = number_groups([grouping], values)
            columns = encoder.columns(values, len(codes))[list(self.sources)]
            result[new] = group_means(columns, codes, None).take(codes, axis=0)
        return result


def group_means(columns: Floats, codes: Ints, weights: Floats | None) -> Floats:
    """(G, m): the weighted means of (m, n) `columns` in the groups given by (n,) `codes`."""
    totals = np.bincount(codes, weights)
    means = np.empty((len(totals), len(columns)))
    for j, column in enumerate(columns):
        centred = column - column[0]
        means[:, j] = np.bincount(codes, centred if weights is None else centred * weights) / totals
    return means + columns[:, 0]


def add_group_means(
    encoder: Encoder, rows: Rows, k: int, terms: Sequence[MeanTerm]
) -> tuple[Encoder, Rows]:
    """Add the means of `terms` by grouping factor k after the fixed effects' columns."""
    design, p = encoder.design, encoder.design.n_exog
    sources = list(dict.fromkeys(source for source, _ in terms))
    means = group_means(rows.columns[sources], rows.codes[k], rows.weights)
    variable = Variable(GroupMeans.over(encoder, k, sources, means), None, len(sources))
    by = f", by={design.factors[k].name}" if len(design.factors) > 1 else ""
    names, columns = [], []
    matrix_columns: list[MatrixColumn] = []
    for source, partner in terms:
        names.append(f"mean({design.names[source]}{by})")
        matrix_columns.append((VariableColumn(len(encoder.variables), sources.index(source)),))
        columns.append(means[:, sources.index(source)].take(rows.codes[k]))
        if partner is not None:
            names[-1] += f":{design.names[partner]}"
            matrix_columns[-1] += encoder.matrix_columns[partner]
            columns[-1] *= rows.columns[partner]
    if taken := [name for name in names if name in design.names]:
        raise DataError(f"The model already has a column named {taken[0]!r}. Rename it.")

    def moved(positions: Sequence[int]) -> tuple[int, ...]:
        return tuple(j + len(terms) * (j >= p) for j in positions)

    design = replace(
        design,
        names=(*design.names[:p], *names, *design.names[p:]),
        n_exog=p + len(terms),
        intercept=None if design.intercept is None else moved([design.intercept])[0],
        terms={name: moved(positions) for name, positions in design.terms.items()}
        | {name: (j,) for j, name in enumerate(names, p)},
        factors=tuple(replace(factor, columns=moved(factor.columns)) for factor in design.factors),
    )
    stacked = np.vstack([rows.columns[:p], *columns, rows.columns[p:]])
    stacked.flags.writeable = False
    extended = replace(
        encoder,
        design=design,
        variables=(*encoder.variables, variable),
        matrix_columns=(*encoder.matrix_columns[:p], *matrix_columns, *encoder.matrix_columns[p:]),
    )
    return extended, replace(rows, columns=stacked)


def mean_columns(encoder: Encoder, k: int | None = None) -> list[int]:
    """The columns that `add_group_means` added, for factor k or for any."""
    own = [
        j
        for j, variable in enumerate(encoder.variables)
        if isinstance(variable.expression, GroupMeans) and k in (None, variable.expression.factor)
    ]
    return [
        j
        for j, column in enumerate(encoder.matrix_columns)
        if any(c.variable in own for c in column)
    ]
