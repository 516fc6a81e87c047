"""The ratio test of an active-set method (Lawson and Hanson 1974), for all groups at once."""

from __future__ import annotations

import numpy as np

from hierreg.arrays import Bools, Floats


def stop_at_first_zero(before: Floats, after: Floats, entering: Bools, leaving: Bools) -> None:
    """Shorten each group's step to where its first coefficient reaches zero.

    Only that coefficient then leaves the active set, and none of the group's enters. Changing
    several at once can cycle in a group with fewer rows than terms.

    Parameters
    ----------
    before, after : (q, G) arrays
        The coefficients at either end of the step, measured from the value that they may not
        pass. `after` is overwritten.
    entering, leaving : (q, G) bool arrays
        The changes to the active set that the whole step calls for. Both are overwritten.
    """
    groups = np.flatnonzero(leaving.any(axis=0))
    start, end, crossing = before[:, groups], after[:, groups], leaving[:, groups]
    distance = np.abs(start) + np.abs(end)
    reached = np.where(crossing, np.abs(start) / (distance + (distance == 0)), 1)
    first = reached.min(axis=0)
    after[:, groups] = start + first * (end - start)
    leaving[:, groups] = crossing & (reached == first)
    entering[:, groups] = False
