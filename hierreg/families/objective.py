"""The likelihood of a generalised model, as the `Objective` of Newton's method.

The scalar parameters are β's `Coordinates`, unless the approximation finds β itself, and then one
for the dispersion, if it is estimated.
"""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hierreg.arrays import Floats
from hierreg.families.changes import Approximation, Changes, Point
from hierreg.families.family import Family, NegativeBinomial
from hierreg.families.laplace import LaplacePoint
from hierreg.families.working import WorkingRows
from hierreg.optimize.objective import Evaluation
from hierreg.optimize.parameters import BETA, ParameterSpace, Theta
from hierreg.pls.entries import Perturbation
from hierreg.pls.prior import Prior
from hierreg.pls.solution import Solution
from hierreg.priors import Specification

# The steps of forward differences of the gradient, and of central ones in the dispersion.
_FORWARD, _CENTRAL = 5e-4, 1e-3
# The step that checks a Hessian, in units in which its diagonal is 1.
_PROBE = 4e-3
# The negative binomial's least αμ, at which it is Poisson's to ten digits.
_NO_EXCESS = 1e-10


class MarginalLikelihood:
    """Minus twice the log-likelihood with δ integrated out, plus β's penalty.

    `family` holds the starting value of the dispersion. The `specification` says which priors were
    given as variances. Their penalties, φ/variance, move with the gamma's φ.
    """

    likelihood = None

    def __init__(
        self,
        space: ParameterSpace,
        rows: WorkingRows,
        family: Family,
        approximation: Approximation,
        specification: Specification,
    ) -> None:
        self.specification = specification
        self.space, self.rows, self.approximation, self._family = space, rows, approximation, family
        coordinates = approximation.coordinates
        self.n_beta = 0 if coordinates is None else coordinates.directions.shape[1]
        self.initial_scalars = np.zeros(self.n_beta + family.estimates_dispersion)
        self._constants: dict[float, float] = {}
        if family.estimates_dispersion:
            self.initial_scalars[-1] = math.log(family.dispersion)
            if isinstance(family, NegativeBinomial):
                self._mean = rows.totals.y / rows.totals.n
                self.initial_scalars[-1] = math.asinh(math.sqrt(family.dispersion * self._mean))

    def by(self, approximation: Approximation) -> MarginalLikelihood:
        """The same likelihood and parameters under another approximation."""
        other = copy.copy(self)
        other.approximation = approximation
        return other

    def family_at(self, scalars: Floats) -> Family:
        """The family with the dispersion that the scalar parameters stand for."""
        family = self._family
        if not family.estimates_dispersion:
            return family
        last = float(np.clip(scalars[-1], -200, 200))
        if isinstance(family, NegativeBinomial):
            # Like a standard deviation in θ, this parameter passes smoothly through α = 0.
            return family.with_dispersion((math.sinh(last) ** 2 + _NO_EXCESS) / self._mean)
        return family.with_dispersion(math.exp(last))

    def rescaled(self, priors: Sequence[Prior], scale: float, scalars: Floats) -> Sequence[Prior]:
        """Take priors from `scale` to that of the scalar parameters, keeping given variances."""
        if not self.specification.variance_terms:
            return priors
        before = replace(self.specification, given=tuple(priors), scale=scale)
        return before.at_scale(self.family_at(scalars).scale).given

    def constant(self, family: Family) -> float:
        """`Family.constant`, computed once for each dispersion."""
        if family.dispersion not in self._constants:
            self._constants[family.dispersion] = self.rows.constant(family)
        return self._constants[family.dispersion]

    def evaluate(self, theta: Theta, scalars: Floats, previous: Evaluation | None) -> MarginalValue:
        """Find the modes, starting from those of `previous`."""
        near = previous if isinstance(previous, MarginalValue) else None
        priors = self.rescaled(self.space.priors(theta), self.specification.scale, scalars)
        return MarginalValue(self, priors, scalars, near)


class MarginalValue:
    """The `Evaluation` of a `MarginalLikelihood`.

    Attributes
    ----------
    family : Family
    point : Point
    u_directions : (s, k) array
        How β's coordinates move its penalised directions, in units of their prior's SD.
    """

    def __init__(
        self,
        objective: MarginalLikelihood,
        priors: Sequence[Prior],
        scalars: Floats,
        near: MarginalValue | None,
    ) -> None:
        self._objective, self.priors, self._scalars = objective, priors, scalars
        self.family, b = objective.family_at(scalars), scalars[: objective.n_beta]
        start = None if near is None else near.point
        self.point: Point = objective.approximation.at(self.family, priors, b, start)
        self._u: Floats = np.zeros(0)
        self.u_directions: Floats = np.zeros((0, 0))
        if (coordinates := objective.approximation.coordinates) is not None:
            given_at = objective.specification.scale
            root = np.sqrt(np.where(coordinates.has_variance, given_at, self.family.scale))
            self._u = (coordinates.u + coordinates.u_directions @ b) / root
            self.u_directions = coordinates.u_directions / root[:, None]
        self.value = self.point.value + objective.constant(self.family) + float(self._u @ self._u)
        self._derivatives: _Derivatives | None = None

    @cached_property
    def solution(self) -> Solution:
        """The normal model's solution on the working rows at the modes."""
        if isinstance(self.point, LaplacePoint):
            return self.point.mode.solution
        rows, eta = self._objective.rows, self.point.eta
        system = rows.system_at(self.family, eta)
        flat = self._objective.space.on_rows(system).flat
        return Solution(system, flat, self.priors[BETA], self.priors[:BETA])

    def derivatives(self, perturbations: Sequence[Perturbation]) -> _Derivatives:
        """The derivatives along these perturbations, which `scalar_gradient` then shares."""
        known = self._derivatives
        if known is None or known.changes.perturbations is not perturbations:
            changes = Changes(perturbations, self._objective.space.parameter_layout[2])
            # Without a cycle of references, each step's arrays are freed as the search moves on.
            known = self._derivatives = _Derivatives(weakref.proxy(self), changes)
        return known

    def scalar_gradient(self) -> Floats:
        """(n_scalars,)."""
        known = self._derivatives
        if known is None:
            none = [Perturbation(np.zeros((len(p.flat), 0)), False) for p in self.priors]
            known = _Derivatives(self, Changes(none, np.zeros((0, 0))))
        return known.full_gradient[len(known.changes) :]

    def scalar_hessian(self, perturbations: Sequence[Perturbation], exact: bool) -> Floats:
        """(n_scalars, n_entries + n_scalars)."""
        derivatives = self.derivatives(perturbations)
        m = len(derivatives.changes)
        rows = derivatives.full_hessian(exact)[m:]
        return np.column_stack([rows[:, :m] @ derivatives.to_entries, rows[:, m:]])

    def gradient(self, changes: Changes) -> Floats:
        """(m + k,): along the changes of Ψ, and in β's coordinates."""
        gradient = self.point.gradient(changes).copy()
        gradient[len(changes) :] += 2 * self._u @ self.u_directions
        return gradient

    def hessian(self, changes: Changes) -> Floats:
        """(m + k, m + k): the approximation's own."""
        hessian, m = self.point.hessian(changes).copy(), len(changes)
        hessian[m:, m:] += 2 * self.u_directions.T @ self.u_directions
        return hessian

    def confirms_hessian(self, perturbations: Sequence[Perturbation]) -> bool:
        """Whether one short step in all of β changes the gradient as `hessian` says, within 1%.

        That costs one evaluation, where differences cost one for each parameter.
        """
        derivatives = self.derivatives(perturbations)
        m, k = len(derivatives.changes), self._objective.n_beta
        hessian = derivatives.full_hessian(exact=False)[: m + k, : m + k]
        sizes = np.sqrt(np.maximum(np.abs(hessian.diagonal()), 1e-12))
        # β's coordinates are nearly uncorrelated, so the step is a sliver of each one's error.
        step = _PROBE * np.random.default_rng(0).choice([-1, 1], k) / sizes[m:]
        change = self.moved(self.priors, step).gradient(derivatives.changes)
        change -= derivatives.full_gradient[: m + k] + hessian[:, m:] @ step
        return bool(np.linalg.norm(change / sizes) < 0.01 * _PROBE)

    def hessian_by_differences(self, changes: Changes) -> Floats:
        """(m + k, m + k): by forward differences of the gradient."""
        rows, columns, _ = self._objective.space.parameter_layout
        m, k = len(changes), self._objective.n_beta
        # Changing a covariance alone may leave Ψ indefinite, so both variances rise with it.
        steps = np.eye(m + k)
        own = (rows == columns) & ((rows == rows[:, None]) | (rows == columns[:, None]))
        steps[:m, :m] += own * (rows != columns)[:, None] / 2
        # Where a parameter is very well determined, its step is kept far below a standard error.
        curvatures = np.abs(((steps @ self.hessian(changes)) * steps).sum(axis=1))
        steps *= _FORWARD / np.sqrt(np.maximum(curvatures / 100, 1))[:, None]
        gradients = [
            self.moved(changes.added_to(self.priors, step[:m]), step[m:]).gradient(changes)
            for step in (np.zeros(m + k), *steps)
        ]
        hessian = np.linalg.solve(
            steps, np.reshape(np.array(gradients)[1:] - gradients[0], steps.shape)
        )
        return np.asarray((hessian + hessian.T) / 2)

    def moved(self, priors: Sequence[Prior], step: Floats) -> MarginalValue:
        """The objective under other priors, after a step in the first scalar parameters."""
        scalars = self._scalars.copy()
        scalars[: len(step)] += step
        priors = self._objective.rescaled(priors, self.family.scale, scalars)
        return MarginalValue(self._objective, priors, scalars, self)

    @cached_property
    def neighbours(self) -> list[MarginalValue]:
        """The objective at a slightly lower and higher dispersion, if it is estimated."""
        if not self.family.estimates_dispersion:
            return []
        step = _CENTRAL * np.eye(len(self._scalars))[-1]
        return [self.moved(self.priors, -step), self.moved(self.priors, step)]


@dataclass(eq=False)
class _Derivatives:
    """The `Derivatives` of a `MarginalValue`. The full ones list the changes, then all scalars."""

    at: MarginalValue
    changes: Changes

    def __post_init__(self) -> None:
        # The search reads entries only through the selector, whose rows are orthogonal.
        selector = self.changes.selector
        self.to_entries: Floats = selector / np.square(selector).sum(axis=1, keepdims=True)
        self._hessians: dict[bool, Floats] = {}

    @cached_property
    def full_gradient(self) -> Floats:
        gradient = self.at.gradient(self.changes)
        if not self.at.neighbours:
            return gradient
        lower, higher = self.at.neighbours
        return np.append(gradient, (higher.value - lower.value) / (2 * _CENTRAL))

    def full_hessian(self, exact: bool) -> Floats:
        at, changes = self.at, self.changes
        by_differences = exact and not at.point.has_exact_hessian
        if by_differences not in self._hessians:
            hessian = (at.hessian_by_differences if by_differences else at.hessian)(changes)
            if at.neighbours:
                lower, higher = at.neighbours
                mixed = (higher.gradient(changes) - lower.gradient(changes)) / (2 * _CENTRAL)
                own = (higher.value + lower.value - 2 * at.value) / _CENTRAL**2
                hessian = np.block([[hessian, mixed[:, None]], [mixed, own]])
            self._hessians[by_differences] = hessian
        return self._hessians[by_differences]

    @property
    def gradient(self) -> Floats:
        return self.full_gradient[: len(self.changes)] @ self.to_entries

    def hessian(self, exact: bool) -> Floats:
        m = len(self.changes)
        return self.to_entries.T @ self.full_hessian(exact)[:m, :m] @ self.to_entries
