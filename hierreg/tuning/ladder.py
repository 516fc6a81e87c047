"""Minimise a rough criterion, such as a lasso's cross-validation error, over a few penalties.

Each penalty stands on a rung of its own ladder, with rung 0 the strongest. The criterion has kinks
and local minima, so each ladder is scanned from its top in long strides. All are then walked
from where they stand, in steps that are halved.
"""

from __future__ import annotations

import math
from collections.abc import Callable

STRIDE = 4
# A scan ends after this many strides that are worse than an improvement before them.
_PATIENCE = 3

Rungs = tuple[int, ...]


def climb(
    criterion: Callable[[Rungs], float],
    lowest: Callable[[int, float], int],
    n_ladders: int,
    resolution: float,
) -> tuple[Rungs, dict[Rungs, float]]:
    """Return the best rungs, and the criterion at all that were tried.

    `lowest` gives the last rung worth trying on a ladder, given the best criterion so far. The
    ladders are gone over again while that lowers the criterion by more than the share `resolution`.
    """
    best: Rungs = (0,) * n_ladders
    tried = {best: criterion(best)}

    def improves(ladder: int, rung: int) -> bool:
        nonlocal best
        rungs = (*best[:ladder], rung, *best[ladder + 1 :])
        if rungs not in tried:
            tried[rungs] = criterion(rungs)
        # A tie, up to rounding, stays with what was found first: the stronger penalty.
        better = tried[rungs] < tried[best] * (1 - 1e-9)
        best = rungs if better else best
        return better

    def scan(ladder: int) -> None:
        rung = 0
        while rung <= lowest(ladder, tried[best]):
            improves(ladder, rung)
            if best[ladder] and rung >= best[ladder] + _PATIENCE * STRIDE:
                break
            rung += STRIDE

    def walk(ladder: int, step: int) -> None:
        for move in (-step, step):
            while 0 <= (rung := best[ladder] + move) <= lowest(ladder, tried[best]):
                if not improves(ladder, rung):
                    break

    for step in (STRIDE, STRIDE // 2, STRIDE // 4):
        error = math.inf
        while tried[best] < error * (1 - resolution):
            error = tried[best]
            for ladder in range(n_ladders):
                # The top of a ladder is flat, so that a walk would not leave it.
                if step == STRIDE and best[ladder] <= STRIDE:
                    scan(ladder)
                elif step < STRIDE or not improves(ladder, 0):
                    walk(ladder, step)
    return best, tried
