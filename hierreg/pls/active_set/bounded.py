"""Penalised least squares with bounds on sums of coefficients, by the method of multipliers.

The sums that lie beyond their bounds are the active set, and each gets a heavy pseudo-row at its
bound. Solving and choosing the set again is Newton's method on a piecewise quadratic, or the
primal-dual active set method (Hintermüller, Ito and Kunisch 2002). It changes any number of groups
at once. A row of finite weight misses its bound slightly, so its target is then moved by that much
(Hestenes 1969). The weights keep the problem regular where bounds repeat each other, as they do
under a singular covariance.

Arrays are (m,), over the sums, and measure steps from the unconstrained solution.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hierreg.arrays import Floats
from hierreg.pls.active_set.pseudo_rows import PseudoRows
from hierreg.pls.posterior import fitted_coefs
from hierreg.pls.solution import Solution

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A sum this many standard errors from its bound is at it.
_AT_BOUND = 1e-11
_MAX_FULL_STEPS, _MAX_STEPS, _MAX_ROUNDS = 15, 500, 8


class Step(NamedTuple):
    """The solution for one active set.

    Attributes
    ----------
    solution : Solution
    coefs : (t,) array
    sums, weights, forces : (m,) arrays
        `weights` are zero outside the active set. `forces` are the Lagrange multipliers.
    """

    solution: Solution
    coefs: Floats
    sums: Floats
    weights: Floats
    forces: Floats


class BoundedProblem:
    """The least step from a solution that brings m sums between `low` and `high`.

    Parameters
    ----------
    rows : PseudoRows
    matrix : sparse (m, t)
        The sums, as combinations of (β, δ).
    low, high : (m,) arrays
    variances : (m,) array
        Roughly the sums' posterior variances, over σ².
    """

    def __init__(
        self, rows: PseudoRows, matrix: csr_array, low: Floats, high: Floats, variances: Floats
    ) -> None:
        self._rows, self._matrix, self._low, self._high = rows, matrix, low, high
        self._variances = variances
        violations = np.abs(np.clip(0, low, high)) / np.sqrt(variances)
        self._tolerance = _AT_BOUND * violations.max() * np.sqrt(variances)

    def solve(self, stiffness: float) -> Step:
        """Solve with pseudo-rows that are `stiffness` times as precise as the posterior."""
        weights = stiffness / self._variances
        offsets: Floats = np.zeros(len(weights))
        sums: Floats = np.zeros(len(weights))
        for _ in range(_MAX_ROUNDS):
            low, high = self._low + offsets, self._high + offsets
            step = self._full_steps(weights, low, high, sums) or self._safe_steps(
                stiffness, low, high
            )
            sums, previous, offsets = step.sums, offsets, step.forces / weights
            if (np.abs(offsets - previous) <= self._tolerance).all():
                break
        return step

    def _newton(self, weights: Floats, low: Floats, high: Floats, sums: Floats) -> Step:
        """Solve with a row for each of the `sums` that is beyond its bound."""
        targets = np.clip(sums, low, high)
        weights = weights * (targets != sums)
        solution = self._rows.solve(weights, targets)
        coefs = fitted_coefs(solution)
        sums = self._matrix @ coefs
        return Step(solution, coefs, sums, weights, weights * (targets - sums))

    def _is_optimal(self, step: Step, weights: Floats, low: Floats, high: Floats) -> bool:
        """Whether the active set is that of the sums which the step leaves beyond their bounds."""
        wanted = np.clip(step.sums, low, high) - step.sums
        return bool((np.abs(wanted - step.forces / weights) <= self._tolerance / 100).all())

    def _full_steps(self, weights: Floats, low: Floats, high: Floats, sums: Floats) -> Step | None:
        """Newton's method without a line search. It is fast, but can cycle, and then gives None."""
        for _ in range(_MAX_FULL_STEPS):
            step = self._newton(weights, low, high, sums)
            if self._is_optimal(step, weights, low, high):
                return step
            sums = step.sums
        return None

    def _safe_steps(self, stiffness: float, low: Floats, high: Floats) -> Step:
        """Newton's method with exact line searches, under weights that grow by stages."""
        sums: Floats = np.zeros(len(low))
        forces: Floats = np.zeros(len(low))
        for stage in np.geomspace(1, stiffness, 1 + round(np.log10(stiffness))):
            weights = stage / self._variances
            for _ in range(_MAX_STEPS):
                step = self._newton(weights, low, high, sums)
                if self._is_optimal(step, weights, low, high):
                    sums, forces = step.sums, step.forces
                    break
                moves, changes = step.sums - sums, step.forces - forces
                if not (length := _line_search(sums, moves, forces, changes, weights, low, high)):
                    break
                sums, forces = sums + length * moves, forces + length * changes
        return step


def _line_search(
    sums: Floats,
    moves: Floats,
    forces: Floats,
    changes: Floats,
    weights: Floats,
    low: Floats,
    high: Floats,
) -> float:
    """The share of a step that minimises the loss plus the weighted squares of the violations.

    The loss has the gradient `forces` in the sums, so this needs no rows.
    """
    from scipy.optimize import brentq

    def slope(length: float) -> float:
        there = sums + length * moves
        violations = there - np.clip(there, low, high)
        return float(moves @ (forces + length * changes + weights * violations))

    if slope(1) <= 0:
        return 1.0
    return 0.0 if slope(0) >= 0 else float(brentq(slope, 0, 1, xtol=1e-15))
