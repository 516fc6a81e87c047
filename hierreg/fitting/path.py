"""Fits along a range of one penalty."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.design import Design
from hierreg.errors import OptionError, PenaltyError, listing
from hierreg.fitting import checks
from hierreg.fitting.fit import Fit
from hierreg.fitting.folds import Fold
from hierreg.fitting.sample import Sample
from hierreg.fitting.selection import (
    fit_sample,
    leave_group_out,
    leave_row_out,
    make_criterion,
    over_folds,
)
from hierreg.priors import Specification
from hierreg.results.path import PenaltyPath
from hierreg.solver.kernels import combine, segment_sum
from hierreg.solver.prior import Prior
from hierreg.solver.reduction import Reduced
from hierreg.tuning.likelihood import Likelihood
from hierreg.tuning.methods import LIKELIHOODS, METHODS
from hierreg.tuning.prediction_error import PredictionError
from hierreg.tuning.space import BETA

N_LAMBDAS = 50
# The default range reaches this far past the smallest and the largest sum of squares.
_MARGIN = 100


def check_over(design: Design, over: str) -> None:
    """Refuse a path over anything but a penalty that the model has."""
    if not isinstance(over, str) or over not in ("lambda_beta", "lambda_delta"):
        raise OptionError(f"over must be 'lambda_beta' or 'lambda_delta', not {over!r}.")
    if over == "lambda_delta" and not design.factors:
        raise OptionError(
            "The model has no groups, and so no lambda_delta. Use over='lambda_beta'."
        )


def default_lambdas(
    design: Design, reduced: Reduced, over: str, size: int = N_LAMBDAS, intercept: bool = False
) -> Floats:
    """(size,): a geometric range of a ridge penalty, from almost no shrinkage to almost all.

    A direction with the sum of squares d keeps the share d/(d + λ) of its estimate, so the range
    brackets the eigenvalues of X'X, or of the mean group's Z'Z. With `intercept`, lambda_beta
    reaches the intercept too.
    """
    check_over(design, over)
    to_user, spectra = reduced.base.to_user, []
    if over == "lambda_beta":
        rows = reduced.pooled @ to_user[:, : design.n_exog]
        if not intercept and design.intercept is not None and design.intercept < design.n_exog:
            # The first row of the triangle holds the means.
            rows = np.delete(rows, design.intercept, axis=1)[1:]
        if not rows.size:
            raise PenaltyError("lambda_beta reaches no coefficient of this model.")
        spectra.append(np.linalg.svd(rows, compute_uv=False) ** 2)
    for k, factor in enumerate(design.factors if over == "lambda_delta" else ()):
        columns, n_groups = to_user[:, factor.columns], reduced.n_groups[k]
        spectra.append(np.linalg.svd(reduced.pooled @ columns, compute_uv=False) ** 2 / n_groups)
        squares = np.square(combine(columns, reduced.cells)).sum(axis=(0, 1))
        spectra.append(np.quantile(segment_sum(squares, reduced.codes[k], n_groups), [0.1, 0.9]))
    sizes = np.concatenate(spectra)
    sizes = sizes[sizes > 1e-24 * sizes.max()] if sizes.any() else np.ones(1)
    return np.geomspace(sizes.min() / _MARGIN, sizes.max() * _MARGIN, size)


def read_lambdas(lambdas: Any) -> Floats:
    """Check the values of a path that the user gave, and keep their order."""
    try:
        values = np.array(lambdas, dtype=float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not values.size or not (values >= 0).all():
        raise PenaltyError(f"lambdas must be a list of numbers, zero or positive, not {lambdas!r}.")
    if len(np.unique(values)) < len(values):
        raise PenaltyError("lambdas has a value twice.")
    return values


def _fill(specification: Specification, over: str, value: float) -> Specification:
    """Give one λ to the terms of `over` that were to be estimated."""
    given, components = list(specification.given), []
    for component in specification.components:
        if (component.block == BETA) != (over == "lambda_beta"):
            components.append(component)
            continue
        terms, prior = list(component.terms), given[component.block]
        root, flat = prior.root.copy(), prior.flat.copy()
        filled = Prior.from_lambdas(np.full(len(terms), value))
        root[np.ix_(terms, terms)], flat[terms] = filled.root, filled.flat
        given[component.block] = Prior(root, flat)
    if len(components) == len(specification.components):
        raise PenaltyError(
            f"The path changes the terms whose {over} is 'auto', but there are none. Leave {over} "
            "out, or mark some terms 'auto'."
        )
    return replace(specification, given=tuple(given), components=tuple(components))


def _choose_criteria(sample: Sample, fit: Fit, criteria: Any, has_folds: bool) -> list[str]:
    """Check the names asked for; by default all that the data allow and that are quick."""
    if criteria is not None:
        names = list(criteria) if isinstance(criteria, list | tuple) else [criteria]
        if unknown := [name for name in names if not isinstance(name, str) or name not in METHODS]:
            raise OptionError(f"criteria may list {listing(METHODS)}, not {listing(unknown)}.")
        if "cv" in names and not has_folds:
            raise OptionError("The criterion 'cv' needs folds: pass cv= too.")
        return names
    try:
        sample.rows("A path")
    except OptionError:
        return [*LIKELIHOODS, "gcv"]
    hierarchy = fit.solved("A path").solution.system.hierarchy
    nested = bool(hierarchy.chain) and not hierarchy.crossed
    return [*LIKELIHOODS, "gcv", "loo", *["logo"] * nested, *["cv"] * has_folds]


def _measure(name: str, sample: Sample, fit: Fit, folds: Sequence[Fold]) -> Callable[[Fit], float]:
    """One criterion as a function of a path's fits, of which `fit` is the least penalised."""
    from hierreg.tuning.leave_out import Generalised

    if name in LIKELIHOODS:
        deviance = Likelihood(restricted=name == "reml").value
        return lambda at: deviance(at.solved("A path").solution) if at.scale else math.nan
    criterion: PredictionError
    if name == "cv":
        criterion = over_folds(sample, fit.design, fit.priors[BETA], folds)
    elif name == "gcv":
        criterion = Generalised()
    else:
        criterion = leave_row_out(sample) if name == "loo" else leave_group_out(sample)
    return lambda at: criterion.errors(at.solved("A path").solution).mean


def trace_path(
    sample: Sample,
    specification: Specification,
    over: str,
    lambdas: Floats,
    method: str,
    criteria: Any,
    folds: Sequence[Fold],
) -> tuple[PenaltyPath, list[float]]:
    """Fit at each of the `lambdas`; also return those at which a search stopped short."""
    least = _fill(specification, over, lambdas.min())
    checks.check_sizes(sample.encoder.design, least)
    chooser = make_criterion(sample, least, method, folds)
    first = fit_sample(sample, least, method, chooser)
    names = _choose_criteria(sample, first, criteria, bool(folds))
    measures = {name: _measure(name, sample, first, folds) for name in names}
    coefficients, table, unconverged = [], [], []
    for value in lambdas.tolist():
        fit = first
        if value > lambdas.min():
            fit = fit_sample(sample, _fill(specification, over, value), method, chooser)
        if fit.search is not None and not fit.search.converged:
            unconverged.append(value)
        edf, edf_beta = fit.freedom.total, float(fit.freedom.beta.sum())
        row = {"edf": edf, "edf_beta": edf_beta, "edf_delta": edf - edf_beta}
        row |= {name: measure(fit) for name, measure in measures.items()}
        if value == 0:  # Flat priors change what the likelihood is of, so it does not compare.
            row |= {name: math.nan for name in LIKELIHOODS if name in row}
        table.append(row)
        coefficients.append(fit.coefficients)
    return PenaltyPath.from_fits(over, lambdas, coefficients, table), unconverged
