"""Build a fitted model's model-matrix columns from any rows, as Patsy's ``DesignInfo`` does."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Bools, Floats, Ints
from hierreg.data.columns import Column, count_rows, finite_numbers
from hierreg.data.design import Design, Rows
from hierreg.data.frames import InputFrame
from hierreg.data.labels import Coded, LabelLookup, check_spelling, combine, factorize
from hierreg.data.panel import NoiseGroups, PanelSpec
from hierreg.data.prior_means import GroupPriorMean
from hierreg.data.usable_rows import UsableRows, copy_floats
from hierreg.errors import DataError, OptionError, read_option
from hierreg.formula.array_arguments import ArraySpec
from hierreg.formula.expression import Expression, columns_of, required_by
from hierreg.formula.lags import Lag, data_behind, lags_behind
from hierreg.formula.model_matrix import MatrixColumn, Variable, fill
from hierreg.formula.panel_arguments import add_new_lags, label_new_rows, new_noise_by, new_panel
from hierreg.formula.weights_offset import ExtraSource, for_new_rows, inputs_of, select_rows

# Each expression of the formula, evaluated on the usable rows.
_Values = dict[Expression, Column]
_TO_FIT = "Remove or recode them, or build the model with C(..., levels=[...]) listing every level."
_TO_PREDICT = (
    "The fit has no coefficient for them, so remove or recode those rows. To predict at new "
    "levels, fit the column as a grouping factor, as in (1 | year), or as a number."
)


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """The terms, levels, contrasts and transform states of a model. It holds no rows.

    Attributes
    ----------
    design : Design
    response : Expression
    variables : tuple of Variable
    matrix_columns : tuple
        For each of ``design.names``, the columns of `variables` whose product it is.
    groupings : tuple of tuple of Expression
        For each grouping factor, the columns whose combinations are its groups.
    weights, offset : str, Expression, float or bool
        A column's name, an expression or one number; True for an array, and False for none.
    missing : {"drop", "raise"}
    categorical_groupers : tuple of str
        The grouping columns that were Categoricals, whose spelling is therefore not questioned.
    arrays : ArraySpec or None
        Where the columns are among the arguments, for a model made from arrays.
    panel : PanelSpec or None
    noise_by : NoiseGroups or None
    noise : {"independent", "ar1", "unstructured"}
        How the noise is correlated within the panel's units.
    lags : tuple of Lag
        The calls of `lag` and the other panel functions, innermost first.
    absorbed_groupings : tuple of tuple of Expression
        As `groupings`, for the absorbed factors.
    prior_means : tuple of GroupPriorMean
        One fit's, if they list groups without training rows. Such a group is a new one, and its
        rows have its prior mean in their offset.
    """

    design: Design
    response: Expression
    variables: tuple[Variable, ...]
    matrix_columns: tuple[MatrixColumn, ...]
    groupings: tuple[tuple[Expression, ...], ...]
    weights: ExtraSource
    offset: ExtraSource
    missing: str
    categorical_groupers: tuple[str, ...]
    arrays: ArraySpec | None = None
    panel: PanelSpec | None = None
    noise_by: NoiseGroups | None = None
    noise: str = "independent"
    lags: tuple[Lag, ...] = ()
    absorbed_groupings: tuple[tuple[Expression, ...], ...] = ()
    prior_means: tuple[GroupPriorMean, ...] = ()

    @property
    def has_noise_structure(self) -> bool:
        """Whether the noise has any parameter beside σ²."""
        several_variances = self.noise_by is not None and len(self.noise_by.labels) > 1
        return self.noise != "independent" or several_variances

    @property
    def extras(self) -> dict[str, ExtraSource]:
        """Where each of `ModelCall.extras` came from, and is to be found in new rows."""
        return {"weights": self.weights, "offset": self.offset}

    @property
    def data_columns(self) -> tuple[Hashable, ...]:
        """The columns that training rows are read from; for an array model, those of `exog`."""
        if self.arrays is not None:
            return self.arrays.exog
        named = [name for source in self.extras.values() for name in inputs_of(source)]
        read = columns_of([self.response, *self.predictors, *self.groupers])
        return tuple(dict.fromkeys([*read, *named]))

    @cached_property
    def predictors(self) -> list[Expression]:
        """The expression of each variable."""
        return [variable.expression for variable in self.variables]

    @cached_property
    def groupers(self) -> list[Expression]:
        """The grouping columns: the distinct expressions of all factors, absorbed ones too."""
        return list(dict.fromkeys(each for grouping in self._all_groupings for each in grouping))

    @property
    def _all_groupings(self) -> tuple[tuple[Expression, ...], ...]:
        return self.groupings + self.absorbed_groupings

    @cached_property
    def group_lookups(self) -> list[LabelLookup]:
        """For each grouping factor and then each absorbed one, the lookup of its labels."""
        return [LabelLookup(factor.labels) for factor in self.design.factors + self.design.absorbed]

    def encode(
        self,
        data: Any,
        *,
        groups: Any = None,
        exog_group: Any = None,
        offset: Any = None,
        weights: Any = None,
        new_groups: str = "prior",
        population: bool = False,
        factors: Collection[int] | None = None,
        number_new: bool = False,
        weighted: bool = True,
        panel: Any = None,
        noise_by: Any = None,
        timed: bool = False,
    ) -> Rows:
        """Read rows that are to be predicted, from the arguments of a fit's `predict`.

        Rows that miss a value are left out. A new group gets the code -1, and with `population`
        every row does. With `weighted`, the model's weights and `noise_by` are read if `data` has
        their columns. With `timed`, the rows must have a unit and a time.

        Absorbed factors are read unless `population` is set.
        If `factors` is given, only the factors at those positions are read, and the others get -1.
        With `number_new`, new groups are told apart by codes that follow the known groups'.
        """
        new_groups = read_option("new_groups", new_groups, ("prior", "raise"))
        if population or factors is None:
            factors = range(0 if population else len(self.groupings))
        absorbed = () if population else range(len(self.groupings), len(self._all_groupings))
        groupings = (self._all_groupings[k] for k in (*factors, *absorbed))
        groupers = list(dict.fromkeys(each for grouping in groupings for each in grouping))
        table = self._table(data, None, groups, exog_group, bool(self.groupers) and not groupers)
        if self.lags:
            add_new_lags(self.lags_to_predict(table, groupers), self.panel, panel, table)
        at_hand = self.weights is not True and all(n in table for n in inputs_of(self.weights))
        if weights is not None or (weighted and at_hand):
            weights = for_new_rows(weights, self.weights, "weights", table)
        expressions = [*self.predictors, *groupers]
        for name in columns_of(groupers):
            if name not in table:
                raise DataError(
                    f"The data have no column {name!r}, which the model needs for its groups. To "
                    "predict from β alone, pass population=True, or name the others in factors=."
                )
        offset = for_new_rows(offset, self.offset, "offset", table)
        extras = {"weights": weights, "offset": offset}
        if timed or panel is not None:
            extras |= new_panel(self.panel, panel, table)
        if weighted or noise_by is not None:
            extras |= new_noise_by(self.noise_by, noise_by, table)
        usable = select_rows(table, required_by(expressions), extras, training=False)
        values = _evaluate(expressions, usable)
        codes: list[Ints] = [np.full(usable.view.size, -1, np.intp) for _ in self.groupings]
        for k, found in zip(
            factors, self._find_groups(values, new_groups == "raise", factors), strict=True
        ):
            if number_new and (new := found < 0).any():
                own = number_groups([self.groupings[k]], values)[0][0]
                found = np.where(new, own + len(self.design.factors[k].labels), found)
            codes[k] = found
        rows = usable.rows(self.columns(values, usable.view.size), None, codes)
        for means in self.prior_means:
            if means.factor in factors:
                rows = means.add_absent(self.design, rows, self._find_absent(values, means.factor))
        if absorbed:
            levels = self._find_groups(values, new_groups == "raise", absorbed)
            rows = replace(rows, absorbed=tuple(levels))
        return label_new_rows(self.panel, self.noise_by, usable, rows)

    def lags_to_predict(self, table: InputFrame, groupers: Sequence[Expression]) -> list[Lag]:
        """The calls that must be computed to predict the rows of `table`, innermost first."""
        names = columns_of([*self.predictors, *groupers])
        names += inputs_of(self.offset)
        if all(name in table for name in data_behind(self.lags, inputs_of(self.weights))):
            names += inputs_of(self.weights)
        return lags_behind(self.lags, (name for name in names if name not in table))

    def encode_batch(
        self,
        data: Any,
        *,
        groups: Any = None,
        exog_group: Any = None,
        endog: Any = None,
        **extras: Any,
    ) -> tuple[Rows, tuple[pd.Index, ...]]:
        """Read further training rows, from the arguments of a model's `update`.

        Columns, levels and transforms stay as they are. Returns the rows, possibly none, and for
        each factor their own groups, which their codes refer to.
        """
        if self.arrays is not None and endog is None:
            raise DataError("Further training rows need endog=.")
        table = self._table(data, endog, groups, exog_group, False)
        rows, labels = self.encode_selected(*self.select_training(table, extras))
        ones = self.design.intercept
        if self.arrays is not None and ones is not None and (rows.columns[ones] != 1).any():
            raise DataError(
                f"Column {self.design.names[ones]!r} was all ones, and so is the model's "
                "intercept, but has other values in the new rows."
            )
        return rows, labels

    def encode_again(self, data: Any, **extras: Any) -> Rows:
        """Read training rows again, as a Dask partition is; codes refer to the model's groups."""
        usable, values = self.select_training(InputFrame(data), extras)
        codes = self._find_groups(values, False, range(len(self.groupings)))
        for factor, found in zip(self.design.factors, codes, strict=True):
            if (found < 0).any():
                raise DataError(
                    f"{factor.name} has groups that it did not have when the model was built, so "
                    "the data have changed since. Build the model again, or use predict."
                )
        return self._training_rows(usable, values, codes)

    def encode_selected(
        self, usable: UsableRows, values: _Values
    ) -> tuple[Rows, tuple[pd.Index, ...]]:
        """Like `encode_batch`, for what `select_training` returned."""
        coded, n_factors = number_groups(self._all_groupings, values), len(self.groupings)
        rows = self._training_rows(usable, values, [codes for codes, _ in coded])
        rows = replace(rows, codes=rows.codes[:n_factors], absorbed=rows.codes[n_factors:])
        return rows, tuple(labels for _, labels in coded)

    def select_training(
        self, table: InputFrame, extras: Mapping[str, Any]
    ) -> tuple[UsableRows, _Values]:
        """The rows of a table that can be fitted, and every expression's values on them."""
        expressions = [self.response, *self.predictors, *self.groupers]
        extras = dict(extras) | {
            argument: for_new_rows(extras.get(argument), source, argument, table)
            for argument, source in self.extras.items()
        }
        usable = select_rows(table, required_by(expressions), extras, missing=self.missing)
        return usable, _evaluate(expressions, usable)

    def with_labels(self, labels: Sequence[pd.Index]) -> Encoder:
        """The same encoder for other groups, given as a sorted index per factor, absorbed last."""
        check_spelling(labels, self.categorical_groupers)
        pairs = zip(self.design.factors + self.design.absorbed, labels, strict=True)
        both, n = tuple(replace(f, labels=index) for f, index in pairs), len(self.groupings)
        return replace(self, design=replace(self.design, factors=both[:n], absorbed=both[n:]))

    def columns(self, values: _Values, n_rows: int, advice: str = _TO_PREDICT) -> Floats:
        """(len(design.names), n_rows): the model-matrix columns, from the values of `predictors`.

        `advice` ends the error message about a level that the model does not have.
        """
        if n_rows == 0:
            return np.empty((len(self.matrix_columns), 0))
        columns = []
        for variable, lookup in zip(self.variables, self._level_lookups, strict=True):
            name, column = variable.expression.name, values[variable.expression]
            if lookup is not None:
                columns.append(Column(find_levels(lookup, column, name, advice)))
                continue
            columns.append(finite_numbers(column, name))
            if column.width != variable.width:
                raise DataError(f"{name} has {column.width} columns, not {variable.width}.")
        return fill(self.matrix_columns, self.design.names, self.variables, columns, n_rows)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _level_lookups(self) -> list[LabelLookup | None]:
        return [None if v.levels is None else LabelLookup(v.levels) for v in self.variables]

    def _table(
        self, data: Any, endog: Any, groups: Any, exog_group: Any, population: bool
    ) -> InputFrame:
        if self.arrays is not None:
            return self.arrays.table(endog, data, groups, exog_group, population)
        if any(value is not None for value in (endog, groups, exog_group)):
            raise OptionError(
                "endog, groups and exog_group are for models made from arrays. This model reads "
                "them from the data, as its formula says."
            )
        return data if isinstance(data, InputFrame) else InputFrame(data)

    def _training_rows(self, usable: UsableRows, values: _Values, codes: list[Ints]) -> Rows:
        name = self.response.name if self.arrays else f"The response {self.response.name}"
        endog = copy_floats(values[self.response], name)
        columns = self.columns(values, len(endog), _TO_FIT)
        return usable.rows(columns, endog, codes, keep_frame=self.arrays is None)

    def _find_absent(self, values: _Values, k: int) -> Ints:
        """(n,): each row's position among factor k's listed groups without rows, or else -1."""
        grouping = self._all_groupings[k]
        for means in self.prior_means:
            if means.factor == k:
                coded = [factorize(values[each], each.name, sort=False) for each in grouping]
                for level, grouper in enumerate(grouping):
                    if not values[grouper].from_categorical:
                        means.absent_lookup.refuse_respelled(level, coded[level][1], grouper.name)
                return means.absent_lookup.find(coded, self.design.factors[k].name)
        return np.full(len(values[grouping[0]].values), -1)

    def _find_groups(self, values: _Values, refuse_new: bool, factors: Iterable[int]) -> list[Ints]:
        """For each of these factors, the (n,) positions of the rows' groups; -1 for a new group."""
        groupers = dict.fromkeys(grouper for k in factors for grouper in self._all_groupings[k])
        coded = {each: factorize(values[each], each.name, sort=False) for each in groupers}
        found = []
        for k in factors:
            factor, grouping, lookup = (
                (self.design.factors + self.design.absorbed)[k],
                self._all_groupings[k],
                self.group_lookups[k],
            )
            columns = [coded[grouper] for grouper in grouping]
            found.append(lookup.find(columns, factor.name))
            if not (new := found[-1] < 0).any():
                continue
            for level, grouper in enumerate(grouping):
                if not values[grouper].from_categorical:
                    lookup.refuse_respelled(level, coded[grouper][1], grouper.name)
            if refuse_new and (new := new & (self._find_absent(values, k) < 0)).any():
                outcome = "predicts them from β" if k < len(self.groupings) else "gives them NaN"
                raise DataError(
                    f"{factor.name} has groups that the model has not seen in {count_rows(new)}, "
                    f"such as {_first(columns, new)}. new_groups='prior' {outcome}."
                )
        return found


def number_groups(groupings: Sequence[Sequence[Expression]], values: _Values) -> list[Coded]:
    """Each grouping factor's group codes and labels. A shared column is factorised once."""
    groupers = dict.fromkeys(grouper for grouping in groupings for grouper in grouping)
    coded = {
        grouper: factorize(values[grouper], f"The grouping column {grouper.name}")
        for grouper in groupers
    }
    return [
        combine([coded[grouper] for grouper in grouping], [grouper.name for grouper in grouping])
        for grouping in groupings
    ]


def find_levels(lookup: LabelLookup, column: Column, name: str, advice: str = _TO_FIT) -> Ints:
    """(n,): each row's position among a categorical predictor's levels; refuses a new level."""
    coded = [factorize(column, name, sort=False)]
    codes = lookup.find(coded, name)
    if (unseen := codes < 0).any():
        raise DataError(
            f"{name} has values that are not among its levels in {count_rows(unseen)}, such as "
            f"{_first(coded, unseen)}. {advice}"
        )
    return codes


def _first(coded: Sequence[Coded], rows: Bools) -> str:
    """The label of the first row in the mask `rows`, for an error message."""
    row = np.flatnonzero(rows)[:1]
    return ":".join(repr(labels[codes[row]].item()) for codes, labels in coded)


def _evaluate(expressions: Sequence[Expression], usable: UsableRows) -> _Values:
    """Evaluate expressions on the usable rows, and drop the rows where a result is missing."""
    for expression in expressions:
        expression.require_rowwise()
    if usable.view.size == 0:
        return dict.fromkeys(expressions, Column(np.empty(0)))
    values = {expression: expression.evaluate(usable.view) for expression in expressions}
    kept = usable.narrow((expression.name, column) for expression, column in values.items())
    return values if kept is None else {key: column.take(kept) for key, column in values.items()}
