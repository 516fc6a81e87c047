"""Choose a lasso's penalties by cross-validation, and follow its solutions along a path."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.design import Design, Rows
from hierreg.errors import DataError
from hierreg.folds import Fold
from hierreg.lasso_fit import CrossValidation, LassoProblem, takes_l1
from hierreg.path import default_lambdas
from hierreg.priors import Specification
from hierreg.sample import reduce_training_rows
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
    converged : bool
        Whether every solution so far was certified.
    """

    def __init__(
        self,
        design: Design,
        rows: Rows,
        folds: Sequence[Fold],
        whole: Reduced,
    ) -> None:
        def reduce(positions: Ints) -> Reduced:
            # With the other rows at zero weight, all folds have the same cells and nesting.
            weights = np.bincount(positions, minlength=whole.nobs).astype(float)
            weights *= 1 if rows.weights is None else rows.weights
            with np.errstate(divide="ignore"):
                weighted = replace(rows, weights=weights)
                return reduce_training_rows(design, weighted, list(whole.n_groups), whole.base)

        varying = [factor.columns for factor in design.factors]
        self._design, self._training = design, [reduce(train) for train, _ in folds]
        self._tests = [UserStacked(System(reduce(t), design.n_exog, varying)) for _, t in folds]
        self._n_tested = sum(len(test) for _, test in folds)
        self.converged = True

    def problems(self, specification: Specification, sparse: str) -> list[LassoProblem]:
        """Prepare to solve on each fold's training rows."""
        problems = []
        for number, reduced in enumerate(self._training):
            try:
                problems.append(LassoProblem(self._design, reduced, specification, sparse))
            except DataError as error:
                raise DataError(f"In the training rows of fold {number} of cv: {error}") from error
        return problems

    def error(self, solutions: Sequence[LassoSolution]) -> float:
        """The mean weighted squared error on the held-out rows, given each fold's solution."""
        self.converged &= all(solution.optimum.converged for solution in solutions)
        pairs = zip(self._tests, solutions, strict=True)
        return sum(test.rss(solution.theta) for test, solution in pairs) / self._n_tested


def cross_validate(problem: LassoProblem, folds: Folds) -> tuple[list[Prior], CrossValidation]:
    """Choose one strength for the "auto" terms of each block; return the priors and the record."""
    specification, sparse = problem.specification, problem.sparse
    blocks = sorted({component.block for component in specification.components})
    is_l1 = [takes_l1(sparse, block) for block in blocks]
    group_weights = [problem.total_weight / (*problem.stacked.n_groups, 1)[b] for b in blocks]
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

    problems = folds.problems(specification, sparse)

    def criterion(rungs: Rungs) -> float:
        priors = problem.fill(dict(zip(blocks, strengths(rungs), strict=True)))
        return folds.error([part.solve(priors) for part in problems])

    best, tried = climb(criterion, lowest, len(blocks))
    order = sorted(tried, key=lambda rungs: (rungs != best, tried[rungs]))
    table, errors = np.array([strengths(r) for r in order]), np.array([tried[r] for r in order])
    record = CrossValidation(len(problems), tuple(blocks), table, errors)
    return problem.fill(dict(zip(blocks, table[0], strict=True))), record


class Path:
    """Penalties that are one value of λ times fixed factors in β's block, or in all the others.

    Parameters
    ----------
    problem : LassoProblem
    priors : sequence of Prior
        They give the other penalties, and the terms that stay flat.
    over : {"lambda_beta", "lambda_delta"}
    standardize : bool
        Whether λ is meant for columns of unit scale.
    """

    def __init__(
        self, problem: LassoProblem, priors: Sequence[Prior], over: str, standardize: bool
    ) -> None:
        self._problem, self._priors = problem, priors
        self._over, self._standardize = over, standardize
        blocks = [BETA] if over == "lambda_beta" else range(len(priors) - 1)
        self._factors = {
            block: problem.factors(block) if standardize else np.ones(len(priors[block].root))
            for block in blocks
        }

    def specification(self, value: float) -> Specification:
        """The penalties at one value of λ."""
        priors = list(self._priors)
        for block, factors in self._factors.items():
            lambdas = np.full(len(factors), np.inf)
            np.multiply(value, factors, out=lambdas, where=np.isfinite(factors))
            priors[block] = Prior.from_lambdas(np.where(priors[block].flat, 0, lambdas))
        return replace(self._problem.specification, given=tuple(priors), components=())

    def default_lambdas(self, size: int) -> Floats:
        """(size,): from the λ that just keeps the L1 block at zero, down three decades.

        The range is longer by the ratio of the columns' scales, so that it reaches all of them.
        """
        problem, first = self._problem, min(self._factors)
        if not takes_l1(problem.sparse, first):
            if self._standardize:
                n_groups = (*problem.stacked.n_groups, 1)[first]
                return np.geomspace(1e3, 1e-3, size) * problem.total_weight / n_groups
            intercept = not self._priors[BETA].flat.any()
            reduced = problem.system.reduced
            return default_lambdas(problem.design, reduced, self._over, size, intercept)[::-1]
        empty = problem.solve(self.specification(np.inf).given)
        top, unit_top, finest = 0.0, 0.0, np.inf
        for block, factors in self._factors.items():
            thresholds, scales = empty.thresholds(block), self._problem.scales(block)
            usable = ~self._priors[block].flat & np.isfinite(scales)
            top = (thresholds / factors)[usable].max(initial=top)
            unit_top = (thresholds / scales)[usable].max(initial=unit_top)
            finest = (scales[usable] / factors[usable]).min(initial=finest)
        if not top or not self._problem.rss(empty):
            raise DataError(
                "These coefficients are zero under any penalty, so the path has no natural range. "
                "Give `lambdas`."
            )
        return np.geomspace(top * (1 + 1e-8), 1e-3 * unit_top * finest, size)

    def solutions(
        self, reduced: Reduced, lambdas: Floats, folds: Folds | None = None
    ) -> Iterator[tuple[int, LassoProblem, LassoSolution, float]]:
        """Yield each λ's position, problem, solution and cross-validation error, largest first."""
        design, sparse = self._problem.design, self._problem.sparse
        parts: list[LassoProblem] = []
        for position in np.argsort(-lambdas).tolist():
            specification = self.specification(lambdas[position])
            # At zero the whole block is flat, which needs checks of its own.
            if not parts or lambdas[position] == 0:
                parts = [LassoProblem(design, reduced, specification, sparse)]
                parts += folds.problems(specification, sparse) if folds else []
            whole, *others = (part.solve(specification.given) for part in parts)
            yield position, parts[0], whole, folds.error(others) if folds else math.nan
