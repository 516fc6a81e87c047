"""Residuals and leverages under a noise structure.

B whitens the weighted rows, and W = [X Z] is their design. The usual diagnostics apply to the rows
BW, whose noise is independent (Fraccaro, Hyndman and Veevers, 2000).
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.prediction_error import UNPREDICTABLE
from hierreg.data.design import Rows
from hierreg.inference.prediction.combinations import (
    linear_predictor,
    row_deviations,
    row_variance,
    with_absorbed_as_groups,
)
from hierreg.linear.fit import Fit
from hierreg.linear.noise.covariance import NoiseCovariance, whitened

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def _sqrt_weights(rows: Rows) -> Floats | float:
    return 1.0 if rows.weights is None else np.sqrt(rows.weights)


def _weighted_residuals(fit: Fit, rows: Rows) -> Floats:
    assert rows.endog is not None
    return (rows.endog - linear_predictor(fit.coefficients, rows)) * _sqrt_weights(rows)


def whitened_residuals(fit: Fit, rows: Rows) -> Floats:
    """(n,): the residuals, weighted and whitened. Their sum of squares is the fit's."""
    return np.asarray(whitened(fit.noise, rows, _weighted_residuals(fit, rows)[None])[0])


def _whitener(fit: Fit, rows: Rows) -> csr_array:
    assert fit.noise is not None
    return NoiseCovariance.of_rows(fit.noise, rows).sparse_whitener()


def _variances(fit: Fit, rows: Rows, mixing: csr_array) -> Floats:
    """(n,): the variances, over σ², of (n, n) combinations of the weighted fitted values."""
    fit, rows = with_absorbed_as_groups(fit, rows)
    weighted = replace(rows, columns=rows.columns * _sqrt_weights(rows))
    exog = (mixing @ weighted.columns[: fit.design.n_exog].T).T
    return fit.posterior.variance(mixing @ row_deviations(fit.coefficients, weighted), exog)


def leverages(fit: Fit, rows: Rows) -> Floats:
    """(n,): the diagonal of the hat matrix, which under a noise structure is the whitened rows'."""
    if fit.noise is not None:
        return np.minimum(_variances(fit, rows, _whitener(fit, rows)), 1)
    variances = row_variance(fit, rows)
    return np.minimum(variances if rows.weights is None else variances * rows.weights, 1)


def deleted_residuals(fit: Fit, rows: Rows) -> Floats:
    """(n,): each response less its best prediction from all other rows, (Py)ᵢ/Pᵢᵢ.

    That prediction uses the residuals of the unit's other rows too, both earlier and later ones.
    """
    whitener = _whitener(fit, rows)
    precision = whitener.T.tocsr() @ whitener
    own = precision.diagonal()
    left = own - _variances(fit, rows, precision)
    left = np.where(left > UNPREDICTABLE * own, left, np.nan)
    return np.asarray(precision @ _weighted_residuals(fit, rows) / left / _sqrt_weights(rows))
