"""The REML deviance for a given σ², as priors in the outcome's units need it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.solver.entries import Frame
from hierreg.solver.solution import Solution
from hierreg.tuning.likelihood import LikelihoodSlope
from hierreg.tuning.prediction_error import PlainSlope


@dataclass(frozen=True)
class KnownScale:
    """Minus twice the restricted log-likelihood with σ² = `scale`, up to a constant."""

    scale: float

    def value(self, solution: Solution) -> float:
        """The deviance."""
        misfit = solution.n_free(True) * math.log(self.scale) + solution.penalised_rss / self.scale
        return solution.logdet(True) + misfit

    def slope(self, solution: Solution, frames: Sequence[Frame]) -> PlainSlope:
        """Its derivatives, given one frame for each factor and then one for β."""
        profiled = LikelihoodSlope(solution, frames, restricted=True)
        excess = solution.penalised_rss / profiled.n_free / self.scale - 1

        def hessian() -> Floats:
            # With the profiling undone, it is exact where the profiled σ² is the given one.
            return profiled.hessian() + np.outer(profiled.misfit, profiled.misfit) / profiled.n_free

        return PlainSlope(profiled.gradient - excess * profiled.misfit, hessian)
