"""Profile likelihood intervals for the estimated variances.

An interval spans every value that some priors within a cutoff of the least deviance have. So each
bound is walked to from every optimum that is that good, and is then tested from other starts.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.optimize import minimize_scalar

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import Likelihood
from hierreg.errors import ConvergenceWarning, OptionError
from hierreg.inference.likelihood.profile_deviance import ProfileDeviance
from hierreg.linear.fit import Fit
from hierreg.linear.refit import (
    SAME_OPTIMUM,
    has_several_optima,
    is_regular,
    likelihood_maxima,
    theta_near,
    without_variances,
)
from hierreg.linear.sample import Sample
from hierreg.optimize.newton import ExactFitError, Iterate, descend
from hierreg.optimize.objective import FixedRows
from hierreg.optimize.parameters import Component, ParameterSpace, Theta
from hierreg.optimize.starts import further_starts
from hierreg.optimize.warning_signs import Signs
from hierreg.pls.kernels import r_factor
from hierreg.pls.threads import one_blas_thread
from hierreg.priors import Specification

# A variance that can be this many times smaller, or larger, has no bound on that side.
_MAX_RATIO = 1e13
_MAX_VISITS = 100
# After a Newton step of this share of an interval, the error left is about its square.
_SHORT_STEP = 1e-3
_UNRESOLVED = (ExactFitError, np.linalg.LinAlgError)


@dataclass(frozen=True)
class _Visit:
    """An optimum of a pulled deviance, without its factorisation."""

    pulled: ProfileDeviance
    theta: Theta
    scale: float
    variance: float
    deviance: float
    value: float
    shortfall: float

    @property
    def derivatives(self) -> float:
        """That of the profile in log τ²."""
        return self.pulled.kappa * (self.pulled.target / self.variance - 1)


class _Model:
    """A fit's likelihood under some specification, as a function of a point and σ²."""

    def __init__(self, fit: Fit, specification: Specification) -> None:
        self._fit = fit
        self.space = self._space_of(specification)
        self._held = specification if specification.depends_on_scale else None

    def _space_of(self, specification: Specification) -> ParameterSpace:
        system = self._fit.solved("An interval for the variances").space.system
        return ParameterSpace(
            system, specification.given, specification.components, specification.prior_mean
        )

    def _iterate(self, pulled: ProfileDeviance, theta: Theta, scale: float) -> Iterate:
        if self._held is None:
            return Iterate.of_criterion(self.space, pulled, theta)
        space = self._space_of(self._held.at(scale))
        return Iterate.of_criterion(space, replace(pulled, scale=scale), theta)

    def visit(self, pulled: ProfileDeviance, theta: Theta, scale: float) -> _Visit:
        """Descend from a point and a σ²."""
        if self._held is None:
            return self._descend(pulled, theta, scale)
        # The given variances' penalties follow σ², which therefore takes a search of its own.
        best = self._descend(pulled, theta, scale)
        values = {1.0: best.value}

        def value(x: float) -> float:
            nonlocal best
            if x not in values:
                other = scale * math.exp(np.clip(x - 1, -8, 8))
                found = self._descend(pulled, _times(best.theta, best.scale / other), other)
                best, values[x] = min(best, found, key=lambda each: each.value), found.value
            return values[x]

        # The tolerance is relative, and so the search is around one.
        minimize_scalar(value, bracket=(1.0, 1.01), options={"xtol": 1e-5})
        return best

    def _descend(self, pulled: ProfileDeviance, theta: Theta, scale: float) -> _Visit:
        end, shortfall = self._iterate(pulled, theta, scale), 0.0
        if theta:
            descent = descend(end)
            end, shortfall = descent.end, descent.shortfall
        assert isinstance(end.objective, FixedRows)
        at_end, solution = end.objective.criterion, end.solution
        assert isinstance(at_end, ProfileDeviance)
        numbers = at_end.scale_at(solution), at_end.variance(solution), at_end.deviance(solution)
        return _Visit(pulled, end.theta, *numbers, end.value, shortfall)

    def others(self, near: _Visit) -> Iterator[_Visit]:
        """Descend from wherever the search would look for another optimum."""
        if not near.theta:
            return
        start = self._iterate(near.pulled, near.theta, near.scale)
        if not near.pulled.kappa and self._held is None:
            # The criterion is then the likelihood itself, whose moments bring far starts near.
            start = Iterate.of_criterion(self.space, Likelihood(near.pulled.restricted), near.theta)
        first = descend(start)
        signs = Signs(first.end, first.curvatures[0])
        starts = chain(further_starts(signs, once=True), further_starts(signs, once=False))
        seen = [first.end.value]
        with suppress(*_UNRESOLVED):
            for other in (descend(each, known=first) for each in starts):
                if all(abs(other.end.value - value) > SAME_OPTIMUM for value in seen):
                    seen.append(other.end.value)
                    yield self.visit(near.pulled, other.end.theta, near.scale)


def _times(theta: Theta, factor: float) -> Theta:
    """Multiply all variances."""
    return [root * math.sqrt(factor) for root in theta]


class Profiles:
    """The intervals of a fit by REML or ML, within which the deviance rises by `cutoff` at most.

    Attributes
    ----------
    optima : list
        Those of the likelihood, the best first.
    branches : list
        Those, and each other branch that a bound was found on, since later ones may be too.
    """

    @one_blas_thread()
    def __init__(self, fit: Fit, sample: Sample, cutoff: float) -> None:
        self.fit, self.cutoff = fit, cutoff
        self.model = model = _Model(fit, fit.specification)
        if model.space.collinear:
            raise OptionError(
                "Some varying terms are collinear, so their variances cannot be told apart and "
                "have no intervals. Leave out the terms that repeat others."
            )
        self.plain, fits = ProfileDeviance(restricted=fit.method == "reml"), [fit]
        if has_variances := fit.specification.depends_on_scale:
            fits = likelihood_maxima(fit, sample)
        self.regular = all(map(is_regular, fits))
        optima = [model.visit(self.plain, each.solved("").theta, each.scale) for each in fits]
        if has_variances or has_several_optima(fit):
            optima += [other for visit in optima for other in model.others(visit)]
        self.optima = sorted(optima, key=lambda visit: visit.deviance)
        self.branches = list(self.optima)

    @one_blas_thread()
    def interval(self, component: Component | None, term: int) -> list[float]:
        """The bounds of a term's variance, or with no `component`, of σ²."""
        profile, least = _Profile(self, component, term), self.optima[0].deviance
        good = [visit for visit in self.optima if visit.deviance < least + self.cutoff]
        return [profile.bound(good, side) for side in (-1, 1)]


class _Profile:
    """The profile of one variance τ².

    With N the sampling variance of a group's own estimate, the root of the deviance's rise is
    nearly linear in log(τ² + N), so that is where Newton's method looks for a bound.
    """

    def __init__(self, profiles: Profiles, component: Component | None, term: int) -> None:
        self._profiles, self._model, self._component = profiles, profiles.model, component
        space, self._term = self._model.space, term
        n_units, place = space.system.reduced.nobs, None
        self._line: Floats = np.zeros(0)
        if component is not None:
            self._j = j = space.components.index(component)
            n_units = space.n_groups[j] * len(component.terms) // component.size
            # τ is σ times the length of this times the component's root.
            row = component.terms.index(term)
            self._line, place = space.units[j][row, : component.size], (component.block, term)
        self._pulled = replace(profiles.plain, place=place, kappa=10 * n_units + 50)
        # How far a bound is in log(τ² + N), if the groups are balanced.
        self._width = math.sqrt(2 * profiles.cutoff / n_units)

    def _variance(self, visit: _Visit) -> float:
        if self._component is None:
            return visit.scale
        return visit.scale * float(np.square(self._line @ visit.theta[self._j]).sum())

    def _rise(self, visit: _Visit) -> float:
        return max(visit.deviance - self._profiles.optima[0].deviance, 0.0)

    def _visit(self, start: _Visit, variance: float, derivatives: float) -> _Visit:
        """Land near a `variance`, at which the profile has about some `derivatives` in log τ²."""
        kappa = max(self._pulled.kappa, 4 * abs(derivatives))
        pulled = replace(self._pulled, kappa=kappa, target=variance * (1 + derivatives / kappa))
        if self._component is None:
            return self._model.visit(pulled, _times(start.theta, start.scale / variance), variance)
        root, length = start.theta[self._j], math.sqrt(variance / start.scale)
        own = self._line @ root
        # The other terms keep their regression on this one, as they would in balanced groups.
        if np.linalg.norm(own) > 0.3 * length:
            root = root + np.outer(root @ own, own) * (length / np.linalg.norm(own) - 1) / (
                own @ own
            )
        else:
            added = self._line * math.sqrt(length**2 - own @ own) / (self._line @ self._line)
            root = r_factor(np.vstack([root.T, added])).T
        theta = [*start.theta[: self._j], root, *start.theta[self._j + 1 :]]
        return self._model.visit(pulled, theta, start.scale)

    @cached_property
    def _allows_zero(self) -> bool:
        profiles, component = self._profiles, self._component
        if component is None:
            return False
        terms = [self._term] if component.correlated else component.terms
        rest = without_variances(profiles.fit, {component.block: terms})
        model = _Model(profiles.fit, rest)
        for start in profiles.optima:
            theta = theta_near(model.space, self._model.space.priors(start.theta), 0.3)
            found = model.visit(profiles.plain, theta, start.scale)
            others = () if profiles.regular else model.others(found)
            if any(self._rise(each) <= profiles.cutoff for each in chain([found], others)):
                return True
        return False

    def bound(self, good: list[_Visit], side: int) -> float:
        """The last value below (-1) or above (+1) those of the `good` optima that is as good."""
        bound, start = -side * math.inf, max(good, key=lambda visit: side * self._variance(visit))
        while True:
            try:
                further, end = self._walk(start, side)
            except _UNRESOLVED:
                return math.inf if side > 0 else 0.0
            if side * (further - bound) < 1e-6 * further:
                return bound
            if end is None or (other := self._other_branch(end, side)) is None:
                return further
            bound, start = further, other
            self._profiles.branches.append(other)

    def _other_branch(self, end: _Visit, side: int) -> _Visit | None:
        """Other priors with nearly the variance of a bound that are within the cutoff, if any."""
        profiles, variance = self._profiles, end.variance * math.exp(-side * 0.01 * self._width)
        rivals = profiles.branches if len(profiles.branches) > 1 else []
        found = chain(
            (self._visit(start, end.variance, end.derivatives) for start in rivals),
            () if profiles.regular else self._model.others(end),
        )
        aimed = []
        with suppress(*_UNRESOLVED):
            for other in found:
                # Another branch has another slope, and needs another pull to land in one place.
                if abs(other.value - end.value) > SAME_OPTIMUM:
                    aimed.append(self._visit(other, variance, other.derivatives))
        within = [visit for visit in aimed if self._rise(visit) < profiles.cutoff]
        return min(within, key=self._rise, default=None)

    def _walk(self, start: _Visit, side: int) -> tuple[float, _Visit | None]:
        """Follow one branch outwards; return the bound, and if it is finite a visit next to it."""
        goal, width = math.sqrt(self._profiles.cutoff), self._width
        noise = start.scale * float(self._line @ self._line)
        inside = here = replace(start, variance=self._variance(start))
        if side < 0 and not here.variance:
            return 0.0, None
        origin, rate, step = here.variance + noise, goal / width, width
        for _ in range(_MAX_VISITS):
            variance = (here.variance + noise) * math.exp(side * np.clip(step, -4, 4)) - noise
            if here is not inside and side * (variance - inside.variance) <= 0:
                variance = math.sqrt(here.variance * max(inside.variance, here.variance / 1e4))
            if side < 0 and variance < inside.variance / 3 and self._allows_zero:
                return 0.0, None
            variance = max(variance, here.variance / 100)
            if not 1 / _MAX_RATIO < variance / origin < _MAX_RATIO:
                return (math.inf if variance > origin else 0.0), None
            # A visit beyond the cutoff may have leapt to a worse branch, so it is no start.
            here = self._visit(
                inside, variance, side * 2 * goal * rate * variance / (variance + noise)
            )
            height = math.sqrt(self._rise(here))
            if side * here.derivatives > 0 and height:
                rate = side * here.derivatives * (1 + noise / here.variance) / (2 * height)
                step = (goal - height) / rate
                if abs(step) < _SHORT_STEP * min(width, here.variance / (here.variance + noise)):
                    if here.shortfall < SAME_OPTIMUM:
                        return (here.variance + noise) * math.exp(side * step) - noise, here
                    break
            else:
                step = math.copysign(max(width, 2 * abs(step)), goal - height)
            if height < goal:
                inside = here
        warnings.warn(
            "A search along the profile likelihood stopped short, so an interval may be too "
            "narrow. Compare with bootstrap().",
            ConvergenceWarning,
            stacklevel=6,
        )
        return inside.variance, None
