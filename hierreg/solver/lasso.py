"""Minimise |y - Wx|² + Σ λⱼ|xⱼ| by Newton steps on the signs, and certify by the duality gap.

β and δ share columns, so descent along one coordinate at a time crawls. Here every step moves
all non-zero coefficients at once, by block elimination. From a nearby solution a few exchanges of
signs reach the optimum. Where they cycle, an interior-point method finds the signs instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Bools, Floats
from hierreg.solver.damped import Damped, factorise
from hierreg.solver.stacked import Stacked

# The duality gap that counts as converged, as a share of the loss.
TOLERANCE = 1e-10
# A generous bound on the relative rounding error of an inner product.
_ROUNDING = 1e-13
# Steps are damped by this share of the penalty, which keeps dependent columns solvable.
_DAMPING = 1e-9
_MAX_EXCHANGES = 30
_MAX_INTERIOR_STEPS = 100


@dataclass(frozen=True)
class Optimum:
    """A solution and its certificate.

    Attributes
    ----------
    x, gradient : (t,) arrays
        The coefficients, and W' times their residual.
    loss, gap : float
        The penalised sum of squares, and a bound on how far it is above its minimum.
    converged : bool
    tight : (t,) bool array
        The coefficients whose gradient reaches their penalty: all that any optimum can use.
    factor : Damped
        That of the last step, which serves again for the first step under the next penalties.
    """

    x: Floats
    gradient: Floats
    loss: float
    gap: float
    converged: bool
    tight: Bools
    factor: Damped


def minimise(
    stacked: Stacked, response: Floats, lambdas: Floats, start: Optimum | None = None
) -> Optimum:
    """Solve for an (m,) response and (t,) penalties from 0 to ∞, from a nearby `start`."""
    problem = _Problem(stacked, response, lambdas)
    x = np.zeros(len(lambdas)) if start is None else start.x * problem.allowed
    best = problem.exchange(x, np.sign(x), patience=3, factor=start.factor if start else None)
    if not best.converged:
        for inside, signs in problem.central_path(x):
            found = problem.exchange(inside, signs, patience=1)
            if found.converged:
                return found
            best = min(best, found, key=lambda optimum: optimum.gap)
    return best


class _Problem:
    """The loss is halved here, so that the gradient W'r is held to ±`bounds` = λ/2."""

    def __init__(self, stacked: Stacked, response: Floats, lambdas: Floats) -> None:
        self.stacked, self.response = stacked, response
        self.allowed = np.isfinite(lambdas) & (stacked.norms > 0)
        self.bounds = np.where(self.allowed, lambdas / 2, 0)
        self.penalised = self.bounds > 0
        self.free = self.allowed & ~self.penalised
        self.norms = np.where(self.allowed, stacked.norms, 1)
        self.floor = _ROUNDING * float(np.linalg.norm(response)) or 1e-100

    def _noise(self, residual: Floats) -> Floats:
        """(t,): how well the gradient is known."""
        return _ROUNDING * max(float(np.linalg.norm(residual)), self.floor) * self.norms

    def _resolution(self, residual: Floats) -> Floats:
        """(t,): about one standard error of each coefficient on its own."""
        size = max(float(np.linalg.norm(residual)), self.floor)
        return np.asarray(size / np.sqrt(len(residual)) / self.norms)

    def _damping(self, x: Floats, residual: Floats) -> Floats:
        """(t,): a curvature too small to slow a step, unless the step changes no fitted value."""
        force = _DAMPING * self.bounds + self._noise(residual)
        return force / (np.abs(x) + self._resolution(residual))

    def exchange(
        self, x: Floats, signs: Floats, patience: int, factor: Damped | None = None
    ) -> Optimum:
        """Solve under some signs, change all that prove wrong, and repeat while they get fewer."""
        stacked, fewest, stalled = self.stacked, len(x) + 1, 0
        signs = signs * self.penalised
        # A nearby solution's signs that send x this far along dependent columns seldom recover.
        far = 1e3 * math.sqrt(len(x)) * np.linalg.norm(self.response) if factor else math.inf
        for number in range(_MAX_EXCHANGES):
            moving = self.free | (signs != 0)
            x = x * moving
            residual = self.response - stacked.times(x)
            gradient = stacked.transposed(residual)
            if number or not (
                factor and factor.stacked is stacked and (factor.moving == moving).all()
            ):
                factor = factorise(stacked, moving / np.sqrt(self._damping(x, residual)))
            # The first pass is off by the damping, and further ones refine it.
            for margin in (100 * _DAMPING, *[TOLERANCE / 10] * 4):
                step = factor.solve(gradient - self.bounds * signs)
                x = x + step
                if np.abs(step) @ self.norms > 10 * np.abs(x) @ self.norms:
                    # Back from a long way along dependent columns, where digits were lost.
                    residual = self.response - stacked.times(x)
                else:
                    # Updated, since x cannot hold all the digits that the gradient needs.
                    residual = residual - stacked.times(step)
                gradient = stacked.transposed(residual)
                limit = self.bounds * (1 + margin) + self._noise(residual)
                entering = self.penalised & ~moving & (np.abs(gradient) > limit)
                leaving = (signs != 0) & (signs * x <= _ROUNDING * self._resolution(residual))
                if n_wrong := int(np.count_nonzero(entering | leaving)):
                    break
                if margin < TOLERANCE:
                    found = self.certify(x, residual, gradient, factor)
                    if found.converged:
                        return found
            stalled = 0 if n_wrong < fewest else stalled + 1
            fewest = min(fewest, n_wrong)
            if stalled >= patience or np.abs(x) @ self.norms > far:
                break
            signs = np.where(entering, np.sign(gradient), signs * ~leaving)
        assert factor is not None
        return self.certify(x, residual, gradient, factor)

    def certify(self, x: Floats, residual: Floats, gradient: Floats, factor: Damped) -> Optimum:
        """Bound the excess loss at x by a dual point: `residual`, shrunk until it is feasible."""
        actual, size = self.response - self.stacked.times(x), np.abs(gradient) * self.allowed
        noise = self._noise(residual)
        shrinkage = 1 / float((size / (self.bounds + noise)).max(initial=1))
        penalties = self.bounds * np.abs(x)
        loss = float(actual @ actual + 2 * penalties.sum())
        # Primal less dual, arranged as terms that are each zero at the optimum.
        gap = float(np.square(actual - shrinkage * residual).sum())
        gap += 2 * float(np.abs(penalties - shrinkage * gradient * x).sum())
        rounding = float(noise @ np.abs(x)) + self.floor**2
        converged = gap <= TOLERANCE * loss + min(rounding, 1e-6 * loss + self.floor**2)
        tight = self.allowed & (size + noise >= self.bounds * (1 - 100 * TOLERANCE))
        # Adding zero turns -0.0 into 0.0.
        return Optimum(x + 0.0, gradient, loss, gap, converged, tight | (x != 0), factor)

    def central_path(self, x: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Take Mehrotra's predictor-corrector steps from x; near the end, yield x and its signs.

        Each penalised x is the difference of two positive `parts`. Their `slacks` are the
        distances of the dual variable from its upper and lower bound.
        """
        stacked, side = self.stacked, np.array([[1.0], [-1.0]])
        if not len(chosen := np.flatnonzero(self.penalised)):
            return
        slacks = np.tile(self.bounds[chosen], (2, 1))
        room = float(self.response @ self.response) / slacks.size
        if x[chosen].any():  # A nearby solution is within about a standard error.
            errors = self._resolution(self.response - stacked.times(x))[chosen]
            room = 0.3 * float(np.mean(slacks * errors))
        parts = np.maximum(side * x[chosen], 0) + room / slacks
        for _ in range(_MAX_INTERIOR_STEPS):
            residual = self.response - stacked.times(x)
            ratios = parts / slacks
            barrier = 1 / (ratios[0] + ratios[1])
            gap = float(np.vdot(parts, slacks))
            loss = float(residual @ residual + self.bounds @ np.abs(x)) + self.floor**2
            if gap < 1e-7 * loss:
                signs = np.sign(x)
                signs[chosen] *= barrier < self.norms[chosen] ** 2
                yield x, signs
            if gap < 1e-30 * loss:
                return
            curvature = self._damping(x, residual)
            curvature[chosen] += barrier
            factor = factorise(stacked, self.allowed / np.sqrt(curvature))
            gradient = stacked.transposed(residual)
            gradient[chosen] -= (slacks[1] - slacks[0]) / 2

            # The parts that would be central if the slacks did not move; at first none.
            aim = np.zeros_like(parts)
            for predicting in (True, False):
                drift = aim[0] - aim[1] - x[chosen]
                right = gradient.copy()
                right[chosen] += barrier * drift
                step = factor.solve(right)
                slack_step = side * (barrier * (drift - step[chosen]))
                part_step = aim - ratios * slack_step - parts
                steepest = -min((slack_step / slacks).min(), (part_step / parts).min())
                length = 1 / max(1.0, float(steepest) / 0.995)
                moved = parts + length * part_step, slacks + length * slack_step
                if predicting:
                    centring = (np.vdot(*moved) / gap) ** 3
                    aim = (centring * gap / parts.size - length * part_step * slack_step) / slacks
            x, (parts, slacks) = x + length * step, moved
