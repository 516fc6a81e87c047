"""Criteria that estimate the squared error of predictions, on the scale of a deviance."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from hierreg.arrays import Floats, Ints
from hierreg.pls.entries import Perturbation
from hierreg.pls.solution import Solution

# Left-out rows that hold all but this share of the information on some direction cannot be
# predicted from the others.
UNPREDICTABLE = 1e-11


class HeldOutErrors(Protocol):
    """A mean squared error at one solution, and its derivatives in the entries of Ψ."""

    @property
    def mean(self) -> float:
        """The weighted squared errors over their number; NaN if some row cannot be predicted."""

    @property
    def unpredictable(self) -> Ints:
        """The rows or groups that alone determine an unpenalised coefficient."""

    def gradient(self, perturbations: Sequence[Perturbation]) -> Floats:
        """(n_entries,)."""

    def gauss_newton(self, perturbations: Sequence[Perturbation]) -> Floats | None:
        """(n_entries, n_entries): about the Hessian's expectation at an optimum, if it is known."""


@dataclass(frozen=True)
class PlainDerivatives:
    """A gradient, and a function that returns an approximate Hessian or None."""

    gradient: Floats
    approximation: Callable[[], Floats | None] = lambda: None

    def hessian(self, exact: bool) -> Floats | None:
        """The approximation, if it will do."""
        return None if exact else self.approximation()


class PredictionError(ABC):
    """n times the logarithm of a mean squared error, which puts it on the scale of a deviance."""

    # The multiple of REML that the search adds, which decides where the error is flat. A much
    # smaller one would be lost in the rounding error of a differenced Hessian.
    reml_weight = 1e-4
    # Whether it can have several local minima even where groups are plentiful.
    multimodal = False
    likelihood = None
    _latest: tuple[Solution, HeldOutErrors] | None = None

    @property
    def prediction_error(self) -> PredictionError:
        """Itself."""
        return self

    @abstractmethod
    def errors(self, solution: Solution) -> HeldOutErrors:
        """The errors under the priors of a solution to all rows."""

    def _remembered(self, solution: Solution) -> HeldOutErrors:
        # The search asks for derivatives where it last asked for the value.
        latest = self._latest
        if latest is None or latest[0] is not solution:
            latest = self._latest = solution, self.errors(solution)
        return latest[1]

    def value(self, solution: Solution) -> float:
        """The criterion."""
        mean = self._remembered(solution).mean
        return solution.system.reduced.nobs * math.log(mean) if mean > 0 else math.nan

    def derivatives(
        self, solution: Solution, perturbations: Sequence[Perturbation]
    ) -> PlainDerivatives:
        """Its derivatives, given a perturbation for each factor and then one for β."""
        errors = self._remembered(solution)
        factor = solution.system.reduced.nobs / errors.mean

        def hessian() -> Floats | None:
            approximation = errors.gauss_newton(perturbations)
            return None if approximation is None else factor * approximation

        return PlainDerivatives(factor * errors.gradient(perturbations), hessian)
