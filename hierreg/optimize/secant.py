"""What Newton's method learns from its own steps when it minimises a prediction error."""

from __future__ import annotations

import numpy as np

from hierreg.arrays import Floats
from hierreg.optimize.local_coordinates import LocalCoordinates

# Over a longer step the Hessian changes too much for the change of the gradient to measure it.
_SHORT = 0.5
# The cosine of the angle by which a principal axis may turn, and still be taken for the same.
_SAME_AXIS = 0.95
# Above this reliability, an error is about linear in the penalty.
_LEVELLED = 0.9


class Secant:
    """A correction to an approximate Hessian, from how the gradient changed along earlier steps.

    This is a structured BFGS update; see Dennis, Martínez and Tapia (1989).
    """

    def __init__(self) -> None:
        self._last: tuple[LocalCoordinates, Floats, Floats, Floats] | None = None

    def corrected(
        self, here: LocalCoordinates, gradient: Floats, approximation: Floats, step: Floats
    ) -> Floats:
        """The Hessian at a point, which `step` reached from the one that was last asked about."""
        correction = np.zeros(approximation.shape)
        if self._last and np.abs(step).max() < _SHORT:
            there, old_gradient, old_approximation, old_correction = self._last
            if (signs := _signs(there, here)) is not None:
                flips, step = np.outer(signs, signs), signs * step
                correction = flips * old_correction
                along_step = (approximation + flips * old_approximation) / 2 + correction
                expected, change = along_step @ step, gradient - signs * old_gradient
                if min(expected @ step, change @ step) > 0:
                    correction += np.outer(change, change) / (change @ step)
                    correction -= np.outer(expected, expected) / (expected @ step)
                if np.linalg.eigvalsh(approximation + correction)[0] <= 0:
                    correction = np.zeros(approximation.shape)
        self._last = here, gradient, approximation, correction
        return approximation + correction


def _signs(old: LocalCoordinates, new: LocalCoordinates) -> Floats | None:
    """(n_parameters,): ±1, from one point's parameters to the next one's; None if axes turned."""
    cosines = np.concatenate(
        [
            (a * b).sum(axis=0) / np.sqrt(np.square(a).sum(axis=0) * np.square(b).sum(axis=0))
            for a, b in zip(old.axes, new.axes, strict=True)
        ]
    )
    if np.abs(cosines).min() < _SAME_AXIS:
        return None
    return np.asarray(np.sign(cosines[new.rows] * cosines[new.columns]))


def lengthened(here: LocalCoordinates, step: Floats) -> Floats:
    """A Newton step, with its moves towards large variances taken as linear in the penalties.

    Where an error levels off it is linear in λ. Newton's method in log λ then advances by half a
    unit at most, however far away the minimum is.
    """
    levelled = here.on_diagonal & (here.lengths[here.columns] ** 2 > _LEVELLED)
    in_penalties = -np.log(np.maximum(1 - 2 * step, 0.1)) / 2
    return np.where(levelled & (step > 0), np.maximum(step, in_penalties), step)
