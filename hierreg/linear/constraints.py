"""List the sums of coefficients that bounds apply to: β, and each group's β + δ at every level."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Bools, Floats, Ints
from hierreg.linear.fit import Coefficients, Fit
from hierreg.optimize.parameters import BETA
from hierreg.pls.active_set.pseudo_rows import CoefficientSums
from hierreg.pls.hierarchy import finest_first
from hierreg.pls.sparse_rows import sparse_rows
from hierreg.priors.bounds import Bounds

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Constraints:
    """The m bounded sums of a fit, in sets of one block and term, with the coarsest block first.

    Attributes
    ----------
    sums : list of CoefficientSums
    places : list of slice
        Where each set lies among the m.
    matrix : sparse (m, t)
        The sums, as combinations of (β, δ).
    own : (m,) array
        The position in (β, δ) of each sum's own coefficient.
    low, high : (m,) arrays
    zero : (t,) bool array
        The deviations that a zero variance holds at zero. Their sums repeat their parents', and
        are left out.
    """

    sums: list[CoefficientSums]
    places: list[slice]
    matrix: csr_array
    own: Ints
    low: Floats
    high: Floats
    zero: Bools

    @classmethod
    def from_fit(cls, fit: Fit, bounds: Bounds) -> Constraints:
        """Apply bounds to the coefficients of an unconstrained fit."""
        from scipy import sparse

        coefficients, design = fit.coefficients, fit.design
        t, n_groups = len(coefficients.coefs), [len(f.labels) for f in design.factors]
        zero = np.zeros(t, dtype=bool)
        for k, prior in enumerate(fit.priors[:BETA]):
            held = ~(prior.cov_factor.any(axis=1) | coefficients.deviations(k).any(axis=1))
            zero[coefficients.starts[k] : coefficients.starts[k + 1]] = held.repeat(n_groups[k])
        sums, places, matrices, owns, columns, seen = [], [slice(0, 0)], [], [], [], []
        for block in [BETA, *reversed(finest_first(n_groups))]:
            for column in bounds.columns.tolist():
                parts = _parts(coefficients, block, column)
                own = next((part for part in parts if part[0] == block), None)
                moving = {part for part, positions in parts.items() if not zero[positions[0]]}
                if own is None or moving in seen:
                    continue
                seen.append(moving)
                size, start = len(parts[own]), places[-1].stop
                sums.append(CoefficientSums(own, tuple(parts)))
                places.append(slice(start, start + size))
                ones = [np.ones(size)] * len(parts)
                matrices.append(sparse_rows(list(parts.values()), ones, (size, t)))
                owns.append(parts[own])
                columns.append(np.full(size, column))
        matrix, column_of = sparse.csr_array(sparse.vstack(matrices)), np.concatenate(columns)
        low, high = bounds.low[column_of], bounds.high[column_of]
        return cls(sums, places[1:], matrix, np.concatenate(owns), low, high, zero)

    def move_to(self, coefs: Floats, sums: Floats) -> None:
        """Change (t, ...) coefficients in place, so that the sums take these (m, ...) values.

        The values are first clipped to the bounds, and no rounding error is left beyond them.
        """
        for place in self.places:
            matrix, own = self.matrix[place], self.own[place]
            low, high = self.low[place.start], self.high[place.start]
            coefs[own] += np.clip(sums[place], low, high) - matrix @ coefs
            while (excess := (now := matrix @ coefs) - np.clip(now, low, high)).any():
                least = np.spacing(np.abs(coefs[own]))
                coefs[own] -= np.sign(excess) * np.maximum(np.abs(excess), least)


def _parts(coefficients: Coefficients, block: int, column: int) -> dict[tuple[int, int], Ints]:
    """For each coefficient in a block's sums for one column, its (G,) positions in (β, δ)."""
    design = coefficients.design
    size = 1 if block == BETA else len(design.factors[block].labels)
    parts = {(BETA, column): np.full(size, column)} if column < design.n_exog else {}
    for k, groups in {} if block == BETA else coefficients.lineage(block).items():
        factor = design.factors[k]
        if column in factor.columns:
            term = factor.columns.index(column)
            parts[k, term] = coefficients.starts[k] + term * len(factor.labels) + groups
    return parts
