"""Each cluster's products with V⁻¹ and with (V + it)⁻¹, without forming V.

The k columns of U are X in coordinates where β's covariance is σ²I, e is y - Xβ̂, and C = [e U].
Let a be the penalised u that fit C, r what the fit leaves, and S = Z'Z in terms of u. Then

    C'(V + it)⁻¹C = r'r/z + a'a + (t²/z) a'(S + z)⁻¹a,    z = 1 + it,

where z is added for the penalised u alone. Nothing large is subtracted, however large V is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.inference.robust.clusters import Clusters
from hierreg.inference.robust.cr2_elimination import (
    ClusterLevel,
    CrossedClusters,
    NestedClusters,
    varying_columns,
)
from hierreg.inference.robust.stacks import SMALL, products, run_products, run_starts
from hierreg.linear.sample import Sample, response_of
from hierreg.pls.kernels import CACHE_SIZE, combine, pieces, stable_order
from hierreg.pls.solution import Solution


@dataclass(frozen=True)
class ClusterBatch:
    """J clusters, few enough to stay in the cache.

    Attributes
    ----------
    within : (1 + k, k, J) array
        r'r, without the row of e.
    deviations : NestedClusters or CrossedClusters
    axes : (all of β's coordinates, k, J) array or None
        Where clusters have fewer rows than β has coordinates, k orthonormal directions that hold
        each one's rows. Its U is in those.
    """

    within: Floats
    deviations: NestedClusters | CrossedClusters
    axes: Floats | None = None

    @cached_property
    def _squares(self) -> Floats:
        return self.deviations.squares()

    def plain(self) -> Floats:
        """(1 + k, k, J): U'V⁻¹C."""
        return self.within + self._squares

    def damped(self, t: float) -> tuple[Floats, Floats]:
        """(1 + k, k, J) and (k, k, J): U'V(V² + t²)⁻¹C and U'(V² + t²)⁻¹U."""
        z = complex(1, t)
        within, spread = self.within * (1 / (1 + t * t)), self.deviations.shifted(z)
        spread *= t * t / z
        return within + self._squares + spread.real, within[1:] - spread[1:].imag * (1 / t)


def batches(solution: Solution, sample: Sample, clusters: Clusters) -> Iterator[ClusterBatch]:
    """Go through the clusters, from the smallest to the largest."""
    system, us = solution.system, solution.solve(solution.targets)
    factors = [k for k in system.order if k in clusters.of_groups]
    nested = all(pair in system.hierarchy.parents for pair in pairwise(factors))
    fitted = {k: us[k] * ~solution.priors[k].flat[:, None] for k in factors}
    by_term = {k: np.ascontiguousarray(us[k].swapaxes(0, 1)) for k in factors}

    blocks, codes, of_rows = _sorted_rows(solution, sample, clusters)
    cells, of_cells = _sorted_cells(solution, factors, clusters)

    n_targets = solution.targets.shape[1]
    # A cluster's cells are gone through at every node of the integral, but its rows only once.
    per_cluster = max(4 * len(cells), len(of_rows) // 8) // clusters.size
    size = n_targets * max(n_targets, per_cluster)
    for chosen in pieces(clusters.size, max(32, CACHE_SIZE // size)):
        rows, own = (
            slice(*np.searchsorted(part, [chosen.start, chosen.stop]))
            for part in (of_rows, of_cells)
        )
        residuals = combine(solution.targets, blocks[..., rows])
        for k in factors:
            columns = varying_columns(solution, k, blocks[..., rows])
            for column, u in zip(columns, by_term[k], strict=True):
                residuals -= u.take(codes[k][rows], axis=1)[:, None] * column
        deviations: NestedClusters | CrossedClusters = NestedClusters.empty(
            n_targets, chosen.stop - chosen.start
        )
        if factors:
            build = NestedClusters.from_cells if nested else CrossedClusters
            deviations = build(solution, fitted, cells[own], of_cells[own])
        yield _batch(residuals, run_starts(of_rows[rows]), deviations)


def _sorted_rows(
    solution: Solution, sample: Sample, clusters: Clusters
) -> tuple[Floats, list[Ints], Ints]:
    """Sort by the clusters' ranks: (c, r, n) base columns, each factor's codes, and the ranks."""
    reduced, of_rows = solution.system.reduced, clusters.ranks[clusters.members]
    order = stable_order(of_rows).astype(np.intp)
    if clusters.cells is None:
        rows = sample.rows("A cluster-robust covariance")
        blocks = reduced.base.fill(rows.columns, response_of(rows), rows.weights, order)[:, None]
        codes = rows.codes
    else:
        blocks, codes = clusters.cells.take(order, axis=2), reduced.codes
    in_order = np.arange(clusters.size).repeat(np.bincount(of_rows))
    return blocks, [each.take(order) for each in codes], in_order


def _sorted_cells(solution: Solution, factors: list[int], clusters: Clusters) -> tuple[Ints, Ints]:
    """The cells in order of rank, then of group from the last of `factors` down; their ranks."""
    if not factors:
        return clusters.ranks[:0], clusters.ranks[:0]
    groups = [solution.system.reduced.codes[k] for k in factors]
    of_cells = clusters.ranks[clusters.of_groups[factors[0]][groups[0]]]
    order = np.lexsort([*groups, of_cells])
    return order, of_cells[order]


def _batch(
    residuals: Floats, starts: Ints, deviations: NestedClusters | CrossedClusters
) -> ClusterBatch:
    """Sum (1 + k, r, n) `residuals` over the clusters that begin at `starts`."""
    k, (r, n), level = len(residuals) - 1, residuals.shape[1:], deviations.only_level
    longest = n - starts[-1]
    if level is None or k <= SMALL or r * longest + len(level.penalised) >= k:
        return ClusterBatch(run_products(residuals, residuals[1:], starts), deviations)
    places = starts + np.arange(longest)[:, None]
    padded = residuals.take(places, axis=2, mode="clip") * (places < [*starts[1:], n])
    return _in_own_axes(padded.reshape(1 + k, -1, len(starts)), level)


def _in_own_axes(residuals: Floats, level: ClusterLevel) -> ClusterBatch:
    """Turn U so that each cluster's (1 + k, r, J) `residuals` and its a lie in r + q columns."""
    rows = np.concatenate([residuals, level.fitted], axis=1)
    axes, turned = (part.transpose(1, 2, 0) for part in np.linalg.qr(rows[1:].transpose(2, 0, 1)))
    residuals, fitted = np.split(np.concatenate([rows[:1], turned]), [residuals.shape[1]], axis=1)
    return ClusterBatch(
        products(residuals, residuals[1:]), NestedClusters([replace(level, fitted=fitted)]), axes
    )
