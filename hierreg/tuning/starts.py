"""Starting points: one near the optimum, and others wherever a second optimum could be."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hierreg.arrays import Floats
from hierreg.solver import rank
from hierreg.solver.kernels import combine, invert_triangle
from hierreg.tuning.likelihood import Likelihood, LikelihoodSlope
from hierreg.tuning.newton import Descent, ExactFitError, Iterate
from hierreg.tuning.space import BETA, Point, Space

# Each optimum of a variance lies near the sampling variance of some of the coefficients that it
# governs. Standard errors within this factor of each other leave room for only one.
_ONE_SCALE = 3.0
# Below this curvature, about that of five informative groups, the data allow anything.
_WEAK = 20.0
_N_SCATTERED = 12


def typical_point(space: Space) -> Point:
    """Let each term explain a quarter of what the noise does, as is typical."""
    nobs = space.system.reduced.nobs
    pairs = zip(space.components, space.n_groups, strict=True)
    return [np.eye(component.size) * np.sqrt(nobs / n_groups / 4) for component, n_groups in pairs]


def match_moments(current: Iterate) -> Iterate:
    """Move to the right order of magnitude, which Newton's method would take many steps to do.

    Each step sets Ψ to the spread of the groups' estimates less their sampling error, and would be
    exact for balanced groups and a known σ².
    """
    for _ in range(40):
        chart, slope = current.chart, current.slope
        assert isinstance(slope, LikelihoodSlope)
        expected, observed = chart.restrict(slope.expected), chart.restrict(slope.observed)
        if (ratio := noise_ratio(current)) is None:
            break
        roots, largest_change = [], 0.0
        for j, root in enumerate(chart.local_roots(np.zeros(len(chart.rows)))):
            count = current.space.n_groups[j] * len(current.space.units[j]) / len(root)
            spread = observed[j] / ratio
            new_root, change = _moment_step(root, expected[j] / count, spread / count)
            roots.append(new_root)
            largest_change = max(largest_change, change)
        following = current.try_point(chart.point(roots))
        if following is None or following.value >= current.value:
            break
        current = following
        if largest_change < 10:
            break
    return current


def noise_ratio(current: Iterate) -> float | None:
    """RSS / (n - edf) over the profiled σ², which a prior that is far too small inflates.

    It is None if no rows are left to measure it by. Raises ExactFitError if it is all but zero.
    """
    chart, slope = current.chart, current.slope
    assert isinstance(slope, LikelihoodSlope)
    rows_left, misfit_left = (
        slope.n_free - chart.lengths**2 @ np.concatenate([b.diagonal() for b in chart.restrict(m)])
        for m in (slope.expected, slope.observed)
    )
    if rows_left < 0.5:
        return None
    if misfit_left < 1e-11 * slope.n_free:
        raise ExactFitError
    return float(misfit_left / rows_left)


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
    # Newton's method is slow to leave zero, so it is for that method to go there.
    share = np.square(old).sum() / len(root)
    variances = np.maximum(variances, 0.05 * max(min(share, 1 - share), 1e-8))
    totals = np.maximum(variances + 1 - np.square(rotation.T @ old).sum(axis=1), 1e-9)
    return vectors / sizes @ rotation * np.sqrt(variances), max(totals.max(), 1 / totals.min())


class Alternatives:
    """Finds the starting points that could lead to another optimum than a given one.

    Attributes
    ----------
    reach : list of float
        For each component, by what factor collinearity with the block's other terms, or the terms'
        differing units, inflate its largest standard error.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        system, self.reach = space.system, []
        whiteners = list(system.whiteners)
        if any(component.block == BETA for component in space.components):
            whiteners.append(rank.whitener(system.reduced, system.exog, 1))
        errors = [invert_triangle(whitener) for whitener in whiteners]
        for component, units in zip(space.components, space.units, strict=True):
            own = np.linalg.solve(units, errors[component.block][list(component.terms)])
            self.reach.append(float(np.sqrt(np.square(own).sum(axis=1).max())))
        self._entangled = [j for j, reach in enumerate(self.reach) if reach > _ONE_SCALE]

    def from_afar(self, first: Descent) -> Iterator[Iterate]:
        """Come from far away, as from large variances that offset each other and leave no noise."""
        if len(self._entangled) < 2 and not self._is_weak(first):
            return
        for inflation in (1, 1e4) if self._entangled else (1e4,):
            pairs = zip(typical_point(self.space), self.reach, strict=True)
            start = first.end.try_point([root * reach * inflation for root, reach in pairs])
            if start is not None:
                yield match_moments(start) if isinstance(start.criterion, Likelihood) else start
        if self._is_weak(first):
            yield from self._scattered(first.end)

    def _is_weak(self, descent: Descent) -> bool:
        return bool(descent.curvatures[0] < _WEAK and len(self.space.system.reduced.counts) < 1000)

    def around(self, best: Descent) -> Iterator[Iterate]:
        """Vary one component at a time."""
        for j in range(len(self.space.components)):
            imbalance, largest = self._imbalance(j)
            if self._is_weak(best) or imbalance * self.reach[j] > _ONE_SCALE:
                yield from self._scan(best.end, j, 0.3 / largest, imbalance * self.reach[j])
        if self._is_weak(best):
            yield from self._through_largest(best.end)
        if len(self._entangled) > 1:
            yield from self._leave_one_out(best.end)

    def _imbalance(self, j: int) -> tuple[float, float]:
        """Ratios of groups' sizes, as roots: the mean row's over the median, largest over mean."""
        component, reduced = self.space.components[j], self.space.system.reduced
        if component.block == BETA:
            return 1.0, 1.0
        v = reduced.base.n_varying
        columns = self.space.system.columns[component.block][:v, component.terms]
        rows = combine(columns @ self.space.units[j], reduced.cells[:v])
        sizes = np.bincount(reduced.codes[component.block], np.einsum("qrg,qrg->g", rows, rows))
        sizes = sizes[sizes > 0]
        if not len(sizes):
            return 1.0, 1.0
        median = np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]
        return np.sqrt(sizes @ sizes / sizes.sum() / median), np.sqrt(sizes.max() / sizes.mean())

    def _scan(self, best: Iterate, j: int, lowest: float, reach: float) -> Iterator[Iterate]:
        """Rescale one component over all the sizes that matter, and yield the other valleys."""
        root = best.point[j]
        size = float(np.linalg.norm(root, 2))
        shape: Floats = np.eye(len(root))
        if size > lowest:
            shape = np.linalg.cholesky(root @ root.T / size**2 + 1e-4 * shape)
        highest = 10 * max(size, reach * typical_point(self.space)[j][0, 0])
        values = {size: best.value}
        trial_size, falling = lowest, False
        # Past the largest standard error there is one valley at most, so follow it while it falls.
        while trial_size < (1e15 if falling else highest):
            if not 0.6 * size < trial_size < size / 0.6:
                trial = best.try_point(_with(best.point, j, shape * trial_size))
                if trial is None:
                    break
                falling = trial.value < values[max(values)]
                values[trial_size] = trial.value
            trial_size *= 2.5
        sizes = sorted(values)
        padded = [np.inf, *(values[each] for each in sizes), np.inf]
        for k, valley in enumerate(sizes):
            if valley != size and values[valley] < min(padded[k], padded[k + 2]) - 1e-6:
                yield Iterate(self.space, best.criterion, _with(best.point, j, shape * valley))

    def _through_largest(self, best: Iterate) -> Iterator[Iterate]:
        """The few largest groups always lie in a plane, which can make a narrow optimum."""
        solution, reduced = best.solution, self.space.system.reduced
        sigma = np.sqrt(solution.penalised_rss / reduced.nobs)
        for j, component in enumerate(self.space.components):
            k, size = component.block, component.size
            if size == 1 or np.abs(best.point[j]).max() < 10:
                continue
            largest = np.argsort(-np.bincount(reduced.codes[k], reduced.counts))[:size]
            deviations = (solution.roots[k] @ solution.u[k][:, largest])[list(component.terms)]
            deviations = np.linalg.solve(self.space.units[j], deviations) / sigma
            for count in range(2, len(largest) + 1):
                root = np.zeros((size, size))
                root[:, :count] = deviations[:, :count] - deviations[:, :count].mean(1)[:, None]
                if (start := best.try_point(_with(best.point, j, root))) is not None:
                    yield start

    def _scattered(self, best: Iterate) -> Iterator[Iterate]:
        """With hardly more groups than terms, optima can be anywhere, and steps cost little."""
        space = self.space
        pairs = zip(space.system.reduced.n_groups, space.frame_sizes, strict=False)
        if len(best.chart.rows) == 1 or all(n_groups > 2 * size for n_groups, size in pairs):
            return
        # Always the same points, so that a fit is repeatable.
        generator = np.random.default_rng(0)
        for _ in range(_N_SCATTERED):
            point: Point = []
            for component, reach in zip(space.components, self.reach, strict=True):
                sizes = np.exp(generator.uniform(0, np.log(30 * reach), component.size))
                sizes *= generator.random(component.size) < 0.5
                point.append(generator.normal(size=(component.size, component.size)) * sizes)
            if (start := best.try_point(point)) is not None:
                yield start

    def _leave_one_out(self, best: Iterate) -> Iterator[Iterate]:
        """Without one of several offsetting variances, the others may shrink too."""
        for j in self._entangled:
            start = best.try_point(_with(best.point, j, 0 * best.point[j]))
            if start is not None and best.point[j].any():
                yield start


def _with(point: Point, j: int, root: Floats) -> Point:
    return [*point[:j], root, *point[j + 1 :]]
