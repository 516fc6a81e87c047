"""Guess the signs of a lasso's optimum after a Newton step has proved some of them wrong.

Changing every wrong sign at once cycles where the columns in use are dependent: in a group with few
rows, and in a family, where a parent's column is the sum of its children's. The rules here steer
the search only. Whether it has arrived is for the duality gap to say.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Families:
    """Disjoint sets of coefficients, each of which can shift without changing a fitted value.

    Attributes
    ----------
    members : (n,) array
        Positions of coefficients, family after family.
    sides : (n,) array
        1 for a child and -1 for its parent. An unpenalised parent may be left out.
    sizes : (families,) array
    """

    members: Ints
    sides: Floats
    sizes: Ints

    @classmethod
    def gather(cls, terms: Sequence[tuple[Ints, Ints]], parent_of: Ints) -> Families:
        """Join each term's (G,) children and its (P,) or no parents, given each group's parent."""
        members, sides, sizes = [], [], []
        for children, parents in terms:
            codes = np.append(parent_of, np.arange(len(parents)))
            order = np.argsort(codes, kind="stable")
            members.append(np.append(children, parents)[order])
            sides.append(np.where(order < len(children), 1.0, -1.0))
            sizes.append(np.bincount(codes))
        return cls(np.concatenate(members), np.concatenate(sides), np.concatenate(sizes))


class Balance:
    """Some `families`, with the (t,) `bounds` on the gradient and `norms` of the columns.

    The children's gradients add up to their parent's. At the optimum each is its sign times its
    bound, or at zero anything within the bound, and not all signs allow that.
    """

    def __init__(self, families: Families, bounds: Floats, norms: Floats) -> None:
        self._families, self._norms = families, norms
        self._starts = np.cumsum(families.sizes) - families.sizes
        self._bounds = bounds.take(families.members)
        self._totals = np.add.reduceat(self._bounds, self._starts)
        self._pulls = self._bounds * families.sides

    def restore(self, x: Floats, signs: Floats, alone: Floats) -> None:
        """Shift each family whose signs cannot be right to its median, which has the least penalty.

        `alone` is where each coefficient would go if it had no penalty and the others stood still.
        All three are (t,), and are overwritten.
        """
        families = self._families
        pulls = self._pulls * signs.take(families.members)
        room = self._totals * (1 + 1e-12) - np.add.reduceat(np.abs(pulls), self._starts)
        wrong = np.abs(np.add.reduceat(pulls, self._starts)) > room
        if not wrong.any():
            return
        chosen = np.flatnonzero(np.repeat(wrong, families.sizes))
        members, sides, bounds = (
            families.members[chosen],
            families.sides[chosen],
            self._bounds[chosen],
        )
        alone[members] -= sides * _medians(sides * alone[members], bounds, families.sizes[wrong])
        excess = np.abs(alone[members]) - bounds / self._norms[members] ** 2
        x[members] = np.sign(alone[members]) * np.maximum(excess, 0)
        signs[members] = np.sign(x[members])


def _medians(values: Floats, weights: Floats, sizes: Ints) -> Floats:
    """(n,): for each of the (n,) values, the weighted median of its run; runs have the `sizes`."""
    run = np.repeat(np.arange(len(sizes)), sizes)
    order = np.argsort(values)
    order = order[np.argsort(run[order], kind="stable")]
    # Each run's shares add up to one, so its median is where the running sum passes a half.
    shares = weights / np.bincount(run, weights)[run]
    middles = np.searchsorted(np.cumsum(shares[order]), np.arange(len(sizes)) + 0.5)
    return np.asarray(values[order[middles]][run])


def stop_at_first_zero(before: Floats, after: Floats, entering: Bools, leaving: Bools) -> None:
    """End each group's step where a term first reaches zero, and let only that one change.

    All four are (q, G), and all but `before` are overwritten.
    """
    groups = np.flatnonzero(leaving.any(axis=0))
    start, end, crossing = before[:, groups], after[:, groups], leaving[:, groups]
    distance = np.abs(start) + np.abs(end)
    reached = np.where(crossing, np.abs(start) / (distance + (distance == 0)), 1)
    first = reached.min(axis=0)
    after[:, groups] = start + first * (end - start)
    leaving[:, groups] = crossing & (reached == first)
    entering[:, groups] = False
