"""Choose a lasso's penalties by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hierreg.fitting.fit import drop_constant_columns
from hierreg.fitting.folds import check_cv_is_used, make_folds, naming_fold, reduce_fold
from hierreg.fitting.lasso_fit import (
    CrossValidation,
    LassoFit,
    LassoProblem,
    takes_l1,
    warn_unless,
)
from hierreg.fitting.sample import Sample
from hierreg.priors import Specification
from hierreg.solver.prior import Prior
from hierreg.solver.stacked import UserStacked
from hierreg.solver.system import System
from hierreg.solver.threads import one_blas_thread
from hierreg.tuning.ladder import STRIDE, Rungs, climb

_RUNGS_PER_DECADE = 8
_LOWEST_RUNG = 10 * _RUNGS_PER_DECADE
# An L1 penalty that moves a typical coefficient by this many standard errors is as good as none.
_NEGLIGIBLE_SHIFT = 0.01
# A fall in the summed squared errors by this many rows' worth is far below their noise.
_NEGLIGIBLE_GAIN = 0.5


class Folds:
    """Each fold's training and test rows, reduced once for all penalties.

    Attributes
    ----------
    n_folds : int
    converged : bool
        Whether every solution so far was certified.
    """

    def __init__(self, sample: Sample, cv: Any, seed: int) -> None:
        design, rows = sample.encoder.design, sample.rows("Cross-validation")
        folds = make_folds(cv, rows, seed)
        self._reduced = [reduce_fold(design, rows, sample.reduced, fold) for fold in folds]
        self._n_tested = sum(fold.n_test for fold in self._reduced)
        self.n_folds, self.converged = len(folds), True

    def criterion(self, whole: LassoProblem) -> Callable[[Sequence[Prior]], float]:
        """Return the map from penalties to the mean weighted squared error on held-out rows."""
        design, pairs = whole.design, []
        varying = [factor.columns for factor in design.factors]
        for number, fold in enumerate(self._reduced):
            with naming_fold(number):
                problem = LassoProblem(design, fold.train, whole.specification, whole.sparse)
            pairs.append((problem, UserStacked(System(fold.test, design.n_exog, varying))))

        def held_out_error(priors: Sequence[Prior]) -> float:
            total = 0.0
            for problem, test in pairs:
                solution = problem.solve(priors)
                self.converged &= solution.optimum.converged
                total += test.rss(solution.theta)
            return total / self._n_tested

        return held_out_error


@one_blas_thread()
def cross_validate(problem: LassoProblem, folds: Folds) -> tuple[list[Prior], CrossValidation]:
    """Choose one strength for the "auto" terms of each block; return the priors and the record."""
    specification, sparse = problem.specification, problem.sparse
    blocks = sorted({component.block for component in specification.components})
    is_l1 = [takes_l1(sparse, block) for block in blocks]
    group_weights = [problem.group_weight(block) for block in blocks]
    # Each ladder starts where the block is all zero, or under a ridge nearly so.
    empty, tops = problem.solve(specification.given), []
    for block, l1, weight in zip(blocks, is_l1, group_weights, strict=True):
        terms = specification.estimated_terms(block)
        top = (empty.thresholds(block) / problem.scales(block))[terms].max() if l1 else 100 * weight
        tops.append(float(top))

    def strengths(rungs: Rungs) -> list[float]:
        return [
            top * 10 ** ((STRIDE - rung) / _RUNGS_PER_DECADE * (2 - l1)) if rung else math.inf
            for rung, top, l1 in zip(rungs, tops, is_l1, strict=True)
        ]

    def lowest(ladder: int, error: float) -> int:
        if not is_l1[ladder]:
            return _LOWEST_RUNG // 2
        floor = 2 * _NEGLIGIBLE_SHIFT * math.sqrt(error * group_weights[ladder])
        if tops[ladder] <= floor or not problem.rss(empty):
            return 0
        decades = math.log10(tops[ladder] / floor) if floor else _LOWEST_RUNG
        return min(_LOWEST_RUNG, STRIDE + math.ceil(_RUNGS_PER_DECADE * decades))

    def priors(rungs: Rungs) -> list[Prior]:
        return problem.fill(dict(zip(blocks, strengths(rungs), strict=True)))

    criterion = folds.criterion(problem)
    resolution = _NEGLIGIBLE_GAIN / problem.system.reduced.nobs
    best, tried = climb(lambda rungs: criterion(priors(rungs)), lowest, len(blocks), resolution)
    order = sorted(tried, key=lambda rungs: (rungs != best, tried[rungs]))
    table, errors = np.array([strengths(r) for r in order]), np.array([tried[r] for r in order])
    return priors(best), CrossValidation(folds.n_folds, tuple(blocks), table, errors)


def fit_lasso(
    sample: Sample, specification: Specification, sparse: str, cv: Any, seed: int
) -> LassoFit:
    """Choose what is "auto" over the folds of `cv`, and fit all rows under the result."""
    check_cv_is_used(cv, specification)
    reduced = sample.reduced
    design, specification = drop_constant_columns(sample.encoder.design, reduced, specification)
    problem = LassoProblem(design, reduced, specification, sparse)
    priors, record, tuned = list(specification.given), None, True
    if specification.components:
        folds = Folds(sample, cv, seed)
        priors, record = cross_validate(problem, folds)
        # Where the optimum is not unique, this finds the one that given penalties would.
        problem.start, tuned = None, folds.converged
    fit = problem.fit(priors, record)
    warn_unless(fit.converged and tuned)
    return fit
