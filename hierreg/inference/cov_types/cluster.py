"""The cluster-robust covariances CR0 to CR3. Their arithmetic is in `inference.robust`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import LimitError, OptionError, listing
from hierreg.inference.cov_types.protocol import CovType
from hierreg.inference.robust.clusters import Clusters, read_labels, robust_clusters
from hierreg.inference.robust.sandwich import MAX_CONSTRAINTS, Sandwich
from hierreg.linear.sample import Sample

_GROUPS_NOTE = " Those of the groups rest on the model, but for the part that comes from β."
_SINGLE_CLUSTER_NOTE = (
    "Not robust for {}: the part of the variance that rests on a single cluster's own "
    "estimate is taken from the model."
)
_ZERO_ERROR_NOTE = (
    "There is no test of {}: all clusters give the same estimate, as when they are copies "
    "of each other, so the robust standard error is zero."
)


class ClusterRobust(CovType):
    """A sandwich over one set of clusters. Subclasses differ in how they adjust the residuals."""

    keywords = ("groups",)
    # Bell and McCaffrey's degrees of freedom are Satterthwaite's, applied to the sandwich.
    df_methods = ("satterthwaite",)

    _clusters: Clusters | None = None  # A loaded fit has none.

    @classmethod
    def check_before_fit(
        cls, sample: Sample, method: str, cov_kwds: Mapping[str, Any], df_method: str | None
    ) -> None:
        """Refuse clusters that are missing or cannot be read."""
        factors = [factor.name for factor in sample.encoder.design.factors]
        groups = cov_kwds.get("groups")
        has_default = (
            factors or sample.encoder.design.absorbed or sample.encoder.noise != "independent"
        )
        if groups is None and not has_default:
            raise OptionError(
                "The model has no groups to cluster by. Name the clusters, as in "
                "cov_kwds={'groups': 'firm'}."
            )
        if groups is not None and not (isinstance(groups, str) and groups in factors):
            read_labels(sample, groups)

    def prepare(self) -> None:
        """Find the clusters, and check that they contain the groups."""
        self._clusters = robust_clusters(self.fit, self.sample, self.cov_kwds)
        self.n_clusters, self.cluster_name = self._clusters.size, self._clusters.name

    def compute(self) -> Sandwich:
        """Sum the clusters' adjusted scores."""
        assert self._clusters is not None
        fit, sample, clusters = self.fit, self.sample, self._clusters
        if not fit.design.absorbed:
            return Sandwich.from_fit(fit, sample, clusters, self.name, self.df_noise)
        from hierreg.inference.robust.absorbed import CrossingEffects

        crossing = CrossingEffects.find(fit, clusters.members, clusters.size)
        if not crossing.affordable:
            return Sandwich.from_fit(
                fit, sample, clusters, self.name, self.df_noise, crossing.leverage
            )
        wide, sample = crossing.written_out(fit, sample)
        sandwich = Sandwich.from_fit(wide, sample, clusters, self.name, self.df_noise)
        loadings = wide.beta_loadings[wide.design.n_exog - fit.design.n_exog :]
        # Both fits give β the same covariance. Rows of unit length keep its units out of the solve.
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
        lengths[~fit.beta_loadings.any(axis=1)] = np.inf
        return sandwich.restricted(
            np.linalg.pinv(fit.beta_loadings / lengths) @ (loadings / lengths)
        )

    @cached_property
    def df_method(self) -> str:
        """Known without computing the sandwich."""
        return Sandwich.df_method

    def cov_kwds_for_refit(self) -> dict[str, Any]:
        """Spell the clusters out, since another fit might choose others by default."""
        return {} if self._clusters is None else {"groups": self._clusters.argument(self.sample)}

    def check_joint_test(self, contrasts: Floats) -> None:
        """The degrees of freedom of m constraints take m⁴ numbers."""
        if (m := np.linalg.matrix_rank(contrasts)) > MAX_CONSTRAINTS:
            raise LimitError(
                f"A cluster-robust test takes up to {MAX_CONSTRAINTS} constraints, not {m}. Test "
                "fewer at once with f_test, or use cov_type='nonrobust'."
            )

    def why_singular(self, n_constraints: int) -> str:
        """A sandwich has no higher rank than there are clusters."""
        return (
            f"The cluster-robust covariance of these {n_constraints} constraints is singular: "
            f"there are too few clusters ({self.n_clusters}), or their scores are all alike. Test "
            "fewer at once, or use cov_type='nonrobust'."
        )

    def notes(self, variances: Floats) -> list[str]:
        """Name the clusters, and the coefficients for which they give no robust error."""
        fit, sandwich, loadings = self.fit, self.estimate, self.fit.beta_loadings
        assert isinstance(sandwich, Sandwich)
        by = f" of {self.cluster_name!r}" if self.cluster_name else ""
        notes = [
            f"Standard errors of β are cluster-robust ({self.name}), over "
            f"{self.n_clusters:,} clusters{by}." + (_GROUPS_NOTE if fit.design.factors else "")
        ]
        of_one_cluster = np.square(loadings @ sandwich.single_cluster).sum(axis=1)
        not_robust = of_one_cluster > 1e-8 * np.square(loadings).sum(axis=1)
        zero_error = loadings.any(axis=1) & (variances == 0) & (fit.scale > 0)
        for text, which in [(_SINGLE_CLUSTER_NOTE, not_robust), (_ZERO_ERROR_NOTE, zero_error)]:
            if names := np.compress(which, fit.design.exog_names).tolist():
                notes.append(text.format(listing(names)))
        return notes


class CR0(ClusterRobust):
    """Liang and Zeger's (1986) sandwich, with the residuals as they are."""

    name = "CR0"


class CR1(ClusterRobust):
    """CR0 times J/(J - 1), for J clusters."""

    name = "CR1"


class CR2(ClusterRobust):
    """Bell and McCaffrey's (2002) bias-reduced linearisation, unbiased if the model is true."""

    name = "CR2"


class CR3(ClusterRobust):
    """The jackknife that leaves out one cluster at a time, at the fitted variance components."""

    name = "CR3"
