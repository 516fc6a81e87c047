"""How the errors of the estimated variances of the deviations carry over to β.

Those errors are written as m independent parts of unit variance, each a change of the entries of Ψ.
β is in the k coordinates where its covariance is σ²I, and its own penalty counts as known.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.criteria.likelihood import Likelihood, LikelihoodDerivatives
from hierreg.linear.fit import Solved
from hierreg.optimize.newton import Iterate
from hierreg.optimize.parameters import BETA


@dataclass(frozen=True)
class VarianceErrors:
    """The parts of the error of Ψ̂, under one estimate of the information.

    Attributes
    ----------
    changes : (m, n_entries) array
        How much each part changes the entries of Ψ.
    log_scale_changes : (m,) array
        How much each part changes log σ².
    """

    changes: Floats
    log_scale_changes: Floats


class Information:
    """The curvature of the likelihood in the variances of the deviations, at a fit."""

    def __init__(self, solved: Solved, restricted: bool) -> None:
        self._solution = solved.solution
        self._end = Iterate.of_criterion(
            solved.space, Likelihood(restricted), solved.theta, solved.solution
        )
        derivatives, self._local_coords = self._end.derivatives, self._end.local_coords
        assert isinstance(derivatives, LikelihoodDerivatives)
        self._slope, self.n_free = derivatives, derivatives.n_free
        self._n_entries = sum(
            perturbation.n_entries for perturbation in self._local_coords.perturbations[:BETA]
        )

    def observed(self) -> VarianceErrors:
        """From the curvature at the optimum, under which zero variances stay zero."""
        kept = self._parameters(hold_zeros=False)
        parts = error_parts(self._end.hessian(exact=True)[np.ix_(kept, kept)] / 2)
        return self._errors(parts @ self._local_coords.jacobian[kept], self._slope.misfit)

    def expected(self, hold_zeros: bool) -> VarianceErrors:
        """From the expected curvature. Unless it is to `hold_zeros`, Ψ may leave the boundary."""
        derivatives, n = self._slope, self._n_entries
        totals = (derivatives.gradient + derivatives.misfit)[:n]  # tr(P dV)
        return self._from_squares(derivatives.squares(), totals, hold_zeros)

    def average(self) -> VarianceErrors:
        """Roughly `expected` with zeros held, without the traces that large crossings make dear."""
        derivatives, n = self._slope, self._n_entries
        totals = derivatives.misfit[:n]
        squares = derivatives.hessian(exact=False)[:n, :n] + np.outer(totals, totals) / self.n_free
        return self._from_squares(squares, totals, hold_zeros=True)

    def _from_squares(self, squares: Floats, totals: Floats, hold_zeros: bool) -> VarianceErrors:
        """From tr(P dV P dV') and tr(P dV) over the entries, with σ² profiled out."""
        entries = self._local_coords.selector[self._parameters(hold_zeros), : self._n_entries]
        squares, sums = entries @ squares @ entries.T, entries @ totals
        information = (squares - np.outer(sums, sums) / self.n_free) / 2
        sizes = np.sqrt(squares.diagonal())
        parts = error_parts(information / sizes / sizes[:, None]) / sizes
        return self._errors(parts @ entries, totals)

    def _errors(self, changes: Floats, misfits: Floats) -> VarianceErrors:
        changes = changes[:, : self._n_entries]
        return VarianceErrors(changes, -changes @ misfits[: self._n_entries] / self.n_free)

    def _parameters(self, hold_zeros: bool) -> Ints:
        """The parameters that are not of β's prior, less those that would raise the rank of Ψ̂."""
        local_coords = self._local_coords
        free = local_coords.selector[:, : self._n_entries].any(axis=1)
        if hold_zeros:
            free &= local_coords.lengths[local_coords.columns] >= 1e-7
        return np.flatnonzero(free)

    def covariance_changes(self, errors: VarianceErrors) -> Floats:
        """(m, k, k): how much each part changes the covariance of β, over σ²."""
        return np.tensordot(errors.changes, self._slope.couplings[:, 1:, 1:], axes=1)

    def kackar_harville(self, errors: VarianceErrors) -> Floats:
        """(k, k): the covariance, over σ², of the change that the parts cause in β itself.

        With U the columns of β's coordinates, that is the sum of U'V⁻¹ dV P dV V⁻¹U over the parts.
        """
        k, perturbations = (
            self._solution.targets.shape[1] - 1,
            self._local_coords.perturbations[:BETA],
        )
        if len(perturbations) > 1:
            return sum(map(self._slope.kackar_harville_term, errors.changes), np.zeros((k, k)))
        # With one factor Z'V⁻¹Z is block diagonal, so the parts can be summed within each group.
        scores = self._solution.scores(perturbations, self._solution.targets[:, 1:])
        blocks, loadings = scores.blocks(0).T, scores.loadings[0].transpose(2, 0, 1)
        summed: Floats
        if perturbations[0].correlated:
            changes = perturbations[0].matrix(errors.changes)
            pairs = np.tensordot(changes, changes, axes=(0, 0))
            summed = np.tensordot(blocks, pairs, axes=((1, 2), (1, 2)))
        else:
            summed = blocks * (errors.changes.T @ errors.changes)
        slopes = self.covariance_changes(errors)
        moved = np.tensordot(loadings, summed @ loadings, axes=((0, 1), (0, 1)))
        return moved - np.tensordot(slopes, slopes, axes=((0, 1), (0, 1)))


def error_parts(information: Floats) -> Floats:
    """(m, s): independent errors of unit variance, for estimates with an (s, s) information.

    Directions in which the criterion is flat are left out: they change nothing that is estimable.
    """
    values, vectors = np.linalg.eigh(information)
    curved = values > 1e-9 * values.max(initial=1)
    return np.asarray((vectors[:, curved] / np.sqrt(values[curved])).T)
