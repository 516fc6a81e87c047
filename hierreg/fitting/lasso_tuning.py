"""Choose a lasso's penalties by cross-validation, and follow its solutions along a path."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.design import Design, Rows
from hierreg.errors import DataError, PenaltyError
from hierreg.fitting.folds import Fold
from hierreg.fitting.lasso_fit import CrossValidation, LassoProblem, takes_l1, with_lambdas
from hierreg.fitting.path import N_LAMBDAS, default_lambdas
from hierreg.fitting.sample import reduce_training_rows
from hierreg.priors import Specification
from hierreg.solver.lasso_system import LassoSolution
from hierreg.solver.prior import Prior
from hierreg.solver.reduction import Reduced
from hierreg.solver.stacked import UserStacked
from hierreg.solver.system import System
from hierreg.tuning.ladder import STRIDE, Rungs, climb
from hierreg.tuning.space import BETA

_RUNGS_PER_DECADE = 8
_LOWEST_RUNG = 10 * _RUNGS_PER_DECADE
# An L1 penalty that moves a typical coefficient by this many standard errors is as good as none.
_NEGLIGIBLE_SHIFT = 0.01


class Folds:
    """Each fold's training and test rows, reduced once for all penalties.

    Attributes
    ----------
    n_folds : int
    converged : bool
        Whether every solution so far was certified.
    """

    def __init__(self, design: Design, rows: Rows, folds: Sequence[Fold], whole: Reduced) -> None:
        def reduce(positions: Ints) -> Reduced:
            # With the other rows at zero weight, all folds have the same cells and nesting.
            weights = np.bincount(positions, minlength=whole.nobs).astype(float)
            weights *= 1 if rows.weights is None else rows.weights
            with np.errstate(divide="ignore"):
                weighted = replace(rows, weights=weights)
                return reduce_training_rows(design, weighted, list(whole.n_groups), whole.base)

        self._reduced = [(reduce(train), reduce(test)) for train, test in folds]
        self._n_tested = sum(len(test) for _, test in folds)
        self.n_folds, self.converged = len(folds), True

    def criterion(self, whole: LassoProblem) -> Callable[[Sequence[Prior]], float]:
        """Return the map from penalties to the mean weighted squared error on held-out rows."""
        design, pairs = whole.design, []
        varying = [factor.columns for factor in design.factors]
        for number, (train, test) in enumerate(self._reduced):
            try:
                problem = LassoProblem(design, train, whole.specification, whole.sparse)
            except DataError as error:
                raise DataError(f"In the training rows of fold {number} of cv: {error}") from error
            pairs.append((problem, UserStacked(System(test, design.n_exog, varying))))

        def held_out_error(priors: Sequence[Prior]) -> float:
            total = 0.0
            for problem, test in pairs:
                solution = problem.solve(priors)
                self.converged &= solution.optimum.converged
                total += test.rss(solution.theta)
            return total / self._n_tested

        return held_out_error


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
    best, tried = climb(lambda rungs: criterion(priors(rungs)), lowest, len(blocks))
    order = sorted(tried, key=lambda rungs: (rungs != best, tried[rungs]))
    table, errors = np.array([strengths(r) for r in order]), np.array([tried[r] for r in order])
    return priors(best), CrossValidation(folds.n_folds, tuple(blocks), table, errors)


class Path:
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
        blocks = [BETA] if over == "lambda_beta" else range(len(design.factors))
        self._terms = {b: terms for b in blocks if (terms := specification.estimated_terms(b))}
        if not self._terms:
            raise PenaltyError(
                f"The path runs over the terms of {over} that are 'auto', but there are none. "
                "Values of the path go in `lambdas`, and the intercept needs penalize_intercept."
            )
        self._over, self._standardize = over, standardize
        self._problem = LassoProblem(design, reduced, replace(specification, components=()), sparse)
        self._factors = {
            block: self._problem.factors(block)[terms] if standardize else np.ones(len(terms))
            for block, terms in self._terms.items()
        }

    def specification(self, value: float) -> Specification:
        """The penalties at one value of λ."""
        priors = list(self._problem.specification.given)
        for block, factors in self._factors.items():
            lambdas = np.multiply(value, factors, out=factors.copy(), where=np.isfinite(factors))
            priors[block] = with_lambdas(priors[block], self._terms[block], lambdas)
        return replace(self._problem.specification, given=tuple(priors))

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
            return default_lambdas(design, reduced, self._over, intercept=intercept)[::-1]
        empty, places = problem.solve(problem.specification.given), self._terms.items()
        thresholds = np.concatenate([empty.thresholds(block)[terms] for block, terms in places])
        scales = np.concatenate([problem.scales(block)[terms] for block, terms in places])
        if not (thresholds / scales).any() or not problem.rss(empty):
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
        # At zero the terms are flat, which makes it another problem with checks of its own.
        for positions in filter(len, np.split(order, [np.count_nonzero(lambdas)])):
            specification = self.specification(lambdas[positions[0]])
            problem = LassoProblem(design, reduced, specification, sparse)
            criterion = folds.criterion(problem) if folds else lambda _: math.nan
            for position in positions.tolist():
                priors = self.specification(lambdas[position]).given
                yield position, problem, problem.solve(priors), criterion(priors)
