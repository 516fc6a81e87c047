"""The errors of combinations of β and δ: predictions, and the groups' own coefficients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Bools, Floats, Ints
from hierreg.data.design import Rows
from hierreg.errors import OptionError
from hierreg.inference.prediction.combinations import group_sums, row_deviations, row_slots
from hierreg.inference.uncertainty import Uncertainty
from hierreg.pls.kernels import CACHE_SIZE, pieces
from hierreg.pls.sparse_rows import row_pieces

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The temporaries of this many rows stay in the cache.
_ROWS = CACHE_SIZE // 4


def check_alpha(alpha: float) -> None:
    """Refuse what is not one minus a level."""
    if not isinstance(alpha, float | np.floating) or not 0 < alpha < 1:
        raise OptionError(f"alpha must lie between 0 and 1, as 0.05 does for 95%, not {alpha!r}.")


def t_quantile(alpha: float, df: Floats) -> Floats:
    """(n,): the multiples of standard errors that give two-sided intervals of level 1 - alpha."""
    from scipy.special import stdtrit

    check_alpha(alpha)
    if len(df) < 1000 or not df.min() >= 1:
        return np.asarray(-stdtrit(df, alpha / 2))
    # A quantile takes a microsecond, so many are read off a polynomial through a few.
    curve = np.polynomial.Chebyshev.interpolate(
        lambda x: np.log(-stdtrit(1 / x, alpha / 2)), 24, [1 / df.max() / 2, 1 / df.min()]
    ).trim(1e-13)
    quantiles = np.empty(len(df))
    for rows in pieces(len(df), _ROWS):
        np.exp(curve(1 / df[rows]), out=quantiles[rows])
    return quantiles


@dataclass(frozen=True)
class StandardErrors:
    """The errors of n estimates. All attributes are (n,) arrays.

    Attributes
    ----------
    variance
        The mean squared errors, with the Prasad-Rao correction where the penalties are estimates.
    base_df
        The degrees of freedom that σ̂² alone would leave.
    wobble
        The sum of `variance`'s parts, each times √(1/its df - 1/`base_df`). Summing these rather
        than their squares takes the parts to err together, as those from one Ψ̂ do.
    """

    variance: Floats
    base_df: Floats
    wobble: Floats

    @property
    def se(self) -> Floats:
        """The standard errors."""
        return np.sqrt(self.variance)

    def margin(self, alpha: float) -> Floats:
        """The half-widths of intervals of level 1 - alpha."""
        margin = t_quantile(alpha, self.df)
        margin *= self.se
        return margin

    @property
    def df(self) -> Floats:
        """Satterthwaite's degrees of freedom for `variance`."""
        df = np.empty(len(self.variance))
        for rows in pieces(len(df), _ROWS):
            variance, base_df = self.variance[rows], self.base_df[rows]
            share = self.wobble[rows] / np.where(variance > 0, variance, np.inf)
            df[rows] = base_df / (1 + base_df * share**2)
        return df

    def plus(self, variance: Floats, df: float) -> StandardErrors:
        """Add an independent error, whose variance is an estimate with `df` degrees of freedom."""
        wobble = np.where(np.isfinite(variance), variance, 0) * _excess(df, self.base_df)
        return StandardErrors(self.variance + variance, self.base_df, self.wobble + wobble)

    def with_noise(self, variance: Floats | float) -> StandardErrors:
        """Add an independent error whose variance rests on σ̂² alone."""
        return replace(self, variance=self.variance + variance)


def _excess(df: Floats | float, base_df: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(np.fmax(np.divide(1, df) - 1 / base_df, 0)))


def group_errors(uncertainty: Uncertainty, k: int, groups: Ints, total: bool) -> Floats:
    """(n, q): the standard errors of `group_values`."""
    fit = uncertainty.fit
    sums = group_sums(fit.coefficients, k, groups, total)
    errors = combination_errors(uncertainty, sums, with_df=False)
    return errors.se.reshape(-1, len(fit.design.factors[k].columns))


def combination_errors(
    uncertainty: Uncertainty,
    sums: csr_array,
    exog: Floats | None = None,
    known: Bools | bool = True,
    slots: Ints | None = None,
    with_df: bool = True,
) -> StandardErrors:
    """The errors of combinations of (β, δ), given as to `Posterior.variance`.

    Those that involve no `known` group are functions of β alone, and get its own intervals.
    With many varying terms the degrees of freedom cost most; they are NaN unless `with_df`.
    """
    fit, n = uncertainty.fit, sums.shape[0]
    known, df_resid = np.broadcast_to(known, n), uncertainty.estimator.df_noise
    variance = fit.scale * fit.posterior.own_variance(sums, slots) if known.any() else np.zeros(n)
    correction, correction_df = np.zeros(n), df_resid
    wider = uncertainty.prasad_rao.posterior if known.any() else None
    if wider is not None:
        own = fit.scale * wider.own_variance(sums, slots)
        # A combination that no deviation can move is a function of β alone too.
        known, correction = known & (own > 0), own - variance
        correction_df = uncertainty.prasad_rao.known_group_df
    base_df, wobble = np.empty((2, n))
    for rows, piece in row_pieces(sums, 2 * fit.beta_loadings.shape[1]):
        part = None if exog is None else exog[:, rows]
        weights = fit.posterior.loadings(piece, part).T
        inherited = uncertainty.variance(weights)
        df = uncertainty.estimator.estimate.bulk_df(weights) if with_df else np.nan
        base_df[rows] = np.where(known[rows], df_resid, np.maximum(df, df_resid))
        wobble[rows] = inherited * _excess(df, base_df[rows])
        variance[rows] = np.maximum(variance[rows] + inherited, 0)
        if wider is not None:
            wide = wider.loadings(piece, part)
            gain = np.einsum("kn,kn->n", wide, wide) - np.einsum("nk,nk->n", weights, weights)
            added = np.where(known[rows], np.maximum(correction[rows] + fit.scale * gain, 0), 0)
            variance[rows] += added
            wobble[rows] += added * _excess(correction_df, base_df[rows])
    estimability = fit.coefficients.estimability
    if exog is not None:
        variance[~estimability.estimable(exog.T, sums)] = np.nan
    elif estimability.aliased.any():
        variance[~estimability.reported(sums)] = np.nan
    return StandardErrors(variance, base_df, wobble)


def prediction_errors(
    uncertainty: Uncertainty, rows: Rows, population: bool
) -> tuple[StandardErrors, StandardErrors]:
    """The errors of the predictions for rows, as estimates of their means and of new responses."""
    fit = uncertainty.fit
    known = np.any([codes >= 0 for codes in rows.codes], axis=0)
    deviations, exog = row_deviations(fit.coefficients, rows), rows.columns[: fit.design.n_exog]
    fitted = drawn = combination_errors(uncertainty, deviations, exog, known, row_slots(fit, rows))
    for k, (factor, codes) in enumerate(zip(fit.design.factors, rows.codes, strict=True)):
        if codes.min(initial=0) >= 0:
            continue
        prior, prasad_rao = fit.priors[k], uncertainty.prasad_rao
        columns = rows.columns[list(factor.columns)] * (codes < 0)
        variance, extra = (
            fit.scale * np.square(root.T @ columns).sum(axis=0)
            for root in (prior.proper_cov_factor, prasad_rao.new_group_factors[k])
        )
        flat = prior.cov_factor[:, prior.flat].T
        variance[(np.abs(flat @ columns) > 1e-12 * np.abs(flat) @ np.abs(columns)).any(0)] = np.inf
        drawn = drawn.plus(variance, prasad_rao.df[k]).plus(extra, prasad_rao.new_group_df[k])
    noise: Floats | float = fit.scale
    if (weights := rows.weights) is not None:
        noise = np.divide(noise, weights, np.full(len(weights), np.inf), where=weights > 0)
    return fitted if population else drawn, drawn.with_noise(noise)
