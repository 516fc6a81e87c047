"""Build the model matrices from arrays, as statsmodels' constructors take them."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from hierreg.data.columns import Column
from hierreg.data.design import Design, Factor, Rows
from hierreg.data.frames import InputFrame
from hierreg.data.panel import PlacedRows
from hierreg.data.replication import require_groups
from hierreg.data.usable_rows import require_rows
from hierreg.errors import DataError, OptionError
from hierreg.formula.array_arguments import (
    ENDOG,
    ArraySpec,
    Named,
    group_key,
    index_of,
    read_numbers,
    same_numbers,
    single,
    split,
    split_varying,
)
from hierreg.formula.call import ModelCall
from hierreg.formula.encoder import Encoder
from hierreg.formula.expression import Expression
from hierreg.formula.limits import check_size
from hierreg.formula.model_matrix import Variable, VariableColumn
from hierreg.formula.panel_arguments import label_training_rows
from hierreg.formula.weights_offset import source_of

_DEFAULTS = ModelCall()


def from_arrays(
    endog: Any,
    exog: Any,
    groups: Any = None,
    exog_group: Any = None,
    call: ModelCall = _DEFAULTS,
) -> tuple[Encoder, Rows]:
    """Build the encoder and the usable rows from the arguments of `hierreg.HierarchicalRidge`."""
    if isinstance(endog, str):
        raise OptionError(
            "endog is an array, not text. For a formula, call hierreg.ridge or lasso."
        )
    if endog is None or exog is None:
        raise DataError("Both endog and exog are needed.")
    if groups is None and exog_group is not None:
        raise OptionError("exog_group needs groups= to vary by.")
    arguments = groups, call.absorb, *call.extras.values(), *call.labels.values()
    if any(isinstance(given, str) for given in arguments):
        raise OptionError(
            "Without a formula, groups, absorb, weights, offset, panel and noise_by are arrays, "
            "not names."
        )
    endog_name, response = single(endog, "endog")
    fixed = split(exog, "exog")
    grouping = [] if groups is None else split(groups, "groups")
    absorbing = [] if call.absorb is None else split(call.absorb, "absorb")
    of_groups, of_absorbed = _by_name(grouping, "group"), _by_name(absorbing, "absorbed")
    for name in of_groups.keys() & of_absorbed.keys():
        if not pd.Series(of_groups[name]).equals(pd.Series(of_absorbed[name])):
            raise DataError(f"groups and absorb have different columns {name!r}. Rename one.")
    factor_names, groupers = tuple(of_groups), of_groups | of_absorbed
    index = index_of([(endog_name, response)], fixed, grouping, absorbing)
    require_rows(len(index))

    columns = _Columns(index)
    exog_names = columns.add(fixed, "exog")
    varying = tuple(
        None if named is None else columns.add(named, "exog_group")
        for named in split_varying(exog_group, factor_names)
    )
    beta_names = exog_names
    if absorbing:
        # The absorbed effects replace β's intercept, whose column then follows β's.
        if columns.ones is None:
            columns.add([("(ones)", np.ones(len(index)))], "exog")
        beta_names = tuple(name for name in exog_names if name != columns.ones)
        names = tuple(dict.fromkeys([*beta_names, str(columns.ones), *columns.values]))
    else:
        names = tuple(columns.values)
    if not names or () in (exog_names if v is None else v for v in varying):
        raise DataError("exog or exog_group has no columns.")
    position = {name: j for j, name in enumerate(names)}
    factors = []
    for name, random_names in zip(factor_names, varying, strict=True):
        chosen = tuple(position[column] for column in random_names or exog_names)
        factors.append(
            Factor(name, index[:0], chosen, (tuple(range(len(chosen))),), random_names is None)
        )
    design = Design(
        None,
        endog_name or "y",
        names,
        len(beta_names),
        None if columns.ones is None else position[columns.ones],
        {name: (j,) for name, j in position.items()},
        tuple(factors),
        tuple(Factor(name, index[:0], (len(beta_names),), ((0,),), False) for name in of_absorbed),
    )
    labelled = any(name is not None for name, _ in fixed)
    ones = None if columns.ones in exog_names else columns.ones
    keyed = {group_key(name): values for name, values in groupers.items()}
    groupings = {name: (Expression(name, None, (group_key(name),)),) for name in groupers}
    table = InputFrame({ENDOG: response, **columns.values, **keyed}, index)
    encoder = Encoder(
        design,
        Expression(design.endog_name, None, (ENDOG,)),
        tuple(Variable(Expression(name, None, (name,))) for name in names),
        tuple((VariableColumn(j),) for j in range(len(names))),
        tuple(groupings[name] for name in factor_names),
        source_of(call.weights),
        source_of(call.offset),
        call.missing,
        tuple(name for name in groupers if table[group_key(name)].from_categorical),
        ArraySpec(exog_names, tuple(groupers), varying, labelled, ones),
        absorbed_groupings=tuple(groupings[name] for name in of_absorbed),
    )
    placed = PlacedRows.learn(call.labels, table)
    usable, values = encoder.select_training(table, call.extras | call.labels)
    usable.require_rows()
    rows, labels = encoder.encode_selected(usable, values)
    require_groups(labels, (*rows.codes, *rows.absorbed), None, encoder.categorical_groupers)
    learned, rows = label_training_rows(call.labels, placed, usable, rows)
    rows = replace(rows, lacks_endog=table[ENDOG].missing)
    return replace(encoder.with_labels(labels), **learned), rows


def _by_name(named: Named, default: str) -> dict[str, Any]:
    """Columns of labels by their names, or else by `default` and their positions."""
    return {
        name or (default if len(named) == 1 else f"{default}{position}"): values
        for position, (name, values) in enumerate(named, 1)
    }


class _Columns:
    """The distinct numeric columns of `exog` and `exog_group`, by name.

    A column of `exog_group` that equals one of `exog` is stored once. That is how a random slope is
    matched with its fixed effect when there is no formula.
    """

    def __init__(self, index: pd.Index) -> None:
        self.index = index
        self.values: dict[str, Column] = {}
        self.ones: str | None = None

    def add(self, named: Named, argument: str) -> tuple[str, ...]:
        """Add an argument's columns, and return their names."""
        check_size(len(named), len(self.index), argument, "Use fewer columns.")
        prefix, earlier = "x" if argument == "exog" else "z", dict(self.values)
        defaults = (f"{prefix}{j}" for j in count(1) if f"{prefix}{j}" not in self.values)
        names: list[str] = []
        for position, (name, values) in enumerate(named):
            label = f"Column {position if name is None else name!r} of {argument}"
            column = read_numbers(values, self.index, label)
            numbers = column.values
            # Compare with the column of the same name first, in case exog holds the values twice.
            candidates = sorted(earlier, key=lambda other: other != name)
            shared = next((c for c in candidates if same_numbers(earlier[c].values, numbers)), None)
            if shared is None:
                is_ones = same_numbers(numbers, np.broadcast_to(1.0, len(numbers)))
                is_intercept = is_ones and self.ones is None
                name = name or ("const" if is_intercept else next(defaults))
                if name in self.values:
                    raise DataError(f"{label} differs from the other column {name!r}. Rename it.")
                self.values[name] = column
                self.ones = name if is_intercept else self.ones
            elif shared in names:
                raise DataError(f"exog_group holds the column {shared!r} twice.")
            else:
                name = shared
                if column.missing is not None:
                    merged = np.where(column.missing, np.nan, self.values[name].values)
                    self.values[name] = read_numbers(merged, self.index, label)
            names.append(str(name))
        return tuple(names)
