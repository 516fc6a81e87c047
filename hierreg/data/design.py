"""The records that describe a model's matrices (`Design`) and hold their values (`Rows`)."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from hierreg.arrays import Bools, Floats, Ints
from hierreg.data.columns import Column
from hierreg.data.frames import select_columns
from hierreg.data.panel import PanelIndex
from hierreg.errors import DataError


@dataclass(frozen=True)
class Factor:
    """A grouping factor and the columns that have a random effect for each of its groups.

    Attributes
    ----------
    name : str
        As in the formula: ``"school"``, or ``"district:school"`` for a combination.
    labels : pandas.Index
        The user's label of each group, sorted; a MultiIndex for a combination.
    columns : tuple of int
        The random-effects columns, as positions in `Design.names`.
    blocks : tuple of tuple of int
        A partition of ``range(len(columns))``. Only effects in one block may correlate.
    implicit : bool
        Whether the columns vary because the formula said ``y ~ x | g``, without parentheses.
    """

    name: str
    labels: pd.Index
    columns: tuple[int, ...]
    blocks: tuple[tuple[int, ...], ...]
    implicit: bool

    def __post_init__(self) -> None:
        if self.name == "beta":
            raise DataError(
                "A grouping factor cannot be named 'beta', which labels the global coefficients in "
                'the results. Rename the column, or write Q("beta") in the formula.'
            )


@dataclass(frozen=True)
class FamilyChoice:
    """The distribution of a response that is not normal.

    Attributes
    ----------
    name, link : str
        Such as "binomial" and "logit".
    alpha : float or None
        The negative binomial's dispersion, if it was given.
    """

    name: str
    link: str
    alpha: float | None = None

    @property
    def ratio(self) -> str | None:
        """What the exponential of a coefficient is, if anything."""
        if self.link == "log":
            return {"gamma": "mean ratio", "binomial": "risk ratio"}.get(self.name, "rate ratio")
        return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(self.link)


@dataclass(frozen=True)
class Design:
    """The names and roles of the model-matrix columns. It holds no rows.

    Attributes
    ----------
    formula : str or None
        None for a model made from arrays.
    endog_name : str
    names : tuple of str
        Every distinct column once: the fixed effects (β), then those that are only random.
    n_exog : int
        The number of fixed effects.
    intercept : int or None
        The position in `names` of the column of ones.
    terms : dict of str to tuple of int
        The positions in `names` of each formula term's columns.
    factors : tuple of Factor
    absorbed : tuple of Factor
        Those of `absorb=`. Their intercepts take the place of β's, and are no part of δ.
    family : FamilyChoice or None
        None for the normal model.
    """

    formula: str | None
    endog_name: str
    names: tuple[str, ...]
    n_exog: int
    intercept: int | None
    terms: dict[str, tuple[int, ...]]
    factors: tuple[Factor, ...]
    absorbed: tuple[Factor, ...] = ()
    family: FamilyChoice | None = None

    @property
    def exog_names(self) -> list[str]:
        """The names of the fixed effects."""
        return list(self.names[: self.n_exog])

    def varying_names(self, factor: Factor) -> list[str]:
        """The names of the random-effects columns of `factor`."""
        return [self.names[column] for column in factor.columns]


@dataclass(frozen=True)
class Rows:
    """The n usable rows of some data, as finite float64 arrays that the caller cannot change.

    Attributes
    ----------
    columns : (len(Design.names), n) array
        The transposed model matrix: C-contiguous, and neither centred nor scaled.
    endog : (n,) array or None
        None for rows that are to be predicted.
    codes : tuple of (n,) intp arrays
        Each row's position in each factor's labels; -1 marks a new group.
    weights, offset : (n,) array or None
    index : pandas.Index
        The index of all input rows, usable or not.
    used : (len(index),) bool array or None
        Which input rows these are; None if all.
    frame : frame or None
        A shallow copy of the training data of a formula, for arguments that name a column.
    frame_columns : tuple or None
        The columns of `frame` that the model uses, and that a pickle keeps; None if it has no
        others.
    panel : PanelIndex or None
        Each row's unit and period. `Encoder.panel` has their labels.
    noise_codes : (n,) intp array or None
        Each row's position in the labels of `Encoder.noise_by`; -1 marks a new value.
    absorbed : tuple of (n,) intp arrays
        As `codes`, for the absorbed factors. Empty if the rows are to get the mean effect.
    added : dict
        The columns that the formula read and `frame` lacks: lags, and the caller's variables.
    lacks_endog : (len(index),) bool array or None
        For a model made from arrays, the input rows whose response is missing, if any.
    """

    columns: Floats
    endog: Floats | None
    codes: tuple[Ints, ...]
    weights: Floats | None
    offset: Floats | None
    index: pd.Index
    used: Bools | None
    frame: Any = field(default=None, repr=False, compare=False)
    frame_columns: tuple[Hashable, ...] | None = field(default=None, repr=False, compare=False)
    panel: PanelIndex | None = None
    noise_codes: Ints | None = None
    absorbed: tuple[Ints, ...] = ()
    added: dict[Hashable, Column] = field(default_factory=dict, repr=False, compare=False)
    lacks_endog: Bools | None = field(default=None, repr=False, compare=False)

    @property
    def used_index(self) -> pd.Index:
        """The index of the usable rows."""
        # Return a view: in pandas 2, naming a result's index would otherwise rename the caller's.
        return self.index.view() if self.used is None else self.index[self.used]

    def take(self, rows: Ints) -> Rows:
        """Some of these rows, by position, without their frame or index."""

        def part(values: Any) -> Any:
            return None if values is None else values.take(rows)

        return replace(
            self,
            columns=self.columns.take(rows, axis=1),
            endog=part(self.endog),
            codes=tuple(map(part, self.codes)),
            weights=part(self.weights),
            offset=part(self.offset),
            index=pd.RangeIndex(len(rows)),
            used=None,
            frame=None,
            panel=part(self.panel),
            noise_codes=part(self.noise_codes),
            absorbed=tuple(map(part, self.absorbed)),
        )

    def __getstate__(self) -> dict[str, Any]:
        if self.frame is None or self.frame_columns is None:
            return vars(self)
        frame = select_columns(self.frame, self.frame_columns)
        return vars(self) | {"frame": frame, "frame_columns": None}
