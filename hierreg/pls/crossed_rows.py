"""What the elimination of crossed factors needs of the rows, whatever the priors."""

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
    """The m rows of the cells that are not zero, and their cross-products.

    Z holds the whitened columns of all t deviations, by factor, then term, then group. Those of the
    chain come first, and the last d make the dense block.

    Parameters
    ----------
    reduced : Reduced
    order : sequence of int
        The factors in the order of elimination, which the other arguments follow.
    levels, whiteners
    n_chain : int

    Attributes
    ----------
    starts : list of int
        Where each factor's columns start, and where the last ones end.
    split : int
        t - d.
    values : (m, c) array
        The base columns C.
    design : sparse (m, t)
        Z.
    norms : (t,) array
        The lengths of its columns.
    pull : (t, c) array
        Z'C.
    between, own : (t - d, d) and (d, d), both sparse or both dense
        The dense block's columns of Z'Z.
    innermost : (v, v, G) array
        The varying columns, reduced to the groups of the first factor.
    remainder : (c, c) array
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
        sizes = (level.n_groups * level.columns.shape[1] for level in levels)
        self.starts = list(accumulate(sizes, initial=0))
        self.split, self.remainder = self.starts[n_chain], reduced.remainder
        # In cells of few rows, the further ones are rounding error.
        floor = 1e-15 * reduced.norms / np.sqrt(reduced.nobs)
        cell, row = np.nonzero((np.abs(reduced.cells) > floor[:, None, None]).any(axis=0).T)
        self.values = np.ascontiguousarray(reduced.cells[:, row, cell].T)
        varying = self.values[:, : reduced.base.n_varying]
        codes = [reduced.codes[k].take(cell) for k in order]
        no_prior = [0.0] * varying.shape[1]
        self.innermost = grouped_qr(
            varying.T.copy()[:, None], no_prior, codes[0], levels[0].n_groups
        )

        entries: list[Floats] = []
        places: list[Ints] = []
        for k, (level, whitener) in enumerate(zip(levels, whiteners, strict=True)):
            entries.extend((level.columns @ invert_triangular(whitener)).T @ varying.T)
            firsts = range(self.starts[k], self.starts[k + 1], level.n_groups)
            places += [codes[k] + first for first in firsts]
        self.design = z = sparse_rows(places, entries, (len(varying), self.starts[-1]))
        self.norms = np.sqrt(np.bincount(z.indices, z.data**2, z.shape[1]))
        self.pull = self.design.T @ self.values
        products = filled((z[:, self.split :].T.tocsr() @ z).T.tocsr())
        self.between, self.own = products[: self.split], products[self.split :]
