"""Which linear combinations of the coefficients the data can estimate.

An unpenalised column that earlier ones, or unpenalised deviations, already span is *aliased*. The
solver holds its coefficient at zero, so every array inside a fit is finite and belongs to the model
without that column. Whatever leaves the fit asks `Estimability` first, and is NaN if it says no.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Bools, Floats
from hierreg.pls.posterior import minimum_norm, null_directions, stack
from hierreg.pls.prior import Prior
from hierreg.pls.solution import Solution
from hierreg.pls.system import FlatPart, System

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A row satisfies a linear dependence if it misses by less than these shares of the columns'
# standard deviations and root mean squares.
_OF_SPREAD, _OF_SIZE = 1e-7, 1e-12


@dataclass(frozen=True)
class Estimability:
    """The aliased columns of a fit, and the null space of its design that they give rise to.

    Attributes
    ----------
    aliased : (p,) bool array
        The coefficients of β that are reported as NaN.
    null : (t, a) array
        Changes of (β, δ) that move neither a fitted value nor the penalty. Each is scaled so
        that its product with a typical row of the design is below 1 if it is rounding error.
    sizes : (t,) array
        The root mean square of each coefficient's column. It and `null` have no rows if a = 0.
    """

    aliased: Bools
    null: Floats
    sizes: Floats

    @classmethod
    def from_flat(cls, system: System, flat: FlatPart, priors: Sequence[Prior]) -> Estimability:
        """Regress each aliased column on all that is unpenalised under the factors' `priors`."""
        p, n_aliased = flat.aliased.shape
        if not n_aliased and sum(prior.flat.any() for prior in priors) < 2:
            return cls(np.zeros(p, dtype=bool), np.zeros((0, 0)), np.zeros(0))
        unpenalised = [Prior(prior.cov_factor * prior.flat, prior.flat) for prior in priors]
        solution = Solution(system, flat, Prior(np.eye(p), np.ones(p, dtype=bool)), unpenalised)
        k = flat.directions.shape[1]
        factor = solution.triangularise(system.exog @ flat.aliased)
        beta = flat.aliased - solution.beta_loadings @ factor[:k, k + 1 :]
        null = stack(beta, solution.cov_factors, solution.solve(-system.exog @ beta))
        null = minimum_norm(null, null_directions(solution), p)
        between = _between_sets(solution)
        if not n_aliased and not between.size:
            return cls(np.zeros(p, dtype=bool), np.zeros((0, 0)), np.zeros(0))

        pooled, counts = system.reduced.pooled, [1, *system.reduced.n_groups]
        blocks = [pooled @ columns / pooled[0, 0] for columns in (system.exog, *system.columns)]
        # The first row of the R factor holds the means.
        sizes, spreads = (
            [np.linalg.norm(block[first:], axis=0) for block in blocks] for first in (0, 1)
        )
        sizes = [size + (size == 0) for size in sizes]
        tolerances = (_OF_SPREAD * spreads[0] + _OF_SIZE * sizes[0]) @ np.abs(null[:p])
        aliased = np.abs(flat.aliased).max(axis=1, initial=0) > 1e-12
        all_sizes = np.concatenate([*map(np.repeat, sizes, counts)])
        between /= _OF_SPREAD * np.abs(between * all_sizes[:, None]).max(axis=0)
        return cls(aliased, np.column_stack([null / tolerances, between]), all_sizes)

    def estimable(
        self, exog: Floats, deviations: csr_array | None = None, absorbed: Floats | None = None
    ) -> Bools:
        """Say whether the data can estimate each of m linear combinations of the coefficients.

        One is estimable if it is orthogonal to the null space. Its value is then the same
        whichever of the dependent columns are left out.

        Parameters
        ----------
        exog : (m, p) array
            The weights on β: a contrast matrix, or rows of the design.
        deviations : sparse (m, t) array, optional
            Further weights on (β, δ), for combinations that involve the groups' deviations.
        absorbed : (m, a) array, optional
            The products of any weights on absorbed effects with their part of the null space.

        Returns
        -------
        (m,) bool array
        """
        if not self.null.size:
            return np.ones(len(exog), dtype=bool)
        p = len(self.aliased)
        products, lengths = exog @ self.null[:p], np.abs(exog) @ (1 / self.sizes[:p])
        if deviations is not None:
            products += deviations @ self.null
            lengths += abs(deviations) @ (1 / self.sizes)
        if absorbed is not None:
            products, lengths = products + absorbed, lengths + 1
        return np.asarray(np.abs(products).max(axis=1) <= lengths)

    def testable(self, contrasts: Floats) -> Bools:
        """(m,): the (m, p) contrasts that are `estimable`, or are one reported coefficient."""
        # A file of format version 1 names its aliased columns, but holds no null space.
        by_name = (np.count_nonzero(contrasts, axis=1) == 1) | (not self.null.size)
        return np.where(by_name, ~contrasts[:, self.aliased].any(axis=1), self.estimable(contrasts))

    def reported(self, combinations: csr_array) -> Bools:
        """(m,): the (m, t) sums of coefficients, such as β + δᵢ, that include no aliased one."""
        return np.asarray(abs(combinations[:, np.flatnonzero(self.aliased)]).sum(axis=1) < 1e-12)

    def estimable_part(self, columns: Sequence[int]) -> Floats:
        """(m, p): a basis of the estimable combinations of some of β's coefficients."""
        contrasts = np.eye(len(self.aliased))[list(columns)]
        if not self.null.size:
            return contrasts
        sizes = self.sizes[list(columns)]
        axes, lengths, _ = np.linalg.svd(self.null[list(columns)] * sizes[:, None])
        return np.asarray((axes[:, np.count_nonzero(lengths > 1) :].T * sizes) @ contrasts)

    def mask(self, values: Floats) -> Floats:
        """Put NaN in the place of the aliased coefficients, along the last axis of (..., p)."""
        return np.where(self.aliased, np.nan, values)


def _between_sets(solution: Solution) -> Floats:
    """(t, 0 or 1): a random change of the flat deviations that cancels between factors, if any.

    It shifts sets of groups that share no row against each other, and keeps each factor's mean.
    """
    redundant = solution.in_model_order(solution.elimination.redundant_directions)
    if sum(prior.flat.any() for prior in solution.priors) < 2 or not len(redundant[0]):
        return np.zeros((len(solution.beta) + sum(u.size for u in solution.u), 0))
    # Where the first factor's groups are unevenly divided, its mean has to move.
    first = next(k for k in solution.system.order if solution.priors[k].flat.any())
    sums = [part.sum(axis=2) for k, part in enumerate(redundant) if k != first]
    axes, lengths, _ = np.linalg.svd(np.concatenate(sums, axis=1))
    free = axes[:, np.count_nonzero(lengths > 1e-9 * lengths[0]) :]
    weights = free @ np.random.default_rng(0).normal(size=(free.shape[1], min(1, free.shape[1])))
    changes = [np.tensordot(weights, part, axes=(0, 0)) for part in redundant]
    return stack(np.zeros((len(solution.beta), weights.shape[1])), solution.cov_factors, changes)
