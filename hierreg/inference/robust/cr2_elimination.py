"""Each cluster's a'(S + z)⁻¹a for complex z, in the notation of `cluster_products`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.inference.robust.stacks import Stack, run_products, run_starts, run_sums, solve
from hierreg.pls.kernels import combine
from hierreg.pls.solution import Solution
from hierreg.pls.sparse_rows import sparse_rows


def varying_columns(solution: Solution, k: int, blocks: Floats) -> Floats:
    """(q, r, n): factor k's columns in terms of u, from (c, r, n) base columns."""
    v = solution.system.reduced.base.n_varying
    return combine(solution.system.columns[k][:v] @ solution.cov_factors[k], blocks[:v])


@dataclass(frozen=True)
class ClusterLevel:
    """One of a chain of nested factors, with its G groups sorted by their parents.

    Attributes
    ----------
    gram : (·, q, G) array
        S between each group's u and its own, then its ancestors'.
    fitted : (1 + k, q, G) array
        a.
    penalised : (q, q, 1) array
        The diagonal matrix that z multiplies.
    starts : array
        The first group of each parent; for the outermost factor, of each cluster.
    """

    gram: Floats
    fitted: Floats
    penalised: Floats
    starts: Ints

    @cached_property
    def columns(self) -> tuple[Floats, Floats]:
        """`gram` and `fitted` joined, and the same without the group's own u and without e."""
        q, gram, fitted = len(self.penalised), self.gram, self.fitted
        return np.concatenate([gram, fitted]), np.concatenate([gram[q:], fitted[1:]])


@dataclass(frozen=True)
class NestedClusters:
    """Nested factors, innermost first, which are eliminated group by group."""

    levels: list[ClusterLevel]

    @classmethod
    def from_cells(
        cls, solution: Solution, fitted: Mapping[int, Floats], cells: Ints, clusters: Ints
    ) -> NestedClusters:
        """Take the (n,) `cells` of some (n,) `clusters`, sorted by those and then by group."""
        reduced = solution.system.reduced
        blocks = reduced.cells[: reduced.base.n_varying].take(cells, axis=2)
        columns = np.concatenate([varying_columns(solution, k, blocks) for k in fitted])
        codes = [reduced.codes[k][cells] for k in fitted]
        firsts, levels = [*map(run_starts, [*codes, clusters])], []
        for k, groups, own, of_parents in zip(fitted, codes, firsts, firsts[1:], strict=False):
            penalised = np.diag(1.0 - solution.priors[k].flat)[:, :, None]
            gram = run_products(columns, columns[: len(penalised)], own)
            starts = np.searchsorted(own, of_parents)
            levels.append(
                ClusterLevel(gram, fitted[k].take(groups[own], axis=2), penalised, starts)
            )
            columns = columns[len(penalised) :]
        return cls(levels)

    @classmethod
    def empty(cls, n_targets: int, n_clusters: int) -> NestedClusters:
        """No deviations at all."""
        nothing = np.zeros((n_targets, 0, n_clusters))
        return cls([ClusterLevel(nothing[:0], nothing, np.zeros((0, 0, 1)), np.arange(n_clusters))])

    @property
    def only_level(self) -> ClusterLevel | None:
        """The groups, if each is a cluster."""
        level, *others = self.levels
        return None if others or len(level.starts) < level.gram.shape[2] else level

    def traces(self) -> Floats:
        """(J,): the trace of S over the penalised u."""
        total = np.zeros(1)
        for level in self.levels:
            own = (level.gram[: len(level.penalised)] * level.penalised).sum(axis=(0, 1))
            total = run_sums(total + own, level.starts)
        return total

    def squares(self) -> Floats:
        """(1 + k, k, J): a'a."""
        total = None
        for level in self.levels:
            own = run_products(level.fitted, level.fitted[1:], level.starts)
            total = own if total is None else own + run_sums(total, level.starts)
        return np.asarray(total)

    def shifted(self, z: complex) -> Stack:
        """(1 + k, k, J): a'(S + z)⁻¹a, which is what eliminating all u takes from a's corner."""
        taken = None  # from the products of a level's u, its ancestors' and a, with the same but e
        for level in self.levels:
            q, (column, partners) = len(level.penalised), level.columns
            if taken is not None:
                column = column - taken[:, :q]
                partners = np.delete(column[q:], len(level.gram) - q, axis=0)
            solved = solve(column[:q] + z * level.penalised, column[q:])
            own = run_products(solved, partners, level.starts)
            taken = own if taken is None else own + run_sums(taken[q:, q:], level.starts)
        return np.asarray(taken)


class CrossedClusters:
    """Factors that cross within clusters, with S as a sparse matrix."""

    only_level = None

    def __init__(
        self, solution: Solution, fitted: Mapping[int, Floats], cells: Ints, clusters: Ints
    ) -> None:
        from scipy import sparse

        reduced = solution.system.reduced
        blocks = reduced.cells[: reduced.base.n_varying].take(cells, axis=2)
        designs, flattened, owners, penalised = [], [], [], []
        for k in fitted:
            columns = varying_columns(solution, k, blocks)
            q, v, n = columns.shape
            groups, firsts, codes = np.unique(
                reduced.codes[k][cells], return_index=True, return_inverse=True
            )
            places = np.tile(codes, v) + len(groups) * np.arange(q)[:, None]
            shape = v * n, q * len(groups)
            designs.append(sparse_rows([*places], [*columns.reshape(q, -1)], shape))
            flattened.append(fitted[k].take(groups, axis=2).reshape(-1, 1, q * len(groups)))
            owners.append(np.tile(clusters[firsts], q))
            penalised.append(np.repeat(1.0 - solution.priors[k].flat, len(groups)))
        # Within a cluster the u stay in the order of elimination, which keeps the fill low.
        order = np.argsort(np.concatenate(owners), kind="stable")
        design = sparse.hstack(designs, format="csc")[:, order]
        self._gram = design.T @ design
        self._fitted = np.concatenate(flattened, axis=2).take(order, axis=2)
        self._penalised = np.concatenate(penalised)[order]
        self._starts = run_starts(np.concatenate(owners)[order])

    def traces(self) -> Floats:
        """(J,): the trace of S over the penalised u."""
        return run_sums(self._gram.diagonal() * self._penalised, self._starts)

    def squares(self) -> Floats:
        """(1 + k, k, J): a'a."""
        return run_products(self._fitted, self._fitted[1:], self._starts)

    def shifted(self, z: complex) -> Stack:
        """(1 + k, k, J): a'(S + z)⁻¹a."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        matrix = sparse.csc_matrix(self._gram + z * sparse.diags_array(self._penalised))
        factor = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)
        solved = factor.solve(self._fitted[:, 0].T.astype(complex)).T[:, None]
        return run_products(solved, self._fitted[1:], self._starts)
