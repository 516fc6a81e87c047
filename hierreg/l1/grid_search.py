"""Minimise a rough criterion, such as a lasso's cross-validation error, over a few penalties.

Each penalty stands on a rung of its own ladder, with rung 0 the strongest. Each in turn is moved in
long strides, and then in steps that are halved. The criterion has kinks and local minima, so the
strides go on past a rise, unless it is too large to be one of those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

STRIDE = 4
# Strides in one direction end after this many that are worse than the best.
_PATIENCE = 3
# In multiples of the resolution, a change that is as good as none, and one past all roughness.
_FLAT, _CLEAR = 0.01, 50
# Values this close, as a share, differ by rounding.
_TIE = 1e-9
# A move that gains less than this share leaves the other ladders' best rungs about where they were.
_SLIGHT_GAIN = 1e-3

Rungs = tuple[int, ...]


def climb(
    criterion: Callable[[Rungs], float],
    start: Rungs,
    lowest: Callable[[int, float], int],
    resolution: float,
) -> tuple[Rungs, dict[Rungs, float]]:
    """Return the best rungs, and the criterion at all that were tried. `start` is whole strides.

    `lowest` gives the last rung worth trying on a ladder, given the best criterion so far.
    `resolution` is the share of the criterion below which a gain is not worth seeking.
    """
    search = _Search(criterion, lowest, resolution, start, {start: criterion(start)})
    search.settle(STRIDE)
    for ladder in range(len(start)):
        search.visit(ladder, 0)
    search.settle(STRIDE // 2)
    search.settle(STRIDE // 4)
    return search.best, search.tried


@dataclass
class _Search:
    criterion: Callable[[Rungs], float]
    lowest: Callable[[int, float], int]
    resolution: float
    best: Rungs
    tried: dict[Rungs, float]

    def _rise(self, rungs: Rungs) -> float:
        """How far the criterion is above the best, as a share."""
        return (self.tried[rungs] - self.tried[self.best]) / (self.tried[self.best] or 1)

    def visit(self, ladder: int, rung: int) -> float:
        """Move to a rung if it is better, and return its rise over the best before."""
        rungs = (*self.best[:ladder], rung, *self.best[ladder + 1 :])
        if rungs not in self.tried:
            self.tried[rungs] = self.criterion(rungs)
        rise = self._rise(rungs)
        # A tie goes to the stronger penalty.
        if rise < (_TIE if rung < self.best[ladder] else -_TIE):
            self.best = rungs
        return rise

    def walk(self, ladder: int, rung: int, move: int) -> None:
        """Go on from a rung in one direction, for as long as that is promising."""
        striding = abs(move) == STRIDE
        patience = _PATIENCE if striding else 1
        while patience and (rung := rung + move) >= 0:
            if move > 0 and rung > self.lowest(ladder, self.tried[self.best]):
                return
            if (rise := self.visit(ladder, rung)) > _CLEAR * self.resolution:
                return
            # A ladder is flat while other blocks stand in for its own; strides must cross that.
            if self.best[ladder] != rung and (rise > _FLAT * self.resolution or not striding):
                patience -= 1

    def settle(self, step: int) -> None:
        """Walk each ladder, the last first, and again after another has moved far."""
        ladders = range(len(self.best))[::-1]
        waiting = list(ladders)
        while waiting:
            ladder, origin = waiting.pop(0), self.best
            self.walk(ladder, origin[ladder], step)
            if self._rise(origin) <= (_CLEAR * self.resolution if step == STRIDE else 0):
                self.walk(ladder, origin[ladder], -step)
            if self._rise(origin) > max(self.resolution, _SLIGHT_GAIN):
                waiting += [other for other in ladders if other not in (ladder, *waiting)]
