"""Refuse, by name, the models that are too large or that the data cannot identify."""

from __future__ import annotations

import numpy as np

from hierreg.design import Design
from hierreg.errors import DataError, LimitError, OptionError, PenaltyError, listing
from hierreg.priors import Specification
from hierreg.solver import rank
from hierreg.solver.reduction import Reduced
from hierreg.solver.system import System
from hierreg.tuning.search import UnidentifiedError
from hierreg.tuning.space import BETA

MAX_CORRELATED_TERMS = 30
MAX_VARYING_COLUMNS = 300
MAX_DENSE_COEFFICIENTS = 12_000

_GIVE_PENALTY = "give lambda_delta as a number"


def check_sizes(design: Design, specification: Specification) -> None:
    """Apply the limits that need no pass over the rows."""
    for component in specification.components:
        if component.size > MAX_CORRELATED_TERMS:
            raise LimitError(
                f"A full covariance over the {component.size} terms that vary by "
                f"{design.factors[component.block].name!r} is past the limit of "
                f"{MAX_CORRELATED_TERMS}. Write `||` for uncorrelated deviations, or let fewer "
                "terms vary, as in `y ~ x1 + x2 + (x1 | g)`."
            )
    n_varying = len({column for factor in design.factors for column in factor.columns})
    if n_varying > MAX_VARYING_COLUMNS:
        raise LimitError(
            f"{n_varying:,} columns vary by group, and the limit is {MAX_VARYING_COLUMNS}. Let "
            "fewer terms vary, as in `y ~ x1 + x2 + (x1 || g)`."
        )


def check_method_suits(specification: Specification, method: str) -> None:
    """Refuse to estimate penalties by ML beside unpenalised deviations."""
    flat = any(prior.flat.any() for prior in specification.given[:BETA])
    if method == "ml" and flat and specification.components:
        raise OptionError(
            "ML cannot estimate penalties beside deviations with lambda_delta = 0. Use REML, or "
            "write those deviations as fixed terms, as in `C(g)`."
        )


def check_magnitudes(design: Design, reduced: Reduced) -> None:
    """Refuse columns whose squares would overflow or vanish."""
    base = reduced.base
    with np.errstate(all="ignore"):
        spreads = np.abs(reduced.pooled).max(axis=0)
    sizes = np.maximum(spreads, np.abs(np.append(0, base.centres)))
    if len(extreme := np.flatnonzero(~((sizes == 0) | ((sizes > 1e-110) & (sizes < 1e110))))):
        names = [
            "the weights",
            *(repr(design.names[j]) for j in base.sources),
            repr(design.endog_name),
        ]
        raise DataError(
            f"The values of {names[extreme[0]]} lie outside 1e-100 to 1e100 in size, too near the "
            "ends of double precision to be squared. Rescale them."
        )


def check_system(design: Design, system: System, specification: Specification) -> None:
    """Apply the checks that need the reduced rows."""
    if system.n_dense > MAX_DENSE_COEFFICIENTS:
        names = [design.factors[k].name for k in system.hierarchy.crossed]
        raise LimitError(
            f"Beside the largest factor and those it is nested in, the crossed factors "
            f"{listing(names)} have {system.n_dense:,} coefficients (groups × varying terms), and "
            f"the limit is {MAX_DENSE_COEFFICIENTS:,}. Merge rare groups or let fewer terms vary."
        )
    _check_collinearity(design, system, specification)
    for k in range(len(design.factors)):
        _check_flat_deviations(design, system, specification, k)
        _check_resolution(design, system, specification, k)
        if specification.estimated_terms(k):
            _check_groups(design, system, specification, k)


def _check_collinearity(design: Design, system: System, specification: Specification) -> None:
    prior = specification.given[BETA]
    flat = prior.root[:, prior.flat]
    shares = rank.collinear_set(system.reduced, system.exog @ flat)
    if shares is None:
        return
    names = [design.names[j] for j in np.flatnonzero(np.abs(flat) @ (shares > 1e-7) > 1e-12)]
    if flat.shape[1] > system.reduced.nobs:
        cause = f"There are {flat.shape[1]:,} unpenalised columns for {system.reduced.nobs:,} rows"
    elif len(names) == 1:
        cause = f"The column {names[0]!r} is zero in every row, as for an empty interaction cell"
    else:
        cause = f"The columns {listing(names)} are collinear"
    raise DataError(f"{cause}. Remove a term, or penalise the coefficients with lambda_beta.")


def _check_flat_deviations(
    design: Design, system: System, specification: Specification, k: int
) -> None:
    prior, factor = specification.given[k], design.factors[k]
    if not prior.flat.any():
        return
    columns = system.columns[k][: system.reduced.base.n_varying] @ prior.root[:, prior.flat]
    if len(groups := rank.unsupported_groups(system.reduced, k, columns)):
        terms = np.compress(np.isinf(prior.variances()), design.varying_names(factor)).tolist()
        raise DataError(
            f"With lambda_delta = 0 each group needs its own estimate of {listing(terms)}, but "
            f"{len(groups):,} of the {len(factor.labels):,} groups of {factor.name!r} have too few "
            f"rows or too little variation for that: {listing(factor.labels[groups].tolist())}. "
            "Give a positive penalty, or leave those groups out."
        )


def _check_resolution(design: Design, system: System, specification: Specification, k: int) -> None:
    root, factor = specification.given[k].proper_root, design.factors[k]
    sizes = np.abs(system.reduced.pooled @ system.columns[k]).max(axis=0) * np.abs(root).max(axis=1)
    if sizes.max() > 1e12 * np.sqrt(len(factor.labels)):
        raise PenaltyError(
            f"lambda_delta for {design.varying_names(factor)[sizes.argmax()]!r} is below 1e-24 of "
            "a group's sum of squares in that column, where rounding error outweighs it. Give "
            "exactly 0 for no pooling, or rescale the column."
        )


def _check_groups(design: Design, system: System, specification: Specification, k: int) -> None:
    factor, n_groups = design.factors[k], system.reduced.n_groups
    if n_groups[k] == 1:
        raise DataError(
            f"{factor.name!r} has only one group, so the variance between groups cannot be "
            f"estimated. Remove the factor, or {_GIVE_PENALTY}."
        )
    if n_groups[k] == system.reduced.nobs:
        raise DataError(
            f"{factor.name!r} has one row per group, so its deviations cannot be told from the "
            f"noise. Use a coarser grouping, or {_GIVE_PENALTY}."
        )
    for inner, outer in system.hierarchy.parents:
        if inner == k and n_groups[outer] == n_groups[k]:
            other = design.factors[outer]
            mine = {factor.columns[term] for term in specification.estimated_terms(k)}
            if mine & {other.columns[term] for term in specification.estimated_terms(outer)}:
                raise DataError(
                    f"{factor.name!r} and {other.name!r} divide the rows into the same groups, so "
                    f"their variances cannot be told apart. Remove one, or {_GIVE_PENALTY}."
                )


def explain_unidentified(design: Design, error: UnidentifiedError) -> DataError:
    """Put names to what the search found that it cannot estimate."""
    if error.component is None:
        return DataError(
            "The deviations cannot be told from the noise: every group has the same design, with "
            f"no more rows than varying terms. Let fewer terms vary, or {_GIVE_PENALTY}."
        )
    factor = design.factors[error.component.block]
    terms = [design.varying_names(factor)[term] for term in error.terms]
    return DataError(
        f"The variance of {listing(terms)} across {factor.name!r} cannot be estimated, because "
        "unpenalised coefficients already give each group its own value. That happens when the "
        "group is also a fixed factor, or a term differs from zero in one group only. Remove it "
        f"from one of the two roles, or {_GIVE_PENALTY}."
    )
