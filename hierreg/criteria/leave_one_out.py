"""The error from leaving out one row at a time.

The exact error is Allen's (1974) PRESS statistic. Generalised cross-validation (Golub, Heath and
Wahba 1979) approximates it by giving every row the mean leverage.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.criteria.prediction_error import UNPREDICTABLE, HeldOutErrors, PredictionError
from hierreg.criteria.smoother import RowDesign, Smoother, WeightedRows
from hierreg.pls.edf import effective_df
from hierreg.pls.entries import Perturbation
from hierreg.pls.kernels import stable_order
from hierreg.pls.posterior import Posterior
from hierreg.pls.solution import Solution


class GeneralisedCV(PredictionError):
    """Generalised cross-validation, n·RSS/(n - edf)², which needs only the reduced rows."""

    def errors(self, solution: Solution) -> HeldOutErrors:
        """The errors under the priors of a solution to all rows."""
        return _GeneralisedErrors(solution)


class _GeneralisedErrors:
    unpredictable = np.zeros(0, dtype=np.intp)

    def __init__(self, solution: Solution) -> None:
        self._solution, self._nobs = solution, solution.system.reduced.nobs
        edf = effective_df(solution, lambda: Posterior.from_solution(solution)).total
        self._df_resid = self._nobs - edf
        self._rss = solution.rss
        # That RSS is the loss less the penalty, which loses its digits near an exact fit.
        if self._rss < 1e-3 * solution.penalised_rss:
            smoother, design = self._parts
            self._rss = float(np.square(design.times(smoother.estimate)).sum())
        resolved = self._df_resid > UNPREDICTABLE * self._nobs
        self.mean = self._nobs * self._rss / self._df_resid**2 if resolved else math.nan

    @cached_property
    def _parts(self) -> tuple[Smoother, RowDesign]:
        smoother = Smoother(self._solution)
        return smoother, smoother.design(WeightedRows.from_reduced(self._solution.system.reduced))

    def gradient(self, perturbations: Sequence[Perturbation]) -> Floats:
        smoother, design = self._parts
        # By the normal equations, W' times the residuals is Λ times the estimate.
        adjoint = smoother.apply(smoother.estimate * smoother.penalised)
        of_rss = -2 * smoother.entries(perturbations, smoother.paired(adjoint, smoother.estimate))
        of_edf = smoother.entries(perturbations, smoother.sandwich(design))
        return self.mean * (of_rss / self._rss + 2 * of_edf / self._df_resid)

    def hessian(self, perturbations: Sequence[Perturbation]) -> Floats:
        smoother, design = self._parts
        return self._nobs / self._df_resid**2 * smoother.gauss_newton(design, perturbations)


class LeaveRowOut(PredictionError):
    """The mean squared error of predicting each of the weighted `rows` from all others."""

    def __init__(self, rows: WeightedRows) -> None:
        # Sorted by their finest groups, the rows read the coefficients in memory order.
        finest = max(rows.codes, key=np.max, default=np.zeros(rows.values.shape[1], dtype=int))
        self._order = order = stable_order(finest)
        self._rows = WeightedRows(
            rows.values.take(order, axis=1), tuple(c[order] for c in rows.codes)
        )

    def errors(self, solution: Solution) -> RowErrors:
        """The errors under the priors of a solution to all rows."""
        return RowErrors(Smoother(solution), self._rows, self._order)


class RowErrors:
    """Each row's residual over one minus its leverage; `positions` number the rows for users."""

    def __init__(self, smoother: Smoother, rows: WeightedRows, positions: Ints) -> None:
        self._smoother, self._design = smoother, smoother.design(rows)
        left = 1 - smoother.leverages(self._design)
        self._left = np.where(left > UNPREDICTABLE, left, np.nan)
        self._errors = -self._design.times(smoother.estimate) / self._left
        self.unpredictable = np.sort(positions[np.isnan(self._left)])
        self.mean = float(np.mean(self._errors**2))

    def gradient(self, perturbations: Sequence[Perturbation]) -> Floats:
        """(n_entries,)."""
        smoother, design = self._smoother, self._design
        adjoint = smoother.apply(design.transposed_times(self._errors / self._left))
        of_residuals = smoother.entries(perturbations, smoother.paired(adjoint, smoother.estimate))
        weighted = design.scaled(self._errors / np.sqrt(self._left))
        of_leverages = smoother.entries(perturbations, smoother.sandwich(weighted))
        return 2 * (of_leverages - of_residuals) / len(self._errors)

    def hessian(self, perturbations: Sequence[Perturbation]) -> Floats:
        """(n_entries, n_entries): Gauss and Newton's, with the leverages held."""
        squares = self._smoother.gauss_newton(self._design.scaled(1 / self._left), perturbations)
        return squares / len(self._errors)
