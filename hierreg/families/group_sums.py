"""Passes over the rows of a model with one factor, which return only sums by group.

The rows are sorted by group once, and each pass works through pieces that fit the cache. Given β
and δ, the sums of two sets of rows add up, so a pass can also be split over partitions.

Columns are the factor's q `Whitened` ones, Z, and then the k of β's coordinates, X: c in all.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from hierreg.arrays import Floats, Ints, allocate
from hierreg.families.family import Family
from hierreg.pls.kernels import CACHE_SIZE, pieces


@dataclass(frozen=True)
class Piece:
    """The m rows of g consecutive groups."""

    groups: slice
    rows: slice
    starts: Ints
    sizes: Ints

    def weighted_sums(self, columns: Floats) -> csr_array:
        """(c·g, m): the map from m rows' values to their groups' sums, times each of c columns."""
        c, m = columns.shape
        edges = np.append(m * np.arange(c)[:, None] + self.starts, c * m)
        return csr_array((columns.ravel(), np.tile(np.arange(m), c), edges), (len(edges) - 1, m))

    def spread(self, values: Floats) -> Floats:
        """(..., m): each row's own of (..., g) values."""
        return values.repeat(self.sizes, axis=-1)

    def sum(self, values: Floats, out: Floats | None = None) -> Floats:
        """(..., g): the sums of (..., m) values by group."""
        return np.asarray(np.add.reduceat(values, self.starts, axis=-1, out=out))


@dataclass(frozen=True)
class Sums:
    """What one pass gives. The last three are empty unless they were asked for.

    Attributes
    ----------
    loss : (G,) array
    score, information : (q, G) and (q, q, G) arrays
        Z'r and Z'WZ.
    beta_score, coupling : (k,) and (q, k, G) arrays
        X'r and Z'WX.
    third : (q, q, c, G) array
        The derivatives of Z'WZ in each column's coefficient.
    """

    loss: Floats
    score: Floats
    information: Floats
    beta_score: Floats
    coupling: Floats
    third: Floats


@dataclass(frozen=True)
class Grid:
    """The K quadrature nodes of each of g groups.

    Attributes
    ----------
    deviations : (q, K, g) array
    drift : (q, k, g) array
        How the nodes move with β's coordinates.
    logs : (K, g) array
        The logarithm of each node's share of its group's integral, before the rows' loss.
    """

    deviations: Floats
    drift: Floats
    logs: Floats


@dataclass(frozen=True)
class NodeSums:
    """The sums at a `Grid`, in which X includes Z times its drift.

    Attributes
    ----------
    loss, shares : (K, g) arrays
        The shares add up to the group's integral.
    varying, exog : (q, K, g) and (k, K, g) arrays
        Z'r and X'r.
    information : (k, k) array
        X'WX, with each row's weight averaged over its nodes by their shares.
    """

    loss: Floats
    shares: Floats
    varying: Floats
    exog: Floats
    information: Floats


class GroupSums(Protocol):
    """The passes that `SortedRows` makes over rows in memory, and documents."""

    k: int

    def eta(self, b: Floats, deviations: Floats) -> Floats:
        """The linear predictor."""

    def sums(self, family: Family, b: Floats, deviations: Floats, for_gradient: bool) -> Sums:
        """The pass for the modes and the gradient."""

    def curvatures(
        self, family: Family, b: Floats, deviations: Floats, covariance: Floats, adjoint: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The pass for the Hessian."""

    def grid_pieces(self, n_nodes: int) -> list[Piece]:
        """The pieces in which to take `node_sums`."""

    def node_sums(self, family: Family, piece: Piece, b: Floats, grid: Grid) -> NodeSums:
        """The pass for quadrature."""


class SortedRows:
    """Rows in the order of their groups, none of which is empty.

    Parameters
    ----------
    varying, exog : (q, n) and (k, n) arrays
    origin : (n,) array
        The linear predictor where β's coordinates and δ are zero.
    y : (n,) array
    weights : (n,) array or None
    sizes : (G,) array
    """

    def __init__(
        self,
        varying: Floats,
        exog: Floats,
        origin: Floats,
        y: Floats,
        weights: Floats | None,
        sizes: Ints,
    ) -> None:
        self.varying, self.exog, self.origin, self.y = varying, exog, origin, y
        self.weights, self.sizes = weights, sizes
        self.q, self.k, self.n_groups = len(varying), len(exog), len(sizes)
        #: Whether Z is one column of ones, by which nothing need be multiplied.
        self.intercepts_only = self.q == 1 and bool((varying == 1).all())
        self._pairs = [(a, b) for a in range(self.q) for b in range(a + 1)]

    def cut(self, n_rows: int) -> list[Piece]:
        """Pieces of about so many rows, or of one group if that has more."""
        edges = np.append(0, self.sizes.cumsum())
        firsts = np.unique(edges.searchsorted(np.arange(0, edges[-1], max(n_rows, 1)), "right") - 1)
        return [
            Piece(slice(a, b), slice(edges[a], edges[b]), edges[a:b] - edges[a], self.sizes[a:b])
            for a, b in zip(firsts.tolist(), [*firsts[1:].tolist(), self.n_groups], strict=True)
        ]

    @cached_property
    def _pieces(self) -> list[Piece]:
        return self.cut(CACHE_SIZE // (4 if self.q == 1 else 8))

    def random_part(self, piece: Piece, deviations: Floats) -> Floats:
        """(..., m): Zδ, for the piece's (q, ..., g) deviations."""
        if self.intercepts_only:
            return piece.spread(deviations[0])
        return np.asarray(
            np.einsum("q...m,qm->...m", piece.spread(deviations), self.varying[:, piece.rows])
        )

    def fixed_part(self, piece: Piece, b: Floats) -> Floats:
        """(m,): the linear predictor without Zδ."""
        fixed: Floats = b @ self.exog[:, piece.rows]
        fixed += self.origin[piece.rows]
        return fixed

    def terms(self, family: Family, piece: Piece, eta: Floats, order: int) -> list[Floats]:
        """`Family.terms` for a piece."""
        weights = None if self.weights is None else self.weights[piece.rows]
        return family.terms(eta, self.y[piece.rows], weights, order)

    def _each_piece(
        self, family: Family, b: Floats, deviations: Floats, order: int
    ) -> Iterator[tuple[Piece, list[Floats]]]:
        for piece in self._pieces:
            eta = self.fixed_part(piece, b)
            eta += self.random_part(piece, deviations[:, piece.groups])
            yield piece, self.terms(family, piece, eta, order)

    def eta(self, b: Floats, deviations: Floats) -> Floats:
        """(n,): the linear predictor."""
        eta = allocate(len(self.y))
        for piece in self._pieces:
            random = self.random_part(piece, deviations[:, piece.groups])
            np.add(self.fixed_part(piece, b), random, out=eta[piece.rows])
        return eta

    def times_varying(self, piece: Piece, values: Floats) -> Floats:
        """(q, ..., m): (..., m) values times each column of Z."""
        if self.intercepts_only:
            return values[None]
        return self.varying[(slice(None), *[None] * (values.ndim - 1), piece.rows)] * values

    def _add_products(
        self, piece: Piece, weight: Floats, own: Floats, mixed: Floats | None
    ) -> None:
        """Write the piece's Z'diag(weight)Z into `own`, and Z'diag(weight)X into `mixed`."""
        for a, weighted in enumerate(self.times_varying(piece, weight)):
            products = weighted[None]
            if not self.intercepts_only:
                products = weighted * self.varying[: a + 1, piece.rows]
            own[: a + 1, a, piece.groups] = piece.sum(products, own[a, : a + 1, piece.groups])
            if mixed is not None:
                piece.sum(weighted * self.exog[:, piece.rows], mixed[a, :, piece.groups])

    def sums(self, family: Family, b: Floats, deviations: Floats, for_gradient: bool) -> Sums:
        """One pass at (k,) coordinates of β and (q, G) deviations."""
        q, k, n_groups = self.q, self.k * for_gradient, self.n_groups
        loss, score, information = (np.empty((*[q] * rank, n_groups)) for rank in range(3))
        beta_score, coupling = np.zeros(k), np.empty((q, k, n_groups))
        third = np.empty((q, q, (q + k) * for_gradient, n_groups))
        for piece, terms in self._each_piece(family, b, deviations, 2 + for_gradient):
            piece.sum(terms[0], loss[piece.groups])
            piece.sum(self.times_varying(piece, terms[1]), score[:, piece.groups])
            self._add_products(piece, terms[2], information, coupling if for_gradient else None)
            if for_gradient:
                beta_score += self.exog[:, piece.rows] @ terms[1]
                self._add_third(piece, terms[3], third[..., piece.groups])
        # Only the entries with falling positions in Z were summed; the others repeat them.
        for index in np.ndindex(q, q, q * for_gradient):
            if (ordered := tuple(sorted(index, reverse=True))) != index:
                third[index] = third[ordered]
        for a, other in self._pairs:
            third[other, a, q:] = third[a, other, q:]
        return Sums(loss, score, information, beta_score, coupling, third)

    def _add_third(self, piece: Piece, weight: Floats, third: Floats) -> None:
        varying, once = self.varying[:, piece.rows], self.times_varying(piece, weight)
        for a, b in self._pairs:
            twice = once[a] if self.intercepts_only else once[a] * varying[b]
            thrice = twice[None] if self.intercepts_only else twice * varying[: b + 1]
            piece.sum(thrice, third[a, b, : b + 1])
            piece.sum(twice * self.exog[:, piece.rows], third[a, b, self.q :])

    def curvatures(
        self, family: Family, b: Floats, deviations: Floats, covariance: Floats, adjoint: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The pass for the Hessian: (q, q, G) Z'VZ, (q, k, G) Z'VX, and (k, k) X'(V + 2W/φ)X.

        V is diagonal, with w″z'Cz - w′z'a for the groups' (q, q, G) `covariance` C and (q, G)
        `adjoint` a.
        """
        q, k = self.q, self.k
        own, mixed = np.empty((q, q, self.n_groups)), np.empty((q, k, self.n_groups))
        of_beta = np.zeros((k, k))
        for piece, terms in self._each_piece(family, b, deviations, 4):
            curvature = self.random_part(piece, covariance[..., piece.groups])
            if not self.intercepts_only:
                curvature = np.einsum("qm,qm->m", curvature, self.varying[:, piece.rows])
            curvature = curvature.reshape(-1) * terms[4]
            curvature -= self.random_part(piece, adjoint[:, piece.groups]) * terms[3]
            self._add_products(piece, curvature, own, mixed)
            curvature += 2 / family.scale * terms[2]
            exog = self.exog[:, piece.rows]
            of_beta += (exog * curvature) @ exog.T
        return own, mixed, of_beta

    def grid_pieces(self, n_nodes: int) -> list[Piece]:
        """Pieces that fit the cache at so many nodes."""
        return self.cut(CACHE_SIZE // 2 // n_nodes)

    def node_sums(
        self, family: Family, piece: Piece, b: Floats, grid: Grid, has_loss: bool = False
    ) -> NodeSums:
        """The pass for quadrature. With `has_loss`, the grid's `logs` already include the loss."""
        fixed, exog = self.fixed_part(piece, b), self.random_part(piece, grid.drift)
        exog += self.exog[:, piece.rows]
        losses, shares = np.empty((2, *grid.logs.shape))
        by_column = piece.weighted_sums(np.vstack([self.varying[:, piece.rows], exog]))
        scores = np.empty((self.q + self.k, *shares.shape))
        weight = np.zeros(len(fixed))
        for some in pieces(len(shares), CACHE_SIZE // len(fixed)):
            eta = self.random_part(piece, grid.deviations[:, some])
            eta += fixed
            loss, score, weights = self.terms(family, piece, eta, 2)
            piece.sum(loss, losses[some])
            shares[some] = np.exp(
                grid.logs[some] - (0 if has_loss else losses[some] / family.scale)
            )
            scores[:, some] = (
                (by_column @ score.T).reshape(len(scores), -1, len(score)).swapaxes(1, 2)
            )
            weight += np.einsum("km,km->m", weights, piece.spread(shares[some]))
        information = (exog * (weight / piece.spread(shares.sum(axis=0)))) @ exog.T
        return NodeSums(losses, shares, scores[: self.q], scores[self.q :], information)
