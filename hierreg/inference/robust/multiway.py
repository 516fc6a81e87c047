"""Clusters in several dimensions (Cameron, Gelbach and Miller, 2011).

Two rows may be correlated if they share a cluster in any dimension. By inclusion and exclusion, the
covariance is the sum of the one-way sandwiches, less those of the intersections of two dimensions,
plus those of three, and so on. Each of these terms gets its own adjustment, as in MacKinnon,
Nielsen and Webb's (2024) two-way jackknife.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hierreg.arrays import Floats
from hierreg.inference.df.estimate import CovarianceEstimate
from hierreg.inference.robust.clusters import Clusters
from hierreg.inference.robust.sandwich import Sandwich, hotelling
from hierreg.pls.hierarchy import find_cells

if TYPE_CHECKING:
    from hierreg.inference.robust.score_rows import ScoreRows


@dataclass(frozen=True)
class Multiway(CovarianceEstimate):
    """A covariance over clusters in several dimensions.

    Attributes
    ----------
    dimensions : list of Sandwich
        The one-way sandwich of each.
    sizes : list of int
        The number of clusters in each.
    repaired : (K, ·) array
        The directions in which inclusion and exclusion gave a negative variance.
    """

    df_method: ClassVar[str] = "Bell-McCaffrey, pooled"

    dimensions: list[Sandwich]
    sizes: list[int]
    repaired: Floats

    @classmethod
    def from_rows(
        cls, rows: ScoreRows, clusterings: Sequence[Clusters], cov_type: str, df_resid: float
    ) -> Multiway:
        """Add and subtract the sandwiches of the dimensions and their intersections."""
        members = [clusters.of_rows(rows.rows) for clusters in clusterings]
        sizes = [clusters.size for clusters in clusterings]
        dimensions = [Sandwich.from_rows(rows, own, cov_type, df_resid) for own in members]
        covariance = np.sum([each.covariance for each in dimensions], axis=0)
        for count in range(2, len(members) + 1):
            for chosen in combinations(range(len(members)), count):
                codes, counts = [members[d] for d in chosen], [sizes[d] for d in chosen]
                cells = find_cells(codes, counts, len(codes[0]))[0].astype(np.intp)
                intersection = Sandwich.from_rows(rows, cells, cov_type, df_resid)
                covariance -= (-1) ** count * intersection.covariance

        # The usual repair sets a negative eigenvalue to zero, which would claim certainty. It is
        # replaced by the largest one-way variance, as in MacKinnon, Nielsen and Webb's rule.
        values, axes = np.linalg.eigh(covariance)
        negative = values < -1e-10 * rows.fit.scale
        repaired = axes[:, negative]
        raised = _variances(dimensions, repaired.T).max(axis=0) - values[negative]
        return cls(covariance + (repaired * raised) @ repaired.T, dimensions, sizes, repaired)

    @property
    def single_cluster(self) -> Floats:
        """(K, ·): the directions that rest on one cluster alone, in any dimension."""
        return np.concatenate([each.single_cluster for each in self.dimensions], axis=1)

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        return self._combine(weights, np.array([each.df(weights) for each in self.dimensions]))

    def bulk_df(self, weights: Floats) -> Floats:
        """`df`, from the dimensions' own approximations for many contrasts."""
        return self._combine(weights, np.array([d.bulk_df(weights) for d in self.dimensions]))

    def joint(self, weights: Floats) -> tuple[float, float]:
        """Hotelling's T², on the harmonic mean of the df of (m, K) contrasts made uncorrelated."""
        df = self.df(np.linalg.svd(weights, full_matrices=False)[2])
        return hotelling(1 / float(np.mean(1 / df)), len(weights))

    def _combine(self, weights: Floats, one_way_df: Floats) -> Floats:
        """Pool the dimensions' (d, n) degrees of freedom, by their shares of the variance.

        Averaging the reciprocals is, to first order, Cochran and Cox's rule of averaging the
        critical values. The intersections have far more clusters, and so count as known. A sum that
        by chance is below one of its parts would get almost no degrees of freedom, and so counts as
        that part.
        """
        parts = _variances(self.dimensions, weights)
        total = np.maximum(_variances([self], weights)[0], parts.max(axis=0))
        spread = (parts / one_way_df).sum(axis=0)
        return np.asarray(np.divide(total, spread, out=one_way_df.min(axis=0), where=spread > 0))


def _variances(estimates: Sequence[CovarianceEstimate], weights: Floats) -> Floats:
    """(d, n): the variance of each of (n, K) contrasts under each estimate."""
    return np.array([np.einsum("nk,nk->n", weights @ e.covariance, weights) for e in estimates])
