"""Profile likelihood intervals for the estimated variances.

A variance τ² = σ²ψ is pulled away from its estimate by κ imaginary groups whose mean square is t.
Whatever t is, the optimum has the least deviance among all priors with its own τ², so it lies on
the profile. Unlike a hard constraint this leaves σ² in closed form and Newton's method well scaled.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq

from hierreg.arrays import Floats
from hierreg.errors import ConvergenceWarning
from hierreg.fitting.fit import Fit
from hierreg.inference.refit import point_near, without_variances
from hierreg.solver.entries import Frame
from hierreg.solver.prior import Prior
from hierreg.solver.solution import Solution
from hierreg.tuning.likelihood import Likelihood
from hierreg.tuning.newton import ExactFitError, Iterate, descend
from hierreg.tuning.space import Component, Space

# A variance that can be e to this power times smaller, or larger, has no bound on that side.
_MAX_LOG_RATIO = 30.0


@dataclass(frozen=True)
class _Pulled:
    """The deviance with κ imaginary groups, for a term of a block or, with None, for σ² itself."""

    likelihood: Likelihood
    place: tuple[int, int] | None
    kappa: float
    target: float

    def relative(self, solution: Solution) -> float:
        """ψ."""
        if self.place is None:
            return 1.0
        block, term = self.place
        return float(np.square([*solution.priors, solution.beta_prior][block].root[term]).sum())

    def share(self, solution: Solution) -> float:
        """The imaginary groups' sum of squares over the data's."""
        return self.kappa * self.target / (self.relative(solution) * solution.penalised_rss)

    def value(self, solution: Solution) -> float:
        """The criterion, with σ² profiled out."""
        if not self.relative(solution):
            return math.inf
        n_free, share = solution.n_free(self.likelihood.restricted), self.share(solution)
        pull = n_free * math.log1p(share) + self.kappa * math.log1p(1 / share)
        return self.likelihood.value(solution) + pull

    def slope(self, solution: Solution, frames: Sequence[Frame]) -> _PulledSlope:
        """Its derivatives."""
        return _PulledSlope(self, solution, frames)

    def on_profile(self, solution: Solution) -> tuple[float, float]:
        """τ², and the data's own deviance there."""
        n_free = solution.n_free(self.likelihood.restricted)
        ratio = (1 + self.share(solution)) * n_free / (n_free + self.kappa)
        variance = ratio * solution.penalised_rss / n_free * self.relative(solution)
        excess = n_free * (1 / ratio - 1 + math.log(ratio))
        return variance, self.likelihood.value(solution) + excess


class _PulledSlope:
    """The pull is a function of h = log(ψ · penalised RSS) alone."""

    def __init__(self, pulled: _Pulled, solution: Solution, frames: Sequence[Frame]) -> None:
        self._plain = plain = pulled.likelihood.slope(solution, frames)
        by_frame: list[Floats] = [np.zeros(frame.n_entries) for frame in frames]
        if pulled.place is not None:
            block, term = pulled.place
            line = frames[block].directions[term]
            by_frame[block] = frames[block].entries(np.outer(line, line))
        self._of_relative = np.concatenate(by_frame) / pulled.relative(solution)
        self._of_h = self._of_relative - plain.misfit / plain.n_free
        share, total = pulled.share(solution), plain.n_free + pulled.kappa
        self._first = pulled.kappa - total * share / (1 + share)
        self._second = total * share / (1 + share) ** 2
        self.gradient = plain.gradient + self._first * self._of_h

    def hessian(self, exact: bool) -> Floats | None:
        """Without the curvature of the RSS in h, which is small by a factor of the rows."""
        if exact:
            return None
        pull = self._second * np.outer(self._of_h, self._of_h)
        return self._plain.hessian(exact) + pull - self._first * np.outer(*[self._of_relative] * 2)


class VarianceProfile:
    """The profile deviance of a term's variance, or with no `component`, of σ²."""

    def __init__(self, fit: Fit, component: Component | None = None, term: int = 0) -> None:
        solved = fit.solved("An interval for the variances")
        self._space, self._fit = solved.space, fit
        self._likelihood = Likelihood(restricted=fit.method == "reml")
        self._least = self._likelihood.value(solved.solution)
        self._place = None if component is None else (component.block, term)
        self._n_units = solved.solution.n_free(self._likelihood.restricted)
        self._scale = self.estimate = solved.solution.penalised_rss / self._n_units
        self._start = self._scale
        if component is not None:
            j = self._space.components.index(component)
            self._n_units = self._space.n_groups[j] * len(component.terms) // component.size
            self._terms = [term] if component.correlated else list(component.terms)
            self.estimate *= fit.priors[component.block].variances()[term]
            self._start *= self._eased(fit.priors, 0.3)[component.block].variances()[term]

    def bound(self, cutoff: float, side: int) -> float:
        """Where the deviance has risen by `cutoff`, below (-1) or above (+1) the estimate."""
        if side < 0 and (not self.estimate or self._rise_at_zero() <= cutoff):
            return 0.0
        visit = cache(self._visit)

        def excess(log_target: float) -> float:
            variance, rise, _ = visit(log_target)
            beyond = side * (variance - self.estimate) > 0
            return math.sqrt(max(rise, 0) * beyond) - math.sqrt(cutoff)

        near = origin = math.log(self._start)
        # From a zero estimate, even the start may be beyond the bound.
        outwards = side if excess(near) < 0 else -side
        step = 1.3 * math.sqrt(2 * cutoff / self._n_units)
        try:
            while (excess(far := near + outwards * min(step, 4)) < 0) == (outwards == side):
                near, step = far, 2 * step
                if abs(far - origin) > _MAX_LOG_RATIO:
                    return math.inf if outwards > 0 else 0.0
        except ExactFitError:
            return 0.0
        variance, _, shortfall = visit(brentq(excess, near, far, xtol=1e-7))
        if shortfall > 1e-3:
            warnings.warn(
                "A search along the profile likelihood stopped short, so an interval may be too "
                "narrow. Compare with bootstrap().",
                ConvergenceWarning,
                stacklevel=3,
            )
        return variance

    def _rise_at_zero(self) -> float:
        if self._place is None:
            return math.inf
        rest = without_variances(self._fit, {self._place[0]: self._terms})
        space = Space(self._space.system, rest.given, rest.components, rest.prior_mean)
        end = Iterate(space, self._likelihood, point_near(space, self._fit.priors, 0.3))
        return (descend(end).end if space.components else end).value - self._least

    def _eased(self, priors: Sequence[Prior], floor: float) -> list[Prior]:
        return self._space.priors(point_near(self._space, priors, floor))

    def _visit(self, log_target: float) -> tuple[float, float, float]:
        """A point of the profile near a variance: its own, the deviance's rise, and its error."""
        space, target = self._space, math.exp(log_target)
        pulled = _Pulled(self._likelihood, self._place, 10 * self._n_units + 50, target)
        priors = self._eased(self._fit.priors, 0.1)
        if self._place is not None:
            block, term = self._place
            present = self._scale * priors[block].variances()[term]
            priors[block].root[self._terms] *= math.sqrt(target / present)
        end, shortfall = Iterate(space, pulled, point_near(space, priors, 0.0)), 0.0
        if space.components:
            descent = descend(end)
            end, shortfall = descent.end, descent.shortfall
        variance, deviance = pulled.on_profile(end.solution)
        return variance, deviance - self._least, shortfall
