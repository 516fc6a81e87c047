"""Choose a lasso's penalties by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.l1.fit import CrossValidation, LassoFit, LassoProblem, takes_l1, warn_unless
from hierreg.l1.grid_search import STRIDE, Rungs, climb
from hierreg.l1.system import LassoSolution
from hierreg.linear import checks
from hierreg.linear.folds import check_cv_is_used, make_folds, naming_fold, reduce_folds
from hierreg.linear.path_grid import fill
from hierreg.linear.sample import Sample
from hierreg.linear.spanned import drop_spanned_deviations
from hierreg.optimize.parameters import BETA
from hierreg.pls.prior import Prior
from hierreg.pls.stacked import Stacked
from hierreg.pls.system import System
from hierreg.pls.threads import one_blas_thread
from hierreg.priors import Specification

# An L1 penalty that moves a typical coefficient by this many standard errors is as good as none.
_NEGLIGIBLE_SHIFT = 0.01
# The search starts at as many as the block has coefficients per row, within these limits.
_FIRST_SHIFTS = (0.03, 1.0)
# A fall in the summed squared errors by this many rows' worth is far below their noise.
_NEGLIGIBLE_GAIN = 0.5
_DECADES = 10
# The deviations may carry this many standard errors of a term of β, or of one that was released.
_CARRIED, _STILL_CARRIED = 1.0, 0.25


class Folds:
    """Each fold's training and test rows, reduced once for all penalties.

    Attributes
    ----------
    reduced : list of ReducedFold
    converged : bool
        Whether every solution so far was certified.
    """

    def __init__(self, sample: Sample, cv: Any, seed: int) -> None:
        rows = sample.rows("Cross-validation, which chooses the penalties that are not given,")
        self.reduced = reduce_folds(rows, sample.reduced, make_folds(cv, rows, seed))
        self.converged = True

    def criterion(self, whole: LassoProblem) -> Callable[[Sequence[Prior]], float]:
        """Return the map from penalties to the mean weighted squared error on held-out rows."""
        design, pairs = whole.design, []
        varying = [factor.columns for factor in design.factors]
        for number, fold in enumerate(self.reduced):
            with naming_fold(number):
                beta_prior = whole.specification.given[BETA]
                checks.check_training_rows(design, beta_prior, fold.train, whole.system.reduced)
                problem = LassoProblem(design, fold.train, whole.specification, whole.sparse)
            pairs.append((problem, Stacked.from_system(System(fold.test, design.n_exog, varying))))

        def held_out_error(priors: Sequence[Prior]) -> float:
            total = 0.0
            for problem, test in pairs:
                solution = problem.solve(priors)
                self.converged &= solution.optimum.converged
                total += test.rss(solution.coefs)
            return total / sum(fold.n_test for fold in self.reduced)

        return held_out_error


class _Ladder:
    """The strengths that a block's "auto" terms may take, given the `empty` solution without them.

    Rung 0 is ∞. One stride below it the block is just all zero, or under a ridge nearly so.
    """

    def __init__(self, problem: LassoProblem, empty: LassoSolution, block: int) -> None:
        self._l1, self._weight = takes_l1(problem.sparse, block), problem.group_weight(block)
        self._per_decade, nobs = 8 if self._l1 else 4, problem.system.reduced.nobs
        row_weight, error = problem.group_weight(BETA) / nobs, problem.rss(empty) / nobs
        if self._l1:
            terms = problem.specification.estimated_terms(block)
            top = float((empty.thresholds(block) / problem.scales(block))[terms].max())
            per_row = len(terms) * row_weight / self._weight
            first = self._shifting(float(np.clip(per_row, *_FIRST_SHIFTS)), error)
        else:
            # At one row's weight, a term's prior variance is that of the noise.
            top, first = 100 * self._weight, row_weight
        self._top = top if error else 0.0
        self.last = self._per_decade * _DECADES
        self.start = self._rung(first) // STRIDE * STRIDE

    def _shifting(self, standard_errors: float, error: float) -> float:
        """The L1 strength that moves a typical coefficient this far, for noise of some variance."""
        return 2 * standard_errors * math.sqrt(error * self._weight)

    def _rung(self, strength: float) -> int:
        """The first rung at or below a strength, as far as the ladder reaches."""
        if strength >= self._top:
            return 0
        decades = math.log10(self._top / strength) if strength else math.inf
        return math.ceil(min(STRIDE + self._per_decade * decades, self.last))

    def lowest(self, error: float) -> int:
        """The last rung that can matter beside a mean squared error."""
        return self._rung(self._shifting(_NEGLIGIBLE_SHIFT, error) if self._l1 else 0)

    def strength(self, rung: int) -> float:
        """The penalty on a column of unit scale."""
        return self._top * 10 ** ((STRIDE - rung) / self._per_decade) if rung else math.inf


def _release(
    problem: LassoProblem, ladder: _Ladder, rung: int, priors: Callable[[Floats], list[Prior]]
) -> list[Prior]:
    """Move each "auto" term of β down from a rung for as long as the deviations stand in for it.

    Known groups are predicted as well either way, so the held-out rows cannot object to that.
    """
    terms = problem.specification.estimated_terms(BETA)
    strengths = np.full(len(terms), ladder.strength(rung))
    for lower in range(max(rung, STRIDE) + STRIDE, ladder.last, STRIDE):
        carried = problem.carried_by_deviations(problem.solve(priors(strengths)))[terms]
        moving = carried > np.where(strengths < ladder.strength(rung), _STILL_CARRIED, _CARRIED)
        if not moving.any():
            break
        strengths[moving] = ladder.strength(lower)
    return priors(strengths)


@one_blas_thread()
def cross_validate(problem: LassoProblem, folds: Folds) -> tuple[list[Prior], CrossValidation]:
    """Choose one strength for the "auto" terms of each block; return the priors and the record."""
    blocks = sorted({component.block for component in problem.specification.components})
    empty, criterion = problem.solve(problem.specification.given), folds.criterion(problem)
    ladders = [_Ladder(problem, empty, block) for block in blocks]
    factors = [problem.factors(b)[problem.specification.estimated_terms(b)] for b in blocks]

    def strengths(rungs: Rungs) -> list[float]:
        return [ladder.strength(rung) for ladder, rung in zip(ladders, rungs, strict=True)]

    def priors(strengths: Sequence[float | Floats]) -> list[Prior]:
        lambdas = zip(blocks, strengths, factors, strict=True)
        return list(fill(problem.specification, {block: a * f for block, a, f in lambdas}).given)

    best, tried = climb(
        lambda rungs: criterion(priors(strengths(rungs))),
        start=tuple(ladder.start for ladder in ladders),
        lowest=lambda j, error: ladders[j].lowest(error),
        resolution=_NEGLIGIBLE_GAIN / problem.system.reduced.nobs,
    )
    chosen, others = priors(strengths(best)), strengths(best)[1:]
    if blocks[0] == BETA and problem.design.factors:
        chosen = _release(problem, ladders[0], best[0], lambda beta: priors([beta, *others]))
        tried[best] = criterion(chosen)
    order = sorted(tried, key=lambda rungs: (rungs != best, tried[rungs]))
    table, errors = np.array([strengths(r) for r in order]), np.array([tried[r] for r in order])
    return chosen, CrossValidation(len(folds.reduced), tuple(blocks), table, errors)


def fit_lasso(
    sample: Sample, specification: Specification, sparse: str, cv: Any, seed: int
) -> LassoFit:
    """Choose what is "auto" over the folds of `cv`, and fit all rows under the result."""
    check_cv_is_used(cv, specification)
    reduced = sample.reduced
    design, specification = drop_spanned_deviations(sample.encoder.design, reduced, specification)
    problem = LassoProblem(design, reduced, specification, sparse)
    priors, record, tuned = list(specification.given), None, True
    if specification.components:
        folds = Folds(sample, cv, seed)
        priors, record = cross_validate(problem, folds)
        tuned = folds.converged
    fit = problem.fit(priors, record)
    warn_unless(fit.converged and tuned)
    return fit
