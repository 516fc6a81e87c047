"""The variances that the model gives to a row: of its noise, and of a new group's deviations."""

from __future__ import annotations

import numpy as np

from hierreg.arrays import Floats
from hierreg.data.design import Rows
from hierreg.errors import OptionError
from hierreg.linear.fit import Fit


def noise_variance(fit: Fit, rows: Rows) -> Floats | float:
    """(n,), or one number for all rows: the variance of the noise.

    Intervals, retransformation and the simulation of new rows all take it from here.
    """
    if (weights := rows.weights) is None:
        return fit.scale
    return np.divide(fit.scale, weights, np.full(len(weights), np.inf), where=weights > 0)


def unknown_weights() -> OptionError:
    """The error for new rows without weights, where the model has them and the noise matters."""
    return OptionError(
        "The model has weights, so the noise of a new observation depends on its weight. Pass "
        "weights= with the new rows."
    )


def group_variance(fit: Fit, rows: Rows, k: int) -> Floats:
    """(n,): the variance z'Ψz that a new group of factor k would add to each row."""
    prior, columns = fit.priors[k], rows.columns[list(fit.design.factors[k].columns)]
    variance: Floats = fit.scale * np.square(prior.proper_cov_factor.T @ columns).sum(axis=0)
    # Nothing bounds a new group in a direction in which its random effects are unpenalised.
    if len(flat := prior.cov_factor[:, prior.flat].T):
        variance[(np.abs(flat @ columns) > 1e-12 * np.abs(flat) @ np.abs(columns)).any(0)] = np.inf
    return variance
