"""Newton's method from one starting point."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.protocol import Criterion, Derivatives
from hierreg.optimize.parameters import BETA, LocalCoordinates, ParameterSpace, Theta
from hierreg.optimize.within_between import without_pooling
from hierreg.pls.solution import Solution

MAX_STEPS = 200
# A descent has converged when a Newton step would lower the criterion by less than this.
TOLERANCE = 1e-5
# A standard deviation this small beside the groups' sampling error is zero.
_ZERO = 1e-5
# The step of a differenced Hessian.
_NEARBY = 1e-6
# Fewer residual degrees of freedom than this are none.
_NO_NOISE = 0.05
# Without noise, a criterion that still promises to fall by this much has no lower bound.
_UNBOUNDED = 0.01


class ExactFitError(ArithmeticError):
    """The model leaves no residual, so σ² cannot be estimated."""


class Iterate:
    """A point with its solution and criterion, and derivatives when they are asked for."""

    def __init__(
        self,
        space: ParameterSpace,
        criterion: Criterion,
        theta: Theta,
        solution: Solution | None = None,
    ) -> None:
        self.space, self.criterion, self.theta = space, criterion, theta
        self.solution = solution or space.solve(theta)
        if self.solution.penalised_rss <= space.rounding_rss:
            raise ExactFitError
        self.value = criterion.value(self.solution)

    def try_theta(self, theta: Theta) -> Iterate | None:
        """Evaluate another point, unless it is past what the factorisation can resolve."""
        try:
            other = Iterate(self.space, self.criterion, theta)
        except np.linalg.LinAlgError:
            return None
        return other if np.isfinite(other.value) else None

    @cached_property
    def local_coords(self) -> LocalCoordinates:
        """Local coordinates."""
        return LocalCoordinates(self.space, self.theta)

    @cached_property
    def derivatives(self) -> Derivatives:
        """The derivatives with respect to the entries of Ψ in the chart's frames."""
        return self.criterion.derivatives(self.solution, self.local_coords.perturbations)

    @property
    def gradient(self) -> Floats:
        """(n_parameters,): the gradient in the chart."""
        return self.local_coords.jacobian @ self.derivatives.gradient

    def hessian(self, exact: bool) -> Floats:
        """The Hessian in the chart. Unless `exact`, an approximation will do if it is cheaper."""
        hessian = self._changes(exact) @ self.local_coords.jacobian.T
        return (hessian + hessian.T) / 2 + self.local_coords.bend(self.derivatives.gradient)

    def _changes(self, exact: bool) -> Floats:
        """(n_parameters, n_entries): how the gradient over entries changes with each parameter."""
        if (by_entries := self.derivatives.hessian(exact)) is None:
            try:
                return self._differences()
            except np.linalg.LinAlgError:
                # At the edge of what the factorisation resolves, the approximation must do.
                if (by_entries := self.derivatives.hessian(exact=False)) is None:
                    raise
        return self.local_coords.jacobian @ by_entries

    def _differences(self) -> Floats:
        """`_changes`, from the gradients at nearby points."""
        local_coords = self.local_coords
        solutions = (
            self.space.solve(local_coords.move(s)) for s in _NEARBY * np.eye(len(local_coords.rows))
        )
        gradients = [
            self.criterion.derivatives(s, local_coords.perturbations).gradient for s in solutions
        ]
        return (np.array(gradients) - self.derivatives.gradient) / _NEARBY


@dataclass(frozen=True)
class Descent:
    """Where Newton's method ended.

    Attributes
    ----------
    end : Iterate
    n_steps : int
    shortfall : float
        The fall in the criterion that the last gradient and Hessian still promised.
    curvatures : (n_parameters,) array
        That Hessian's eigenvalues, ascending.
    ridge : bool
        Whether it shows a direction in which the criterion is flat.
    noiseless : bool
        Whether the criterion estimates σ², and is best where that is zero.
    unreached : float
        The fall that was still promised towards variances too large to be solved for, or zero.
    """

    end: Iterate
    n_steps: int
    shortfall: float
    curvatures: Floats
    ridge: bool
    noiseless: bool
    unreached: float

    @property
    def converged(self) -> bool:
        """Whether the end is a minimum, as far as the gradient and Hessian can tell."""
        return self.shortfall < TOLERANCE

    def attracts(self, other: Iterate) -> bool:
        """Whether a descent from another point can only end at this one's minimum."""
        above = self.converged and other.value >= self.end.value
        return above and other.space.are_near(other.theta, self.end.theta)


def descend(current: Iterate, max_steps: int = MAX_STEPS, known: Descent | None = None) -> Descent:
    """Take Newton steps, downhill along negative curvature too, until none is left to take.

    A descent that is about to end where a `known` one did stops early, and returns that one.
    """
    # An exact Hessian can cost a step for each parameter, so an approximation gets that many. If
    # it is slower or stalls, the data are weak, and it cannot tell a saddle from a minimum.
    radius, patience = 1.0, max(8, len(current.space.parameters[0]))
    # After a Newton step this short, the error left is about its square.
    short_step = 2e-3 if current.space.system.reduced.nobs > 50_000 else 2e-4
    for n_steps in range(1, max_steps + 1):
        if known is not None and known.attracts(current):
            return replace(known, n_steps=n_steps - 1)
        exact = n_steps > patience
        hessian = current.hessian(exact)
        local_coords, by_entries = current.local_coords, current.derivatives.gradient
        curvatures, vectors = np.linalg.eigh(hessian)
        moves, fall = newton_moves(vectors.T @ current.gradient, curvatures, radius)
        step, shortfall = vectors @ moves, float(fall)
        if np.abs(step).max() < short_step and (last := _finish(current, step, strict=True)):
            # The cubic term that the step revealed says how much gradient it has left.
            surprise = current.value - last.value - shortfall
            left = min(shortfall, 3 * surprise**2 / max(shortfall, _rounding(current)))
            if left < TOLERANCE:
                current, shortfall = last, left
                break
        # The criterion levels off as σ² goes to zero, and further steps would only follow it there.
        if shortfall < TOLERANCE and _growth_slope(current) <= 0 and _leaves_no_noise(current):
            break
        following, size = None, 0.0
        if shortfall > 1e-12:
            following, size = _line_search(current, step, shortfall)
        if following is None and shortfall > TOLERANCE and not exact:
            patience = n_steps
            continue
        if following is None:
            step = vectors @ (moves * (np.abs(moves) < short_step))
            current = _finish(current, step, strict=False) or current
            break
        current = _with_trace_of_noise(following)
        # Turning a huge variance's axis can be nearly free, and is then a long way in the chart.
        radius = max(1.0, np.abs(moves).max() * (3 if size == 1 else size))
    at_limit = shortfall > TOLERANCE and current.try_theta([2 * r for r in current.theta]) is None
    noiseless = _leaves_no_noise(current, at_limit)
    # As σ² goes to zero, the likelihood either levels off or grows without bound.
    if noiseless and shortfall > _UNBOUNDED:
        raise ExactFitError
    unreached = shortfall if at_limit and not noiseless else 0.0
    flat = _has_ridge(local_coords, hessian, by_entries)
    return Descent(current, n_steps, shortfall, curvatures, flat, noiseless, unreached)


def newton_moves(slopes: Floats, curvatures: Floats, radius: float) -> tuple[Floats, Floats]:
    """The (..., n) moves along a Hessian's eigenvectors, and the (...) fall that they promise.

    They go downhill along negative curvature too.
    """
    sizes = np.abs(curvatures)
    noise = 1e-11 * sizes.max(axis=-1, keepdims=True, initial=1)
    moves = np.clip(-slopes / np.maximum(sizes, noise), -radius, radius)
    escapes = np.copysign(np.maximum(np.abs(moves), 0.3), moves)
    moves = np.where(curvatures < -100 * noise, escapes, moves)
    return moves, -(moves * (slopes + curvatures * moves / 2)).sum(axis=-1)


def _has_ridge(local_coords: LocalCoordinates, hessian: Floats, by_entries: Floats) -> bool:
    """Whether some change of Ψ has no effect at all, once the chart's own bend is taken out."""
    lengths = local_coords.lengths[local_coords.columns]
    inside = np.flatnonzero(lengths > 0.01)
    straight = (hessian - local_coords.bend(by_entries))[inside[:, None], inside]
    curvatures = np.abs(np.linalg.eigvalsh(straight / lengths[inside] / lengths[inside, None]))
    return bool((curvatures < 1e-9 * curvatures.max(initial=1)).any())


def _growth_slope(current: Iterate) -> float:
    """The criterion's derivative in the logarithm of all standard deviations at once."""
    local_coords = current.local_coords
    return float(
        current.gradient
        @ ((local_coords.rows == local_coords.columns) * local_coords.lengths[local_coords.columns])
    )


def _residual_df(solution: Solution) -> float:
    """The residuals' share of the loss, in rows. At an optimum, their degrees of freedom."""
    return solution.n_free(True) * solution.rss / solution.penalised_rss


def _leaves_no_noise(current: Iterate, at_limit: bool = False) -> bool:
    """Whether the criterion estimates σ², and a descent that ends here has fitted exactly.

    `at_limit` says that the limit of precision stopped it, before its residuals were final.
    """
    if current.criterion.likelihood is None:
        return False
    space, solution = current.space, current.solution
    if at_limit and space.is_saturated:
        pooled_rss = np.square(space.system.reduced.pooled @ space.flat.response).sum()
        return bool(solution.penalised_rss < 1e-12 * pooled_rss)
    if at_limit:
        given = enumerate(space.given[:BETA])
        estimated = [k for k, prior in given if space.n_directions[k] == len(prior.cov_factor)]
        unshrunken = without_pooling(solution, estimated, 100)
        return unshrunken is not None and _residual_df(unshrunken) < _NO_NOISE
    return _residual_df(solution) < _NO_NOISE


def _with_trace_of_noise(current: Iterate) -> Iterate:
    """Step back from so small a σ² that derivatives are lost to rounding, if that costs nothing."""
    # Without large variances the residuals cannot vanish, and need not be computed.
    if current.criterion.likelihood is None or max(map(np.linalg.norm, current.theta)) < 1e3:
        return current
    if (df := _residual_df(current.solution)) > 1e-7:
        return current
    # The residuals' share falls as the variances grow, so this brings it to about 1e-5.
    factor = np.sqrt(max(df, 1e-13) / 1e-5)
    back = current.try_theta([factor * cov_factor for cov_factor in current.theta])
    return back if back is not None and back.value < current.value + 1e-3 else current


def _rounding(current: Iterate) -> float:
    return 1e-14 * (abs(current.value) + current.space.system.reduced.nobs)


def _line_search(current: Iterate, step: Floats, promised: float) -> tuple[Iterate | None, float]:
    """Shorten the step until the criterion falls."""
    allowance = _rounding(current)
    for size in 0.3 ** np.arange(12):
        trial = current.try_theta(current.local_coords.move(size * step))
        if trial is not None and trial.value < current.value + allowance * (size == 1):
            return trial, size
        if promised * size < allowance:
            break
    return None, 0


def _finish(current: Iterate, step: Floats, strict: bool) -> Iterate | None:
    """Take a last step, and put variances that are all but zero on the boundary.

    If `strict`, decline while a small variance is still changing by much of its own size.
    """
    local_coords = current.local_coords
    lengths, diagonal = (
        local_coords.lengths[local_coords.columns],
        local_coords.rows == local_coords.columns,
    )
    onto_boundary = -local_coords.angles[local_coords.columns] * diagonal
    vanishing = (lengths < 100 * _ZERO) & (np.abs(step - onto_boundary) < _ZERO)
    if strict and (diagonal & ~vanishing & (np.abs(step) > 0.01 * lengths)).any():
        return None
    step = np.where(vanishing, onto_boundary, step)
    # For balanced groups the start is already the optimum, and the step is rounding error.
    moves = np.abs(step).max() > 1e-13 or step[vanishing].any()
    last = current.try_theta(local_coords.move(step)) if moves else current
    return last if last is not None and last.value < current.value + TOLERANCE else None
