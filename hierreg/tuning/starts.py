"""Further starting points, wherever a second optimum could be."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hierreg.arrays import Floats
from hierreg.solver import rank
from hierreg.solver.kernels import householder, invert_triangle
from hierreg.tuning.conflict import torn_factors
from hierreg.tuning.likelihood import Likelihood
from hierreg.tuning.moments import match_moments, typical_point
from hierreg.tuning.newton import Descent, Iterate
from hierreg.tuning.outliers import has_dominant_group, outlying_factors, wanted_deviations
from hierreg.tuning.space import BETA, Point, Space

# Each optimum of a variance lies near the sampling variance of some of the coefficients that it
# governs. Standard errors within this factor of each other leave room for only one.
_ONE_SCALE = 3.0
# Below this curvature, about that of five informative groups, the data allow anything.
_WEAK = 20.0
# The factor between the standard deviations that a scan tries.
_STRIDE = 2.5
# A valley this much above the best deviance is not worth following.
_HOPELESS = 100.0
_N_SCATTERED = 12


class Alternatives:
    """Finds the starting points that could lead to another optimum than a given one.

    Attributes
    ----------
    reach : list of float
        For each component, by what factor collinearity with the block's other terms, or the terms'
        differing units, inflate its largest standard error.
    """

    def __init__(self, space: Space, regular: bool) -> None:
        self.space = space
        self._regular = regular or len(space.system.reduced.counts) >= 1000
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
            yield from _settled(first.end, [root * reach * inflation for root, reach in pairs])
        if self._is_weak(first):
            yield from self._scattered(first.end)

    def _is_weak(self, descent: Descent) -> bool:
        return not self._regular and bool(descent.curvatures[0] < _WEAK)

    def around(self, best: Descent) -> Iterator[Iterate]:
        """Vary one component at a time."""
        blocks = [component.block for component in self.space.components]
        factors = sorted(set(blocks) - {BETA})
        torn = torn_factors(best.end.solution, factors)
        for k in torn:
            yield from self._within_and_between(best.end, {k})
        if len(torn) > 1:
            yield from self._within_and_between(best.end, set(torn))
        for j, block in enumerate(blocks):
            sizes, reach = self.space.group_sizes[j], self.reach[j]
            median = np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]
            # How much more precise the mean row's group is than the median group.
            imbalance = np.sqrt(sizes @ sizes / sizes.sum() / median)
            if block in torn or self._is_weak(best) or imbalance * reach > _ONE_SCALE:
                small = np.partition(sizes, len(sizes) // 10)[len(sizes) // 10]
                yield from self._scan(best.end, j, sizes.max() ** -0.5, reach * small**-0.5)
        if self._is_weak(best):
            yield from self._through_largest(best.end)
        if len(self._entangled) > 1:
            yield from self._leave_one_out(best.end)
        outlying = outlying_factors(best.end.solution, factors)
        for k in outlying:
            yield from self._from_above(best.end, k)
        for j, component in enumerate(self.space.components):
            if not component.correlated:
                continue
            if component.block in outlying:
                yield from self._along_outliers(best.end, j)
            # Between the directions that suit one outlying group there are high ridges.
            if has_dominant_group(best.end.solution, component.block):
                yield from self._other_shapes(best.end, j, np.inf)
            elif component.block in torn or self._is_weak(best):
                yield from self._other_shapes(best.end, j, 2 * _HOPELESS)

    def _within_and_between(self, best: Iterate, ks: set[int]) -> Iterator[Iterate]:
        """Approach some factors' variances from no pooling, and from complete pooling."""
        for inflation in (1e4, 1e-4):
            yield from _settled(best, self._inflated(best, ks, inflation))

    def _from_above(self, best: Iterate, k: int) -> Iterator[Iterate]:
        """Start from large variances, also without matching moments, which can leap an optimum."""
        point = self._inflated(best, {k}, 100)
        yield from _tried(best, point)
        yield from _settled(best, point)

    def _along_outliers(self, best: Iterate, j: int) -> Iterator[Iterate]:
        """Give a covariance the long axes that would fit the worst group, the worst two, and on."""
        component = self.space.components[j]
        wanted = wanted_deviations(best.solution, component.block)[list(component.terms)]
        axes = np.linalg.solve(self.space.units[j], wanted).T
        for count in range(1, len(axes) + 1):
            root = householder(np.concatenate([axes[:count], np.eye(component.size)])).T
            yield from _tried(best, _with(best.point, j, root))

    def _inflated(self, best: Iterate, ks: set[int], inflation: float) -> Point:
        triples = zip(self.space.components, typical_point(self.space), best.point, strict=True)
        return [inflation * usual if c.block in ks else own for c, usual, own in triples]

    def _other_shapes(self, best: Iterate, j: int, rise: float) -> Iterator[Iterate]:
        """Turn a covariance's long axis, unless that takes the criterion up by more than `rise`."""
        axes, lengths, _ = np.linalg.svd(best.point[j])
        axes *= max(1, lengths[0])
        roots = [3 * axes, np.zeros_like(axes), np.zeros_like(axes)]
        for line, angle in zip(roots[1:], (np.pi / 3, -np.pi / 3), strict=True):
            line[:, 0] = axes[:, :2] @ [np.cos(angle), np.sin(angle)]
        for root in roots:
            starts = _tried(best, _with(best.point, j, root))
            yield from (start for start in starts if start.value < best.value + rise)

    def _scan(self, best: Iterate, j: int, least: float, most: float) -> Iterator[Iterate]:
        """Rescale one component from the `least` standard error to the `most`; yield valleys."""
        root = best.point[j]
        size, lowest = float(np.linalg.norm(root, 2)), 0.3 * least
        shape: Floats = np.eye(len(root))
        if size > lowest:
            shape = np.linalg.cholesky(root @ root.T / size**2 + 1e-4 * shape)
        values = {size: best.value}

        def visit(trial_size: float) -> float | None:
            """Record the value at a size, and return a bound on those at all smaller ones."""
            if (trial := best.try_point(_with(best.point, j, shape * trial_size))) is None:
                return None
            values[trial_size] = trial.value
            return _floor_below(trial)

        trial_size, falling = max(size * _STRIDE, lowest), False
        # Past the largest standard error there is one valley at most, so follow it while it falls.
        while trial_size < (1e15 if falling else 10 * max(size, most)):
            last = values[max(values)]
            if visit(trial_size) is None:
                break
            trial_size, falling = trial_size * _STRIDE, values[trial_size] < last
        trial_size = size / _STRIDE
        while trial_size > lowest / _STRIDE and (floor := visit(trial_size)) is not None:
            if floor > best.value + _HOPELESS:
                break
            trial_size /= _STRIDE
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
                yield from _tried(best, _with(best.point, j, root))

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
            yield from _tried(best, point)

    def _leave_one_out(self, best: Iterate) -> Iterator[Iterate]:
        """Without one of several offsetting variances, the others may shrink too."""
        for j in self._entangled:
            if best.point[j].any():
                yield from _tried(best, _with(best.point, j, 0 * best.point[j]))


def _tried(other: Iterate, point: Point) -> Iterator[Iterate]:
    """Start from a point, if it can be solved, under the criterion of some `other`."""
    if (start := other.try_point(point)) is not None:
        yield start


def _settled(other: Iterate, point: Point) -> Iterator[Iterate]:
    """Start from a far point, brought to the right order of magnitude."""
    # Crossed factors cap the variances that can be solved, so it may have to be less far.
    for nearer in (1, 0.1, 0.01):
        if (start := other.try_point([nearer * root for root in point])) is not None:
            yield match_moments(start) if isinstance(start.criterion, Likelihood) else start
            return


def _floor_below(iterate: Iterate) -> float:
    """A bound on the criterion under any smaller Ψ, where the loss is larger and |V| at least 1."""
    criterion, solution = iterate.criterion, iterate.solution
    if not isinstance(criterion, Likelihood) or solution.flat.n_flat_deviations:
        return -np.inf
    least_logdet = criterion.restricted * solution.flat.logdet
    return iterate.value - solution.logdet(criterion.restricted) + least_logdet


def _with(point: Point, j: int, root: Floats) -> Point:
    return [*point[:j], root, *point[j + 1 :]]
