"""The stacked design W = [X Z] as an operator on the reduced rows. It is never formed."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hierreg.arrays import Floats, Ints
from hierreg.pls.kernels import combine, grouped_qr, pooled_r_factor, segment_sum
from hierreg.pls.system import System


class Stacked:
    """W and y, for t coefficients: k global ones, then each factor's by term and then by group.

    Its m rows are first those of the cells. The *shared* rows follow, which involve no random
    effect: the `pooled` rows, and the prior rows of any global coefficients with a ridge penalty.

    Parameters
    ----------
    columns : (c + 1, k + 1) array
        The global coefficients' columns and then the response, as combinations of base columns.
    pooled : (·, c + 1) array
        The rows of the base columns that no factor touches.
    system : System or None
        The cells and factors. Without it there are only the shared rows.
    n_ridge : int
        The number of global coefficients, the last, that have a row of the identity too.

    Attributes
    ----------
    response : (m,) array
    cells, exog, shared : (c, v, n_cells), (c, k) and (·, k) arrays
        Without the response, so that c counts one base column fewer than elsewhere.
    """

    def __init__(
        self, columns: Floats, pooled: Floats, system: System | None, n_ridge: int = 0
    ) -> None:
        k, self.n_ridge, self._pooled = columns.shape[1] - 1, n_ridge, pooled[:, :-1]
        shared = np.concatenate([pooled @ columns, np.eye(n_ridge, k + 1, k - n_ridge)])
        cells = system.reduced.cells if system else np.zeros((len(columns), 0, 0))
        self.response = np.append(combine(columns[:, -1:], cells), shared[:, -1])
        self.cells, self.exog, self.shared = cells[:-1], columns[:-1, :-1], shared[:, :-1].copy()
        self.system, self.n_varying = system, cells.shape[1]
        self.columns = [varying[: self.n_varying] for varying in system.columns] if system else []
        self.codes: tuple[Ints, ...] = system.reduced.codes if system else ()
        self.n_groups: tuple[int, ...] = system.reduced.n_groups if system else ()
        sizes = [z.shape[1] * n for z, n in zip(self.columns, self.n_groups, strict=True)]
        self.starts: list[int] = np.cumsum([k, *sizes]).tolist()
        self._places = [slice(*ends) for ends in pairwise(self.starts)]
        self._is_cell = [np.array_equal(codes, np.arange(len(codes))) for codes in self.codes]

    @classmethod
    def from_system(cls, system: System) -> Stacked:
        """W for the user's own coefficients (β, δ)."""
        columns = np.column_stack([system.exog, system.response])
        return cls(columns, system.reduced.remainder, system)

    def split(self, x: NDArray[Any]) -> tuple[NDArray[Any], list[NDArray[Any]]]:
        """View (t,) values as the (k,) global ones and each factor's (q, G)."""
        places = zip(self._places, self.n_groups, strict=True)
        return x[: self.starts[0]], [x[place].reshape(-1, n) for place, n in places]

    def times(self, x: Floats) -> Floats:
        """(m,): Wx."""
        beta, deviations = self.split(x)
        v, common = self.n_varying, self.exog @ beta
        own: Floats = common[:v, None]  # (v, n_cells): each cell's coefficients of base columns
        for k, deviation in enumerate(deviations):
            share = self.columns[k] @ deviation
            own = own + (share if self._is_cell[k] else share.take(self.codes[k], axis=1))
        in_cells = np.einsum("vrn,vn->rn", self.cells[:v], own)
        if v < len(common):
            in_cells += combine(common[v:, None], self.cells[v:])[0]
        return np.concatenate([in_cells.ravel(), self.shared @ beta])

    def cell_scores(self, rows: Floats) -> Floats:
        """(c, n_cells): the base columns' products with each cell's part of (m,) `rows`."""
        in_cells = rows[: len(rows) - len(self.shared)].reshape(self.cells.shape[1:])
        return np.asarray(np.einsum("crn,rn->cn", self.cells, in_cells))

    def transposed(self, rows: Floats) -> Floats:
        """(t,): W'rows."""
        size, by_cell = len(rows) - len(self.shared), self.cell_scores(rows)
        parts = [by_cell.sum(axis=1) @ self.exog + rows[size:] @ self.shared]
        for k, columns in enumerate(self.columns):
            parts.append((columns.T @ self._by_group(by_cell[: self.n_varying], k)).ravel())
        return np.concatenate(parts)

    def residual(self, x: Floats) -> Floats:
        """(m,): y - Wx."""
        return self.response - self.times(x)

    def rss(self, x: Floats) -> float:
        """The weighted residual sum of squares of (t,) coefficients."""
        residual = self.residual(x)
        return float(residual @ residual)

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
        """The base columns as (c, v, G) rows of the first factor to be eliminated, and the rest."""
        if not self.system or self._is_cell[first := self.system.order[0]]:
            return self.cells, self._pooled.T
        work = self.cells.copy()
        blocks = grouped_qr(work, [0.0] * self.n_varying, self.codes[first], self.n_groups[first])
        return blocks, pooled_r_factor([work, self._pooled.T]).T
