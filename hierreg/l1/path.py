"""Solve a lasso on a grid of values of one penalty.

The grid is logarithmic and runs from the strongest penalty down, and each solution is the warm
start of the next, as in Friedman, Hastie and Tibshirani (2010).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.data.design import Design
from hierreg.errors import DataError, OptionError
from hierreg.l1.fit import LassoProblem, takes_l1, warn_unless_converged
from hierreg.l1.system import LassoSolution
from hierreg.l1.tuning import Folds, cross_validate
from hierreg.linear.path_grid import (
    N_LAMBDAS,
    PathFits,
    default_lambdas,
    fill,
    path_terms,
    read_lambdas,
)
from hierreg.linear.sample import Sample
from hierreg.linear.spanned import drop_spanned_deviations
from hierreg.pls.reduction import Reduced
from hierreg.pls.threads import one_blas_thread
from hierreg.priors import Specification


class LassoPath:
    """Penalties in which the "auto" terms of β, or those of all factors, share one λ.

    Parameters
    ----------
    design, reduced, sparse
    specification : Specification
        Its given priors hold the other penalty.
    over : {"lambda_beta", "lambda_delta"}
    standardize : bool
        Whether λ is meant for columns of unit scale.
    """

    def __init__(
        self,
        design: Design,
        reduced: Reduced,
        specification: Specification,
        sparse: str,
        over: str,
        standardize: bool = False,
    ) -> None:
        self._terms = path_terms(specification, over)
        self._specification, self._over, self._standardize = specification, over, standardize
        self._problem = LassoProblem(design, reduced, replace(specification, components=()), sparse)
        self._multipliers = {
            block: self._problem.unit_multipliers(block)[terms]
            if standardize
            else np.ones(len(terms))
            for block, terms in self._terms.items()
        }

    def specification(self, value: float) -> Specification:
        """The penalties at one value of λ."""
        # A column without a scale has an infinite multiplier, and stays at zero even for λ = 0.
        lambdas = {
            block: np.multiply(value, by, out=by.copy(), where=np.isfinite(by))
            for block, by in self._multipliers.items()
        }
        return replace(fill(self._specification, lambdas), components=())

    def default_lambdas(self) -> Floats:
        """From the λ that just keeps the L1 terms at zero, down three decades.

        The range is longer by the ratio of the columns' scales, so that it reaches all of them.
        """
        problem, first = self._problem, min(self._terms)
        if not takes_l1(problem.sparse, first):
            if self._standardize:
                return np.geomspace(1e3, 1e-3, N_LAMBDAS) * problem.group_weight(first)
            design, reduced = problem.design, problem.system.reduced
            intercept = design.intercept in self._terms[first]
            return default_lambdas(design, reduced, self._over, intercept)[::-1]
        null_fit, places = problem.solve(problem.specification.given), self._terms.items()
        thresholds = np.concatenate([null_fit.thresholds(block)[terms] for block, terms in places])
        scales = np.concatenate([problem.scales(block)[terms] for block, terms in places])
        if not (thresholds / scales).any() or not problem.rss(null_fit):
            raise DataError(
                "These coefficients are zero under any penalty, so the path has no natural range. "
                "Give `lambdas`."
            )
        top = (thresholds / scales if self._standardize else thresholds).max()
        bottom = 1e-3 * (thresholds / scales).max() * (1 if self._standardize else scales.min())
        return np.geomspace(top * (1 + 1e-8), bottom, N_LAMBDAS)

    def solutions(
        self, reduced: Reduced, lambdas: Floats, folds: Folds | None = None
    ) -> Iterator[tuple[int, LassoProblem, LassoSolution, float]]:
        """Yield each λ's position, problem, solution and cross-validation error, largest first."""
        design, sparse = self._problem.design, self._problem.sparse
        order = np.argsort(-lambdas)
        # At λ = 0 the terms are unpenalised and may be aliased, so that is a problem of its own.
        for positions in filter(len, np.split(order, [np.count_nonzero(lambdas)])):
            specification = self.specification(lambdas[positions[-1]])
            problem = LassoProblem(design, reduced, specification, sparse)
            criterion = folds.criterion(problem) if folds else lambda _: math.nan
            for position in positions.tolist():
                priors = self.specification(lambdas[position]).given
                yield position, problem, problem.solve(priors), criterion(priors)


def fit_lasso_path(
    sample: Sample,
    specification: Specification,
    sparse: str,
    over: str,
    values: Any,
    standardize: bool,
    cv: Any,
    seed: int,
) -> PathFits:
    """Solve at each of the `values`, with what is "auto" in the other penalty chosen first."""
    if not isinstance(standardize, bool | np.bool_):
        raise OptionError(f"standardize must be True or False, not {standardize!r}.")
    design, reduced, converged = sample.encoder.design, sample.reduced, True
    lambdas = None if values is None else read_lambdas(values)
    tuned_design, tuned = drop_spanned_deviations(design, reduced, specification)
    if over == "lambda_beta":
        design, specification = tuned_design, tuned
    changing = path_terms(specification, over)
    folds = None if cv is None else Folds(sample, cv, seed)
    if held := {component.block for component in tuned.components}.difference(changing):
        tuning, given = folds or Folds(sample, None, seed), list(specification.given)
        chosen, _ = cross_validate(LassoProblem(tuned_design, reduced, tuned, sparse), tuning)
        for block in held:
            given[block] = chosen[block]
        specification, converged = replace(specification, given=tuple(given)), tuning.converged
    path = LassoPath(design, reduced, specification, sparse, over, standardize)
    lambdas = path.default_lambdas() if lambdas is None else lambdas

    fits, criteria = {}, {}
    with one_blas_thread():
        for j, problem, solution, error in path.solutions(reduced, lambdas, folds):
            fits[j] = problem.coefficients(solution)
            criteria[j] = _criteria(problem, solution) | ({"cv": error} if folds else {})
            criteria[j]["duality_gap"] = solution.optimum.gap
            converged &= solution.optimum.converged
    warn_unless_converged(converged and (folds is None or folds.converged))
    order = range(len(lambdas))
    return PathFits(over, lambdas, [fits[j] for j in order], [criteria[j] for j in order])


def _criteria(problem: LassoProblem, solution: LassoSolution) -> dict[str, float]:
    rss, (edf_beta, edf_delta) = problem.rss(solution), solution.edf_parts()
    nobs = problem.system.reduced.nobs
    df_resid = nobs - edf_beta - edf_delta
    return {
        "edf": edf_beta + edf_delta,
        "edf_beta": edf_beta,
        "edf_delta": edf_delta,
        "n_nonzero": int(np.count_nonzero(solution.optimum.x[solution.lambdas > 0])),
        "ssr": rss,
        "gcv": nobs * rss / df_resid**2 if df_resid > 1e-9 * nobs else math.nan,
    }
