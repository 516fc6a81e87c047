"""The stacked design W = [X Z] as an operator on the reduced rows. It is never formed."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.solver.kernels import combine, segment_sum, sweep, triangle
from hierreg.solver.system import System


class Stacked:
    """W, for t coefficients: k global ones, then each factor's by term and then by group.

    Its m rows are those of the cells, and then the shared ones.

    Parameters
    ----------
    exog : (c, k) array
        The global coefficients' columns, as combinations of base columns.
    shared : (·, k) array
        Rows that no factor touches.
    system : System, optional
        The cells and factors. Without it there are only the shared rows.
    """

    def __init__(self, exog: Floats, shared: Floats, system: System | None = None) -> None:
        self.exog, self.shared, self.system = exog, shared, system
        self.cells = system.reduced.cells if system else np.zeros((len(exog), 0, 0))
        self.n_varying = self.cells.shape[1]
        self.columns = [columns[: self.n_varying] for columns in system.columns] if system else []
        self.codes: tuple[Ints, ...] = system.reduced.codes if system else ()
        self.n_groups: tuple[int, ...] = system.reduced.n_groups if system else ()
        sizes = [z.shape[1] * n for z, n in zip(self.columns, self.n_groups, strict=True)]
        self.starts: list[int] = np.cumsum([exog.shape[1], *sizes]).tolist()
        self._is_cell = [np.array_equal(codes, np.arange(len(codes))) for codes in self.codes]

    def split(self, x: Floats) -> tuple[Floats, list[Floats]]:
        """View (t,) values as the (k,) global ones and each factor's (q, G)."""
        bounds = zip(pairwise(self.starts), self.n_groups, strict=True)
        return x[: self.starts[0]], [x[a:b].reshape(-1, n) for (a, b), n in bounds]

    def rows_of(self, combination: Floats, shared: Floats) -> Floats:
        """(m,): a (c,) combination of base columns in the cells, above its `shared` rows."""
        return np.concatenate([combine(combination[:, None], self.cells).ravel(), shared])

    def times(self, x: Floats) -> Floats:
        """(m,): Wx."""
        beta, deviations = self.split(x)
        fitted = self.rows_of(self.exog @ beta, self.shared @ beta)
        in_cells = fitted[: self.cells[0].size].reshape(self.cells.shape[1:])
        for k, deviation in enumerate(deviations):
            share = self.columns[k] @ deviation
            share = share if self._is_cell[k] else share.take(self.codes[k], axis=1)
            in_cells += np.einsum("vrn,vn->rn", self.cells[: self.n_varying], share)
        return fitted

    def transposed(self, rows: Floats) -> Floats:
        """(t,): W'rows."""
        size = self.cells[0].size
        by_cell = np.einsum("crn,rn->cn", self.cells, rows[:size].reshape(self.cells.shape[1:]))
        parts = [by_cell.sum(axis=1) @ self.exog + rows[size:] @ self.shared]
        for k, columns in enumerate(self.columns):
            parts.append((columns.T @ self._by_group(by_cell[: self.n_varying], k)).ravel())
        return np.concatenate(parts)

    def _by_group(self, by_cell: Floats, k: int) -> Floats:
        if self._is_cell[k]:
            return by_cell
        return segment_sum(by_cell, self.codes[k], self.n_groups[k])

    @cached_property
    def norms(self) -> Floats:
        """(t,): the lengths of W's columns."""
        squares = np.square(combine(self.exog, self.cells)).sum(axis=(1, 2))
        parts = [squares + np.square(self.shared).sum(axis=0)]
        for k, columns in enumerate(self.columns):
            squares = np.square(combine(columns, self.cells[: self.n_varying])).sum(axis=1)
            parts.append(self._by_group(squares, k).ravel())
        return np.asarray(np.sqrt(np.concatenate(parts)))

    @cached_property
    def grouped(self) -> tuple[Floats, Floats]:
        """The cells as (c, v, G) rows of the first factor to be eliminated, and (c, ·) others."""
        if not self.system or not self.system.order:
            return self.cells[:, :, :0], self.cells.reshape(len(self.cells), -1)
        first = self.system.order[0]
        if self._is_cell[first]:
            return self.cells, np.zeros((len(self.cells), 0))
        work = self.cells.copy()
        blocks = sweep(work, [0.0] * self.n_varying, self.codes[first], self.n_groups[first])
        return blocks, triangle([work]).T


class UserStacked(Stacked):
    """W for the user's own coefficients θ, with the (m,) `response` in the same rows."""

    def __init__(self, system: System) -> None:
        remainder = system.reduced.remainder
        super().__init__(system.exog, remainder @ system.exog, system)
        self.response = self.rows_of(system.response, remainder @ system.response)

    def rss(self, theta: Floats) -> float:
        """The weighted residual sum of squares of (t,) coefficients."""
        return float(np.square(self.response - self.times(theta)).sum())
