"""Estimate the priors: choose starting points, descend from each, and keep the best."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np

from hierreg.tuning.conflict import without_pooling
from hierreg.tuning.criterion import Criterion
from hierreg.tuning.likelihood import Likelihood, LikelihoodSlope
from hierreg.tuning.moments import match_moments, typical_point
from hierreg.tuning.newton import TOLERANCE, Descent, ExactFitError, Iterate, descend
from hierreg.tuning.space import BETA, Component, Space
from hierreg.tuning.starts import Alternatives

# How often a better optimum may prompt a further look around it.
_MAX_ROUNDS = 4


@dataclass(frozen=True)
class SearchRecord:
    """How the penalties were found.

    Attributes
    ----------
    converged : bool
        Whether the gradient and Hessian at the end leave `shortfall` below 1e-5.
    shortfall : float
        By how much a further Newton step would lower the criterion, in units of deviance.
    n_steps : int
        Newton steps, over all starting points.
    optima : tuple of float
        The criterion reached from each starting point.
    singular : bool
        Whether an estimated variance is zero or a correlation is ±1.
    identified : bool
        False if the criterion is flat in some direction, so that other penalties do as well.
    """

    converged: bool
    shortfall: float
    n_steps: int
    optima: tuple[float, ...]
    singular: bool
    identified: bool


class UnidentifiedError(ArithmeticError):
    """The data say nothing of a component's variance, or with None, of σ² apart from them."""

    def __init__(self, component: Component | None, terms: tuple[int, ...] = ()) -> None:
        self.component, self.terms = component, terms


def search(
    space: Space, criterion: Criterion, regular: bool = False
) -> tuple[Iterate, SearchRecord]:
    """Minimise a criterion over the estimated components.

    If it is known to be `regular`, a low curvature is not taken as a sign of further optima.
    """
    first = descend(_first_start(space, criterion))
    best, optima, n_steps = _explore(first, Alternatives(space, regular))
    if isinstance(criterion, Likelihood):
        _check_noise(best.end)
        if not best.converged:
            _check_residuals(best.end)
    record = SearchRecord(
        converged=best.converged,
        shortfall=max(best.shortfall, 0.0),
        n_steps=n_steps,
        optima=optima,
        singular=_is_singular(best.end),
        identified=not (best.ridge or space.collinear),
    )
    return best.end, record


def _first_start(space: Space, criterion: Criterion) -> Iterate:
    likelihood = criterion if isinstance(criterion, Likelihood) else Likelihood(restricted=True)
    start = Iterate(space, likelihood, typical_point(space))
    _check_information(start)
    start = match_moments(start, scoring=True)
    if likelihood is criterion:
        return start
    return Iterate(space, criterion, start.point, start.solution)


def _explore(first: Descent, alternatives: Alternatives) -> tuple[Descent, tuple[float, ...], int]:
    """Descend from the other side too, and from around each optimum for as long as that pays.

    Returns the best descent, the value that each reached, and the number of steps in all.
    """
    optima, n_steps, explored = [first.end.value], first.n_steps, list[float]()

    def descents(starts: Iterator[Iterate], known: Descent) -> Iterator[Descent]:
        nonlocal n_steps
        # With no rows to spare, some far-fetched Ψ fits exactly; that is no estimate.
        with suppress(ExactFitError) if _is_saturated(first.end.space) else nullcontext():
            for start in starts:
                descent = descend(start, known=known)
                optima.append(descent.end.value)
                n_steps += descent.n_steps
                yield descent

    def settle(current: Descent) -> Descent:
        for _ in range(_MAX_ROUNDS):
            if any(abs(current.end.value - value) < 10 * TOLERANCE for value in explored):
                break
            explored.append(current.end.value)
            current = reduce(_better, descents(alternatives.around(current), current), current)
        return current

    # One at a time, since each descent holds a factorisation.
    others = map(settle, descents(alternatives.from_afar(first), first))
    return reduce(_better, others, settle(first)), tuple(optima), n_steps


def _is_saturated(space: Space) -> bool:
    system = space.system
    n_deviations = sum(level.n_groups * level.columns.shape[1] for level in system.levels)
    return bool(n_deviations + system.exog.shape[1] >= system.reduced.nobs)


def _is_singular(end: Iterate) -> bool:
    """Where σ² goes to zero, a variance that stays of its size goes to zero too."""
    sizes = np.sinh(end.chart.angles)
    dwarfed = sizes.min() < 1e-3 * sizes.max()
    noiseless = dwarfed and end.solution.rss < 1e-6 * end.solution.penalised_rss
    return end.chart.singular or bool(noiseless)


def _better(held: Descent, other: Descent) -> Descent:
    """The lower optimum; among equals, the first whose gradient confirms it."""
    margin = TOLERANCE if other.converged and not held.converged else -TOLERANCE
    return other if other.end.value < held.end.value + margin else held


def _check_information(start: Iterate) -> None:
    """Refuse components whose deviations flat coefficients can stand in for."""
    if (error := _absorbed(start, 1e-11)) is None:
        return
    # One group may just dwarf the others, which then show at a far larger variance.
    wider = start.try_point([1e7 * root for root in start.point])
    if wider is None or _absorbed(wider, 1e-6) is not None:
        raise error


def _absorbed(iterate: Iterate, tolerance: float) -> UnidentifiedError | None:
    space, chart = iterate.space, iterate.chart
    assert isinstance(iterate.slope, LikelihoodSlope)
    blocks = chart.restrict(iterate.slope.information())
    for j, (component, information) in enumerate(zip(space.components, blocks, strict=True)):
        values, vectors = np.linalg.eigh(information / space.n_groups[j])
        if component.block != BETA and values[0] < tolerance:
            terms = np.array(component.terms)
            if component.correlated:
                direction = space.units[j] @ chart.axes[j] @ vectors[:, 0]
                shares = np.abs(direction / space.units[j].diagonal())
                terms = terms[shares > 1e-4 * shares.max()]
            return UnidentifiedError(component, tuple(terms.tolist()))
    return None


def _check_residuals(end: Iterate) -> None:
    """Refuse an exact fit that a descent fell short of, as crossed factors cap the variances."""
    space = end.space
    ks = [
        k for k, prior in enumerate(space.given[:BETA]) if space.frame_sizes[k] == len(prior.root)
    ]
    free = None if _is_saturated(space) else without_pooling(end.solution, ks, 100)
    # Under that prior, this is noise below 1e-10 of the deviations.
    if free is not None and free.rss < 1e-8 * free.penalised_rss:
        raise ExactFitError


def _check_noise(end: Iterate) -> None:
    """Refuse a ridge of optima along which σ² changes, which needs groups with no rows to spare."""
    solution = end.solution
    if solution.system.reduced.counts.max() > sum(len(prior.root) for prior in solution.priors):
        return
    # Where σ² goes to zero the criterion flattens too, but there it has a proper limit.
    if solution.system.hierarchy.crossed or solution.rss < 1e-4 * solution.penalised_rss:
        return
    assert isinstance(end.slope, LikelihoodSlope)
    curvatures, vectors = np.linalg.eigh(end.hessian(exact=True))
    ridge = vectors[:, np.abs(curvatures) < 1e-5 * max(1, curvatures[-1])]
    if np.linalg.norm(ridge.T @ end.chart.jacobian @ end.slope.misfit) > 1e-3 * end.slope.n_free:
        raise UnidentifiedError(None)
