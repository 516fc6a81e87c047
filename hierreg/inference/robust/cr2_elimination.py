"""Eliminate the random effects within each cluster, for the integral of the CR2 adjustment.

At each node of that integral it needs a'(S + z)⁻¹a for a complex number z; `cluster_products` has
the notation. `NestedClusters` and `CrossedClusters` compute this for the two layouts of factors.
"""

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
    """(q, r, n): factor k's columns of Z in terms of u, from (c, r, n) base columns."""
    v = solution.system.reduced.base.n_varying
    return combine(solution.system.columns[k][:v] @ solution.cov_factors[k], blocks[:v])


@dataclass(frozen=True)
class ClusterLevel:
    """One of a chain of nested factors, with its G groups sorted by their parents.

    Attributes
    ----------
    gram : (·, q, G) array
        The blocks of S between each group's u and itself, and then its ancestors' u.
    fitted : (1 + k, q, G) array
        Each group's part of a.
    penalised : (q, q, 1) array
        A diagonal matrix with a one for each penalised u. It is what z multiplies.
    starts : array
        The first group of each parent; for the outermost factor, of each cluster.
    """

    gram: Floats
    fitted: Floats
    penalised: Floats
    starts: Ints

    @cached_property
    def columns(self) -> tuple[Floats, Floats]:
        """The two sides of the products that eliminate this level.

        The left is `gram` and `fitted` joined. The right lacks the group's own u, and e.
        """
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
        """Build the levels from (n,) `cells`, sorted by their `clusters` and then by group."""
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
        """Clusters without any random effects."""
        nothing = np.zeros((n_targets, 0, n_clusters))
        return cls([ClusterLevel(nothing[:0], nothing, np.zeros((0, 0, 1)), np.arange(n_clusters))])

    @property
    def only_level(self) -> ClusterLevel | None:
        """The single level if each of its groups is a cluster, and otherwise None."""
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

    def inverse_form(self, z: complex) -> Stack:
        """(1 + k, k, J): a'(S + z)⁻¹a, by block elimination from the innermost level outwards.

        Border S + z with a. Eliminating every u then subtracts just this from the corner.
        """
        # What the inner levels subtract from the blocks of this level, its ancestors and a.
        eliminated = None
        for level in self.levels:
            q, (column, right_columns) = len(level.penalised), level.columns
            if eliminated is not None:
                column = column - eliminated[:, :q]
                right_columns = np.delete(column[q:], len(level.gram) - q, axis=0)
            solved = solve(column[:q] + z * level.penalised, column[q:])
            own = run_products(solved, right_columns, level.starts)
            eliminated = (
                own if eliminated is None else own + run_sums(eliminated[q:, q:], level.starts)
            )
        return np.asarray(eliminated)


class CrossedClusters:
    """Factors that cross within clusters. S is one sparse matrix, with a block per cluster."""

    only_level = None

    def __init__(
        self, solution: Solution, fitted: Mapping[int, Floats], cells: Ints, clusters: Ints
    ) -> None:
        from scipy import sparse

        reduced = solution.system.reduced
        blocks = reduced.cells[: reduced.base.n_varying].take(cells, axis=2)
        designs, flattened, cluster_of_u, penalised = [], [], [], []
        for k in fitted:
            columns = varying_columns(solution, k, blocks)
            q, v, n = columns.shape
            groups, firsts, codes = np.unique(
                reduced.codes[k][cells], return_index=True, return_inverse=True
            )
            positions = np.tile(codes, v) + len(groups) * np.arange(q)[:, None]
            shape = v * n, q * len(groups)
            designs.append(sparse_rows([*positions], [*columns.reshape(q, -1)], shape))
            flattened.append(fitted[k].take(groups, axis=2).reshape(-1, 1, q * len(groups)))
            cluster_of_u.append(np.tile(clusters[firsts], q))
            penalised.append(np.repeat(1.0 - solution.priors[k].flat, len(groups)))
        # Within a cluster the u stay in the order of elimination, which keeps the factor sparse.
        order = np.argsort(np.concatenate(cluster_of_u), kind="stable")
        design = sparse.hstack(designs, format="csc")[:, order]
        self._gram = design.T @ design
        self._fitted = np.concatenate(flattened, axis=2).take(order, axis=2)
        self._penalised = np.concatenate(penalised)[order]
        self._starts = run_starts(np.concatenate(cluster_of_u)[order])

    def traces(self) -> Floats:
        """(J,): the trace of S over the penalised u."""
        return run_sums(self._gram.diagonal() * self._penalised, self._starts)

    def squares(self) -> Floats:
        """(1 + k, k, J): a'a."""
        return run_products(self._fitted, self._fitted[1:], self._starts)

    def inverse_form(self, z: complex) -> Stack:
        """(1 + k, k, J): a'(S + z)⁻¹a."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        matrix = sparse.csc_matrix(self._gram + z * sparse.diags_array(self._penalised))
        factor = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)
        solved = factor.solve(self._fitted[:, 0].T.astype(complex)).T[:, None]
        return run_products(solved, self._fitted[1:], self._starts)
