"""Minimise a criterion that is not smooth, such as a lasso's cross-validation error, on a grid.

The grid has an axis for each penalty, on which index 0 is the strongest value. This is a coordinate
search (see Kolda, Lewis and Torczon 2003): it moves along one axis at a time, first in coarse
steps and then in steps that are halved. Because there are shallow local minima, the coarse steps
continue past a small rise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

COARSE_STEP = 4
# Coarse steps in one direction end after this many that are worse than the best.
_PATIENCE = 3
# In multiples of the resolution: a rise that counts as none, and one too large to be local.
_NO_RISE, _CLEAR_RISE = 0.01, 50
# Values with a relative difference below this are equal up to rounding.
_ROUNDING = 1e-9
# After a relative gain below this, the other axes are not searched again.
_SLIGHT_GAIN = 1e-3

Indices = tuple[int, ...]


def grid_search(
    criterion: Callable[[Indices], float],
    start: Indices,
    last_index: Callable[[int, float], int],
    resolution: float,
) -> tuple[Indices, dict[Indices, float]]:
    """Return the best indices, and the criterion at all that were tried.

    Parameters
    ----------
    criterion : callable
    start : tuple of int
        Multiples of `COARSE_STEP`.
    last_index : callable
        Given an axis and the best criterion so far, the last index that is worth trying.
    resolution : float
        The relative change in the criterion below which a gain is not worth seeking.
    """
    search = _Search(criterion, last_index, resolution, start, {start: criterion(start)})
    search.search_axes(COARSE_STEP)
    for axis in range(len(start)):
        search.visit(axis, 0)
    search.search_axes(COARSE_STEP // 2)
    search.search_axes(COARSE_STEP // 4)
    return search.best, search.tried


@dataclass
class _Search:
    criterion: Callable[[Indices], float]
    last_index: Callable[[int, float], int]
    resolution: float
    best: Indices
    tried: dict[Indices, float]

    def _rise(self, indices: Indices) -> float:
        """The relative excess of the criterion over the best so far."""
        return (self.tried[indices] - self.tried[self.best]) / (self.tried[self.best] or 1)

    def visit(self, axis: int, index: int) -> float:
        """Change one index of the best if that is better, and return the relative rise."""
        indices = (*self.best[:axis], index, *self.best[axis + 1 :])
        if indices not in self.tried:
            self.tried[indices] = self.criterion(indices)
        rise = self._rise(indices)
        # Of two equal values, prefer the stronger penalty.
        if rise < (_ROUNDING if index < self.best[axis] else -_ROUNDING):
            self.best = indices
        return rise

    def search_direction(self, axis: int, index: int, move: int) -> None:
        """Step along one axis in one direction, until the criterion has clearly risen."""
        is_coarse = abs(move) == COARSE_STEP
        patience = _PATIENCE if is_coarse else 1
        while patience and (index := index + move) >= 0:
            if move > 0 and index > self.last_index(axis, self.tried[self.best]):
                return
            if (rise := self.visit(axis, index)) > _CLEAR_RISE * self.resolution:
                return
            # The criterion is constant while other blocks can replace this one's coefficients.
            # Coarse steps must cross such a stretch, so it does not count against them.
            if self.best[axis] != index and (rise > _NO_RISE * self.resolution or not is_coarse):
                patience -= 1

    def search_axes(self, step: int) -> None:
        """Search each axis, the last first, and again whenever another has gained much."""
        axes = range(len(self.best))[::-1]
        waiting = list(axes)
        while waiting:
            axis, origin = waiting.pop(0), self.best
            self.search_direction(axis, origin[axis], step)
            if self._rise(origin) <= (_CLEAR_RISE * self.resolution if step == COARSE_STEP else 0):
                self.search_direction(axis, origin[axis], -step)
            if self._rise(origin) > max(self.resolution, _SLIGHT_GAIN):
                waiting += [other for other in axes if other not in (axis, *waiting)]
