"""The mean and variance of predictions over new noise in the training responses.

The reduced rows are an orthogonal transformation of the weighted rows, so independent noise in
those is independent noise in these, and a new response never needs the rows themselves.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from hierreg.arrays import Floats
from hierreg.data.design import Rows
from hierreg.inference.prediction.combinations import linear_predictor, row_deviations
from hierreg.linear.fit import Coefficients, Fit
from hierreg.pls.kernels import PIECE_SIZE, pieces
from hierreg.pls.reduction import Reduced


def as_rows(reduced: Reduced) -> Rows:
    """The m reduced rows in the user's columns: the cells', then the remainder, in no group."""
    c, v, _ = reduced.cells.shape
    values = np.concatenate([reduced.cells.reshape(c, -1), reduced.remainder.T], axis=1)
    codes = tuple(np.append(np.tile(codes, v), np.full(c, -1)) for codes in reduced.codes)
    columns = reduced.base.to_user[:, :-1].T @ values
    return Rows(columns, None, codes, None, None, pd.RangeIndex(values.shape[1]), None)


def with_response(reduced: Reduced, response: Floats) -> Reduced:
    """Put in an (m,) response, in the order of `as_rows`."""
    cells, remainder, centre = reduced.cells.copy(), reduced.remainder.copy(), reduced.base.centres
    in_cells, others = np.split(response, [cells[0].size])
    cells[-1] = in_cells.reshape(cells[0].shape) - centre[-1] * cells[0]
    remainder[:, -1] = others - centre[-1] * remainder[:, 0]
    return replace(reduced, cells=cells, remainder=remainder)


def prediction_errors(truth: Coefficients, errors: Floats, points: Rows) -> Floats:
    """(n,): what (t,) errors in (β, δ) do to the predictions."""
    return linear_predictor(replace(truth, coefs=errors), replace(points, offset=None))


def sampling_variance(fit: Fit, training: Rows, points: Rows) -> Floats:
    """(n,): c'H⁻¹AH⁻¹c for each point c, where H = A + Λ and `training` is from `as_rows`.

    The posterior has H⁻¹ = YY' + BB' with a sparse Y and a narrow B. So H⁻¹AH⁻¹ is Y(Y'AY)Y' plus
    BK' + KB' for a `partner` K as narrow as B, and the cost is linear in the groups.
    """
    posterior, p = fit.posterior, fit.design.n_exog
    local = posterior.local
    narrow = np.concatenate([posterior.shared, posterior.crossed.loadings(posterior.reach)], axis=1)
    deviations, exog = row_deviations(fit.coefficients, training), training.columns[:p]
    pulled = np.empty_like(narrow)  # AB
    for part in pieces(narrow.shape[1], PIECE_SIZE // exog.shape[1]):
        fitted = deviations @ narrow[:, part] + exog.T @ narrow[:p, part]
        pulled[:, part] = deviations.T @ fitted
        pulled[:p, part] += exog @ fitted
    partner = local @ (local.T @ pulled) + narrow @ (narrow.T @ pulled) / 2
    own = deviations @ local
    gram = sparse.csr_array(own.T @ own)
    if posterior.null.size:
        # Settling the null directions is one more change of low rank.
        null, constraints = posterior.null, posterior.null.copy()
        constraints[:p] = 0
        moved = local @ (gram @ (local.T @ constraints))
        moved += partner @ (narrow.T @ constraints) + narrow @ (partner.T @ constraints)
        partner = np.column_stack([partner, null @ (constraints.T @ moved) / 2 - moved])
        narrow = np.column_stack([narrow, null])

    # A row of the upper triangle reaches a group's ancestors, but not its many descendants.
    half = sparse.csr_array(sparse.triu(gram) + sparse.triu(gram, 1))
    deviations, exog = row_deviations(fit.coefficients, points), points.columns[:p]
    variances = np.zeros(exog.shape[1])
    for part in pieces(len(variances), PIECE_SIZE // (narrow.shape[1] + 64)):
        piece = deviations[part]
        own = piece @ local
        left, right = (piece @ side + exog[:, part].T @ side[:p] for side in (narrow, partner))
        variances[part] = (own @ half).multiply(own) @ np.ones(own.shape[1])
        variances[part] += 2 * np.einsum("nk,nk->n", left, right)
    return np.maximum(variances, 0)


class Moments:
    """Welford's running moments of the prediction errors of simulated fits.

    Parameters
    ----------
    truth : Coefficients
    points : Rows
    average : bool
        Keep only the mean over the points.
    """

    def __init__(self, truth: Coefficients, points: Rows, average: bool) -> None:
        self._truth, self._points, self._average = truth, points, average
        self._count, self._mean = 0, np.zeros_like(truth.coefs)
        self._squares = np.zeros(1 if average else points.columns.shape[1])

    def _squared(self, errors: Floats) -> Floats:
        squares = np.square(prediction_errors(self._truth, errors, self._points))
        return np.asarray(squares.mean(keepdims=True) if self._average else squares)

    def add(self, coefs: Floats) -> None:
        """Count one more (t,) estimate."""
        change = coefs - self._truth.coefs - self._mean
        self._count += 1
        self._mean += change / self._count
        self._squares += self._squared(change) * (1 - 1 / self._count)

    def split(self) -> tuple[Floats, Floats]:
        """The squared bias, less the share that is the simulation's own noise, and the variance."""
        variance = self._squares / (self._count - 1)
        return np.maximum(self._squared(self._mean) - variance / self._count, 0), variance
