"""Mundlak's (1978) correlated random effects: the model with its predictors' group means added.

The means take up any correlation between the random intercepts and the predictors. A predictor's
coefficient is then its effect within groups, and its mean's is the between less the within effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from hierreg.arrays import Floats
from hierreg.data.design import Rows
from hierreg.errors import DataError, OptionError
from hierreg.formula.group_means import MeanTerm, add_group_means, group_means
from hierreg.formula.lagged_response import lagged_columns
from hierreg.inference.panel.estimators import nothing_to_test
from hierreg.linear.fit import Fit
from hierreg.linear.refit import refit
from hierreg.linear.sample import MemorySample, Sample
from hierreg.pls.kernels import pooled_r_factor
from hierreg.pls.prior import Prior

# A mean is redundant if what it adds is below this share of its column's spread.
_NEGLIGIBLE = 1e-7


def with_means(
    fit: Fit, sample: Sample, k: int, columns: Sequence[int], slopes: bool
) -> tuple[Fit, Sample]:
    """Refit with the means of some fixed-effect `columns` over the groups of factor k.

    The means are not penalised. With `slopes`, each mean also interacts with each term that has a
    random slope by that factor. Returns the new fit and its data.
    """
    rows, design = sample.rows("Mundlak's model"), fit.design
    if not set(columns).isdisjoint(lagged_columns(sample.encoder)):
        raise OptionError(
            "The mean of a lagged response correlates with the noise, and would bias the fit. "
            "Name the other predictors in terms=."
        )
    terms = _informative(rows, design.n_exog, k, [(column, None) for column in columns])
    if not terms:
        raise nothing_to_test(design.factors[k].name)
    if slopes:
        slope_columns = [
            column for column in design.factors[k].columns if column != design.intercept
        ]
        terms += [(column, slope) for slope in slope_columns for column, _ in terms]
        terms = _informative(rows, design.n_exog, k, terms)
    encoder, rows = add_group_means(sample.encoder, rows, k, terms)

    # Columns that got no random effect in the fit get none in the refit.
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
    # Without an estimable within effect, the between less the within effect is not estimable.
    estimability = fit.coefficients.estimability
    aliased = estimability.aliased.copy()
    aliased[-len(terms) :] |= ~estimability.estimable(np.eye(len(aliased))[-len(terms) :])
    coefficients = replace(fit.coefficients, estimability=replace(estimability, aliased=aliased))
    return replace(fit, coefficients=coefficients), extended


def _with_flat_means(prior: Prior, n_means: int, intercept: int | None) -> Prior:
    """Extend β's prior with flat directions for the means, ordered before the predictors' own.

    Of several dependent columns, the last one is aliased. This order makes that a predictor rather
    than its mean, as in the within estimator.
    """
    p = len(prior.cov_factor)
    cov_factor, flat = (
        block_diag(prior.cov_factor, np.eye(n_means)),
        np.append(prior.flat, [True] * n_means),
    )
    positions = np.flatnonzero(flat)
    cov_factor[:, positions] = cov_factor[
        :, sorted(positions, key=lambda j: (j != intercept, j < p))
    ]
    return Prior(cov_factor, flat)


def _informative(rows: Rows, n_exog: int, k: int, terms: list[MeanTerm]) -> list[MeanTerm]:
    """Keep the means that the group-level columns and the earlier means do not already span.

    That drops the means of columns that are constant within groups, and those of period dummies in
    a balanced panel, which are the same for all groups.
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
    # Gram-Schmidt over the group-level columns and then the means; keep those that add something.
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
