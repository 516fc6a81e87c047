"""Joint draws of the responses of new rows, from which intervals for totals follow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.inference.prediction.combinations import predictions, row_deviations
from hierreg.inference.prediction.forecast_rows import (
    ForecastRows,
    combine_terms,
    new_group_columns,
)
from hierreg.inference.prediction.intervals import including_absorbed
from hierreg.inference.prediction.row_variances import group_variance, noise_variance
from hierreg.inference.uncertainty import Uncertainty
from hierreg.pls.kernels import pieces, r_factor

# How many numbers are drawn at a time.
_BATCH = 2**20


def draw_responses(
    uncertainty: Uncertainty,
    rows: Rows,
    groups: Sequence[Ints],
    size: int,
    generator: np.random.Generator,
) -> Floats:
    """(n, size): draws with all the errors that `get_prediction` counts for an observation.

    `groups` numbers the rows' groups for each factor, new ones too, so that rows of the same new
    group share its deviations.
    """
    fit, prasad_rao, n = uncertainty.fit, uncertainty.prasad_rao, rows.columns.shape[1]
    centre, noise_sd = predictions(fit.coefficients, rows), np.sqrt(noise_variance(fit, rows))
    centre[np.broadcast_to(np.isinf(noise_sd), n)] = np.nan
    new_groups = []
    for k, codes in enumerate(rows.codes):
        if (new := codes < 0).any():
            centre[new & np.isinf(group_variance(fit, rows, k))] = np.nan
            sds = np.column_stack(
                [fit.priors[k].proper_cov_factor, prasad_rao.new_group_factors[k]]
            )
            cov_factor = np.sqrt(fit.scale) * r_factor(sds.T).T
            terms = new_group_columns(fit.design, rows, k, groups[k])
            new_groups.append((combine_terms(terms, cov_factor), prasad_rao.df[k]))

    draws, coefficient_errors = np.empty((n, size)), _CoefficientErrors(uncertainty, rows)
    for batch in pieces(size, max(1, _BATCH // max(n, fit.posterior.crossed.size, 1))):
        part = draws[:, batch]
        width = part.shape[1]
        if isinstance(rows, ForecastRows):
            errors = rows.draw_noise(generator, width)
        else:
            errors = generator.standard_normal((n, width)) * np.reshape(noise_sd, (-1, 1))
        errors *= _sd_ratios(uncertainty.estimator.df_noise, width, generator)
        errors += coefficient_errors.draw(width, generator)
        for loadings, df in new_groups:
            deviations = generator.standard_normal((loadings.shape[1], width))
            errors += loadings @ (deviations * _sd_ratios(df, width, generator))
        part[:] = centre[:, None] + errors
    return draws


def _sd_ratios(df: float, size: int, generator: np.random.Generator) -> Floats:
    """(size,): draws of a true standard deviation over its estimate, which has `df`."""
    return np.sqrt(df / generator.chisquare(df, size)) if np.isfinite(df) else np.ones(size)


class _CoefficientErrors:
    """The error that the estimates of β and of the known groups' δ pass on to n rows."""

    def __init__(self, uncertainty: Uncertainty, rows: Rows) -> None:
        uncertainty, rows = including_absorbed(uncertainty, rows)
        fit = uncertainty.fit
        deviations, exog = row_deviations(fit.coefficients, rows), rows.columns[: fit.design.n_exog]
        # β's part follows `cov_type`. Any further loadings belong to the groups' own errors.
        k = fit.posterior.shared.shape[1]
        values, vectors = np.linalg.eigh(uncertainty.standardised_covariance[:k, :k])
        root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        self._from_beta = fit.posterior.loadings(deviations, exog)[:k].T @ root
        posterior = uncertainty.prasad_rao.posterior or fit.posterior
        deviations = np.sqrt(fit.scale) * deviations
        # Only the errors of the rows' own groups are drawn, however many groups the fit has.
        local = deviations @ posterior.local
        self._local = local[:, np.unique(local.indices)]
        self._reach, self._crossed = deviations @ posterior.reach, posterior.crossed
        self._df = max(float(np.nanmin(uncertainty.df_params, initial=np.inf)), 1.0)

    def draw(self, size: int, generator: np.random.Generator) -> Floats:
        """(n, size)."""
        errors: Floats = self._from_beta @ generator.standard_normal(
            (self._from_beta.shape[1], size)
        )
        errors += self._local @ generator.standard_normal((self._local.shape[1], size))
        if self._reach.nnz:
            crossed = self._crossed.times(generator.standard_normal((self._crossed.size, size)))
            errors += self._reach @ crossed
        return errors * _sd_ratios(self._df, size, generator)
