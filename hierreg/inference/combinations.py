"""Linear combinations of θ = (β, δ): predictions for rows, and the groups' own coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.design import Rows
from hierreg.fitting.fit import Coefficients, Fit

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def linear_predictor(coefficients: Coefficients, rows: Rows) -> Floats:
    """(n,): x'β + z'δ plus the offset, with δ = 0 for new groups."""
    predicted = coefficients.beta @ rows.columns[: len(coefficients.beta)]
    for k, (factor, codes) in enumerate(zip(coefficients.design.factors, rows.codes, strict=True)):
        any_new = codes.min(initial=0) < 0
        for column, deviations in zip(factor.columns, coefficients.deviations(k), strict=True):
            share = deviations.take(codes)
            share *= rows.columns[column]
            if any_new:
                share[codes < 0] = 0
            predicted += share
    return predicted if rows.offset is None else predicted + rows.offset


def combinations(coefficients: Coefficients, positions: Ints, weights: Floats) -> csr_array:
    """(n, t): n combinations, each with the (m, n) `weights` at the (m, n) `positions` in θ."""
    from scipy.sparse import csr_array

    m, n = positions.shape
    parts = weights.T.ravel(), positions.T.ravel(), m * np.arange(n + 1)
    return csr_array(parts, shape=(n, len(coefficients.theta)))


def row_deviations(coefficients: Coefficients, rows: Rows) -> csr_array:
    """(n, t): the Z part of the rows' design, which is zero for new groups."""
    n = rows.columns.shape[1]
    positions: list[Ints] = [np.zeros((0, n), dtype=np.intp)]
    weights: list[Floats] = [np.zeros((0, n))]
    for k, (factor, codes) in enumerate(zip(coefficients.design.factors, rows.codes, strict=True)):
        term_starts = coefficients.starts[k] + len(factor.labels) * np.arange(len(factor.columns))
        positions.append(term_starts[:, None] + np.maximum(codes, 0))
        weights.append(rows.columns[list(factor.columns)] * (codes >= 0))
    return combinations(coefficients, np.concatenate(positions), np.concatenate(weights))


def row_variance(fit: Fit, rows: Rows) -> Floats:
    """(n,): the variance of `linear_predictor` over σ², without new groups' prior variance."""
    exog = rows.columns[: fit.design.n_exog]
    deviations = row_deviations(fit.coefficients, rows)
    return fit.posterior.variance(deviations, exog, row_slots(fit, rows))


def row_slots(fit: Fit, rows: Rows) -> Ints | None:
    """`Posterior.variance`'s slots for many rows, if each reaches one group per nested factor."""
    factors, codes = fit.design.factors, rows.codes
    # The errors run from the innermost factor outwards, by term and then by group.
    sizes = sorted((len(f.labels) for f in factors for _ in f.columns), reverse=True)
    nested = fit.posterior.local.shape[1] == sum(sizes)
    if not (sizes and nested and len(codes[0]) >= sizes[0]):
        return None
    # New rows may put a group under another parent than the fit saw.
    for (inner, outer), parents in fit.coefficients.parents.items():
        if ((parents[codes[inner]] != codes[outer]) & (codes[inner] >= 0)).any():
            return None
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def group_positions(
    coefficients: Coefficients, k: int, term: int, groups: Ints, total: bool
) -> Ints:
    """(m, n): the entries of θ that sum to one term's coefficient in n groups of factor k.

    That is the deviation alone or, for the `total`, also β and the deviations of the parents.
    """
    design = coefficients.design
    column = design.factors[k].columns[term]
    owners = {k: groups}
    if total:
        pairs = coefficients.parents.items()
        owners |= {outer: parents[groups] for (inner, outer), parents in pairs if inner == k}
        # Two factors with the same groups are each other's parent, but are listed only one way.
        for (inner, outer), parents in pairs:
            if outer == k and len(parents) == len(design.factors[k].labels):
                owners[inner] = np.argsort(parents)[groups]
    positions = [np.full(len(groups), column)] if total and column < design.n_exog else []
    for owner, codes in owners.items():
        factor = design.factors[owner]
        if column in factor.columns:
            start = coefficients.starts[owner] + factor.columns.index(column) * len(factor.labels)
            positions.append(start + codes)
    return np.array(positions)


def group_values(coefficients: Coefficients, k: int, groups: Ints, total: bool) -> Floats:
    """(n, q): δ, or the `total` coefficients, of n groups of factor k."""
    terms = range(len(coefficients.design.factors[k].columns))
    positions = (group_positions(coefficients, k, term, groups, total) for term in terms)
    return np.column_stack([coefficients.theta[place].sum(axis=0) for place in positions])


def group_sums(coefficients: Coefficients, k: int, groups: Ints, total: bool) -> csr_array:
    """(n·q, t): the combinations that give `group_values`, by group and then by term."""
    from scipy.sparse import vstack

    terms = range(len(coefficients.design.factors[k].columns))
    positions = (group_positions(coefficients, k, term, groups, total) for term in terms)
    parts = [combinations(coefficients, place, np.ones(place.shape)) for place in positions]
    by_group = np.arange(len(terms) * len(groups)).reshape(len(terms), -1).T.ravel()
    return vstack(parts, format="csr")[by_group]
