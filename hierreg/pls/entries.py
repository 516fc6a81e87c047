"""Sums over groups, from which the derivatives by the entries of Ψ are built.

A `Perturbation` names d directions B along which a factor's prior covariance changes, as Ψ + BEB'.
Derivatives are taken by the *entries* of E: all d² of them if the terms are correlated, and
otherwise the d on the diagonal. Reshaping the directions to (d / width, width), with a width of d
or 1, lets one formula serve both cases.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from hierreg.arrays import Floats


class Perturbation:
    """(q, d) directions in the user's units, and whether their covariances are wanted too.

    Attributes
    ----------
    width : int
        The size of the diagonal blocks whose entries are wanted.
    n_entries : int
    """

    def __init__(self, directions: Floats, correlated: bool) -> None:
        self.directions, self.correlated = directions, correlated
        self.width: int = directions.shape[1] if correlated else 1
        self.n_entries: int = directions.shape[1] * self.width

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Each entry's two directions."""
        d = self.directions.shape[1]
        return [(a, b) for a in range(d) for b in range(d) if self.correlated or a == b]

    def split(self, array: Floats) -> Floats:
        """Reshape (d, ...) to (d / width, width, ...)."""
        return array.reshape(len(array) // self.width, self.width, *array.shape[1:])

    def entries(self, matrix: Floats) -> Floats:
        """Pick the (n_entries,) entries of a (d, d) matrix."""
        return matrix.ravel() if self.correlated else matrix.diagonal()

    def matrix(self, entries: Floats) -> Floats:
        """Undo `entries` for (..., n_entries) values, giving (..., d, d)."""
        d = self.directions.shape[1]
        if self.correlated:
            return entries.reshape(*entries.shape[:-1], d, d)
        return entries[..., None] * np.eye(d)

    def outer(self, left: Floats, right: Floats) -> Floats:
        """For each entry (a, b), form left[a] ⊗ right[b] in each group.

        (d, x, G) and (d, y, G) give (n_entries, x·y, G).
        """
        products = self.split(left)[:, :, None, :, None] * self.split(right)[:, None, :, None]
        return products.reshape(self.n_entries, left.shape[1] * right.shape[1], left.shape[2])

    def outer_sum(self, loadings: Floats) -> Floats:
        """Sum `outer` of (d, m, G) loadings with themselves over groups: (n_entries, m, m)."""
        d, m, n_groups = loadings.shape
        blocks = loadings.reshape(d // self.width, self.width * m, n_groups)
        sums = (blocks @ blocks.swapaxes(1, 2)).reshape(len(blocks), self.width, m, self.width, m)
        return sums.swapaxes(2, 3).reshape(self.n_entries, m, m)

    def paired_sum(self, left: Floats, right: Floats) -> Floats:
        """Sum left[a, j]·right[b, j] over groups, for two (d, m, G) arrays: (n_entries, m)."""
        sums: Floats = np.einsum("rajg,rbjg->rabj", self.split(left), self.split(right))
        return sums.reshape(self.n_entries, right.shape[1])


def kronecker_sum(rows: Perturbation, columns: Perturbation, left: Floats, right: Floats) -> Floats:
    """For entries (a, b) of `rows` and (c, d) of `columns`, sum left[a, c]·right[b, d] over groups.

    Two (d_rows, d_columns, G) arrays give (rows.n_entries, columns.n_entries).
    """
    width, other = rows.width, columns.width
    n_blocks, n_other = left.shape[0] // width, left.shape[1] // other

    def by_block(array: Floats) -> Floats:
        blocks = array.reshape(n_blocks, width, n_other, other, array.shape[2]).swapaxes(1, 2)
        return blocks.reshape(n_blocks, n_other, width * other, array.shape[2])

    sums = by_block(left) @ by_block(right).swapaxes(2, 3)
    sums = sums.reshape(n_blocks, n_other, width, other, width, other)
    return sums.transpose(0, 2, 4, 1, 3, 5).reshape(rows.n_entries, columns.n_entries)


def entry_slices(perturbations: Sequence[Perturbation]) -> list[slice]:
    """Where each perturbation's entries lie, when those of all are put in one vector."""
    ends = accumulate((perturbation.n_entries for perturbation in perturbations), initial=0)
    return [slice(*bounds) for bounds in pairwise(ends)]


def changes_times(
    perturbations: Sequence[Perturbation], changes: Floats, loadings: Sequence[Floats]
) -> list[Floats]:
    """Multiply each factor's (d, m, G) loadings by s changes of Ψ, giving (d, s·m, G).

    `changes` is (s, n_entries), with the entries of all factors in each row.
    """
    products: list[Floats] = []
    for perturbation, place, own in zip(
        perturbations, entry_slices(perturbations), loadings, strict=True
    ):
        d, m, n_groups = own.shape
        matrices = (
            perturbation.matrix(changes[:, place]).swapaxes(0, 1).reshape(d * len(changes), d)
        )
        product = matrices @ own.reshape(d, m * n_groups)
        products.append(product.reshape(d, len(changes) * m, n_groups))
    return products
