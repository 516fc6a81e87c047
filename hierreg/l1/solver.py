"""Minimise |y - Wx|² + Σ λⱼ|xⱼ| by Newton steps on the signs, and certify by the duality gap.

β and δ share columns, so descent along one coordinate at a time crawls. Here every step moves
all non-zero coefficients at once, by block elimination. From a nearby solution a few exchanges of
signs reach the optimum. Where they cycle, an interior-point method finds the signs instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierreg.arrays import Bools, Floats
from hierreg.l1.active_set import Balance, Families, stop_at_first_zero
from hierreg.l1.newton_system import DampedChain
from hierreg.pls.stacked import Stacked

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
    chain : DampedChain
        Where the steps were factored. A search from here takes it over, and redoes what changes.
    """

    x: Floats
    gradient: Floats
    loss: float
    gap: float
    converged: bool
    tight: Bools
    chain: DampedChain


def minimise(
    stacked: Stacked, families: Sequence[Families], lambdas: Floats, start: Optimum | None = None
) -> Optimum:
    """Solve for (t,) penalties from 0 to ∞, from a nearby `start`."""
    chain = start.chain if start and start.chain.stacked is stacked else DampedChain(stacked)
    problem = _Problem(chain, families, lambdas)
    x = np.zeros(len(lambdas)) if start is None else start.x * problem.allowed
    best = problem.exchange(x, np.sign(x), patience=4, leeway=4)
    if not best.converged:
        for inside, signs in problem.central_path(x):
            found = problem.exchange(inside, signs, patience=1, leeway=1)
            if found.converged:
                return found
            best = min(best, found, key=lambda optimum: optimum.gap)
    return best


class _Problem:
    """The loss is halved here, so that the gradient W'r is held to ±`bounds` = λ/2."""

    def __init__(self, chain: DampedChain, families: Sequence[Families], lambdas: Floats) -> None:
        self.chain, self.stacked, self._families = chain, chain.stacked, families
        length, norms = float(np.linalg.norm(self.stacked.response)), self.stacked.norms
        # No gradient at an optimum exceeds length × norm, so a bound past twice that acts as ∞.
        self.allowed = (lambdas / 4 <= length * norms) & (norms > 0)
        self.bounds = np.where(self.allowed, lambdas / 2, 0)
        self.penalised = self.bounds > 0
        self.free = self.allowed & ~self.penalised
        self.norms = np.where(self.allowed, norms, 1)
        self.floor = _ROUNDING * length or 1e-100

    def _size(self, residual: Floats) -> float:
        return max(math.sqrt(residual @ residual), self.floor)

    def _noise(self, residual: Floats) -> Floats:
        """(t,): how well the gradient is known."""
        return _ROUNDING * self._size(residual) * self.norms

    def _resolution(self, residual: Floats) -> Floats:
        """(t,): about one standard error of each coefficient on its own."""
        return self._size(residual) / math.sqrt(len(residual)) / self.norms

    def _damping(self, x: Floats, residual: Floats) -> Floats:
        """(t,): a curvature too small to slow a step, unless the step changes no fitted value."""
        force = _DAMPING * self.bounds + self._noise(residual)
        return force / (np.abs(x) + self._resolution(residual))

    def exchange(self, x: Floats, signs: Floats, patience: int, leeway: float) -> Optimum:
        """Solve under some signs, change the wrong ones, and repeat while they get fewer.

        `leeway` is that of `DampedChain.refactor`: damping need only be of about the right size.
        """
        stacked, fewest, stalled = self.stacked, len(x) + 1, 0
        signs = signs.copy()
        for number in range(_MAX_EXCHANGES):
            signs *= self.penalised
            signed = signs != 0
            moving = self.free | signed
            x = before = x * moving
            residual = stacked.residual(x)
            gradient = stacked.transposed(residual)
            factor = self.chain.refactor(moving / np.sqrt(self._damping(x, residual)), leeway)
            # The first pass is off by the damping, and further ones refine it.
            for margin in (100 * _DAMPING, *[TOLERANCE / 10] * 4):
                step = factor.solve(gradient - self.bounds * signs)
                x = x + step
                if np.abs(step) @ self.norms > 10 * (np.abs(x) @ self.norms):
                    # Back from a long way along dependent columns, where digits were lost.
                    residual = stacked.residual(x)
                else:
                    # Updated, since x cannot hold all the digits that the gradient needs.
                    residual -= stacked.times(step)
                gradient = stacked.transposed(residual)
                limit = self.bounds * (1 + margin) + self._noise(residual)
                entering = self.penalised & ~signed & (np.abs(gradient) > limit)
                leaving = signed & (signs * x <= _ROUNDING * self._resolution(residual))
                if n_wrong := int(np.count_nonzero(entering | leaving)):
                    break
                if margin < TOLERANCE and (found := self.certify(x, residual, gradient)).converged:
                    return found
            stalled = 0 if n_wrong < fewest else stalled + 1
            fewest = min(fewest, n_wrong)
            if stalled >= patience or number == _MAX_EXCHANGES - 1:
                break
            alone = x + gradient / self.norms**2
            # The first exchange changes all wrong signs, which is quickest where it works.
            if number and self.chain.levels:
                k, arrays = self.chain.levels[0][0], (before, x, entering, leaving)
                stop_at_first_zero(*(stacked.split(array)[1][k] for array in arrays))
            signs[leaving] = 0
            signs[entering] = np.sign(gradient[entering])
            for balance in self._balances:
                balance.restore(x, signs, alone)
        return self.certify(x, residual, gradient)

    @cached_property
    def _balances(self) -> list[Balance]:
        # A bound that outweighs all others keeps a family still where λ is infinite.
        held = ~self.allowed & (self.stacked.norms > 0)
        bounds = np.where(held, 2 * self.bounds.sum(), self.bounds)
        return [Balance(families, bounds, self.norms) for families in self._families]

    def certify(self, x: Floats, residual: Floats, gradient: Floats) -> Optimum:
        """Bound the excess loss at x by a dual point: `residual`, shrunk until it is feasible."""
        actual, size = self.stacked.residual(x), np.abs(gradient) * self.allowed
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
        return Optimum(x + 0.0, gradient, loss, gap, converged, tight | (x != 0), self.chain)

    def central_path(self, x: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Take Mehrotra's predictor-corrector steps from x; near the end, yield x and its signs.

        Each penalised x is the difference of two positive `parts`. Their `slacks` are the
        distances of the dual variable from its upper and lower bound.
        """
        stacked, side = self.stacked, np.array([[1.0], [-1.0]])
        if not len(chosen := np.flatnonzero(self.penalised)):
            return
        slacks = np.tile(self.bounds[chosen], (2, 1))
        room = float(stacked.response @ stacked.response) / slacks.size
        if x[chosen].any():  # A nearby solution is within about a standard error.
            errors = self._resolution(stacked.residual(x))[chosen]
            room = 0.3 * float(np.mean(slacks * errors))
        parts = np.maximum(side * x[chosen], 0) + room / slacks
        for _ in range(_MAX_INTERIOR_STEPS):
            residual = stacked.residual(x)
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
            factor = self.chain.refactor(self.allowed / np.sqrt(curvature))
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
