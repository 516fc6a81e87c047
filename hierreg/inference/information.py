"""How the errors of the estimated variances of the deviations carry over to β."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.fitting.fit import Solved
from hierreg.solver.kernels import householder
from hierreg.tuning.likelihood import Likelihood, LikelihoodSlope
from hierreg.tuning.newton import Iterate
from hierreg.tuning.space import BETA, Chart

# With this many groups per term, a covariance's errors add under 2% to the variance of β.
_MANY_GROUPS = 50


@dataclass(frozen=True)
class Sensitivity:
    """The errors of Ψ̂ as m independent parts of unit variance, and what they do.

    β is in the k coordinates where its covariance is σ²I. Its own penalty counts as known.

    Attributes
    ----------
    slopes : (m, k, k) array
        How much each part changes that covariance, over σ².
    scale_slopes : (m,) array
        How much each part changes log σ².
    n_free : float
        The degrees of freedom that σ² has given the penalties.
    shift : (k, k) array
        The covariance, over σ², of the change that the parts cause in β itself.
    """

    slopes: Floats
    scale_slopes: Floats
    n_free: float
    shift: Floats

    @classmethod
    def observed(cls, solved: Solved, restricted: bool, with_shift: bool) -> Sensitivity:
        """From the likelihood's curvature at its optimum, where zero variances stay zero."""
        space = solved.space
        end = Iterate(space, Likelihood(restricted), solved.point, solved.solution)
        chart, slope = end.chart, end.slope
        assert isinstance(slope, LikelihoodSlope)
        kept = _of_deviations(chart)
        parts = error_parts(end.hessian(exact=True)[np.ix_(kept, kept)] / 2)
        pairs = zip(space.components, space.n_groups, strict=True)
        scarce = [with_shift and n < _MANY_GROUPS * c.size for c, n in pairs for _ in range(c.size)]
        few = np.take(scarce, chart.rows[kept])
        changes = parts @ chart.jacobian[kept]
        shifting = householder(parts[:, few]) @ chart.jacobian[kept[few]]
        return cls._from_changes(slope, changes, changes @ slope.misfit, shifting)

    @classmethod
    def expected(cls, solved: Solved) -> Sensitivity:
        """From REML's expected curvature, with the entries of Ψ free to leave the boundary."""
        chart = Chart(solved.space, solved.point)
        slope = LikelihoodSlope(solved.solution, chart.frames, restricted=True)
        entries = chart.selector[_of_deviations(chart)]
        totals = entries @ (slope.gradient + slope.misfit)  # tr(P dV)
        squares = slope.squares()
        squares = entries[:, : len(squares)] @ squares @ entries[:, : len(squares)].T
        information = (squares - np.outer(totals, totals) / slope.n_free) / 2
        sizes = np.sqrt(squares.diagonal())
        parts = error_parts(information / sizes / sizes[:, None]) / sizes
        return cls._from_changes(slope, parts @ entries, parts @ totals, parts @ entries)

    @classmethod
    def _from_changes(
        cls, slope: LikelihoodSlope, changes: Floats, misfits: Floats, shifting: Floats
    ) -> Sensitivity:
        """From each part's change of Ψ's entries and its (m,) e'dV e.

        The `shift` is that of other parts, whose changes are `shifting`.
        """
        slopes = slope.couplings[:, 1:, 1:]
        shift = np.zeros(slopes.shape[1:])
        for change in shifting[:, : len(slopes)]:
            shift += slope.beta_shift(change)
        by_part = np.tensordot(changes[:, : len(slopes)], slopes, axes=1)
        return cls(by_part, -misfits / slope.n_free, slope.n_free, shift)


def _of_deviations(chart: Chart) -> Ints:
    """The parameters that are not of β's prior."""
    n_entries = sum(frame.n_entries for frame in chart.frames[:BETA])
    return np.flatnonzero(chart.selector[:, :n_entries].any(axis=1))


def error_parts(information: Floats) -> Floats:
    """(m, s): independent errors of unit variance, for estimates with an (s, s) information.

    Directions in which the criterion is flat are left out: they change nothing that is estimable.
    """
    values, vectors = np.linalg.eigh(information)
    curved = values > 1e-9 * values.max(initial=1)
    return np.asarray((vectors[:, curved] / np.sqrt(values[curved])).T)
