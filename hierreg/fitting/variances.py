"""Priors given as variances in the outcome's units, which imply penalties only once σ² is known."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Bools
from hierreg.design import Design
from hierreg.errors import DataError, PenaltyError, listing
from hierreg.fitting.fit import Fit
from hierreg.fitting.sample import Sample
from hierreg.fitting.selection import fit_sample
from hierreg.priors import (
    Penalty,
    Specification,
    by_factor,
    by_term,
    is_mapping,
    is_matrix,
    read_number,
    read_square,
)
from hierreg.solver.entries import Frame
from hierreg.solver.prior import Prior
from hierreg.solver.solution import Solution
from hierreg.tuning.criterion import Criterion
from hierreg.tuning.likelihood import KnownScale
from hierreg.tuning.methods import LIKELIHOODS
from hierreg.tuning.space import BETA

# σ² is sought down to this share of the response's variance.
_SMALLEST_SCALE = 1e-20


@dataclass(frozen=True)
class Variances:
    """A specification in which some terms' priors are in the outcome's units.

    Attributes
    ----------
    specification : Specification
        As it would be for σ² = 1.
    absolute : tuple of (q,) bool arrays
        For each factor and then β, the terms that were given a variance.
    """

    specification: Specification
    absolute: tuple[Bools, ...]

    @property
    def involve_scale(self) -> bool:
        """Whether some variance is neither 0 nor infinite, so that its penalty depends on σ²."""
        pairs = zip(self.specification.given, self.absolute, strict=True)
        return any(prior.proper_root[terms].any() for prior, terms in pairs)

    def at(self, scale: float) -> Specification:
        """The penalties that the variances imply for σ² = `scale`."""
        given = (
            Prior(prior.root / np.where(terms & ~prior.flat, math.sqrt(scale), 1), prior.flat)
            for prior, terms in zip(self.specification.given, self.absolute, strict=True)
        )
        return replace(self.specification, given=tuple(given))

    def absolute_in(self, fitted: Design, asked: Design) -> tuple[Bools, ...]:
        """`absolute` without the columns that got no deviation in a fit."""
        blocks = zip(self.absolute, asked.factors, fitted.factors, strict=False)
        kept = (terms[np.isin(before.columns, after.columns)] for terms, before, after in blocks)
        return (*kept, self.absolute[BETA])


def read_variances(
    design: Design,
    specification: Specification,
    lambdas: tuple[Any, Any],
    variances: tuple[Any, Any],
    penalize_intercept: bool,
) -> Variances | None:
    """Lay the (β, δ) `variances`, if any, over the `specification` of the (β, δ) `lambdas`."""
    if all(value is None for value in variances):
        return None
    n_factors = len(design.factors)
    penalties = [*by_factor(design, lambdas[1]), lambdas[0]]
    values = [None] * n_factors
    if variances[1] is not None:
        values = by_factor(design, variances[1], "variance_delta", missing=None)
    absolute = []
    for k, value in enumerate([*values, variances[0]]):
        block, side = (k, "delta") if k < n_factors else (BETA, "beta")
        columns = design.factors[k].columns if k < n_factors else range(design.n_exog)
        exempt = design.intercept if block == BETA and not penalize_intercept else None
        prior, terms = _read(value, side, design, columns, exempt)
        absolute.append(terms)
        if not terms.any():
            continue
        _refuse_both(penalties[k], side, design, columns, terms, exempt)
        specification = specification.with_prior(block, np.flatnonzero(terms).tolist(), prior)
    return Variances(specification, tuple(absolute))


def _read(
    value: Any, side: str, design: Design, columns: Sequence[int], exempt: int | None
) -> tuple[Prior, Bools]:
    """Read one block's variances: the prior for σ² = 1 of the terms that have one, and those."""
    label, variances = f"variance_{side}", np.full(len(columns), np.nan)
    if isinstance(value, Penalty):
        raise PenaltyError(f"A fit's penalties are not variances. Pass them as lambda_{side}.")
    if is_matrix(value):
        names, terms = [design.names[j] for j in columns], np.ones(len(columns), dtype=bool)
        # A fit's `cov_delta` lacks the terms that could not deviate.
        if isinstance(value, pd.DataFrame) and set() < set(value.columns) < set(names):
            terms = np.isin(names, value.columns)
        return _read_covariance(value, side, np.compress(terms, names).tolist()), terms
    entries: list[tuple[str, Sequence[int], Any]] = []
    if is_mapping(value):
        named = by_term(value, label, design, columns)
        entries = [(f"{label}[{key!r}]", positions, entry) for key, positions, entry in named]
    elif value is not None:
        entries = [(label, [j for j, column in enumerate(columns) if column != exempt], value)]
    for name, positions, entry in entries:
        variances[list(positions)] = number = read_number(entry, name)
        # Deviations are estimated unless told otherwise, but β is not.
        if math.isnan(number) and side == "beta":
            raise PenaltyError(f"{name} is 'auto'. To estimate it, write that in lambda_beta.")
    terms = ~np.isnan(variances)
    flat = np.isinf(variances[terms])
    root = np.diag(np.sqrt(np.where(flat, 1, variances[terms])))
    return Prior(root, flat), terms


def _read_covariance(value: Any, side: str, names: list[str]) -> Prior:
    matrix = read_square(value, f"variance_{side}", names)
    flat = np.isinf(matrix.diagonal())
    root = np.diag(np.sqrt(np.where(flat, 1, matrix.diagonal())))
    coupled = ~flat & (np.count_nonzero(matrix[:, ~flat], axis=1) > 1)
    sizes, place = root.diagonal()[coupled], np.ix_(coupled, coupled)
    values, vectors = np.linalg.eigh(matrix[place] / sizes / sizes[:, None])
    if side == "beta" and values.min(initial=1) < 1e-12:
        raise PenaltyError(
            "variance_beta is singular, which ties coefficients to each other exactly. Write the "
            "tie into the formula, as with I(x1 + x2), or add a little to the diagonal."
        )
    root[place] = sizes[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return Prior(root, flat)


def _refuse_both(
    penalty: Any,
    side: str,
    design: Design,
    columns: Sequence[int],
    terms: Bools,
    exempt: int | None,
) -> None:
    """A single λ goes to the terms without a variance; any other overlap is a contradiction."""
    label, both = f"lambda_{side}", terms.copy()
    if is_mapping(penalty):
        named = [j for _, part, _ in by_term(penalty, label, design, columns) for j in part]
        both &= np.isin(np.arange(len(terms)), named)
    elif not (isinstance(penalty, Penalty) or is_matrix(penalty)):
        number = read_number(penalty, label)
        is_default = number == 0 if side == "beta" else math.isnan(number)
        both &= not is_default and (terms | [column == exempt for column in columns]).all()
    if both.any():
        names = [design.names[column] for column in np.compress(both, columns)]
        raise PenaltyError(
            f"{label} and variance_{side} both set the prior of {listing(names)}. Give each term "
            "one or the other."
        )


def fit_variances(sample: Sample, variances: Variances, method: str, criterion: Criterion) -> Fit:
    """Find the σ² whose implied penalties give a fit with that very σ̂².

    Under REML and ML that is the optimum over σ² with the variances held. Where the priors
    contradict the data there can be two, one with large noise and one with large coefficients, so
    it is approached from both sides and the more likely is kept.
    """
    return consistent_fits(sample, variances, method, criterion)[0]


def consistent_fits(
    sample: Sample, variances: Variances, method: str, criterion: Criterion
) -> list[Fit]:
    """The one or two fits that `fit_variances` chooses from, the more likely first."""
    from scipy.optimize import brentq

    @cache
    def fit_at(log_scale: float) -> Fit:
        scale = math.exp(log_scale)
        chosen = KnownScale(scale, method == "reml") if method in LIKELIHOODS else criterion
        try:
            return fit_sample(sample, variances.at(scale), method, chosen)
        except PenaltyError as error:
            raise PenaltyError(
                f"{error} A given variance stands for λ = σ²/variance, and np.inf for λ = 0."
            ) from None

    def gap(log_scale: float) -> float:
        fit = fit_at(log_scale)
        scale = fit.scale
        if scale and method == "ml":
            absolute = variances.absolute_in(fit.design, sample.encoder.design)
            scale = _ml_scale(fit.solved("Fitting").solution, absolute)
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


def _ml_scale(solution: Solution, absolute: Sequence[Bools]) -> float:
    """The loss over the rows, both less what is due to the terms whose priors do not follow σ²."""
    pairs = zip([*solution.priors, solution.beta_prior], absolute, strict=True)
    frames = [Frame(prior.root[:, terms & ~prior.flat], False) for prior, terms in pairs]
    slope = KnownScale(1.0, restricted=False).slope(solution, frames)
    loss = solution.penalised_rss - slope.misfit.sum()
    rows = slope.n_free - (slope.gradient + slope.misfit).sum()
    return float(loss / rows) if rows > 1e-9 * slope.n_free else 0.0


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
