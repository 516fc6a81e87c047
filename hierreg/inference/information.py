"""The expected information on the estimated variances of the deviations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.fit import Solved
from hierreg.solver.kernels import householder
from hierreg.tuning.likelihood import LikelihoodSlope
from hierreg.tuning.space import Chart

# Beside the spread of the groups' own estimates, on which scale the derivatives change.
_STEP = 1e-7


def error_parts(information: Floats, floor: float = 1e-9) -> Floats:
    """(·, m): independent errors of unit variance, for estimates with an (m, m) information.

    Directions in which the criterion is flat are left out: they change nothing that is estimable.
    """
    values, vectors = np.linalg.eigh(information)
    curved = values > floor * values.max(initial=1)
    return np.asarray((vectors[:, curved] / np.sqrt(values[curved])).T)


@dataclass(frozen=True)
class Expected:
    """What the REML errors of Ψ's entries do to β, when those entries are free to be negative.

    Attributes
    ----------
    slopes, scale_slopes, n_free
        As in `Satterthwaite`.
    shift : (k, k) array
        The covariance, over σ², of the change that those errors cause in β's k coordinates.
    """

    slopes: Floats
    scale_slopes: Floats
    n_free: float
    shift: Floats

    @classmethod
    def from_solved(cls, solved: Solved) -> Expected:
        """Differentiate the analytic first derivatives once more, by differences.

        That serves nested and crossed factors alike, at one factorisation per variance parameter.
        """
        space, solution, chart = solved.space, solved.solution, Chart(solved.space, solved.point)
        frames, exog = chart.frames, solution.targets[:, 1:]
        slope = LikelihoodSlope(solution, frames, restricted=True)
        slopes = slope.couplings[:, 1:, 1:]
        n_entries, traces = len(slopes), slope.gradient + slope.misfit
        kept = np.flatnonzero(chart.selector[:, :n_entries].any(axis=1))

        # Each axis is stretched to where the groups' own estimates spread along it.
        variances = chart.selector[chart.rows == chart.columns] / 2
        counts = np.repeat(space.n_groups, [component.size for component in space.components])
        stretches = np.sqrt(counts / np.maximum(variances @ traces, 1e-20))
        changes, trace_changes, slope_changes = [], [], []
        for parameter in kept:
            # Ψ can always grow, so parameter (a, b) adds the square of the sum of those axes.
            a, b = chart.rows[parameter], chart.columns[parameter]
            line = stretches * np.isin(np.arange(len(counts)), [a, b])
            changes.append(
                line**2 @ variances + (a != b) * line[a] * line[b] * chart.selector[parameter]
            )
            moved = space.solve(chart.point(_widened(chart, np.sqrt(_STEP) * line)))
            other = LikelihoodSlope(moved, frames, restricted=True)
            trace_changes.append(other.gradient + other.misfit - traces)
            pairs = zip(frames, moved.scores(frames[:-1], exog).loadings, strict=False)
            slope_changes.append(np.concatenate([f.outer_sum(part) for f, part in pairs]) - slopes)

        directions = np.array(changes)
        totals = directions @ traces
        squares = -np.array(trace_changes) @ directions.T / _STEP  # tr(P dV P dV')
        information = (squares + squares.T) / 4 - np.outer(totals, totals) / (2 * slope.n_free)
        sizes = np.sqrt(squares.diagonal())
        parts = error_parts(information / sizes / sizes[:, None], floor=10 * _STEP) / sizes
        by_entry = parts @ directions[:, :n_entries]
        by_part = np.tensordot(by_entry, slopes, axes=1)
        # U'V⁻¹dV V⁻¹dV V⁻¹U is minus half the change in U'V⁻¹dV V⁻¹U.
        twice = np.tensordot(parts.T @ by_entry, np.array(slope_changes), axes=2) / (-2 * _STEP)
        shift = twice - (by_part @ by_part).sum(axis=0)
        return cls(by_part, -parts @ totals / slope.n_free, slope.n_free, shift)


def _widened(chart: Chart, line: Floats) -> list[Floats]:
    """The components' local roots once Ψ has gained the square of a `line` over all axes."""
    roots = chart.local_roots(np.zeros(len(chart.rows)))
    lines = np.split(line, np.cumsum([len(root) for root in roots]))
    return [joined_root(root, own) for root, own in zip(roots, lines, strict=False)]


def joined_root(root: Floats, other: Floats) -> Floats:
    """(d, d): a root of the sum of the squares of a (d, d) `root` and (d, ·) `other` columns."""
    return householder(np.column_stack([root, other]).T).T
