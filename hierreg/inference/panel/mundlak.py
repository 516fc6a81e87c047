"""Mundlak's correlated random effects: the model with its predictors' group means added."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from hierreg.arrays import Floats
from hierreg.data.design import Rows
from hierreg.errors import DataError
from hierreg.formula.group_means import MeanTerm, add_group_means, group_means
from hierreg.inference.panel.estimators import nothing_to_test
from hierreg.linear.fit import Fit
from hierreg.linear.refit import refit
from hierreg.linear.sample import MemorySample, Sample
from hierreg.pls.kernels import pooled_r_factor
from hierreg.pls.prior import Prior

# A mean that adds less than this share of its column's spread is rounding error in the data.
_NEGLIGIBLE = 1e-7


def with_means(
    fit: Fit, sample: Sample, k: int, columns: Sequence[int], slopes: bool
) -> tuple[Fit, Sample]:
    """Refit with unpenalised means of some of β's `columns` over the groups of factor k.

    With `slopes`, each mean also multiplies each term that varies by that factor.
    """
    rows, design = sample.rows("Mundlak's model"), fit.design
    terms = _informative(rows, design.n_exog, k, [(column, None) for column in columns])
    if not terms:
        raise nothing_to_test(design.factors[k].name)
    if slopes:
        partners = [column for column in design.factors[k].columns if column != design.intercept]
        terms += [(column, partner) for partner in partners for column, _ in terms]
        terms = _informative(rows, design.n_exog, k, terms)
    encoder, rows = add_group_means(sample.encoder, rows, k, terms)

    # Columns that got no deviation in the fit get none in the refit.
    factors = tuple(
        replace(
            fitted,
            columns=tuple(encoder.design.names.index(n) for n in design.varying_names(fitted)),
        )
        for fitted in design.factors
    )
    *given, prior = fit.specification.given
    prior = _with_flat_means(prior, len(terms), design.intercept)
    mean = np.append(fit.specification.prior_mean, np.zeros(len(terms)))
    specification = replace(fit.specification, given=(*given, prior), prior_mean=mean)
    extended = MemorySample(encoder, rows)
    try:
        design = replace(encoder.design, factors=factors)
        fit = refit(fit, extended, design=design, specification=specification)
    except DataError as error:
        raise DataError(
            f"The model cannot take {len(terms)} group means over {len(factors[k].labels)} groups; "
            f"choose fewer with terms=. {error}"
        ) from error
    # Where a predictor has no within effect, its mean has no between-less-within effect either.
    estimability = fit.coefficients.estimability
    aliased = estimability.aliased.copy()
    aliased[-len(terms) :] |= ~estimability.estimable(np.eye(len(aliased))[-len(terms) :])
    coefficients = replace(fit.coefficients, estimability=replace(estimability, aliased=aliased))
    return replace(fit, coefficients=coefficients), extended


def _with_flat_means(prior: Prior, n_means: int, intercept: int | None) -> Prior:
    """Extend β's prior to the means, and put their directions before the predictors' flat ones.

    Of dependent columns the last is aliased. That is then a predictor, as in the within estimator.
    """
    p = len(prior.cov_factor)
    root, flat = (
        block_diag(prior.cov_factor, np.eye(n_means)),
        np.append(prior.flat, [True] * n_means),
    )
    places = np.flatnonzero(flat)
    root[:, places] = root[:, sorted(places, key=lambda j: (j != intercept, j < p))]
    return Prior(root, flat)


def _informative(rows: Rows, n_exog: int, k: int, terms: list[MeanTerm]) -> list[MeanTerm]:
    """Leave out the terms that β's group-level columns and the earlier terms already span.

    That is so for columns that are constant within groups, and for period dummies in a balanced
    panel, whose means are all alike.
    """
    exog, codes = rows.columns[:n_exog], rows.codes[k]
    means = group_means(exog, codes, rows.weights).T
    added = [means[j][codes] * (1 if by is None else rows.columns[by]) for j, by in terms]
    stack = np.vstack([np.ones(len(codes)), exog, *added])
    stack[1:] -= stack[1:].mean(axis=1, keepdims=True)
    factor = pooled_r_factor([stack])[1:, 1:]
    spreads = np.linalg.norm(factor[:, :n_exog], axis=0)
    spreads += 1e-7 * np.sqrt(len(codes)) * np.abs(exog).max(axis=1)
    sizes = [spreads[j] * (1 if by is None else _rms(rows.columns[by])) for j, by in terms]
    kept = []
    for j, size in enumerate([*spreads, *sizes]):
        if j < n_exog and np.linalg.norm(exog[j] - means[j][codes]) > _NEGLIGIBLE * size:
            continue
        if (norm := np.linalg.norm(factor[:, j])) > _NEGLIGIBLE * size:
            kept.append(j)
            direction = factor[:, j] / norm
            factor = factor - np.outer(direction, direction @ factor)
    return [terms[j - n_exog] for j in kept if j >= n_exog]


def _rms(column: Floats) -> float:
    return float(np.sqrt(column @ column / len(column)))
