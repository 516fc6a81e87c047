"""The Prasad-Rao correction, which the errors of groups need because Ψ is an estimate.

Plugging in Ψ̂ overstates how well a group's deviation is known: by far, when Ψ̂ is zero. For G
balanced groups with q terms, Prasad and Rao's mean squared error g₁ + g₂ + 2g₃ equals, up to terms
in 1/G², the plug-in variance g₁ + g₂ under the widened covariance

    Ψ̂ + 2(q + 1) T⁻¹,    T = Z'PZ summed over groups, which is about (G - 1)(Ψ + N)⁻¹,

where N is the noise in a group's own estimate. That form serves every layout of factors, and
never goes past the variance without pooling.

The expansion takes Ψ̂ for unbiased, but an estimate that was cut off at zero is too large on
average. So for a singular Ψ̂ the widening, a share w of Ψ + N, is damped to w/(1 + w). That too
changes only terms in 1/G².
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import LikelihoodDerivatives
from hierreg.inference.df.satterthwaite import has_estimated_variances
from hierreg.linear.fit import Fit
from hierreg.optimize.local_coordinates import LocalCoordinates
from hierreg.optimize.parameters import BETA
from hierreg.pls.kernels import r_factor
from hierreg.pls.posterior import Posterior

# Widening Ψ̂ by less than this share is not worth a second factorisation.
_NEGLIGIBLE = 0.01
# In local coordinates, a standard deviation below this is zero.
_ZERO = 1e-7


@dataclass(frozen=True)
class PrasadRao:
    """The corrections for groups in the data and for new ones.

    Attributes
    ----------
    posterior : Posterior or None
        The joint covariance of (β, δ) under the widened Ψ̂; None where the fit's own will do.
    new_group_factors : list of (q, ·) arrays
        For each factor, F such that FF' is the part of the widening that is due to N. A new group's
        variance gains this part, and the t distribution allows for the rest.
    df : (factors,) array
        The degrees of freedom of each factor's Ψ̂: its groups, less those that β uses up.
    known_group_df : float
        The degrees of freedom of the variance that `posterior` adds.
    new_group_df : (factors,) array
        The degrees of freedom of the variance that `new_group_factors` add.
    """

    posterior: Posterior | None
    new_group_factors: list[Floats]
    df: Floats
    known_group_df: float
    new_group_df: Floats

    @classmethod
    def from_fit(cls, fit: Fit, df_noise: float) -> PrasadRao:
        """Widen each estimated component of Ψ̂."""
        new_group_factors: list[Floats] = [
            np.zeros((len(f.columns), 0)) for f in fit.design.factors
        ]
        df = np.full(len(new_group_factors), df_noise)
        if not has_estimated_variances(fit):
            return cls(None, new_group_factors, df, df_noise, df)
        solved = fit.solved("An interval for a group")
        space, local_coords = solved.space, LocalCoordinates(solved.space, solved.theta)
        derivatives = LikelihoodDerivatives(
            solved.solution, local_coords.perturbations, restricted=True
        )
        scores = solved.solution.scores(
            local_coords.perturbations[:BETA], solved.solution.targets[:, :1]
        )
        totals = [*map(scores.total, range(len(df))), derivatives.expected[BETA]]
        informations, wholes = (
            local_coords.restrict(derivatives.expected),
            local_coords.restrict(totals),
        )
        roots, matters = local_coords.local_cov_factors(np.zeros(len(local_coords.rows))), False
        for j, component in enumerate(space.components):
            if (k := component.block) == BETA:
                continue
            directions = local_coords.perturbations[k].directions[
                :, local_coords.space.direction_slices[j]
            ]
            count = space.n_groups[j] * directions.shape[1] / component.size
            weight, variance = 2.0 * (component.size + 1), roots[j] @ roots[j].T
            whitener = _root(wholes[j], -0.5)
            shares = np.linalg.eigvalsh(whitener.T @ informations[j] @ whitener)
            own_df = max(1.0, count * shares.min(initial=1))
            if (roots[j].diagonal() < _ZERO).any():
                weight /= 1 + weight / own_df
            noise = _root(weight / own_df * (count * whitener @ whitener.T - variance), 0.5)
            noise = directions @ noise if component.correlated else np.kron(directions, noise)
            new_group_factors[k], df[k] = (
                np.column_stack([new_group_factors[k], noise]),
                min(df[k], own_df),
            )
            widening = np.sqrt(weight) * _root(informations[j], -0.5)
            matters |= np.linalg.eigvalsh(_NEGLIGIBLE * variance - widening @ widening.T)[0] < 0
            roots[j] = r_factor(np.column_stack([roots[j], widening]).T).T
        widened = (
            Posterior.from_solution(space.solve(local_coords.theta(roots))) if matters else None
        )
        # As in the degrees of freedom of β, an estimate on the boundary counts as known.
        added_df = np.full_like(df, np.inf) if fit.search and fit.search.singular else df
        return cls(widened, new_group_factors, df, float(added_df.min()), added_df)


def _root(matrix: Floats, power: float) -> Floats:
    """(d, rank): a symmetric matrix's eigenvectors times a power of their positive eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-10 * max(values[-1], 0)
    return np.asarray(vectors[:, kept] * values[kept] ** power)
