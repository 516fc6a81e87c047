"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952) for several systems at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hierreg.arrays import Floats

# Maps (m, d) vectors, one in each row, to (m, d) vectors.
Operator = Callable[[Floats], Floats]


class Iterations(NamedTuple):
    """The outcome of `conjugate_gradients`.

    Attributes
    ----------
    solution : (m, d) array
    converged : bool
        Whether every system met its tolerance.
    step_sizes, ratios : (n_steps, m) arrays
        The method's α and β, from which Lanczos's tridiagonal matrix follows. Both are zero once
        a system has converged.
    """

    solution: Floats
    converged: bool
    step_sizes: Floats
    ratios: Floats


def conjugate_gradients(
    times: Operator,
    precondition: Operator,
    right: Floats,
    tolerances: Floats,
    max_steps: int,
    acceptable: Floats | None = None,
) -> Iterations:
    """Solve Ax = b for m right-hand sides, starting from zero.

    Parameters
    ----------
    times : callable
        Multiplies by the symmetric matrix A, which may be singular if b lies in its range.
    precondition : callable
        Multiplies by a positive definite P that is close to A⁻¹, and returns a new array.
    right : (m, d) array
    tolerances : (m,) array
        A system is solved once its residual r has √(r'Pr) at or below this. If A is singular, it
        must be above the rounding error of b.
    max_steps : int
    acceptable : (m,) array, optional
        Looser tolerances, for a singular A. Once rounding error outside its range dominates the
        residual, that grows again. A system then ends at its best step, if that met this bound.
    """
    solution, residual = np.zeros(right.shape), np.array(right, order="C")
    direction = precondition(residual)
    size = np.einsum("md,md->m", residual, direction)
    active = size > tolerances**2
    best, least = solution.copy(), size.copy()
    step_sizes: list[Floats] = []
    ratios: list[Floats] = []
    while active.any() and len(ratios) < max_steps:
        product = times(direction)
        curvature = np.einsum("md,md->m", direction, product)
        step = np.divide(size, curvature, out=np.zeros(len(size)), where=active & (curvature > 0))
        solution += step[:, None] * direction
        residual -= step[:, None] * product
        preconditioned = precondition(residual)
        previous, size = size, np.einsum("md,md->m", residual, preconditioned)
        active &= size > tolerances**2
        if acceptable is not None:
            improved = (size < least) & (size < acceptable**2)
            best[improved], least = solution[improved], np.minimum(size, least)
            turned = active & (least < acceptable**2) & (size > 1e3 * least)
            solution[turned], active = best[turned], active & ~turned
        ratio = np.divide(size, previous, out=np.zeros(len(size)), where=active)
        direction *= ratio[:, None]
        direction += preconditioned
        step_sizes.append(step)
        ratios.append(ratio)
    shape = len(ratios), len(right)
    return Iterations(
        solution, not active.any(), np.reshape(step_sizes, shape), np.reshape(ratios, shape)
    )
