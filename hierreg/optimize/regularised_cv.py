"""Search under a criterion that may be flat, or go on falling as a penalty goes to zero.

Prediction error levels off as a prior variance grows, and some variances do not move it at all.
The search therefore adds a small multiple of REML, which always has a finite optimum. Where the
criterion has a minimum of its own nearby, a few more steps without REML reach it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import Likelihood, LikelihoodDerivatives
from hierreg.criteria.prediction_error import PlainDerivatives, PredictionError
from hierreg.criteria.protocol import Criterion
from hierreg.optimize.iterate import Iterate
from hierreg.optimize.newton import Descent, descend
from hierreg.optimize.objective import FixedRows
from hierreg.optimize.parameters import ParameterSpace
from hierreg.optimize.search import SearchRecord, search
from hierreg.pls.entries import Perturbation, entry_slices, kronecker_sum
from hierreg.pls.solution import Solution

_REML = Likelihood(restricted=True)
# Newton's method reaches a nearby minimum in fewer steps than this.
_LAST_STEPS = 6
# Towards λ = 0 these steps more than double a standard deviation.
_RUNAWAY_STEPS = 2
# A differenced Hessian costs a gradient for each parameter, and is not worth more than this many.
_MAX_DIFFERENCES = 10
# Large groups flatten a prediction error, so its curvature does not say whether the data are weak.
# With this many groups they are not: there is one minimum and the approximate Hessian describes it.
_PLENTY = 50


class UnpredictableError(ArithmeticError):
    """Some rows or groups, at these `positions`, alone determine an unpenalised coefficient."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = positions


@dataclass(frozen=True)
class _Regularised:
    """A criterion plus a small multiple of the REML deviance."""

    criterion: Criterion
    reml_weight: float
    prediction_error = None
    likelihood = None

    def value(self, solution: Solution) -> float:
        return self.criterion.value(solution) + self.reml_weight * _REML.value(solution)

    def derivatives(
        self, solution: Solution, perturbations: Sequence[Perturbation]
    ) -> PlainDerivatives:
        own, reml = (
            self.criterion.derivatives(solution, perturbations),
            _REML.derivatives(solution, perturbations),
        )

        def hessian() -> Floats | None:
            approximation = own.hessian(exact=False)
            if approximation is None:
                return None
            if not is_exact:
                approximation += _levelling(solution, perturbations, own.gradient, reml)
            return approximation + self.reml_weight * reml.hessian(exact=False)

        is_exact = isinstance(own, PlainDerivatives) and own.is_exact
        return PlainDerivatives(own.gradient + self.reml_weight * reml.gradient, hessian, is_exact)


def _levelling(
    solution: Solution,
    perturbations: Sequence[Perturbation],
    gradient: Floats,
    reml: LikelihoodDerivatives,
) -> Floats:
    """(n_entries, n_entries): the part of the Hessian that Gauss and Newton's method leaves out.

    A fit levels off as Ψ grows: its second derivative is its first, with dΨ replaced by -2 dΨ M dΨ.
    M is a group's Z'V⁻¹Z, for which the mean over groups stands here. Without this term the
    criterion seems to curve downwards wherever larger variances predict better.
    """
    term, n_groups = np.zeros((len(gradient),) * 2), (*solution.system.reduced.n_groups, 1)
    for perturbation, place, total, n in zip(
        perturbations, entry_slices(perturbations), reml.expected, n_groups, strict=True
    ):
        own = perturbation.matrix(gradient[place])[..., None]
        half = kronecker_sum(perturbation, perturbation, own, total[..., None] / n)
        term[place, place] = -2 * half
    return term


@dataclass(frozen=True)
class _WithoutHessian:
    """The criterion without its approximate Hessian, which is unreliable on weak data."""

    criterion: Criterion
    prediction_error = None
    likelihood = None

    def value(self, solution: Solution) -> float:
        return self.criterion.value(solution)

    def derivatives(
        self, solution: Solution, perturbations: Sequence[Perturbation]
    ) -> PlainDerivatives:
        return PlainDerivatives(self.criterion.derivatives(solution, perturbations).gradient)


def search_regularised(
    space: ParameterSpace, criterion: Criterion, error: PredictionError
) -> tuple[Iterate, SearchRecord]:
    """Minimise a criterion that measures a prediction `error`.

    The record is not `identified` if the criterion has no minimum of its own, so that REML decided.
    """
    moderate = Iterate.of_criterion(
        space, _REML, [np.eye(component.size) for component in space.components]
    )
    if len(unpredictable := error.errors(moderate.solution).unpredictable):
        raise UnpredictableError(unpredictable.tolist())
    regular = not error.multimodal and _n_informative_groups(moderate) >= _PLENTY
    regularised, record = search(
        FixedRows(space, _Regularised(criterion, error.reml_weight)), regular
    )
    is_costly = regularised.local_coords.n_parameters > _MAX_DIFFERENCES
    end = Iterate.of_criterion(
        space,
        criterion
        if regular or is_costly or error.has_exact_hessian
        else _WithoutHessian(criterion),
        regularised.theta,
        regularised.solution,
    )
    last = _descend_nearby(end)
    record = replace(record, identified=_is_minimum(last))
    if record.identified:
        end, shortfall = last.end, max(last.shortfall, 0.0)
        record = replace(
            record, converged=True, shortfall=shortfall, singular=end.local_coords.singular
        )
    optima = tuple(value - regularised.value + end.value for value in record.optima)
    return end, replace(record, n_steps=record.n_steps + last.n_steps, optima=optima)


def _n_informative_groups(iterate: Iterate) -> float:
    """About how many groups inform Ψ, in the direction with the least information."""
    assert isinstance(iterate.derivatives, LikelihoodDerivatives)
    blocks = iterate.local_coords.restrict(iterate.derivatives.information())
    return float(min(np.linalg.eigvalsh(block)[0] for block in blocks))


def _descend_nearby(start: Iterate) -> Descent:
    """Descend to a minimum nearby; the shortfall is infinite if there is none."""
    first = descend(start, _RUNAWAY_STEPS)
    if first.n_steps < _RUNAWAY_STEPS:
        return first
    pairs = zip(first.end.theta, start.theta, strict=True)
    if any(np.linalg.norm(new) > 2 * np.maximum(1, np.linalg.norm(old)) for new, old in pairs):
        return replace(first, shortfall=math.inf)
    second = descend(first.end, _LAST_STEPS)
    shortfall = second.shortfall if second.n_steps < _LAST_STEPS else math.inf
    return replace(second, n_steps=first.n_steps + second.n_steps, shortfall=shortfall)


def _is_minimum(descent: Descent) -> bool:
    """Whether a descent came to rest where the criterion rises in every direction."""
    end, least = descent.end, descent.curvatures[0]
    rounding = 1e-9 * max(end.space.system.reduced.nobs, descent.curvatures[-1])
    if not (descent.converged and least > rounding):
        return False
    # Under a huge variance rounding can pass for curvature, so the values must confirm it.
    for j, cov_factor in enumerate(end.theta):
        if np.abs(cov_factor).max() > 100:
            wider = end.try_theta([*end.theta[:j], 1.1 * cov_factor, *end.theta[j + 1 :]])
            if wider is None or wider.value - end.value < least * 0.1**2 / 20:
                return False
    return True
