"""Fit under priors given as variances, which imply penalties only once σ² is known."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from hierreg.criteria.likelihood import KnownScale
from hierreg.criteria.protocol import Criterion
from hierreg.data.design import Design
from hierreg.errors import DataError, PenaltyError
from hierreg.linear.criteria import fit_sample
from hierreg.linear.fit import Fit
from hierreg.linear.sample import Sample
from hierreg.optimize.methods import LIKELIHOODS
from hierreg.pls.entries import Perturbation
from hierreg.priors import Specification

# σ² is sought down to this share of the response's variance.
_SMALLEST_SCALE = 1e-20


def fit_variances(
    design: Design, sample: Sample, specification: Specification, method: str, criterion: Criterion
) -> Fit:
    """Find the σ² whose implied penalties give a fit with that very σ̂².

    Under REML and ML that is the optimum over σ² with the variances held. Where the priors
    contradict the data there can be two, one with large noise and one with large coefficients, so
    it is approached from both sides and the more likely is kept.
    """
    fit = consistent_fits(design, sample, specification, method, criterion, method == "ml")[0]
    pairs = zip(specification.given, specification.variance_masks(), strict=True)
    if method == "reml" and any(prior.proper_cov_factor[~mask].any() for prior, mask in pairs):
        # Beside a given λ, RSS/(n - edf) is off the likelihood's peak, which ratios compare.
        peak = consistent_fits(design, sample, specification, method, criterion, True)[0]
        return replace(fit, llf=peak.llf)
    return fit


def consistent_fits(
    design: Design,
    sample: Sample,
    specification: Specification,
    method: str,
    criterion: Criterion,
    at_peak: bool,
) -> list[Fit]:
    """The one or two fits that `fit_variances` chooses from, the more likely first.

    Their σ̂² is RSS/(n - edf), or with `at_peak` the one that maximises the likelihood.
    """
    from scipy.optimize import brentq

    @cache
    def fit_at(log_scale: float) -> Fit:
        scale = math.exp(log_scale)
        chosen = KnownScale(scale, method == "reml") if method in LIKELIHOODS else criterion
        try:
            return fit_sample(design, sample, specification.at(scale), method, chosen)
        except PenaltyError as error:
            raise PenaltyError(
                f"{error} A given variance stands for λ = σ²/variance, and np.inf for λ = 0."
            ) from None

    def gap(log_scale: float) -> float:
        fit = fit_at(log_scale)
        scale = _likeliest_scale(fit) if at_peak and fit.scale else fit.scale
        return math.log(scale) - log_scale if scale > 0 else -math.inf

    # σ̂² lies between about the response's variance and what no column explains within cells.
    reduced = sample.reduced
    total = float(np.square(reduced.pooled[1:, -1]).sum()) / reduced.nobs or 1.0
    within = float(reduced.remainder[-1, -1] ** 2) / reduced.nobs
    lowest, roots = math.log(_SMALLEST_SCALE * total), list[float]()
    for start in (total, within if within > _SMALLEST_SCALE * total else 1e-4 * total):
        if bracket := _bracket(gap, math.log(start), lowest, roots):
            roots.append(brentq(gap, *bracket, xtol=1e-9))
    roots = [root for root in roots if abs(gap(root)) < 1e-4]
    if not roots:
        raise DataError(
            "The given variances leave no noise in the response, so no σ² turns them into "
            "penalties. Check their units, give smaller ones, or give lambda_beta and lambda_delta."
        )

    def settled(root: float) -> Fit:
        fit, at_root = fit_at(root), KnownScale(math.exp(root), method != "ml")
        llf = -at_root.value(fit.solved("Fitting").solution) / 2
        return replace(fit, scale=at_root.scale, llf=llf)

    return sorted(map(settled, roots), key=lambda fit: -fit.llf)


def _likeliest_scale(fit: Fit) -> float:
    """The loss over the rows, both less what is due to the terms that were given a variance."""
    solution = fit.solved("Fitting").solution
    pairs = zip(fit.priors, fit.specification.variance_masks(), strict=True)
    perturbations = [Perturbation(prior.cov_factor[:, mask], False) for prior, mask in pairs]
    derivatives = KnownScale(1.0, restricted=fit.method != "ml").derivatives(
        solution, perturbations
    )
    loss = solution.penalised_rss - derivatives.misfit.sum()
    rows = derivatives.n_free - (derivatives.gradient + derivatives.misfit).sum()
    return float(loss / rows) if rows > 1e-9 * derivatives.n_free else 0.0


def _bracket(
    gap: Callable[[float], float], start: float, lowest: float, found: list[float]
) -> tuple[float, float] | None:
    """Follow σ² → σ̂² in growing steps until it is overshot; None at a root already `found`."""
    here, least = start, 0.01
    while here > lowest and math.isfinite(gap(here)):
        there = here + math.copysign(abs(gap(here)) + least, gap(here))
        if any(min(here, there) <= root <= max(here, there) for root in found):
            return None
        if there > lowest and -math.inf < gap(here) * gap(there) <= 0:
            return here, there
        here, least = there, 2 * least
    return None
