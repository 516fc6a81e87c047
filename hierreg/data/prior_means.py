"""The values towards which groups' deviations are shrunk, where those are not zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Design, Rows
from hierreg.data.labels import LabelLookup


@dataclass(frozen=True, eq=False)
class GroupPriorMean:
    """The prior means of one factor's deviations.

    Attributes
    ----------
    factor : int
        The factor's position.
    terms : tuple of str
        The m columns that have prior means. Names stay right when a refit adds columns.
    of_fitted : (m, G) array
        For the groups of the training rows; zero for those that were not listed.
    of_absent : (m, A) array
        For the listed groups that have no training rows, whose labels are `absent`.
    absent : pandas.Index
    """

    factor: int
    terms: tuple[str, ...]
    of_fitted: Floats
    of_absent: Floats
    absent: pd.Index

    @cached_property
    def absent_lookup(self) -> LabelLookup:
        """Finds labels among the `absent`."""
        return LabelLookup(self.absent)

    def columns(self, design: Design) -> list[int]:
        """The positions of the `terms` in `design.names`."""
        return [design.names.index(term) for term in self.terms]

    def by_term(self, design: Design) -> Floats:
        """(q, G): `of_fitted` for all the terms that vary in a design."""
        names = design.varying_names(design.factors[self.factor])
        means = np.zeros((len(names), self.of_fitted.shape[1]))
        means[[names.index(term) for term in self.terms]] = self.of_fitted
        return means

    def add_fitted(self, design: Design, rows: Rows) -> Rows:
        """Add to the offset of training rows their z'm, where m is their group's prior mean."""
        return self._add(design, rows, self.of_fitted.take(rows.codes[self.factor], axis=1))

    def add_absent(self, design: Design, rows: Rows, positions: Ints) -> Rows:
        """The same for new rows, at these (n,) positions in `absent`; -1 for the other rows."""
        return self._add(design, rows, self.of_absent.take(positions, axis=1) * (positions >= 0))

    def _add(self, design: Design, rows: Rows, means: Floats) -> Rows:
        offset = np.einsum("mn,mn->n", means, rows.columns[self.columns(design)])
        return replace(rows, offset=offset if rows.offset is None else offset + rows.offset)
