"""How the errors of the estimated variances of the deviations carry over to β."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hierreg.arrays import Floats
from hierreg.fitting.fit import Solved
from hierreg.solver.kernels import householder
from hierreg.solver.solution import Solution
from hierreg.tuning.likelihood import Likelihood, LikelihoodSlope
from hierreg.tuning.newton import Iterate
from hierreg.tuning.space import BETA, Chart

# Beside the spread of the groups' own estimates, on which scale the derivatives change.
_STEP = 1e-4
# With this many groups per term, a covariance's errors add under 2% to the variance of β.
_MANY_GROUPS = 50


@dataclass(frozen=True)
class Sensitivity:
    """The errors of Ψ̂ as m independent parts of unit variance, and what they do.

    β is in the k coordinates where its covariance is σ²I. Its own penalty counts as known.

    Attributes
    ----------
    slopes : (m, k, k) array
        How much each part changes that covariance, over σ².
    scale_slopes : (m,) array
        How much each part changes log σ².
    n_free : float
        The degrees of freedom that σ² has given the penalties.
    shift : (k, k) array
        The covariance, over σ², of the change that the parts cause in β itself.
    """

    slopes: Floats
    scale_slopes: Floats
    n_free: float
    shift: Floats

    @classmethod
    def observed(cls, solved: Solved, restricted: bool, with_shift: bool) -> Sensitivity:
        """From the likelihood's curvature at its optimum, where zero variances stay zero."""
        space = solved.space
        end = Iterate(space, Likelihood(restricted), solved.point, solved.solution)
        chart, slope = end.chart, end.slope
        assert isinstance(slope, LikelihoodSlope)
        slopes = slope.couplings[:, 1:, 1:]
        kept = np.flatnonzero(chart.selector[:, : len(slopes)].any(axis=1))
        parts = _error_parts(end.hessian(exact=True)[np.ix_(kept, kept)] / 2, floor=1e-9)
        changes = chart.jacobian[kept]

        pairs = zip(space.components, space.n_groups, strict=True)
        scarce = _by_axis(chart, [with_shift and n < _MANY_GROUPS * c.size for c, n in pairs])
        few = scarce[chart.rows[kept]] & changes.any(axis=1)
        steps = _STEP * np.eye(len(chart.rows))[kept[few]]
        moved = [
            _rate(slopes, *(_slopes(space.solve(chart.move(s)), solved, chart) for s in (h, 2 * h)))
            for h in steps
        ]
        shift = _shift(slopes, moved, changes[few], parts[:, few])
        by_part = np.tensordot(parts @ changes[:, : len(slopes)], slopes, axes=1)
        return cls(by_part, -parts @ changes @ slope.misfit / slope.n_free, slope.n_free, shift)

    @classmethod
    def expected(cls, solved: Solved) -> Sensitivity:
        """From REML's expected curvature, with the entries of Ψ free to leave the boundary.

        Differences of the analytic first derivatives serve nested and crossed factors alike, at
        two factorisations per parameter.
        """
        space, chart = solved.space, Chart(solved.space, solved.point)
        slope = LikelihoodSlope(solved.solution, chart.frames, restricted=True)
        slopes, traces = slope.couplings[:, 1:, 1:], slope.gradient + slope.misfit
        # Each axis is stretched to where the groups' own estimates spread along it.
        variances = chart.selector[chart.rows == chart.columns] / 2
        stretches = np.sqrt(_by_axis(chart, space.n_groups) / np.maximum(variances @ traces, 1e-20))
        directions, moved_traces, moved = [], [], []
        for a, b, entries in zip(chart.rows, chart.columns, chart.selector, strict=True):
            if not entries[: len(slopes)].any():
                continue
            # Ψ can always grow, so parameter (a, b) adds the square of the sum of those axes.
            line = stretches * np.isin(np.arange(len(stretches)), [a, b])
            directions.append(line**2 @ variances + (a != b) * line[a] * line[b] * entries)
            widened = (_widened(chart, np.sqrt(step) * line) for step in (_STEP, 2 * _STEP))
            solutions = [space.solve(chart.point(roots)) for roots in widened]
            others = [LikelihoodSlope(s, chart.frames, restricted=True) for s in solutions]
            moved_traces.append(_rate(traces, *(other.gradient + other.misfit for other in others)))
            moved.append(_rate(slopes, *(_slopes(s, solved, chart) for s in solutions)))

        changes = np.array(directions)
        totals = changes @ traces  # tr(P dV)
        squares = -np.array(moved_traces) @ changes.T  # tr(P dV P dV')
        information = (squares + squares.T) / 4 - np.outer(totals, totals) / (2 * slope.n_free)
        sizes = np.sqrt(squares.diagonal())
        parts = _error_parts(information / sizes / sizes[:, None], floor=1e-6) / sizes
        by_part = np.tensordot(parts @ changes[:, : len(slopes)], slopes, axes=1)
        shift = _shift(slopes, moved, changes, parts)
        return cls(by_part, -parts @ totals / slope.n_free, slope.n_free, shift)


def _rate(here: Floats, one_step: Floats, two_steps: Floats) -> Floats:
    """A derivative to second order, which allows a step long enough to dwarf rounding error."""
    return (4 * one_step - two_steps - 3 * here) / (2 * _STEP)


def _error_parts(information: Floats, floor: float) -> Floats:
    """(m, s): independent errors of unit variance, for estimates with an (s, s) information.

    Directions in which the criterion is flat are left out: they change nothing that is estimable.
    """
    values, vectors = np.linalg.eigh(information)
    curved = values > floor * values.max(initial=1)
    return np.asarray((vectors[:, curved] / np.sqrt(values[curved])).T)


def _slopes(solution: Solution, solved: Solved, chart: Chart) -> Floats:
    """(entries, k, k): U'V⁻¹dV V⁻¹U for the fit's own U, under the V of another `solution`."""
    frames = chart.frames[:BETA]
    loadings = solution.scores(frames, solved.solution.targets[:, 1:]).loadings
    return np.concatenate([f.outer_sum(part) for f, part in zip(frames, loadings, strict=True)])


def _shift(slopes: Floats, moved: list[Floats], changes: Floats, parts: Floats) -> Floats:
    """(k, k): U'V⁻¹dV P dV V⁻¹U summed over (m, s) parts of (s, entries) changes of Ψ.

    `moved` holds the derivative of the `slopes` along each change.
    """
    by_entry = parts @ changes[:, : len(slopes)]
    by_part = np.tensordot(by_entry, slopes, axes=1)
    shift = -(by_part @ by_part).sum(axis=0)
    for weights, rate in zip(parts.T @ by_entry, moved, strict=True):
        # U'V⁻¹dV V⁻¹dV V⁻¹U is minus half the derivative of U'V⁻¹dV V⁻¹U.
        shift -= np.tensordot(weights, rate, axes=1) / 2
    return np.asarray(shift)


def _by_axis(chart: Chart, values: Sequence[Any]) -> NDArray[Any]:
    """Repeat a value per component for each of its axes."""
    return np.repeat(values, [component.size for component in chart.space.components])


def _widened(chart: Chart, line: Floats) -> list[Floats]:
    """The components' local roots once Ψ has gained the square of a `line` over all axes."""
    roots = chart.local_roots(np.zeros(len(chart.rows)))
    lines = np.split(line, np.cumsum([len(root) for root in roots]))
    return [joined_root(root, own) for root, own in zip(roots, lines, strict=False)]


def joined_root(root: Floats, other: Floats) -> Floats:
    """(d, d): a root of the sum of the squares of a (d, d) `root` and (d, ·) `other` columns."""
    return householder(np.column_stack([root, other]).T).T
