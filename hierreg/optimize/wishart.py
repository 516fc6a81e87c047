"""A weak prior that keeps an estimated covariance off the boundary.

It is the improper Wishart prior of Chung, Gelman, Rabe-Hesketh, Liu and Dorie (2015), with q + 2.5
degrees of freedom and an infinite scale. It adds 0.75 log det Ψ to the log-likelihood, which is
minus infinity at a zero variance or a correlation of ±1. A change of units or origin only adds a
constant to it.

`Iterate` adds these terms to any objective, for the components that are marked `wishart`. They
need no solve, because log det Ψ depends on θ alone.
"""

from __future__ import annotations

import math

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import DataError
from hierreg.optimize.local_coordinates import LocalCoordinates
from hierreg.optimize.parameters import ParameterSpace, Theta

# The prior's deviance is minus this times the sum of the log standard deviations along Ψ's axes.
_WEIGHT = 4 * 0.75
# No data support a standard deviation of this many sampling errors, so a descent stops there.
_LARGEST = 1e10


def _axis_weights(space: ParameterSpace) -> Floats:
    """(n_axes,): the prior's weight on each axis. A shared variance counts once for each term."""
    weights = [_WEIGHT * c.wishart * len(c.terms) / c.size for c in space.components]
    return np.repeat(weights, [c.size for c in space.components])


def deviance(space: ParameterSpace, theta: Theta) -> float:
    """Minus twice the log prior at θ, up to a constant."""
    weights = _axis_weights(space)
    sds = np.concatenate([np.linalg.svd(cov_factor, compute_uv=False) for cov_factor in theta])
    sds, weights = sds[weights > 0], weights[weights > 0]
    return float(-weights @ np.log(sds)) if 0 < sds.min() <= sds.max() < _LARGEST else math.inf


def derivatives(local_coords: LocalCoordinates) -> tuple[Floats, Floats]:
    """The (n_parameters,) gradient of `deviance`, and its Hessian, which is diagonal.

    A local factor is triangular, and a step on its diagonal adds to the inverse sinh s of a
    standard deviation. The deviance is therefore a weighted sum of -log sinh(s).
    """
    weights = _axis_weights(local_coords.space)[local_coords.columns] * local_coords.on_diagonal
    s = np.where(weights > 0, local_coords.arcsinh_sds[local_coords.columns], 1)
    return -weights / np.tanh(s), np.diag(weights / np.sinh(s) ** 2)


def check_finite_optimum(theta: Theta, converged: bool) -> None:
    """Refuse a search in which the prior outweighed the data, and raised a variance without end."""
    if not converged and max(map(np.linalg.norm, theta)) > 1e3:
        raise no_finite_optimum()


def no_finite_optimum() -> DataError:
    """The error for a posterior that has no mode."""
    return DataError(
        "Under covariance_prior='wishart' a variance grows without bound. The prior needs two more "
        "groups than there are group-level coefficients, and some noise left within the groups. "
        "Leave out covariance_prior, or give that variance as variance_delta."
    )
