"""The covariance and degrees of freedom of β under the options that the user chose."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import qr

from hierreg.arrays import Floats
from hierreg.errors import DataError, LimitError, OptionError, listing
from hierreg.inference.df.lowered import Lowered
from hierreg.inference.df.residual import has_known_penalties
from hierreg.inference.df.satterthwaite import KenwardRoger, Satterthwaite, estimates_deviations
from hierreg.inference.options import read_cov_options
from hierreg.inference.prediction.prasad_rao import PrasadRao
from hierreg.inference.robust.clusters import robust_clusters
from hierreg.inference.robust.sandwich import MAX_CONSTRAINTS, Sandwich
from hierreg.linear.fit import Fit
from hierreg.optimize.parameters import BETA

if TYPE_CHECKING:
    from hierreg.linear.sample import Sample

_GROUPS_NOTE = " Those of the groups rest on the model, but for the part that comes from β."
# A robust variance below this share of the model's is the rounding error of a zero.
_ROUNDING = 1e-12
_MODEL_BASED = {kind.name: kind for kind in (Satterthwaite, KenwardRoger, Lowered)}


class Uncertainty:
    """What tests and intervals for β rest on. The costly parts are computed on first use.

    Attributes
    ----------
    cov_type : str
        With "cluster" spelled "CR2".
    n_clusters : int or None
    asked_df_method : str or None
        None for the default.
    """

    def __init__(
        self,
        fit: Fit,
        sample: Sample,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        df_method: str | None = None,
    ) -> None:
        cov_type, df_method = read_cov_options(
            fit.design, fit.method, cov_type, cov_kwds, df_method
        )
        self.fit, self._sample = fit, sample
        self.cov_type = cov_type
        self.asked_df_method = df_method
        clusters = None if cov_type == "nonrobust" else robust_clusters(fit, sample, cov_kwds or {})
        self._clusters = clusters
        self._cluster_name = clusters.name if clusters else None
        self.n_clusters = clusters.size if clusters else None

    @property
    def cov_kwds(self) -> dict[str, Any]:
        """What gives another fit of the same rows the same clusters."""
        return {} if self._clusters is None else {"groups": self._clusters.argument(self._sample)}

    def for_refit(self, fit: Fit, sample: Sample) -> Uncertainty:
        """The same options, for another fit of the same rows."""
        other = Uncertainty(fit, sample, self.cov_type, self.cov_kwds, self.asked_df_method)
        other._cluster_name = self._cluster_name
        return other

    @cached_property
    def _kenward_roger(self) -> KenwardRoger | None:
        """That method, where it was asked for or is the default."""
        fit, asked = self.fit, self.asked_df_method
        if self.n_clusters or fit.method != "reml" or not estimates_deviations(fit):
            return None
        if asked is None:
            return KenwardRoger.if_material(fit)
        return KenwardRoger.from_fit(fit) if asked == "kenward-roger" else None

    @property
    def replaces_covariance(self) -> bool:
        """Whether the covariance of β is other than the model's own."""
        return bool(self.n_clusters) or self._kenward_roger is not None

    @cached_property
    def df_method(self) -> str:
        """How the degrees of freedom are found, for display."""
        if self.n_clusters:
            return "Bell-McCaffrey"
        if self._kenward_roger:
            return KenwardRoger.name
        fit = self.fit
        approximate = estimates_deviations(fit) or (has_known_penalties(fit) and fit.method != "ml")
        return Satterthwaite.name if approximate else "residual"

    @cached_property
    def df_noise(self) -> float:
        """The degrees of freedom of a variance that rests on σ̂² alone."""
        if estimates_deviations(self.fit):
            return self.fit.coefficients.nobs - self.fit.edf_parts.total
        return self.model_based.n_free

    @cached_property
    def model_based(self) -> Satterthwaite:
        """`approximation`, as it is without clusters."""
        return self._kenward_roger or Satterthwaite.from_fit(self.fit)

    @cached_property
    def approximation(self) -> Satterthwaite | Sandwich:
        """The covariance and its sampling error, in the coordinates of `Fit.beta_loadings`."""
        if (clusters := self._clusters) is None:
            return self.model_based
        return Sandwich.from_fit(self.fit, self._sample, clusters, self.cov_type, self.df_noise)

    @cached_property
    def prasad_rao(self) -> PrasadRao:
        """What intervals for groups add for the penalties being estimates."""
        return PrasadRao.from_fit(self.fit, self.df_noise)

    @property
    def inner_covariance(self) -> Floats:
        """(K, K): the covariance of those coordinates."""
        if self.replaces_covariance:
            return self.approximation.covariance
        return self.fit.scale * np.eye(self.fit.beta_loadings.shape[1])

    @cached_property
    def covariance(self) -> Floats:
        """(p, p)."""
        covariance = self.fit.beta_loadings @ self.inner_covariance @ self.fit.beta_loadings.T
        if self.replaces_covariance:
            resolved = self.variance(self.fit.beta_loadings) > 0
            covariance *= np.outer(resolved, resolved)
        return (covariance + covariance.T) / 2

    @cached_property
    def df_params(self) -> Floats:
        """(p,): each coefficient's degrees of freedom."""
        return self.approximation.df(self.fit.beta_loadings)

    def errors(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """The (m,) standard errors and degrees of freedom of (m, p) contrasts."""
        weights = contrasts @ self.fit.beta_loadings
        return np.sqrt(self.variance(weights)), self.approximation.df(weights)

    def variance(self, weights: Floats) -> Floats:
        """(n,): the variances of (n, K) combinations of β's coordinates."""
        by_model = self.fit.scale * np.einsum("nk,nk->n", weights, weights)
        if not self.replaces_covariance:
            return np.asarray(by_model)
        variance = np.einsum("kn,kn->n", self.inner_covariance @ weights.T, weights.T)
        return np.where(variance > _ROUNDING * by_model, variance, 0)

    def wald(self, contrasts: Floats, values: Floats) -> tuple[float, Floats]:
        """Wald's χ² for (m, p) `contrasts` @ β = (m,) `values`, NaN for an exact fit.

        Also returns the constraints that the others do not imply, as (rank, K) weights.
        """
        weights = contrasts @ self.fit.beta_loadings
        norms = np.linalg.norm(weights, axis=1)
        if not norms.all():
            raise OptionError(
                "A constraint involves no coefficient, or only those that an infinite penalty "
                "holds fixed. Leave it out."
            )
        gaps = (contrasts @ self.fit.coefficients.beta - values) / norms
        basis, pooled_r_factor, order = qr(
            (weights / norms[:, None]).T, mode="economic", pivoting=True
        )
        rank = int((np.abs(pooled_r_factor.diagonal()) > 1e-11).sum())
        implied = np.linalg.solve(pooled_r_factor[:rank, :rank], pooled_r_factor[:rank]).T
        targets = (values / norms)[order]
        slack = 1e-8 * np.abs(targets).max()
        if not np.allclose(implied @ targets[:rank], targets, rtol=1e-8, atol=slack):
            raise OptionError("The constraints contradict each other.")
        independent = weights[np.sort(order[:rank])]
        if self.fit.scale == 0:
            return math.nan, independent
        gaps = np.linalg.solve(pooled_r_factor[:rank, :rank].T, gaps[order[:rank]])
        spreads, axes = np.linalg.eigh(basis[:, :rank].T @ self.inner_covariance @ basis[:, :rank])
        if spreads[0] < _ROUNDING * max(spreads[-1], self.fit.scale):
            raise DataError(
                f"The cluster-robust covariance of these {rank} constraints is singular: there are "
                f"too few clusters ({self.n_clusters}), or their scores are all alike. Test fewer "
                "at once, or use cov_type='nonrobust'."
            )
        return float(np.square(gaps @ axes) @ (1 / spreads)), independent

    def joint_test(self, contrasts: Floats, values: Floats) -> tuple[float, int, float, float]:
        """Test (m, p) `contrasts` @ β = (m,) `values`: F, its two df, and the p-value."""
        from scipy.special import fdtrc

        if self.n_clusters and (m := np.linalg.matrix_rank(contrasts)) > MAX_CONSTRAINTS:
            raise LimitError(
                f"A cluster-robust test takes up to {MAX_CONSTRAINTS} constraints, not {m}. Test "
                "fewer at once with f_test, or use cov_type='nonrobust'."
            )
        statistic, weights = self.wald(contrasts, values)
        rank = len(weights)
        if rank == 1:
            factor, df = 1.0, float(self.approximation.df(weights)[0])
        else:
            factor, df = self.approximation.joint(weights)
        statistic *= factor / rank
        return statistic, rank, df, float(fdtrc(rank, df, statistic))

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the intervals."""
        fit, notes = self.fit, []
        given = fit.specification.given
        if self.n_clusters:
            by = f" of {self._cluster_name!r}" if self._cluster_name else ""
            notes.append(
                f"Standard errors of β are cluster-robust ({self.cov_type}), over "
                f"{self.n_clusters:,} clusters{by}." + (_GROUPS_NOTE if fit.design.factors else "")
            )
        elif any(prior.proper_cov_factor.any() for prior in given[:BETA]):
            notes.append(
                "Intervals are conditional on the given lambda_delta: they take σ²/λ for the true "
                "variance of the deviations, and are too narrow if the groups differ more."
            )
        elif estimates_deviations(fit) and fit.method != "reml":
            notes.append(
                "ML variances are biased down, so with few groups the intervals are too narrow. "
                "Those of method='reml' allow for that."
                if fit.method == "ml"
                else "Intervals take σ²/λ for the variance of the deviations, though lambda_delta "
                "was chosen for prediction. cov_type='cluster' does without that."
            )
        if self._kenward_roger and not self.asked_df_method and fit.search and fit.search.singular:
            notes.append("Kenward-Roger is applied with the zero variances held as known.")
        if self.df_method == Lowered.name:
            notes.append(
                "This fit was saved by an earlier hierreg, which lowered Satterthwaite's degrees "
                "of freedom by a rule of its own. Fit it again for a published method."
            )
        if self.n_clusters:
            notes += self._notes_on_coefficients()
        if not fit.priors[BETA].flat.all():
            estimated = bool(fit.specification.estimated_terms(BETA))
            notes.append(
                f"β is penalised: its intervals are Bayesian, conditional on the "
                f"{'estimated' if estimated else 'given'} lambda_beta and on the prior mean. They "
                "cover less often for coefficients far from that mean."
            )
        return notes

    def _notes_on_coefficients(self) -> list[str]:
        loadings, approximation = self.fit.beta_loadings, self.approximation
        assert isinstance(approximation, Sandwich)
        lone = np.square(loadings @ approximation.lone).sum(axis=1)
        affected = lone > 1e-8 * np.square(loadings).sum(axis=1)
        note = (
            "Not robust for {}: the part of the variance that rests on a single cluster's own "
            "estimate is taken from the model."
        )
        vanished = loadings.any(axis=1) & (self.covariance.diagonal() == 0) & (self.fit.scale > 0)
        alike = (
            "There is no test of {}: all clusters give the same estimate, as when they are copies "
            "of each other, so the robust standard error is zero."
        )
        return [
            text.format(listing(np.compress(which, self.fit.design.exog_names).tolist()))
            for text, which in [(note, affected), (alike, vanished)]
            if which.any()
        ]

    def to_state(self) -> dict[str, Any]:
        """Compute everything, as plain values and arrays for saving."""
        return {
            "cov_type": self.cov_type,
            "df_method": self.asked_df_method,
            "df_method_used": self.df_method,
            "df_noise": self.df_noise,
            "cluster_name": self._cluster_name,
            "n_clusters": self.n_clusters,
            "df_params": self.df_params,
            "approximation": self.approximation.to_state(),
            "allowance": self.prasad_rao.to_state(),
        }

    @classmethod
    def from_state(cls, fit: Fit, sample: Sample, state: dict[str, Any]) -> Uncertainty:
        """Undo `to_state`."""
        loaded = cls(fit, sample, df_method=state["df_method"])
        loaded.cov_type = state["cov_type"]
        loaded._cluster_name, loaded.n_clusters = state["cluster_name"], state["n_clusters"]
        loaded.df_params = state["df_params"]
        loaded.df_method, loaded.df_noise = state["df_method_used"], state["df_noise"]
        kind = Sandwich if loaded.n_clusters else _MODEL_BASED.get(loaded.df_method, Satterthwaite)
        loaded.approximation = found = kind.from_state(state["approximation"])
        loaded._kenward_roger = found if isinstance(found, KenwardRoger) else None
        loaded.prasad_rao = PrasadRao.from_state(state["allowance"], fit.design.n_exog)
        return loaded
