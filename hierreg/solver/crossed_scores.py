"""The products with V⁻¹ that derivatives and degrees of freedom need, for crossed factors."""

from __future__ import annotations

from functools import reduce
from operator import add, mul
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from hierreg.arrays import Floats
from hierreg.solver.entries import Frame
from hierreg.solver.kernels import pieces
from hierreg.solver.sparse_products import PIECE_SIZE, cross_product, filled

if TYPE_CHECKING:
    from hierreg.solver.crossed import Crossed


class CrossedScores:
    """Z'V⁻¹Z and Z'V⁻¹C in the frames' directions, for m combinations C of base columns.

    Both follow from u, since root'Z'V⁻¹C = u(C) and root'Z'V⁻¹Z root = I - Cov(u | β)/σ².

    Attributes
    ----------
    loadings : list of (d, m, G) arrays
        Z'V⁻¹C for each factor.
    """

    def __init__(self, crossed: Crossed, frames: list[Frame], targets: Floats) -> None:
        self._crossed, self._frames = crossed, frames
        self._from_u = [
            (inverse @ frame.directions).T * ~prior.flat
            for inverse, frame, prior in zip(
                crossed.inverse_roots, frames, crossed.priors, strict=True
            )
        ]
        self.loadings = [
            np.ascontiguousarray((from_u @ u).swapaxes(0, 1))
            for from_u, u in zip(self._from_u, crossed.solve(targets), strict=True)
        ]
        no_targets = np.zeros((crossed.chain.n_varying, 0))
        self._chain = crossed.chain.scores(frames[: crossed.n_chain], no_targets)

    def _responses(self, k: int) -> list[sparse.csr_array]:
        """For each direction of chain factor k, its (G, d) rows of Z'V⁻¹ times the dense block."""
        crossed = self._crossed
        n_groups = crossed.levels[k].n_groups
        firsts = range(crossed.starts[k], crossed.starts[k + 1], n_groups)
        by_axis = [crossed.response[first : first + n_groups] for first in firsts]
        return [reduce(add, map(mul, by_axis, line)) for line in self._from_u[k]]

    def blocks(self, k: int) -> Floats:
        """(d, d, G): each group's own block of Z'V⁻¹Z, for factor k."""
        crossed = self._crossed
        if k < crossed.n_chain:
            responses, blocks = self._responses(k), self._chain.blocks(k).copy()
            for columns in pieces(len(crossed.factor), 256) if responses else ():
                # The root is triangular, and squaring last keeps the digits of large variances.
                root = np.ascontiguousarray(crossed.dense_root[: columns.stop, columns])
                for groups in pieces(blocks.shape[2], PIECE_SIZE // (256 * len(responses))):
                    parts = (rows[groups, : columns.stop] for rows in responses)
                    spread = np.array([filled(part) @ root for part in parts])
                    blocks[:, :, groups] -= np.einsum("agd,bgd->abg", spread, spread)
            return blocks
        blocks = crossed.explained(k)
        return np.asarray(
            np.einsum("ax,by,xyg->abg", self._from_u[k], self._from_u[k], blocks, optimize=True)
        )

    def total(self, k: int) -> Floats:
        """(d, d): the sum of `blocks`, which for the chain is cheaper than the blocks are."""
        if k >= self._crossed.n_chain or self._crossed.stiff:
            return np.asarray(self.blocks(k).sum(axis=2))
        responses, total = self._responses(k), self._chain.total(k)
        lower = self._crossed.dense_covariance
        for a, left in enumerate(responses):
            for b, right in enumerate(responses[: a + 1]):
                product = cross_product(left, right)
                if a != b:
                    product = (product + product.T) / 2
                total[a, b] -= 2 * np.vdot(product, lower) - product.diagonal() @ lower.diagonal()
                total[b, a] = total[a, b]
        return total

    def curvature(self, n_targets: int) -> Floats:
        """For all pairs of entries, e'V⁻¹ dV V⁻¹ dV' V⁻¹e, with e the first target alone."""
        crossed, columns = self._crossed, []
        for k, (frame, level) in enumerate(zip(self._frames, crossed.levels, strict=True)):
            varying = crossed.rows.values[:, : len(level.columns)]
            design = (varying @ (level.columns @ frame.directions)).T[:, None]
            scores = self.loadings[k][:, :1].take(crossed.rows.codes[k], axis=2)
            columns.append(frame.outer(design, scores)[:, 0])
        u, residuals = crossed.whiten(np.concatenate(columns).T.copy())
        return np.asarray(residuals.T @ residuals + (u.T * crossed.penalised) @ u)
