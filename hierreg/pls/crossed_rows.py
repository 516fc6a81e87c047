"""The sparse design of crossed factors and its cross-products, which no prior changes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.pls.kernels import grouped_qr, invert_triangular
from hierreg.pls.nested import Level
from hierreg.pls.reduction import Reduced
from hierreg.pls.sparse_products import filled
from hierreg.pls.sparse_rows import sparse_rows


class CrossedRows:
    """The m reduced rows that are not zero, as a sparse design, and their cross-products.

    Z holds the whitened columns of all t random effects, by factor, then term, then group. Those of
    the chain of nested factors come first, and the last d make the crossed block.

    Parameters
    ----------
    reduced : Reduced
    order : sequence of int
        The factors in the order of elimination, which the other arguments follow.
    levels, whiteners
        As in `System`.
    n_chain : int
        The number of factors in the chain of nested ones.

    Attributes
    ----------
    starts : list of int
        Where each factor's columns start, and where the last ones end.
    split : int
        t - d, where the crossed block starts.
    values : (m, c) array
        The base columns C.
    design : sparse (m, t)
        Z.
    norms : (t,) array
        The lengths of its columns.
    base_products : (t, c) array
        Z'C.
    between, own : (t - d, d) and (d, d), both sparse or both dense
        The crossed block's columns of Z'Z: their rows for the chain, and for the block itself.
    innermost : (v, v, G) array
        The varying columns, reduced to the groups of the first factor.
    remainder : (c, c) array
        As in `Reduced`.
    redundant : dict
        What `redundancy.find_redundant` has found, by the flat directions of the priors.
    """

    def __init__(
        self,
        reduced: Reduced,
        order: Sequence[int],
        levels: Sequence[Level],
        whiteners: Sequence[Floats],
        n_chain: int,
    ) -> None:
        self.levels, self.whiteners, self.n_chain = levels, whiteners, n_chain
        self.redundant: dict[bytes, Floats] = {}
        sizes = (level.n_groups * level.columns.shape[1] for level in levels)
        self.starts = list(accumulate(sizes, initial=0))
        self.split, self.remainder = self.starts[n_chain], reduced.remainder
        v, linked = reduced.base.n_varying, reduced.linked
        if linked is None:
            # A cell with fewer than v data rows has only rounding error in its last reduced rows.
            floor = 1e-15 * reduced.norms / np.sqrt(reduced.nobs)
            cell, row = np.nonzero((np.abs(reduced.cells) > floor[:, None, None]).any(axis=0).T)
            self.values = np.ascontiguousarray(reduced.cells[:, row, cell].T)
            varying, codes = self.values[:, :v], [reduced.codes[k].take(cell) for k in order]
        else:
            self.values, self.remainder = linked.mixing @ linked.values.T, 0 * reduced.remainder
            varying, codes = linked.values[:v].T, [linked.codes[k] for k in order]
        self.innermost = grouped_qr(
            self.values[:, :v].T.copy()[:, None], [0.0] * v, codes[0], levels[0].n_groups
        )

        entries: list[Floats] = []
        places: list[Ints] = []
        for k, (level, whitener) in enumerate(zip(levels, whiteners, strict=True)):
            entries.extend((level.columns @ invert_triangular(whitener)).T @ varying.T)
            firsts = range(self.starts[k], self.starts[k + 1], level.n_groups)
            places += [codes[k] + first for first in firsts]
        z = sparse_rows(places, entries, (len(varying), self.starts[-1]))
        self.design = z = z if linked is None else linked.mixing @ z
        self.norms = np.sqrt(np.bincount(z.indices, z.data**2, z.shape[1]))
        self.base_products = self.design.T @ self.values
        products = filled(z.T.tocsr() @ z[:, self.split :])
        self.between, self.own = products[: self.split], products[self.split :]
