"""The first starting point: a typical one, moved until it matches the groups' spread."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import LikelihoodSlope
from hierreg.optimize.newton import Iterate
from hierreg.optimize.parameters import BETA, Chart, Point, Space

# From this many groups per term, each entry of a covariance is well determined.
_MANY_GROUPS = 50


def typical_point(space: Space) -> Point:
    """Let each term explain a quarter of what the noise does, as is typical."""
    nobs = space.system.reduced.nobs
    pairs = zip(space.components, space.n_groups, strict=True)
    return [np.eye(component.size) * np.sqrt(nobs / n_groups / 4) for component, n_groups in pairs]


def match_moments(current: Iterate, scoring: bool = False) -> Iterate:
    """Move to the right order of magnitude, which Newton's method would take many steps to do.

    Each step sets Ψ to the spread of the groups' estimates less their sampling error, and would be
    exact for balanced groups and a known σ². With `scoring`, a sharper step is taken where it pays.
    """
    for _ in range(40):
        chart, slope = current.chart, current.slope
        assert isinstance(slope, LikelihoodSlope)
        if (ratio := _noise_ratio(current)) is None:
            break
        space, roots, largest_change = current.space, [], 0.0
        expected, observed = chart.restrict(slope.expected), chart.restrict(slope.observed)
        scored = _scoring_step(chart, slope) if scoring else None
        for j, root in enumerate(chart.by_component(np.diag(chart.lengths))):
            count = space.n_groups[j] * len(space.units[j]) / len(root)
            mean = expected[j] / count
            spread = mean + mean @ scored[j] @ mean if scored else observed[j] / ratio / count
            new_root, change = _moment_step(root, mean, spread)
            roots.append(new_root)
            largest_change = max(largest_change, change)
        following = current.try_point(chart.point(roots)) if largest_change > 1 + 1e-9 else None
        if following is None or following.value >= current.value:
            break
        current = following
        if largest_change < 10:
            break
    return current


def _scoring_step(chart: Chart, slope: LikelihoodSlope) -> list[Floats] | None:
    """Each component's change of Ψ by Fisher's scoring, with σ² free to change too.

    It is exact for balanced groups, and pays for many short ones, each of which sees only some
    directions of Ψ. It is None for other data, and where σ² would fall by more than it resolves.
    """
    space, system = chart.space, chart.space.system
    pairs = zip(space.components, space.n_groups, strict=True)
    counts, many = system.reduced.counts, all(n >= _MANY_GROUPS * c.size for c, n in pairs)
    short = many and np.mean(counts < 4 * system.reduced.base.n_varying) > 0.25
    if system.hierarchy.crossed or space.frame_sizes[BETA] or not (short or np.ptp(counts) == 0):
        return None
    totals = chart.selector @ (slope.gradient + slope.misfit)
    information = chart.selector @ slope.squares() @ chart.selector.T
    information -= np.outer(totals, totals) / slope.n_free
    _, step, failed = lapack.dposv(information, -chart.selector @ slope.gradient)
    noise_left = 1 - totals @ step / slope.n_free
    if failed or noise_left < 0.1:
        return None
    change = np.zeros((len(chart.lengths),) * 2)
    change[chart.rows, chart.columns] = step / noise_left
    return chart.by_component(change + change.T)


def _noise_ratio(current: Iterate) -> float | None:
    """RSS / (n - edf) over the profiled σ², which a prior that is far too small inflates.

    It is None if no rows or no residuals are left to measure it by.
    """
    chart, slope = current.chart, current.slope
    assert isinstance(slope, LikelihoodSlope)
    rows_left, misfit_left = (
        slope.n_free - chart.lengths**2 @ np.concatenate([b.diagonal() for b in chart.restrict(m)])
        for m in (slope.expected, slope.observed)
    )
    measurable = rows_left >= 0.5 and misfit_left >= 1e-11 * slope.n_free
    return float(misfit_left / rows_left) if measurable else None


def _moment_step(root: Floats, expected: Floats, observed: Floats) -> tuple[Floats, float]:
    """From the mean group's expected and observed squared scores to a new (d, d) root.

    Also returns the largest factor by which the variance of a group's estimate changes.
    """
    values, vectors = np.linalg.eigh(expected)
    sizes = np.sqrt(np.maximum(values, 1e-9))
    # In these units a group's estimate has the variance I, of which the prior is a part.
    old = (vectors * sizes).T @ root
    spread = (vectors / sizes).T @ observed @ (vectors / sizes)
    variances, rotation = np.linalg.eigh(old @ old.T + spread - np.eye(len(root)))
    before = np.square(rotation.T @ old).sum(axis=1)
    # From far above, the difference overshoots to zero; the ratio of spreads does not.
    ratios = (rotation * (spread @ rotation)).sum(axis=0)
    variances = np.maximum(variances, 0.3 * before * np.minimum(ratios, 0.01))
    # Newton's method is slow to leave zero, so it is for that method to go there.
    share = before.mean()
    variances = np.maximum(variances, 0.05 * max(min(share, 1 - share), 1e-8))
    totals = np.maximum(variances + 1 - before, 1e-9)
    return vectors / sizes @ rotation * np.sqrt(variances), max(totals.max(), 1 / totals.min())
