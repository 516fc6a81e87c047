"""The deviance with one variance pulled away from its estimate.

A variance τ² = σ²ψ is pulled by κ imaginary groups whose mean square is t. Whatever t is, the
optimum has the least deviance among all priors with its own τ², so it lies on the profile, whose
slope there is the pull's. Unlike a hard constraint this leaves σ² in closed form and Newton's
method well scaled.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import KnownScale, LikelihoodDerivatives
from hierreg.pls.entries import Perturbation
from hierreg.pls.solution import Solution


@dataclass(frozen=True)
class ProfileDeviance:
    """The criterion; with κ = 0, the deviance itself.

    Attributes
    ----------
    restricted : bool
    place : (int, int) or None
        The block and term of τ², or None for σ² itself.
    kappa, target : float
        κ and t.
    scale : float or None
        σ², unless it is profiled out.
    """

    restricted: bool
    place: tuple[int, int] | None = None
    kappa: float = 0.0
    target: float = 1.0
    scale: float | None = None
    likelihood = None

    def relative(self, solution: Solution) -> float:
        """ψ."""
        if self.place is None:
            return 1.0
        block, term = self.place
        return float(
            np.square([*solution.priors, solution.beta_prior][block].cov_factor[term]).sum()
        )

    def scale_at(self, solution: Solution) -> float:
        """σ²."""
        squares = solution.penalised_rss + self.kappa * self.target / self.relative(solution)
        return self.scale or squares / (solution.n_free(self.restricted) + self.kappa)

    def variance(self, solution: Solution) -> float:
        """τ²."""
        return self.scale_at(solution) * self.relative(solution)

    def deviance(self, solution: Solution) -> float:
        """The data's own part of the criterion."""
        return KnownScale(self.scale_at(solution), self.restricted).value(solution)

    def value(self, solution: Solution) -> float:
        """The criterion."""
        if not self.relative(solution):
            return math.inf
        ratio = self.target / self.variance(solution)
        return self.deviance(solution) + self.kappa * (ratio - 1 - math.log(ratio))

    def derivatives(
        self, solution: Solution, perturbations: Sequence[Perturbation]
    ) -> _ProfileDerivatives:
        """Its derivatives, given one frame for each factor and then one for β."""
        return _ProfileDerivatives(self, solution, perturbations)


class _ProfileDerivatives:
    def __init__(
        self, pulled: ProfileDeviance, solution: Solution, perturbations: Sequence[Perturbation]
    ) -> None:
        self._pulled = pulled
        self._data = LikelihoodDerivatives(
            solution, perturbations, pulled.restricted, pulled.scale_at(solution)
        )
        by_frame: list[Floats] = [
            np.zeros(perturbation.n_entries) for perturbation in perturbations
        ]
        if pulled.place is not None:
            block, term = pulled.place
            line = perturbations[block].directions[term]
            by_frame[block] = perturbations[block].entries(np.outer(line, line))
        self._of_log = np.concatenate(by_frame) / pulled.relative(solution)  # of log ψ
        self._misfit = pulled.kappa * pulled.target / pulled.variance(solution)
        self.gradient = self._data.gradient + (pulled.kappa - self._misfit) * self._of_log

    def hessian(self, exact: bool) -> Floats:
        """That at a given σ², less what σ² takes up if it is free."""
        data, kappa, of_log = self._data, self._pulled.kappa, self._of_log
        hessian = data.hessian(exact) + (2 * self._misfit - kappa) * np.outer(of_log, of_log)
        if self._pulled.scale is None:
            with_scale = data.misfit + self._misfit * of_log
            hessian -= np.outer(with_scale, with_scale) / (data.n_free + kappa)
        return np.asarray(hessian)
