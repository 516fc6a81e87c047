"""Profile likelihood intervals for the correlations between random effects.

As in `profile_deviance`, a penalty takes the place of a constraint. Here it is κ(z - t)², where z
is Fisher's transformation of the correlation. The minimum lies exactly on the profile for any t,
and Brent's method finds the t at which the deviance has risen by the cutoff.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from hierreg.arrays import Floats
from hierreg.criteria.protocol import Derivatives
from hierreg.inference.likelihood.profile_deviance import ProfileDeviance
from hierreg.inference.likelihood.variance_profile import Minimum, Profiles
from hierreg.optimize.parameters import Component
from hierreg.pls.entries import Perturbation, entry_slices
from hierreg.pls.solution import Solution
from hierreg.pls.threads import one_blas_thread


def correlation(cov_factor: Floats, pair: tuple[int, int]) -> float:
    """The correlation of two terms under a (q, q) covariance factor; NaN if a variance is zero."""
    first, second = cov_factor[list(pair)]
    sd_product = math.sqrt((first @ first) * (second @ second))
    return float(np.clip(first @ second / sd_product, -1, 1)) if sd_product else math.nan


@dataclass(frozen=True)
class _CorrelationDeviance(ProfileDeviance):
    """The deviance plus a penalty on one correlation ρ, through z = artanh(`shrink`·ρ).

    Attributes
    ----------
    block, pair
        The factor, and the positions of the two terms.
    weight, centre : float
        κ and t.
    shrink : float
        A little below 1, so that z is finite at ρ = ±1.
    """

    block: int = 0
    pair: tuple[int, int] = (0, 1)
    weight: float = 0.0
    centre: float = 0.0
    shrink: float = 1.0

    def value(self, solution: Solution) -> float:
        """The deviance plus the penalty."""
        z = math.atanh(self.shrink * correlation(solution.priors[self.block].cov_factor, self.pair))
        return self.deviance(solution) + self.weight * (z - self.centre) ** 2

    def derivatives(self, solution: Solution, perturbations: Sequence[Perturbation]) -> Derivatives:
        """The derivatives along one perturbation for each factor and then one for β."""
        cov_factor, own = solution.priors[self.block].cov_factor, perturbations[self.block]
        sds = np.linalg.norm(cov_factor[list(self.pair)], axis=1)
        u, v = own.directions[list(self.pair)] / sds[:, None]
        # How each entry changes the two variances and the covariance, in units of the SDs.
        slices = entry_slices(perturbations)
        changes = np.zeros((3, slices[-1].stop))
        products = np.outer(u, u), np.outer(v, v), (np.outer(u, v) + np.outer(v, u)) / 2
        changes[:, slices[self.block]] = [own.entries(product) for product in products]
        # The derivatives of ρ = c/√(ab) at a = b = 1, and then of the penalty in ρ.
        rho = correlation(cov_factor, self.pair)
        first = np.array([-rho / 2, -rho / 2, 1])
        second = np.array([[3 * rho, rho, -2], [rho, 3 * rho, -2], [-2, -2, 0]]) / 4
        shrunk = self.shrink * rho
        gap, dz = math.atanh(shrunk) - self.centre, self.shrink / (1 - shrunk**2)
        slope = 2 * self.weight * gap * dz
        curvature = 2 * self.weight * dz**2 * (1 + 2 * gap * shrunk)
        data = super().derivatives(solution, perturbations)
        hessian = changes.T @ (slope * second + curvature * np.outer(first, first)) @ changes
        return _WithPenalty(data, data.gradient + slope * first @ changes, hessian)


@dataclass(frozen=True)
class _WithPenalty:
    """The derivatives of the deviance, with those of the penalty added."""

    data: Derivatives
    gradient: Floats
    penalty_hessian: Floats

    def hessian(self, exact: bool) -> Floats | None:
        """(n_entries, n_entries)."""
        hessian = self.data.hessian(exact)
        return None if hessian is None else hessian + self.penalty_hessian


@one_blas_thread()
def interval(profiles: Profiles, component: Component, pair: tuple[int, int]) -> list[float]:
    """The bounds of the correlation between two terms, neither of whose variances may be zero."""
    space = profiles.objective.space
    j, best = space.components.index(replace(component, wishart=False)), profiles.optima[0]
    rows = space.units[j][[component.terms.index(term) for term in pair]]
    # Sampling error blurs the groups' own estimates, so the likelihood is smooth up to ±1.
    noise_share = np.square(rows).sum(axis=1) / np.square(rows @ best.theta[j]).sum(axis=1)
    criterion = _CorrelationDeviance(
        **vars(profiles.unpenalised),
        block=component.block,
        pair=pair,
        weight=10.0 * space.n_groups[j] + 50,
        shrink=1 / (1 + min(noise_share.mean(), 1)),
    )
    width = math.sqrt(profiles.cutoff / space.n_groups[j])
    good = [each for each in profiles.optima if each.deviance < best.deviance + profiles.cutoff]
    return [
        side * max(side * _bound(profiles, criterion, start, side * width) for start in good)
        for side in (-1, 1)
    ]


def _bound(
    profiles: Profiles, criterion: _CorrelationDeviance, start: Minimum, step: float
) -> float:
    """Follow the profile from an optimum in `step`s of t, to the cutoff or to ±1."""
    objective, inside = profiles.objective, start

    def rho(minimum: Minimum) -> float:
        prior = objective.space.priors(minimum.theta)[criterion.block]
        return correlation(prior.cov_factor, criterion.pair)

    @cache
    def minimum_at(centre: float) -> Minimum:
        return objective.minimise(replace(criterion, centre=centre), inside.theta, inside.scale)

    def past_cutoff(centre: float) -> float:
        excess = minimum_at(centre).deviance - profiles.optima[0].deviance
        return math.sqrt(max(excess, 0)) - math.sqrt(profiles.cutoff)

    side, centre = math.copysign(1, step), math.atanh(criterion.shrink * rho(start))
    past_cutoff(centre)
    while side * rho(inside) < 1 - 1e-9:
        if past_cutoff(centre + step) > 0:
            return rho(minimum_at(brentq(past_cutoff, centre, centre + step, xtol=1e-5)))
        centre += step
        inside = minimum_at(centre)
    return side
