"""Add `panel=` and `noise_by=` to the encoder and to the rows, in training and for new rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hierreg.data.design import Rows
from hierreg.data.frames import InputFrame
from hierreg.data.panel import (
    NOISE_BY,
    TIME,
    UNIT,
    NoiseGroups,
    PanelSpec,
    PlacedRows,
    label_arguments,
    learn_labels,
    name_of,
)
from hierreg.data.usable_rows import UsableRows
from hierreg.errors import DataError, OptionError
from hierreg.formula.lags import Lag, add_lags


def label_training_rows(
    labels: dict[str, Any], placed: PlacedRows | None, usable: UsableRows, rows: Rows
) -> tuple[dict[str, Any], Rows]:
    """The encoder's fields `panel` and `noise_by`, and the rows with their codes."""
    learned: dict[str, Any] = {}
    if placed is not None:
        learned["panel"] = placed.spec
        rows = replace(rows, panel=placed.of_used(rows.used))
    if NOISE_BY in labels:
        column = name_of(labels[NOISE_BY])
        codes, values = learn_labels(usable.labels(NOISE_BY), column or NOISE_BY)
        learned["noise_by"] = NoiseGroups(column, values)
        rows = replace(rows, noise_codes=codes)
    return learned, rows


def new_panel(spec: PanelSpec | None, given: Any, table: InputFrame) -> dict[str, Any]:
    """The unit and the time of new rows as extras: `given`, or else the columns of the fit."""
    if spec is None:
        if given is not None:
            raise OptionError("panel= is for new rows of a model that was built with panel=.")
        return {}
    if given is not None:
        return label_arguments(given, None)
    if spec.unit is None or spec.time is None:
        raise DataError(
            "The model was built with arrays as its panel, so new rows need panel=(units, times)."
        )
    for name in (spec.unit, spec.time):
        if name not in table:
            raise DataError(
                f"The data have no column {name!r}, which the model needs to place the rows in "
                "its panel."
            )
    return {UNIT: spec.unit, TIME: spec.time}


def new_noise_by(groups: NoiseGroups | None, given: Any, table: InputFrame) -> dict[str, Any]:
    """`noise_by` of new rows as an extra: `given`, or else the fit's column if it is there."""
    if groups is None:
        if given is not None:
            raise OptionError("noise_by= is for new rows of a model that was built with noise_by=.")
        return {}
    if given is None and groups.column is not None and groups.column in table:
        given = groups.column
    return label_arguments(None, given)


def label_new_rows(
    spec: PanelSpec | None, groups: NoiseGroups | None, usable: UsableRows, rows: Rows
) -> Rows:
    """New rows with the codes of those labels that are among the extras of `usable`."""
    if spec is not None and usable.has(UNIT):
        rows = replace(rows, panel=spec.index_of(usable.labels(UNIT), usable.labels(TIME)))
    if groups is not None and usable.has(NOISE_BY):
        rows = replace(rows, noise_codes=groups.codes_of(usable.labels(NOISE_BY)))
    return rows


def add_new_lags(
    lags: Sequence[Lag], spec: PanelSpec | None, given: Any, table: InputFrame
) -> None:
    """Add those of `lags` to new rows that they do not bring as columns, such as "lag(x)"."""
    if needed := [lag for lag in lags if lag.name not in table]:
        assert spec is not None
        placed = PlacedRows.find(spec, new_panel(spec, given, table), table)
        add_lags(needed, table, placed.index, placed.positions)
