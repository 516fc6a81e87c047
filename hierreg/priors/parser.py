"""Read the arguments of `fit` that describe the priors.

A block is the coefficients under one prior: β, or one factor's random effects. Each term of a block
is given a penalty λ, is given a variance, or is "auto" and so joins a variance component.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Bools, Floats
from hierreg.data.design import Design, Factor
from hierreg.errors import OptionError, PenaltyError, listing, read_option
from hierreg.optimize.parameters import BETA, Component
from hierreg.pls.prior import Prior
from hierreg.priors.forms import (
    AUTO,
    by_factor,
    by_term,
    is_mapping,
    is_matrix,
    read_number,
    read_square,
)
from hierreg.priors.group_prior_mean import read_group_prior_means
from hierreg.priors.specification import Penalty, Specification, means_in_force

STRUCTURES = ("full", "diagonal", "scalar")


@dataclass(frozen=True)
class PriorOptions:
    """The arguments of `HierarchicalRidge.fit` that describe the priors, as the user wrote them."""

    lambda_beta: Any = 0.0
    lambda_delta: Any = "auto"
    structure: Any = None
    prior_mean: Any = None
    penalize_intercept: bool = False
    variance_beta: Any = None
    variance_delta: Any = None
    covariance_prior: Any = None
    group_prior_mean: Any = None


def specify(design: Design, options: PriorOptions) -> Specification:
    """Check the priors that the user wrote, and match them to the columns of a design."""
    if not isinstance(options.penalize_intercept, bool | np.bool_):
        raise OptionError(
            f"penalize_intercept must be True or False, not {options.penalize_intercept!r}."
        )
    given, components = [], []
    penalties, structures = (
        by_factor(design, options.lambda_delta),
        _structures(design, options.structure),
    )
    for k, factor in enumerate(design.factors):
        label = f"lambda_delta for {factor.name!r}" if len(design.factors) > 1 else "lambda_delta"
        prior, estimated = _read_penalty(penalties[k], label, design, factor.columns, AUTO)
        given.append(prior)
        components += _deviation_components(k, factor, sorted(sum(estimated, ())), structures[k])

    columns = range(design.n_exog)
    exempt = None if options.penalize_intercept else design.intercept
    prior, estimated = _read_penalty(
        options.lambda_beta, "lambda_beta", design, columns, 0.0, exempt
    )
    components += [Component(BETA, terms, False) for terms in estimated if terms]
    specification = Specification((*given, prior), tuple(components), np.zeros(design.n_exog))

    if options.variance_delta is not None:
        for k, value in enumerate(
            by_factor(design, options.variance_delta, "variance_delta", None)
        ):
            specification = _with_variances(specification, design, k, value, penalties[k], None)
    if options.variance_beta is not None:
        specification = _with_variances(
            specification, design, BETA, options.variance_beta, options.lambda_beta, exempt
        )
    if options.covariance_prior is not None:
        read_option("covariance_prior", options.covariance_prior, ("wishart",))
        specification = specification.with_wishart_prior(True)
        if not specification.has_wishart_prior:
            raise OptionError(
                "covariance_prior has no effect, as no variance of the deviations is estimated. "
                "Leave it out, or fit a model with groups under lambda_delta='auto'."
            )
    if options.group_prior_mean is not None:
        group_means = read_group_prior_means(design, options.group_prior_mean)
        specification = replace(specification, group_means=group_means)
    means = _read_prior_mean(design, options.prior_mean)
    in_force = means_in_force(specification.given[BETA], means)
    if means.any() and not in_force.any():
        names = np.compress(means != 0, design.exog_names).tolist()
        raise PenaltyError(
            f"prior_mean has no effect on {listing(names)}, which no penalty shrinks towards it. "
            f"Add one, as in lambda_beta={{{names[-1]!r}: 1.0}}, or leave out prior_mean."
        )
    return replace(specification, prior_mean=in_force)


def _with_variances(
    specification: Specification,
    design: Design,
    block: int,
    variances: Any,
    penalty: Any,
    exempt: int | None,
) -> Specification:
    """Give the terms of one block that `variances` names those prior variances.

    `penalty` is the block's λ as the user wrote it, which must not set the same terms. `exempt` is
    a column that a single number does not reach: the global intercept, or None.
    """
    side = "beta" if block == BETA else "delta"
    columns = range(design.n_exog) if block == BETA else design.factors[block].columns
    prior, reached = _read_variances(variances, side, design, columns, exempt)
    if not (terms := np.flatnonzero(reached).tolist()):
        return specification
    _refuse_both(penalty, side, design, columns, reached, exempt)
    variance_terms = specification.variance_terms | {(block, term) for term in terms}
    return replace(specification.with_prior(block, terms, prior), variance_terms=variance_terms)


def _structures(design: Design, structure: Any) -> list[str | None]:
    """Each factor's covariance structure; None leaves it to the formula's `|` or `||`."""
    names = [factor.name for factor in design.factors]
    if isinstance(structure, Mapping):
        if unknown := [key for key in structure if key not in names]:
            raise OptionError(
                f"structure names {listing(unknown)}; the factors are {listing(names)}."
            )
        structures = [structure.get(name) for name in names]
    else:
        # A model without groups has no use for it, but a misspelt value is still refused.
        structures = [structure] * max(len(names), 1)
    return [s if s is None else read_option("structure", s, STRUCTURES) for s in structures]


def _deviation_components(
    k: int, factor: Factor, estimated: list[int], structure: str | None
) -> list[Component]:
    """Divide the `estimated` terms of factor k into independent variance components."""
    if structure is None:
        blocks = [[term for term in block if term in estimated] for block in factor.blocks]
    else:
        blocks = [[term] for term in estimated] if structure == "diagonal" else [estimated]
    return [Component(k, tuple(b), structure != "scalar" and len(b) > 1) for b in blocks if b]


def _read_penalty(
    value: Any,
    label: str,
    design: Design,
    columns: Sequence[int],
    default: float,
    exempt: int | None = None,
) -> tuple[Prior, list[tuple[int, ...]]]:
    """Read the penalty on one block's `columns`.

    Terms that a mapping leaves out get `default`, and a single number leaves the column `exempt`
    unpenalised. Returns the given prior, in which the "auto" terms have zero variance, and the sets
    of terms that were made "auto" by one entry.
    """
    names = [design.names[column] for column in columns]
    if isinstance(value, Penalty):
        if set(value.terms) != set(names):
            raise PenaltyError(
                f"{label} was fitted for {listing(value.terms)}, but here the terms are "
                f"{listing(names)}."
            )
        order = [value.terms.index(name) for name in names]
        return Prior(value.prior.cov_factor[np.ix_(order, order)], value.prior.flat[order]), []
    if is_mapping(value):
        lambdas = np.full(len(names), default)
        entries = by_term(value, label, design, columns)
        for key, positions, entry in entries:
            lambdas[list(positions)] = read_number(entry, f"{label}[{key!r}]")
        sets = [positions for _, positions, _ in entries]
        sets.append(tuple(sorted(set(range(len(names))).difference(*sets))))
    elif is_matrix(value):
        return _read_matrix(value, label, names), []
    else:
        lambdas = np.full(len(names), read_number(value, label))
        lambdas[[column == exempt for column in columns]] = 0
        sets = [tuple(range(len(names)))]
    estimated = np.isnan(lambdas)
    prior = Prior.from_lambdas(np.where(estimated, np.inf, lambdas))
    return prior, [tuple(j for j in positions if estimated[j]) for positions in sets]


def _read_matrix(value: Any, label: str, names: list[str]) -> Prior:
    """The prior for a penalty matrix Λ. Only the terms with off-diagonal entries are factored."""
    matrix = read_square(value, label, names)
    prior = Prior.from_lambdas(matrix.diagonal())
    coupled = np.isfinite(matrix.diagonal()) & (np.count_nonzero(matrix, axis=1) > 1)
    if coupled.any():
        part = Prior.from_matrix(matrix[np.ix_(coupled, coupled)])
        prior.cov_factor[np.ix_(coupled, coupled)], prior.flat[coupled] = part.cov_factor, part.flat
    return prior


def _read_variances(
    value: Any, side: str, design: Design, columns: Sequence[int], exempt: int | None
) -> tuple[Prior, Bools]:
    """Read one block's prior variances; `side` is "beta" or "delta".

    Returns the prior at σ² = 1 of the terms that were given a variance, and a (q,) mask of them.
    """
    label, variances = f"variance_{side}", np.full(len(columns), np.nan)
    if isinstance(value, Penalty):
        raise PenaltyError(f"A fit's penalties are not variances. Pass them as lambda_{side}.")
    if is_matrix(value):
        names, terms = [design.names[j] for j in columns], np.ones(len(columns), dtype=bool)
        # Accept an earlier fit's `cov_delta`, which lacks the terms that got no random effect.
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
        # For δ, "auto" only repeats lambda_delta's default. For β it would leave the term flat.
        if math.isnan(number) and side == "beta":
            raise PenaltyError(f"{name} is 'auto'. To estimate it, write that in lambda_beta.")
    terms = ~np.isnan(variances)
    flat = np.isinf(variances[terms])
    cov_factor = np.diag(np.sqrt(np.where(flat, 1, variances[terms])))
    return Prior(cov_factor, flat), terms


def _read_covariance(value: Any, side: str, names: list[str]) -> Prior:
    """The prior at σ² = 1 for a covariance matrix. An infinite variance is a flat prior."""
    matrix = read_square(value, f"variance_{side}", names)
    flat = np.isinf(matrix.diagonal())
    cov_factor = np.diag(np.sqrt(np.where(flat, 1, matrix.diagonal())))
    coupled = ~flat & (np.count_nonzero(matrix[:, ~flat], axis=1) > 1)
    sizes, place = cov_factor.diagonal()[coupled], np.ix_(coupled, coupled)
    values, vectors = np.linalg.eigh(matrix[place] / sizes / sizes[:, None])
    if side == "beta" and values.min(initial=1) < 1e-12:
        raise PenaltyError(
            "variance_beta is singular, which ties coefficients to each other exactly. Write the "
            "tie into the formula, as with I(x1 + x2), or add a little to the diagonal."
        )
    cov_factor[place] = sizes[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return Prior(cov_factor, flat)


def _refuse_both(
    penalty: Any,
    side: str,
    design: Design,
    columns: Sequence[int],
    terms: Bools,
    exempt: int | None,
) -> None:
    """Refuse a penalty on any of the `terms`, a mask of those that were given a variance.

    A single λ is read as meant for the other terms, and so is refused only if there are none.
    """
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


def _read_prior_mean(design: Design, value: Any) -> Floats:
    """Read β₀ from None, a mapping by term, or one value per coefficient."""
    mean = np.zeros(design.n_exog)
    entries: list[tuple[str, tuple[int, ...], Any]] = []
    if is_mapping(value):
        entries = by_term(value, "prior_mean", design, range(design.n_exog))
    elif value is not None:
        if np.shape(np.array(value, dtype=object)) != mean.shape:
            raise PenaltyError(
                "prior_mean must be a dict, or one number for each of "
                f"{listing(design.exog_names)}."
            )
        entries = [(design.names[j], (j,), entry) for j, entry in enumerate(value)]
    for key, positions, entry in entries:
        if not isinstance(entry, numbers.Real) or not np.isfinite(float(entry)):
            raise PenaltyError(f"prior_mean for {key!r} must be a finite number, not {entry!r}.")
        mean[list(positions)] = float(entry)
    return mean
