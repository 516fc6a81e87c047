"""Posterior draws, bootstraps, and intervals for the variances."""

from __future__ import annotations

import warnings
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import LIKELIHOODS
from hierreg.errors import ConvergenceWarning, DataError, OptionError, read_option
from hierreg.formula.lookup import choices_by_factor, find_groups
from hierreg.inference.prediction.combinations import group_sums, mask_groups
from hierreg.inference.prediction.intervals import check_alpha
from hierreg.optimize.parameters import BETA, Component
from hierreg.results.core import product_index
from hierreg.results.noise import NoiseResults

if TYPE_CHECKING:
    from hierreg.results.draws import Bootstrap, PosteriorDraws


class Resampling(NoiseResults):
    """Posterior draws, bootstraps, and intervals for the variances."""

    def sample_posterior(
        self, size: int = 1000, *, seed: Any = None, groups: Any = None
    ) -> PosteriorDraws:
        """Draw β and δ jointly from their posterior.

        With given penalties it is normal, with the covariance σ̂²(A + Λ)⁻¹. With estimated ones it
        is widened as `group_intervals` are, so that percentiles of the draws cover too.

        Parameters
        ----------
        size : int
        seed : int or numpy.random.Generator, optional
        groups : list or mapping, optional
            The labels of the groups to keep, or an empty list for β alone; by default all. A
            mapping chooses for each factor. The choice does not change the draws that are kept.

        Returns
        -------
        PosteriorDraws
            They rest on the model, whatever `cov_type` is.

        Raises
        ------
        LimitError
            If the draws that are kept would not fit in memory.
        """
        from hierreg.inference.resampling.posterior_draws import draw_combinations
        from hierreg.inference.resampling.replicates import check_count, generator_for
        from hierreg.results.draws import PosteriorDraws

        size, design = check_count(size, "size", 1), self._fit.design
        chosen = [
            find_groups(factor, "all" if choice is None else choice)
            for factor, choice in zip(
                design.factors, choices_by_factor(design, groups), strict=True
            )
        ]
        keys = [(k, total) for k in range(len(chosen)) for total in (False, True)]
        sums = [group_sums(self._coefficients, k, chosen[k], total) for k, total in keys]
        beta, *values = draw_combinations(self._uncertainty, sums, size, generator_for(seed))
        draw, deltas, totals = pd.RangeIndex(size, name="draw"), {}, {}
        for k, (factor, kept) in enumerate(zip(design.factors, chosen, strict=True)):
            index, terms = product_index(draw, factor.labels[kept]), self._factors[k].terms
            own, total = (part.reshape(-1, len(terms)) for part in values[2 * k : 2 * k + 2])
            total = mask_groups(self._coefficients, k, total, total=True)
            deltas[factor.name] = pd.DataFrame(own, index, terms, copy=False)
            totals[factor.name] = pd.DataFrame(total, index, terms, copy=False)
        beta = self._coefficients.estimability.mask(beta)
        return PosteriorDraws(pd.DataFrame(beta, draw, self._term_index.view()), deltas, totals)

    def bootstrap(
        self,
        n_boot: int = 999,
        *,
        kind: str = "parametric",
        groups: Any = None,
        conditional: bool = False,
        seed: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit the model to resampled data, estimating again all that the fit estimated.

        Parameters
        ----------
        n_boot : int
            The number of replicates.
        kind : {"parametric", "cluster"}
            Draw responses as `simulate` does, or draw whole clusters with replacement. The latter
            assumes only that the clusters are independent, but needs a few dozen of them.
        groups : str or array_like, optional
            The clusters, which must contain the groups. By default those of the fit's covariance,
            or else the outermost factor's groups, or else single rows.
        conditional : bool
            As in `simulate`.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same numbers for any `n_jobs`, up to rounding.
        n_jobs : int, optional
            The number of workers; -1 for all cores. By default one, unless a
            ``joblib.parallel_config`` says otherwise, which can also choose the backend.
        progress : bool, optional
            Whether to show a progress bar. By default, in a terminal or notebook after 2 seconds.

        Returns
        -------
        Bootstrap
        """
        from hierreg.inference.resampling import bootstrap
        from hierreg.inference.resampling.replicates import Runner, check_count

        fit, sample = self._fit, self._model.sample
        size, runner = check_count(n_boot, "n_boot", 2), Runner(n_jobs, progress)
        kind = read_option("kind", kind, ("parametric", "cluster"))
        if conditional if kind == "cluster" else groups is not None:
            raise OptionError("groups is for kind='cluster', and conditional for 'parametric'.")
        if kind == "parametric":
            rows = bootstrap.parametric(fit, sample, conditional, size, seed, runner)
        else:
            if groups is None:
                groups = self._uncertainty.cov_kwds.get("groups")
            rows = bootstrap.clustered(fit, sample, groups, size, seed, runner)
        return self._label_replicates(kind, rows)

    def variances_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return profile likelihood intervals for the estimated prior variances and for σ².

        They are never negative, and start at exactly zero where the data allow no variation.
        Given variances are held as variances, and given penalties as penalties. Under a given
        penalty `scale` is not the likelihood's estimate, and gets Satterthwaite's χ² interval.

        Parameters
        ----------
        alpha : float
            One minus the level.

        Returns
        -------
        pandas.DataFrame
            Lower and upper bounds in the columns 0 and 1. The index is that of `prior_variances`
            for the estimated terms, and then ("noise", "scale").
        """
        from scipy.special import chdtri

        from hierreg.inference.likelihood.variance_profile import Profiles

        check_alpha(alpha)
        if self.method not in LIKELIHOODS or not self.scale:
            raise OptionError(
                "Profile intervals need a fit by REML or ML that is not exact. For the other "
                "methods, use bootstrap().variances_conf_int()."
            )
        fit = self._fit
        profiles = Profiles(fit, self._model.sample, float(chdtri(1, alpha)))
        # Terms that share a variance share a profile.
        keys = [
            (c, j if c.correlated else c.terms[0]) for c, j in self._estimated_variances.values()
        ]
        bounds = {key: profiles.interval(*key) for key in dict.fromkeys(keys)}
        given = any(prior.proper_cov_factor.any() for prior in fit.specification.given)
        if fit.specification.known_scale is not None:
            noise = [self.scale, self.scale]
        elif given and self.method == "reml" and not fit.specification.depends_on_scale:
            df = self._uncertainty.estimator.model_based.scale_df
            noise = [self.scale * df / chdtri(df, tail) for tail in (alpha / 2, 1 - alpha / 2)]
        else:
            noise = profiles.interval(None, 0)
        return pd.DataFrame([*(bounds[key] for key in keys), noise], self._variance_index)

    @property
    def _estimated_variances(self) -> dict[tuple[str, str], tuple[Component, int]]:
        """The component and position of each (block, term) whose variance is estimated."""
        blocks = [(factor.name, factor.terms) for factor in self._factors]
        blocks.append(("beta", self._fit.design.exog_names))
        places = [(c, j) for c in self._fit.specification.components for j in c.terms]
        places.sort(key=lambda place: (place[0].block, place[1]))
        return {(blocks[c.block][0], blocks[c.block][1][j]): (c, j) for c, j in places}

    @property
    def _variance_index(self) -> pd.MultiIndex:
        """The labels of the estimated variance components, and then of σ²."""
        keys = [*self._estimated_variances, ("noise", "scale")]
        return pd.MultiIndex.from_tuples(keys, names=["block", "term"])

    def _label_replicates(self, kind: str, rows: Floats) -> Bootstrap:
        """Turn the bootstrap's array, with a row per replicate, into labelled tables with notes."""
        from hierreg.inference.resampling.refitter import plug_in_errors, unpack
        from hierreg.results.draws import Bootstrap

        scale, beta, errors, of_beta, covariances, noise = unpack(self._fit.design, rows)
        relative = [*(part.diagonal(axis1=1, axis2=2) for part in covariances), of_beta]
        variances = [scale * relative[c.block][:, j] for c, j in self._estimated_variances.values()]
        correlations = {}
        for c in self._fit.specification.components:
            for a, b in combinations(c.terms if c.correlated else (), 2):
                factor = self._factors[c.block]
                sd_product = np.sqrt(relative[c.block][:, a] * relative[c.block][:, b])
                values = covariances[c.block][:, a, b] / np.where(
                    sd_product > 0, sd_product, np.nan
                )
                correlations[factor.name, factor.terms[a], factor.terms[b]] = values.clip(-1, 1)

        notes = []
        if (n_failed := int(np.isnan(scale).sum())) > len(rows) - 2:
            raise DataError("The model could not be fitted to the resampled data.")
        if n_failed:
            notes.append(
                f"{n_failed:,} of {len(rows):,} replicates could not be fitted and are left out, "
                "as when a resample lacks every cluster in which a predictor varies."
            )
            warnings.warn(notes[-1], ConvergenceWarning, stacklevel=3)
        if self._fit.priors[BETA].proper_cov_factor.any():
            notes.append("β is penalised: the intervals do not correct its shrinkage bias.")
        fitted = self.prior_variances["variance"].to_dict()
        original = [*(fitted[key] for key in self._estimated_variances), self.scale]
        mask, terms = self._coefficients.estimability.mask, self._term_index
        differences = beta - self._coefficients.beta
        # A coefficient that is held fixed has neither a difference nor an error.
        with np.errstate(divide="ignore", invalid="ignore"):
            tvalues = np.where(differences == 0, 0, differences / errors)
        return Bootstrap(
            kind,
            pd.DataFrame(mask(beta), columns=terms.view()),
            pd.DataFrame(np.column_stack([*variances, scale]), columns=self._variance_index),
            pd.DataFrame(correlations, range(len(rows))),
            pd.DataFrame(mask(tvalues), columns=terms.view()),
            self.params,
            pd.Series(mask(plug_in_errors(self._fit)), terms.view()),
            pd.Series(original, self._variance_index),
            tuple(notes),
            pd.DataFrame(noise, columns=self.noise_params.index),
            self.noise_params,
        )
