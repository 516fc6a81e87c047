"""Newton's method on many small one-factor data sets at once.

A fit of a few dozen groups is nearly all call overhead. Here B data sets share each call. The
coordinates, steps and Newton moves are those of the main search, and `batch_likelihood` has the
deviance and the shapes. A data set that does not converge here is left to the main search.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from hierreg.arrays import Bools, Floats
from hierreg.optimize.batch_likelihood import BatchIterate, DataSets, inverse_factors
from hierreg.optimize.local_coordinates import local_factor
from hierreg.optimize.newton import BACKTRACK, newton_moves
from hierreg.optimize.parameters import BETA, ParameterSpace, Theta

# Past this many numbers per data set, arithmetic outweighs the overhead.
_MAX_SIZE = 12_000
_MAX_STEPS = 40
# After a Newton step this short, the error left is about its square.
_SHORT_STEP = 3e-4
# A standard deviation this small beside the groups' sampling error is zero.
ZERO = 1e-4
# An optimum with fewer residual degrees of freedom may be one at σ² = 0.
_LEAST_RESIDUAL_DF = 1.0


@dataclass(frozen=True)
class Optima:
    """The fits of B data sets; only those that `converged` mean anything.

    Attributes
    ----------
    beta, beta_errors : (B, p) array
        The fixed effects, and their standard errors over σ.
    cov_factors : (B, q, q) array
        The relative covariance factors, in the user's units.
    scale, deviance : (B,) array
        The deviance is without the weights' constant.
    converged : (B,) bool array
        False too at an optimum with next to no noise, which the main search must judge.
    """

    beta: Floats
    beta_errors: Floats
    cov_factors: Floats
    scale: Floats
    deviance: Floats
    converged: Bools


def suits(space: ParameterSpace, max_size: int = _MAX_SIZE) -> bool:
    """Whether the problem is small, has one factor with Ψ wholly estimated, and no ridge on β."""
    reduced, q = space.system.reduced, len(space.given[0].cov_factor)
    return (
        len(reduced.codes) == 1
        and bool(space.components)
        and all(c.block != BETA for c in space.components)
        and not (space.given[0].cov_factor.any() or space.given[BETA].proper_cov_factor.any())
        and not (space.collinear or space.has_wishart_prior)
        and (len(reduced.cells) + 2 * q) * reduced.cells[0].size <= max_size
        and q <= 6
    )


def optima_from(data: DataSets, start: Theta) -> Optima:
    """Descend from one θ for all data sets, and solve where each descent ends."""
    thetas, _, converged = descend(data, block_diag(*start)[..., None].repeat(len(data.nobs), 2))
    with np.errstate(all="ignore"):
        end = BatchIterate(data, thetas, ZERO)
        errors = np.linalg.norm(end.beta_loadings, axis=1).T
        return Optima(end.beta, errors, end.cov_factors, end.scale, end.value, converged)


# A data set may have collinear columns. Its numbers are then not finite, and it is given up.
@np.errstate(all="ignore")
def descend(data: DataSets, starts: Floats) -> tuple[Floats, Floats, Bools]:
    """Descend from (s, s, B) values of θ, halting each data set as it converges.

    Returns θ at the ends, the (B,) deviances there, and whether each is an optimum with noise.
    """
    rows, columns, _ = data.space.parameter_layout
    n, thetas = len(data.nobs), starts.copy()
    deviance, converged = np.full(n, np.inf), np.zeros(n, dtype=bool)
    # Each data set's lowest point so far, and the step from there that is being tried.
    axes, arcsinh_sds = np.zeros(starts.shape), np.zeros(starts.shape[1:])
    steps, active = np.zeros((len(rows), n)), np.arange(n)
    for _ in range(_MAX_STEPS):
        trial = BatchIterate(data if len(active) == n else data.take(active), thetas[..., active])
        usable = np.isfinite(trial.value + trial.hessian.sum(axis=(0, 1)))
        fell = usable & (trial.value < deviance[active] + 1e-13 * (np.abs(trial.value) + 1))
        moved = active[fell]
        axes[..., moved], arcsinh_sds[:, moved] = trial.axes[..., fell], trial.arcsinh_sds[:, fell]
        steps[:, active] *= BACKTRACK
        step, shortfall = newton_steps(trial.gradient[:, fell], trial.hessian[..., fell])
        steps[:, moved], deviance[moved] = step, trial.value[fell]
        ended = np.zeros(len(active), dtype=bool)
        ended[fell] = (np.abs(step).max(axis=0) < _SHORT_STEP) | (shortfall < 1e-12)
        deviance[active[ended]] -= shortfall[ended[fell]]
        converged[active] = ended & (trial.residual_df > _LEAST_RESIDUAL_DF)
        local = local_factor(rows, columns, arcsinh_sds[:, active].T, steps[:, active].T)
        thetas[..., active] = np.einsum("acb,bcu->aub", axes[..., active], local)
        if not len(active := active[usable & ~ended]):
            break
    return thetas, deviance, converged


def newton_steps(gradient: Floats, hessian: Floats) -> tuple[Floats, Floats]:
    """The (n, B) steps of `newton_moves`, and the (B,) falls that they predict."""
    factors = inverse_factors(hessian)
    whitened = np.einsum("efb,fb->eb", factors, gradient)
    steps, shortfall = -np.einsum("efb,eb->fb", factors, whitened), np.square(whitened).sum(0) / 2
    # Eigenvectors are costly, and matter only if a step is long or a Hessian is indefinite.
    if (hard := ~(np.square(steps).sum(axis=0) <= 1)).any():
        curvatures, vectors = np.linalg.eigh(hessian[..., hard].T)
        along_vectors = np.einsum("bij,ib->bj", vectors, gradient[:, hard])
        moves, shortfall[hard] = newton_moves(along_vectors, curvatures, radius=1)
        steps[:, hard] = np.einsum("bij,bj->ib", vectors, moves)
    return steps, shortfall
