"""Cluster-robust covariances, with Bell and McCaffrey's degrees of freedom."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import DataError
from hierreg.inference.robust.clusters import Clusters
from hierreg.inference.robust.stacks import products
from hierreg.linear.fit import Fit
from hierreg.linear.sample import Sample, needs_rows
from hierreg.pls.kernels import CACHE_SIZE, pieces
from hierreg.pls.threads import one_blas_thread

if TYPE_CHECKING:
    from hierreg.inference.robust.adjustments import Adjusted

# The moments of m contrasts are m⁴ numbers. Up to this many coefficients, all are kept.
MAX_KEPT = 20
MAX_CONSTRAINTS = 60
# So many contrasts go through the clusters together.
_CONTRASTS = 32
_SAVED = ("covariance", "assumed", "lone", "df_resid")


@dataclass(frozen=True)
class Sandwich:
    """A robust covariance in the K coordinates of `Fit.beta_loadings`; the first k have scores.

    Attributes
    ----------
    covariance : (K, K) array
    assumed : (K, K) array
        The part, over σ², that residuals cannot show and that is taken from the model: β's prior,
        and whatever rests on one cluster alone.
    lone : (K, ·) array
        The directions that rest on one cluster alone.
    df_resid : float
        The degrees of freedom of the `assumed` part.
    parts : list of Adjusted
        The clusters, in batches; none in a loaded fit.
    """

    covariance: Floats
    assumed: Floats
    lone: Floats
    df_resid: float
    parts: list[Adjusted]

    @classmethod
    @one_blas_thread()
    def from_fit(
        cls, fit: Fit, sample: Sample, clusters: Clusters, cov_type: str, df_resid: float
    ) -> Sandwich:
        """Sum the clusters' adjusted scores."""
        from hierreg.inference.robust.adjustments import adjust
        from hierreg.inference.robust.cluster_products import batches

        solution = fit.solved("A cluster-robust covariance").solution
        parts = [adjust(batch, cov_type) for batch in batches(solution, sample, clusters)]
        scores = np.concatenate([part.scores for part in parts], axis=1)
        unseen = np.concatenate([part.unseen for part in parts], axis=1)
        k, axes = len(scores), np.eye(fit.beta_loadings.shape[1])
        lone = np.column_stack([axes[:, :k] @ unseen, axes[:, k:]])
        prior = axes[:, :k] @ solution.inverse[: solution.n_penalised].T
        assumed = lone @ lone.T + prior @ prior.T
        factor = clusters.size / (clusters.size - 1) if cov_type == "CR1" else 1
        covariance = fit.scale * assumed
        # The residuals of an exact fit are rounding error.
        covariance[:k, :k] += factor * (fit.scale > 0) * scores @ scores.T
        return cls(covariance, assumed, lone, df_resid, parts)

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        unit = _unit_rows(weights)
        if self._kept is None:
            means, spreads = self._own_moments(unit)
        else:
            mean = self._kept[0].ravel()
            spread = self._kept[1].reshape(len(mean), len(mean))
            means, spreads = np.empty((2, len(unit)))
            for rows in pieces(len(unit), CACHE_SIZE // max(1, len(mean))):
                piece = unit[rows]
                pairs = (piece[:, :, None] * piece[:, None]).reshape(len(piece), len(mean))
                means[rows] = pairs @ mean
                spreads[rows] = np.einsum("ns,ns->n", pairs @ spread, pairs)
        df = np.full(len(unit), self.df_resid)
        np.divide(means**2, spreads, out=df, where=spreads > 0)
        return df

    def bulk_df(self, weights: Floats) -> Floats:
        """`df`, or past `MAX_KEPT` coefficients the harmonic mean of the coordinates' own."""
        if self._kept is not None:
            return self.df(weights)
        shares = np.square(_unit_rows(weights)) @ (1 / self._axis_df)
        return np.asarray(1 / np.where(shares > 0, shares, 1 / self.df_resid))

    def joint(self, weights: Floats) -> tuple[float, float]:
        """The factor on F and its denominator df, by Hotelling's T² approximation (HTZ)."""
        m = len(weights)
        mean, spread = self._moments(np.linalg.qr(weights.T)[0].T)
        inverse = np.linalg.inv(mean)
        # The summed variances of the entries of the estimate, once its mean is made I.
        total = sum(
            np.einsum(pattern, spread, inverse, inverse, optimize=True)
            for pattern in ("stuv,tu,vs", "stuv,st,uv")
        )
        wishart_df = m * (m + 1) / float(total)
        if wishart_df <= m - 1 + 1e-8:
            raise DataError(
                f"Too few clusters inform these {m} constraints for a cluster-robust joint test. "
                "Test fewer at once, or use cov_type='nonrobust'."
            )
        return (wishart_df - m + 1) / wishart_df, wishart_df - m + 1

    @cached_property
    def _kept(self) -> tuple[Floats, Floats] | None:
        size = len(self.assumed)
        return self._from_clusters(np.eye(size)) if size <= MAX_KEPT else None

    @cached_property
    def _axis_df(self) -> Floats:
        return self.df(np.eye(len(self.assumed)))

    def _moments(self, weights: Floats) -> tuple[Floats, Floats]:
        if self._kept is None:
            return self._from_clusters(weights)
        mean, spread = self._kept
        for _ in range(4):
            spread = np.tensordot(spread, weights, axes=(0, 1))
        return weights @ mean @ weights.T, spread

    def _own_moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """(n,) each: `_from_clusters` for each of (n, K) contrasts alone."""
        means, spreads = np.empty((2, len(weights)))
        for rows in pieces(len(weights), _CONTRASTS):
            own, links = self._by_cluster(weights[rows], jointly=False)
            for j, one in enumerate(pieces(len(own), 1), rows.start):
                mean, spread = self._summed(weights[[j]], own[None, one], links[one])
                means[j], spreads[j] = mean.item(), spread.item()
        return means, spreads

    def _from_clusters(self, weights: Floats) -> tuple[Floats, Floats]:
        """Σⱼ Pⱼⱼ (m, m) and Σᵢⱼ Pᵢⱼ ⊗ Pᵢⱼ (m, m, m, m), for (m, K) contrasts.

        Pᵢⱼ is the covariance of the scores of clusters i and j under the model.
        """
        return self._summed(weights, *self._by_cluster(weights, jointly=True))

    def _by_cluster(self, weights: Floats, jointly: bool) -> tuple[Floats, Floats]:
        """`Adjusted.moments` over all clusters."""
        if not self.parts:
            raise needs_rows(f"A cluster-robust test on more than {MAX_KEPT} coefficients")
        scored = weights[:, : len(self.parts[0].scores)]
        own, links = zip(*(part.moments(scored, jointly) for part in self.parts), strict=True)
        return np.concatenate(own, axis=-1), np.concatenate(links, axis=-1)

    def _summed(self, weights: Floats, own: Floats, links: Floats) -> tuple[Floats, Floats]:
        assumed = weights @ self.assumed @ weights.T
        m, k, n_clusters = links.shape
        spread = _squares(own) + np.multiply.outer(assumed, assumed) / self.df_resid
        # The sum over all pairs less those with i = j would cancel for a leverage near one.
        for cluster in np.flatnonzero(np.abs(links).max(axis=(0, 1), initial=0) > 3):
            link = links[..., cluster].copy()
            links[..., cluster] = 0
            between = link @ links
            spread += _squares(between) + _squares(between.swapaxes(0, 1))
        flat = links.reshape(m * k, n_clusters)
        pairs = (flat @ flat.T).reshape(m, k, m, k).swapaxes(1, 2).reshape(m * m, k * k)
        spread += (pairs @ pairs.T).reshape((m,) * 4).swapaxes(1, 2)
        return own.sum(axis=2) + assumed, spread - _squares(products(links, links))

    def to_state(self) -> dict[str, Any]:
        """Sums over the clusters, and nothing of any one of them."""
        state = {name: getattr(self, name) for name in _SAVED}
        if self._kept is None:
            return state | {"axis_df": self._axis_df}
        return state | {"mean": self._kept[0], "spread": self._kept[1]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Sandwich:
        """Undo `to_state`."""
        loaded = cls(**{name: state[name] for name in _SAVED}, parts=[])
        if "axis_df" in state:
            vars(loaded)["_axis_df"] = state["axis_df"]
        else:
            vars(loaded)["_kept"] = state["mean"], state["spread"]
        return loaded


def _unit_rows(weights: Floats) -> Floats:
    norms = np.linalg.norm(weights, axis=1, keepdims=True)
    return np.asarray(weights / np.where(norms > 0, norms, math.inf))


def _squares(matrices: Floats) -> Floats:
    """Sum each (m, m, J) matrix's outer product with itself: (m, m, m, m)."""
    flat = matrices.reshape(len(matrices) ** 2, matrices.shape[2])
    return (flat @ flat.T).reshape(matrices.shape[:2] * 2)
