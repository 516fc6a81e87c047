"""The products with V⁻¹ that derivatives and degrees of freedom need, for crossed factors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add, mul

import numpy as np
from scipy.linalg import blas

from hierreg.arrays import Floats
from hierreg.pls.dense_cholesky import DenseCholesky
from hierreg.pls.entries import Perturbation, entry_slices, kronecker_sum, pushes
from hierreg.pls.kernels import PIECE_SIZE, combine, pieces
from hierreg.pls.sparse_products import Matrix, cross_product, filled


class DenseProducts:
    """Z'V⁻¹Z and Z'V⁻¹C in the frames' directions, for m combinations C of base columns.

    Both follow from u, since root'Z'V⁻¹C = u(C) and root'Z'V⁻¹Z root = I - Cov(u | β)/σ².

    Attributes
    ----------
    loadings : list of (d, m, G) arrays
        Z'V⁻¹C for each factor.
    """

    def __init__(
        self, crossed: DenseCholesky, perturbations: list[Perturbation], targets: Floats
    ) -> None:
        self._crossed, self._perturbations = crossed, perturbations
        self._from_u = [
            (inverse @ perturbation.directions).T * ~prior.flat
            for inverse, perturbation, prior in zip(
                crossed.inverse_cov_factors, perturbations, crossed.priors, strict=True
            )
        ]
        self.loadings = [
            np.ascontiguousarray((from_u @ u).swapaxes(0, 1))
            for from_u, u in zip(self._from_u, crossed.solve(targets), strict=True)
        ]
        no_targets = np.zeros((crossed.chain.n_varying, 0))
        self._chain = crossed.chain.products(perturbations[: crossed.n_chain], no_targets)

    @cached_property
    def _responses(self) -> list[list[Matrix]]:
        """For each chain factor and direction, its (G, d) rows of Z'V⁻¹ times the dense block."""
        crossed, responses = self._crossed, []
        for k, level in enumerate(crossed.chain.levels):
            firsts = range(crossed.starts[k], crossed.starts[k + 1], level.n_groups)
            by_axis = [crossed.response[first : first + level.n_groups] for first in firsts]
            responses.append([reduce(add, map(mul, by_axis, line)) for line in self._from_u[k]])
        return responses

    def blocks(self, k: int) -> Floats:
        """(d, d, G): each group's own block of Z'V⁻¹Z, for factor k."""
        crossed = self._crossed
        if k < crossed.n_chain:
            responses, blocks = self._responses[k], self._chain.blocks(k).copy()
            for columns in pieces(len(crossed.factor), 256) if responses else ():
                # The root is triangular, and squaring last keeps the digits of large variances.
                root = np.ascontiguousarray(crossed.inverse_cholesky[: columns.stop, columns])
                for groups in pieces(blocks.shape[2], PIECE_SIZE // (256 * len(responses))):
                    parts = (rows[groups, : columns.stop] for rows in responses)
                    spread = np.array([filled(part) @ root for part in parts])
                    blocks[:, :, groups] -= np.einsum("agd,bgd->abg", spread, spread)
            return blocks
        places = crossed.dense_places(k)
        pairs = places[:, None], places
        blocks = -crossed.dense_covariance.lower[np.maximum(*pairs), np.minimum(*pairs)]
        blocks[np.diag_indices(len(places))] = crossed.dense_covariance.explained[places]
        return self._in_directions(k, k, blocks)

    def _in_directions(self, k: int, j: int, blocks: Floats) -> Floats:
        """Turn (q_k, q_j, n) blocks in u into (d_k, d_j, n) ones in the factors' frames."""
        return combine(self._from_u[k].T, self._from_u[j] @ blocks)

    def total(self, k: int) -> Floats:
        """(d, d): the sum of `blocks`, which for the chain is cheaper than the blocks are."""
        if k >= self._crossed.n_chain or self._crossed.stiff:
            return np.asarray(self.blocks(k).sum(axis=2))
        responses, total = self._responses[k], self._chain.total(k)
        lower, variances, _ = self._crossed.dense_covariance
        for a, left in enumerate(responses):
            for b, right in enumerate(responses[: a + 1]):
                product = cross_product(left, right)
                if a != b:
                    product = (product + product.T) / 2
                total[a, b] -= 2 * np.vdot(product, lower) + product.diagonal() @ variances
                total[b, a] = total[a, b]
        return total

    def gram(self, weights: Sequence[Floats]) -> Floats:
        """(m, m): S'Z'V⁻¹ZS, for m columns S given as (d, m, G) weights on each frame."""
        crossed = self._crossed
        n_chain, m = crossed.n_chain, weights[0].shape[1]
        pulled = np.zeros((len(crossed.factor), m))
        for responses, own in zip(self._responses, weights, strict=False):
            for rows, by_group in zip(responses, own, strict=True):
                pulled += rows.T @ by_group.T
        pairs = zip(self._from_u[n_chain:], weights[n_chain:], strict=True)
        dense = np.concatenate([x for f, own in pairs for x in combine(f, own.swapaxes(1, 2))])
        spread, other = (blas.dtrsm(1, crossed.factor, x, trans_a=True) for x in (pulled, dense))
        lower, _, explained = crossed.dense_covariance
        gram = dense.T @ (explained[:, None] * dense - 2 * (lower @ dense))
        gram -= spread.T @ (spread + 2 * other)
        return np.asarray(self._chain.gram(weights[:n_chain]) + (gram + gram.T) / 2)

    def curvature(self, loadings: Sequence[Floats]) -> Floats:
        """For all pairs of entries, -tr(V⁻¹ dV V⁻¹ dV') + 2 tr(C'V⁻¹ dV V⁻¹ dV' V⁻¹C).

        C is given by its (d, m, G) `loadings`.
        """
        curvature = -self._traces_with_dense()
        chain = self._traces_within_chain()
        curvature[: len(chain), : len(chain)] -= chain
        n = len(curvature)
        for targets in pieces(loadings[0].shape[1], min(32, self._piece_width()) // max(1, n)):
            gram = self.gram(
                pushes(self._perturbations, np.eye(n), [own[:, targets] for own in loadings])
            )
            m = targets.stop - targets.start
            curvature += 2 * gram.reshape(n, m, n, m).trace(axis1=1, axis2=3)
        return curvature

    def _piece_width(self) -> int:
        """How many of the dense block's columns to take at once, against all coefficients."""
        return int(np.clip(PIECE_SIZE // self._crossed.starts[-1], 8, 128))

    def _traces_with_dense(self) -> Floats:
        """tr(V⁻¹ dV V⁻¹ dV') where an entry is of the dense block, from the columns of Z'V⁻¹Z."""
        crossed, perturbations, slices = (
            self._crossed,
            self._perturbations,
            entry_slices(self._perturbations),
        )
        traces = np.zeros((slices[-1].stop,) * 2)
        lower, variances, explained = crossed.dense_covariance
        for j in range(crossed.n_chain, len(perturbations)):
            places = crossed.dense_places(j)
            for groups in pieces(places.shape[1], self._piece_width() // len(places)):
                own = places[:, groups].ravel()
                diagonal = own, np.arange(len(own))
                columns = -(lower[:, own] + lower[own].T)
                columns[diagonal] = -variances[own]
                parts = [crossed.response @ columns, columns]
                columns[diagonal] = explained[own]
                by_factor = np.split(np.concatenate(parts), crossed.starts[1:-1])
                for k, part in enumerate(by_factor[: j + 1]):
                    q, n_groups = len(crossed.cov_factors[k]), crossed.levels[k].n_groups
                    blocks = part.reshape(q, n_groups, len(places), -1).swapaxes(1, 2)
                    blocks = self._in_directions(k, j, blocks.reshape(q, len(places), -1))
                    traces[slices[k], slices[j]] += kronecker_sum(
                        perturbations[k], perturbations[j], blocks, blocks
                    )
            traces[slices[j], : slices[j].start] = traces[: slices[j].start, slices[j]].T
        return traces

    def _traces_within_chain(self) -> Floats:
        """tr(V⁻¹ dV V⁻¹ dV') for the chain's entries.

        There Z'V⁻¹Z is the chain's own less XX', with X the responses times the dense root D. The
        cross terms are those of targets, and the square of XX' gives products of the X'dΨX.
        """
        crossed, perturbations = self._crossed, self._perturbations[: self._crossed.n_chain]
        own = -self._chain.curvature(self._chain.loadings)
        traces = own.copy()
        for columns in pieces(len(crossed.factor), self._piece_width()) if own.size else ():
            # As D is triangular and X'dΨX symmetric, the rows below these columns are not needed.
            root = crossed.inverse_cholesky[: columns.stop, : columns.stop]
            piece, loadings, products = np.ascontiguousarray(root[:, columns]), [], []
            for perturbation, level, responses in zip(
                perturbations, crossed.levels, self._responses, strict=False
            ):
                parts = [filled(rows[:, : columns.stop]) for rows in responses]
                spread = np.array([part @ piece for part in parts])
                spread = spread.reshape(len(parts), level.n_groups, columns.stop - columns.start)
                loadings.append(spread.swapaxes(1, 2))
                products += [root.T @ (parts[a].T @ spread[b]) for a, b in perturbation.pairs]
            upper = np.array(products)
            upper[:, : columns.start] *= np.sqrt(2)
            traces += np.tensordot(upper, upper, axes=((1, 2), (1, 2)))
            traces -= self._chain.curvature(loadings) + own
        return traces
