"""Minimise a rough criterion, such as a lasso's cross-validation error, over a few penalties.

Each penalty stands on a rung of its own ladder, with rung 0 the strongest. The criterion has kinks
and local minima, so each ladder is scanned in long strides before the steps are halved.
"""

from __future__ import annotations

from collections.abc import Callable

STRIDE = 4
# A scan ends after this many strides that are worse than an improvement before them.
_PATIENCE = 3
_MAX_ROUNDS = 3

Rungs = tuple[int, ...]


def climb(
    criterion: Callable[[Rungs], float], lowest: Callable[[int, float], int], n_ladders: int
) -> tuple[Rungs, dict[Rungs, float]]:
    """Return the best rungs, and the criterion at all that were tried.

    `lowest` gives the last rung worth trying on a ladder, given the best criterion so far.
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

    for _ in range(_MAX_ROUNDS):
        before = best
        for ladder in range(n_ladders):
            rung = 0
            while rung <= lowest(ladder, tried[best]):
                improves(ladder, rung)
                if best[ladder] and rung >= best[ladder] + _PATIENCE * STRIDE:
                    break
                rung += STRIDE
        if best == before:
            break
    for step in (STRIDE // 2, STRIDE // 4):
        moves = [(ladder, move) for ladder in range(n_ladders) for move in (-step, step)]
        while any(
            0 <= best[ladder] + move <= lowest(ladder, tried[best])
            and improves(ladder, best[ladder] + move)
            for ladder, move in moves
        ):
            pass
    return best, tried
