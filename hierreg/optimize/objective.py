"""What Newton's method minimises: a function of θ and of some scalar parameters.

The linear model has no scalar parameters, and solves the same rows at every θ: that is `FixedRows`.
A model whose rows are re-weighted or re-whitened as its parameters change implements `Objective`
and `Evaluation`. It then shares the descent, the local coordinates and the table of further starts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import Likelihood
from hierreg.criteria.protocol import Criterion, Derivatives
from hierreg.optimize.parameters import ParameterSpace, Theta
from hierreg.pls.entries import Perturbation
from hierreg.pls.solution import Solution

_NO_SCALARS = np.zeros(0)


class Evaluation(Protocol):
    """An objective at one value of its parameters, with any state that it wants to keep.

    Hessians that are left to finite differences need gradients with about ten correct digits.
    """

    @property
    def value(self) -> float:
        """The objective, on the scale of a deviance. NaN marks parameters to stay away from."""

    @property
    def solution(self) -> Solution:
        """The penalised least squares solution, on the rows as they are weighted here."""

    def derivatives(self, perturbations: Sequence[Perturbation]) -> Derivatives:
        """The derivatives with respect to the entries of Ψ, with the scalar parameters held."""

    def scalar_gradient(self) -> Floats:
        """(n_scalars,): the gradient with respect to the scalar parameters."""

    def scalar_hessian(self, perturbations: Sequence[Perturbation], exact: bool) -> Floats | None:
        """(n_scalars, n_entries + n_scalars): the scalar parameters' rows of the Hessian.

        Unless `exact`, an approximation will do. None leaves them to finite differences, at the
        cost of one gradient for each scalar parameter.
        """


class Objective(Protocol):
    """A function of θ and of unconstrained scalar parameters, such as artanh ρ or a log variance.

    A change of 1 in a scalar parameter should be a large change of the model, but not an absurd
    one, because that is the longest first step.
    """

    @property
    def space(self) -> ParameterSpace:
        """The layout and units of θ, from the rows as they are weighted at the start."""

    @property
    def initial_scalars(self) -> Floats:
        """(n_scalars,): where the scalar parameters start."""

    @property
    def likelihood(self) -> Likelihood | None:
        """As `Criterion.likelihood`: what the objective equals while its scalars are held."""

    def evaluate(self, theta: Theta, scalars: Floats, previous: Evaluation | None) -> Evaluation:
        """Evaluate the objective, or raise `LinAlgError` where it cannot be computed.

        `previous` is the evaluation that the search is moving from. An inner iteration can start
        from its state.
        """


@dataclass(frozen=True)
class FixedRows:
    """The objective of the linear model: a criterion on rows that never change."""

    space: ParameterSpace
    criterion: Criterion
    initial_scalars = _NO_SCALARS

    @property
    def likelihood(self) -> Likelihood | None:
        """That of the criterion."""
        return self.criterion.likelihood

    def evaluate(self, theta: Theta, scalars: Floats, previous: Evaluation | None) -> Evaluation:
        """Solve at θ."""
        return CriterionValue(self.criterion, self.space.solve(theta))


@dataclass(frozen=True)
class CriterionValue:
    """The `Evaluation` of a criterion at a solution, without scalar parameters."""

    criterion: Criterion
    solution: Solution

    @property
    def value(self) -> float:
        """The criterion."""
        return self.criterion.value(self.solution)

    def derivatives(self, perturbations: Sequence[Perturbation]) -> Derivatives:
        """The criterion's derivatives with respect to the entries of Ψ."""
        return self.criterion.derivatives(self.solution, perturbations)

    def scalar_gradient(self) -> Floats:
        """(0,)."""
        return _NO_SCALARS

    def scalar_hessian(self, perturbations: Sequence[Perturbation], exact: bool) -> Floats | None:
        """None."""
        return None
