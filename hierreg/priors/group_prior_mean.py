"""Read `group_prior_mean`, a frame like a fit's `deltas` or a mapping from factors to frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.columns import read_column
from hierreg.data.design import Design, Factor
from hierreg.data.labels import LabelLookup, check_spelling, combine, factorize
from hierreg.data.prior_means import GroupPriorMean
from hierreg.errors import DataError, PenaltyError, listing


def read_group_prior_means(design: Design, value: Any) -> tuple[GroupPriorMean, ...]:
    """Match the user's frames to the factors, terms and groups of a design."""
    names = [factor.name for factor in design.factors]
    if not names:
        raise PenaltyError(
            "group_prior_mean was given, but the model has no groups. Add them with `| group`, or "
            "give the global coefficients a prior_mean."
        )
    if not isinstance(value, Mapping):
        if len(names) > 1:
            raise PenaltyError(
                f"The model has the factors {listing(names)}. Say whose means these are, as in "
                f"group_prior_mean={{{names[0]!r}: frame}}."
            )
        value = {names[0]: value}
    if unknown := [key for key in value if key not in names]:
        raise PenaltyError(
            f"group_prior_mean names {listing(unknown)}, but the factors are {listing(names)}. "
            "Give a DataFrame with a row per group and a column per term, or {factor: DataFrame}."
        )
    return tuple(_read(design, k, value[name]) for k, name in enumerate(names) if name in value)


def _read(design: Design, k: int, frame: Any) -> GroupPriorMean:
    factor = design.factors[k]
    subject, keys = f"group_prior_mean for {factor.name!r}", list(factor.labels.names)
    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    if not isinstance(frame, pd.DataFrame):
        raise PenaltyError(
            f"{subject} must be a pandas DataFrame with a row per group and a column per term, as "
            f"an earlier fit's `deltas` is, not a {type(frame).__name__}."
        )
    # A frame that comes back from a file has its labels in columns.
    if set(keys) <= set(frame.columns):
        frame = frame.set_index(keys)
    values = _read_values(frame, design.varying_names(factor), subject)
    index = _read_index(frame.index, factor, subject)

    lookup, names = LabelLookup(factor.labels), [f"{key} in group_prior_mean" for key in keys]
    columns = [read_column(index.get_level_values(j), name) for j, name in enumerate(names)]
    coded = [factorize(column, name) for column, name in zip(columns, names, strict=True)]
    found = lookup.find(coded, subject)
    codes, labels = combine(coded, keys)
    if len(labels) < len(index):
        repeated = index[index.duplicated()].unique().tolist()
        raise DataError(f"{subject} lists {listing(repeated)} more than once.")
    if (absent := found < 0).any():
        for level, (column, key) in enumerate(zip(columns, keys, strict=True)):
            if not column.from_categorical:
                lookup.refuse_respelled(level, coded[level][1], names[level])
                check_spelling([coded[level][1].rename(key)], ())
    of_fitted = np.zeros((len(values), len(factor.labels)))
    of_fitted[:, found[~absent]] = values[:, ~absent]
    return GroupPriorMean(
        k, tuple(frame.columns), of_fitted, values[:, absent], labels.take(codes[absent])
    )


def _read_values(frame: pd.DataFrame, terms: list[str], subject: str) -> Floats:
    """(m, listed groups): the frame's numbers."""
    if not frame.columns.isin(terms).all() or not frame.columns.is_unique:
        raise PenaltyError(
            f"{subject} has the columns {listing(frame.columns.tolist())}, but the terms that vary "
            f"are {listing(terms)}. Give at most one column for each, and the labels as the index."
        )
    values = frame.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    if len(faults := np.argwhere(~np.isfinite(values))):
        row, column = faults[0]
        raise PenaltyError(
            f"{subject} must hold finite numbers, but {frame.columns[column]!r} of group "
            f"{frame.index.tolist()[row]!r} is {frame.iloc[row, column]}. fillna(0) gives missing "
            "values the usual prior mean."
        )
    return np.asarray(values.T)


def _read_index(index: pd.Index, factor: Factor, subject: str) -> pd.Index:
    """The frame's labels, with a level for each grouping column in the factor's order."""
    keys = list(factor.labels.names)
    if len(keys) > index.nlevels and len(index) and all(isinstance(i, tuple) for i in index):
        index = pd.MultiIndex.from_tuples(index)
    if len(keys) > 1 and set(index.names) == set(keys):
        index = index.reorder_levels(keys)
    if index.nlevels != len(keys):
        raise DataError(f"{subject} needs an index with one level for each of {listing(keys)}.")
    if index.to_frame(index=False).isna().any(axis=None):
        raise DataError(f"{subject} has a missing label. Remove that row.")
    return index


def as_frame(design: Design, means: GroupPriorMean) -> pd.DataFrame:
    """Undo the reading of one frame."""
    labels = design.factors[means.factor].labels
    values = np.column_stack([means.of_fitted, means.of_absent]).T
    index = labels.append(means.absent) if len(means.absent) else labels.view()
    return pd.DataFrame(values, index, means.terms)
