"""Keep the active-set method from cycling between a parent and its children.

A parent's column of W is the sum of its children's: a fixed effect's is the sum of its deviations',
and an outer group's the sum of its inner groups'. Adding a number to the parent and subtracting it
from each child therefore changes no fitted value, and the L1 penalty is least when the number is
a weighted median. This rule only guides the search; the duality gap decides when it has converged.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats, Ints


@dataclass(frozen=True)
class DependentSets:
    """Disjoint sets of coefficients with linearly dependent columns: a parent and its children.

    Attributes
    ----------
    members : (n,) array
        The positions of the coefficients, one set after another.
    null_vector : (n,) array
        The direction that changes no fitted value: 1 for a child and -1 for its parent. An
        unpenalised parent may be left out.
    sizes : (n_sets,) array
    """

    members: Ints
    null_vector: Floats
    sizes: Ints

    @classmethod
    def gather(cls, terms: Sequence[tuple[Ints, Ints]], parent_of: Ints) -> DependentSets:
        """Make a set for each term and parent.

        Each of the `terms` gives the positions of its (G,) children and of its (P,) parents, or of
        no parents if they are left out. `parent_of` is (G,).
        """
        members, null_vector, sizes = [], [], []
        for children, parents in terms:
            codes = np.append(parent_of, np.arange(len(parents)))
            order = np.argsort(codes, kind="stable")
            members.append(np.append(children, parents)[order])
            null_vector.append(np.where(order < len(children), 1.0, -1.0))
            sizes.append(np.bincount(codes))
        return cls(np.concatenate(members), np.concatenate(null_vector), np.concatenate(sizes))


class MedianCentring:
    """Finds the sets whose active coefficients cannot be optimal, and centres them.

    The children's gradients add up to their parent's. By the Karush–Kuhn–Tucker conditions, the
    gradient of an active coefficient is λ/2 times its sign, and that of any other is at most λ/2
    in size. Some active sets cannot meet both requirements.

    Parameters
    ----------
    sets : DependentSets
    half_lambdas, norms : (t,) arrays
        Each coefficient's λ/2, and the length of its column.
    """

    def __init__(self, sets: DependentSets, half_lambdas: Floats, norms: Floats) -> None:
        self._sets, self._norms = sets, norms
        self._starts = np.cumsum(sets.sizes) - sets.sizes
        self._half_lambdas = half_lambdas.take(sets.members)
        self._totals = np.add.reduceat(self._half_lambdas, self._starts)
        self._signed_penalties = self._half_lambdas * sets.null_vector

    def centre(self, x: Floats, active_signs: Floats, unpenalised: Floats) -> None:
        """Centre each set that cannot be optimal at its weighted median, and soft-threshold it.

        `unpenalised` is each coefficient's least-squares value with the others held where they
        are. All three arrays are (t,), and are overwritten.
        """
        sets = self._sets
        active_gradients = self._signed_penalties * active_signs.take(sets.members)
        active_total = np.add.reduceat(np.abs(active_gradients), self._starts)
        inactive_range = self._totals * (1 + 1e-12) - active_total
        infeasible = np.abs(np.add.reduceat(active_gradients, self._starts)) > inactive_range
        if not infeasible.any():
            return
        chosen = np.flatnonzero(np.repeat(infeasible, sets.sizes))
        members, null_vector = sets.members[chosen], sets.null_vector[chosen]
        half_lambdas, values = self._half_lambdas[chosen], null_vector * unpenalised[members]
        medians = _weighted_medians(values, half_lambdas, sets.sizes[infeasible])
        unpenalised[members] -= null_vector * medians
        excess = np.abs(unpenalised[members]) - half_lambdas / self._norms[members] ** 2
        x[members] = np.sign(unpenalised[members]) * np.maximum(excess, 0)
        active_signs[members] = np.sign(x[members])


def _weighted_medians(values: Floats, weights: Floats, sizes: Ints) -> Floats:
    """(n,): for each value, the weighted median of its set. Sets are consecutive, of `sizes`."""
    set_of = np.repeat(np.arange(len(sizes)), sizes)
    order = np.argsort(values)
    order = order[np.argsort(set_of[order], kind="stable")]
    # Each set's shares add up to one, so set j's median is where the running sum passes j + ½.
    shares = weights / np.bincount(set_of, weights)[set_of]
    middles = np.searchsorted(np.cumsum(shares[order]), np.arange(len(sizes)) + 0.5)
    return np.asarray(values[order[middles]][set_of])
