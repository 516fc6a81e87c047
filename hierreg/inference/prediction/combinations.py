"""Linear combinations of (β, δ): predictions for rows, and the groups' own coefficients.

β holds the p fixed effects and δ the BLUPs, or deviations: t coefficients in all. A grouping factor
has G groups and q varying terms. A negative code marks a group that the fit has not seen.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.inference.prediction.forecast_rows import ForecastRows
from hierreg.linear.fit import Coefficients, Fit
from hierreg.pls.sparse_rows import sparse_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def linear_predictor(coefficients: Coefficients, rows: Rows) -> Floats:
    """(n,): x'β + z'δ plus the offset and absorbed effects, with δ = 0 for new groups."""
    if isinstance(rows, ForecastRows):
        return rows.mean.copy()
    predicted = coefficients.beta @ rows.columns[: len(coefficients.beta)]
    for k, (factor, codes) in enumerate(zip(coefficients.design.factors, rows.codes, strict=True)):
        any_new = codes.min(initial=0) < 0
        for column, deviations in zip(factor.columns, coefficients.deviations(k), strict=True):
            contribution = deviations.take(codes)
            contribution *= rows.columns[column]
            if any_new:
                contribution[codes < 0] = 0
            predicted += contribution
    if coefficients.absorbed:
        predicted += coefficients.absorbed.effects.of_rows(rows.absorbed, len(predicted), 0)
    return predicted if rows.offset is None else predicted + rows.offset


def predictions(coefficients: Coefficients, rows: Rows) -> Floats:
    """(n,): `linear_predictor` for any rows, with NaN where the data cannot estimate it."""
    predicted, estimability = linear_predictor(coefficients, rows), coefficients.estimability
    of_absorbed = None
    if coefficients.absorbed:
        null = coefficients.absorbed.effects.of_rows(rows.absorbed, len(predicted), slice(1, None))
        # The sum of effects from sets of levels that no rows connect is not determined.
        predicted[np.abs(null[0]) > 1e-6], of_absorbed = np.nan, null[1:].T
    if estimability.null.size:
        exog, deviations = (
            rows.columns[: coefficients.design.n_exog].T,
            row_deviations(coefficients, rows),
        )
        predicted[~estimability.estimable(exog, deviations, of_absorbed)] = np.nan
    return predicted


def with_factors(rows: Rows, factors: Collection[int], population: bool = False) -> Rows:
    """Mark the rows' groups as new, so that their δ is zero, in all factors but these.

    With `population`, the rows also get the mean of any absorbed effects.
    """
    codes = (each if k in factors else np.full_like(each, -1) for k, each in enumerate(rows.codes))
    return replace(rows, codes=tuple(codes), absorbed=() if population else rows.absorbed)


def row_deviations(coefficients: Coefficients, rows: Rows) -> csr_array:
    """(n, t): the rows of Z, placed at δ's columns. A new group has no entries."""
    if isinstance(rows, ForecastRows):
        return rows.deviations
    positions, weights = [], []
    for k, (factor, codes) in enumerate(zip(coefficients.design.factors, rows.codes, strict=True)):
        known = None if codes.min(initial=0) >= 0 else codes >= 0
        codes = np.maximum(codes, 0)
        for term, column in enumerate(factor.columns):
            positions.append(codes + (coefficients.starts[k] + term * len(factor.labels)))
            weights.append(rows.columns[column] if known is None else rows.columns[column] * known)
    return sparse_rows(positions, weights, (rows.columns.shape[1], len(coefficients.coefs)))


def with_absorbed_as_groups(fit: Fit, rows: Rows) -> tuple[Fit, Rows]:
    """For errors only: the fit and the rows, with any absorbed effects appended to δ."""
    if not fit.design.absorbed:
        return fit, rows
    from hierreg.inference.prediction.absorbed import as_groups

    return as_groups(fit, rows)


def row_variance(fit: Fit, rows: Rows) -> Floats:
    """(n,): the plug-in variance of `linear_predictor` over σ²; new groups add nothing."""
    fit, rows = with_absorbed_as_groups(fit, rows)
    exog = rows.columns[: fit.design.n_exog]
    deviations = row_deviations(fit.coefficients, rows)
    return fit.posterior.variance(deviations, exog, row_slots(fit, rows))


def row_slots(fit: Fit, rows: Rows) -> Ints | None:
    """The `slots` that speed up `Posterior.variance` for many rows, or None if none apply.

    A row belongs to one group of each nested factor. All groups' errors for the same factor and
    term can therefore share a slot, which is one column of a dense array.
    """
    if isinstance(rows, ForecastRows):
        return None
    factors, codes = fit.design.factors, rows.codes
    # The errors run from the innermost factor outwards, by term and then by group.
    sizes = sorted((len(f.labels) for f in factors for _ in f.columns), reverse=True)
    if not sizes or len(codes[0]) < sizes[0] or fit.posterior.crossed.size:
        return None
    # New rows may put a group under another parent than the fit saw.
    for (inner, outer), parents in fit.coefficients.parents.items():
        if ((parents[codes[inner]] != codes[outer]) & (codes[inner] >= 0)).any():
            return None
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def group_values(coefficients: Coefficients, k: int, groups: Ints, total: bool) -> Floats:
    """(n, q): the BLUPs of n groups of factor k or, with `total`, their own coefficients.

    These are what lme4 calls `ranef` and `coef`, but that a total includes the parents' BLUPs.
    """
    positions, present = _group_parts(coefficients, k, groups, total)
    values = (coefficients.coefs[positions] * present).sum(axis=0)
    return mask_groups(coefficients, k, values, total)


def mask_groups(coefficients: Coefficients, k: int, values: Floats, total: bool) -> Floats:
    """Put NaN into factor k's (..., q) `total` values where the fixed effect is aliased."""
    aliased = np.flatnonzero(coefficients.estimability.aliased)
    if not total or not len(aliased):
        return values
    return np.where(np.isin(coefficients.design.factors[k].columns, aliased), np.nan, values)


def group_sums(coefficients: Coefficients, k: int, groups: Ints, total: bool) -> csr_array:
    """(n·q, t): the combinations that give `group_values`, by group and then by term."""
    positions, present = _group_parts(coefficients, k, groups, total)
    weights = [np.tile(exists[0], len(groups)) for exists in present]
    shape = positions[0].size, len(coefficients.coefs)
    return sparse_rows([part.ravel() for part in positions], weights, shape)


def group_contrast(coefficients: Coefficients, k: int, groups: Ints, weights: Floats) -> csr_array:
    """(q, t): for each term, the sum of n groups' β + δ under the (n,) `weights`."""
    from scipy import sparse

    n_terms = len(coefficients.design.factors[k].columns)
    by_term = sparse.csr_array(sparse.kron(weights[None], sparse.eye_array(n_terms)))
    return by_term @ group_sums(coefficients, k, groups, total=True)


def _group_parts(
    coefficients: Coefficients, k: int, groups: Ints, total: bool
) -> tuple[Ints, Floats]:
    """The positions (m, n, q) in (β, δ) that sum to `group_values`, and (m, 1, q) which exist.

    The m parts are the group's own BLUP and, for the `total`, β and the BLUPs of its parents.
    """
    design, groups_by_factor = coefficients.design, {k: groups}
    if total:
        groups_by_factor = {j: own[groups] for j, own in coefficients.lineage(k).items()}
    # Each block has its columns, its start in (β, δ), its number of groups, and the groups wanted.
    blocks = [(tuple(range(design.n_exog)), 0, 1, 0 * groups)] if total else []
    for j, codes in groups_by_factor.items():
        factor = design.factors[j]
        blocks.append((factor.columns, coefficients.starts[j], len(factor.labels), codes))
    positions, present = [], []
    for columns, start, n_groups, codes in blocks:
        terms = np.array(
            [columns.index(c) if c in columns else -1 for c in design.factors[k].columns]
        )
        positions.append(np.where(terms >= 0, start + n_groups * terms + codes[:, None], 0))
        present.append([terms >= 0])
    return np.array(positions), np.array(present, dtype=float)
