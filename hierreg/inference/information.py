"""The expected information on the estimated variances of the deviations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.fit import Solved
from hierreg.tuning.likelihood import LikelihoodSlope
from hierreg.tuning.space import Chart

# In the chart's units the derivatives change on a scale of one or more.
_STEP = 1e-7


def error_parts(information: Floats) -> Floats:
    """(·, m): independent errors of unit variance, for estimates with an (m, m) information.

    Directions in which the criterion is flat are left out: they change nothing that is estimable.
    """
    values, vectors = np.linalg.eigh(information)
    curved = values > 1e-9 * values.max(initial=1)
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

        # Only an increase of Ψ is always possible, so parameter (a, b) adds (eₐ + e_b)(eₐ + e_b)'.
        changes, trace_changes, slope_changes = [], [], []
        variances = chart.rows == chart.columns
        for parameter in kept:
            axes = list({chart.rows[parameter], chart.columns[parameter]})
            change = chart.selector[variances][axes].sum(axis=0) / 2
            changes.append(change + chart.selector[parameter] * (len(axes) == 2))
            moved = space.solve(chart.point(_widened(chart, axes)))
            other = LikelihoodSlope(moved, frames, restricted=True)
            trace_changes.append(other.gradient + other.misfit - traces)
            pairs = zip(frames, moved.scores(frames[:-1], exog).loadings, strict=False)
            slope_changes.append(np.concatenate([f.outer_sum(part) for f, part in pairs]) - slopes)

        directions = np.array(changes)
        totals = directions @ traces
        squares = -np.array(trace_changes) @ directions.T / _STEP  # tr(P dV P dV')
        information = (squares + squares.T) / 4 - np.outer(totals, totals) / (2 * slope.n_free)
        parts = error_parts(_without_noise(information))
        by_entry = parts @ directions[:, :n_entries]
        by_part = np.tensordot(by_entry, slopes, axes=1)
        # U'V⁻¹dV V⁻¹dV V⁻¹U is minus half the change in U'V⁻¹dV V⁻¹U.
        twice = np.tensordot(parts.T @ by_entry, np.array(slope_changes), axes=2) / (-2 * _STEP)
        shift = twice - (by_part @ by_part).sum(axis=0)
        return cls(by_part, -parts @ totals / slope.n_free, slope.n_free, shift)


def _widened(chart: Chart, axes: list[int]) -> list[Floats]:
    """The components' local roots after a step in Ψ along the sum of some `axes`."""
    roots, start = [], 0
    for root in chart.local_roots(np.zeros(len(chart.rows))):
        line = np.sqrt(_STEP) * np.isin(start + np.arange(len(root)), axes)
        roots.append(np.linalg.qr(np.vstack([root.T, line]), mode="r").T)
        start += len(root)
    return roots


def _without_noise(information: Floats) -> Floats:
    """Zero the eigenvalues that differences cannot tell from zero."""
    values, vectors = np.linalg.eigh(information)
    return np.asarray((vectors * np.where(values > 10 * _STEP * values[-1], values, 0)) @ vectors.T)
