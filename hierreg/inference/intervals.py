"""The errors of combinations of β and δ: predictions, and the groups' own coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Bools, Floats, Ints
from hierreg.design import Rows
from hierreg.errors import OptionError
from hierreg.fitting.fit import Fit
from hierreg.inference.combinations import group_sums, row_deviations, row_slots
from hierreg.inference.uncertainty import Uncertainty
from hierreg.solver.kernels import CACHE_SIZE, pieces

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
    return np.concatenate([np.exp(curve(1 / df[part])) for part in pieces(len(df), _ROWS)])


@dataclass(frozen=True)
class Errors:
    """The errors of n estimates. All attributes are (n,) arrays.

    Attributes
    ----------
    variance
        From the joint covariance at the fitted penalties.
    widened
        With the allowance for those being estimates; intervals use this one.
    base_df
        The degrees of freedom that σ̂² alone would leave.
    wobble
        The sum of `widened`'s parts, each times √(1/its df - 1/`base_df`). Summing these rather
        than their squares takes the parts to err together, as those from one Ψ̂ do.
    """

    variance: Floats
    widened: Floats
    base_df: Floats
    wobble: Floats

    @property
    def se(self) -> Floats:
        """The standard errors at the fitted penalties."""
        return np.sqrt(self.variance)

    def margin(self, alpha: float) -> Floats:
        """The half-widths of intervals of level 1 - alpha."""
        return t_quantile(alpha, self.df) * np.sqrt(self.widened)

    @property
    def df(self) -> Floats:
        """Satterthwaite's degrees of freedom for `widened`."""
        usable = (self.widened > 0) & np.isfinite(self.widened)
        share = np.divide(self.wobble, self.widened, np.zeros(len(usable)), where=usable)
        return np.asarray(self.base_df / (1 + self.base_df * share**2))

    def plus(self, variance: Floats, allowance: Floats | float = 0, df: float = np.inf) -> Errors:
        """Add an independent error, whose variance is an estimate with `df` degrees of freedom."""
        part = variance + allowance
        wobble = np.where(np.isfinite(part), part, 0) * _excess(df, self.base_df)
        return Errors(
            self.variance + variance, self.widened + part, self.base_df, self.wobble + wobble
        )


def _excess(df: Floats | float, base_df: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(np.fmax(np.divide(1, df) - 1 / base_df, 0)))


def group_errors(uncertainty: Uncertainty, k: int, groups: Ints, total: bool) -> Floats:
    """(n, q): the standard errors of `group_values`, as `combination_errors` has them."""
    fit = uncertainty.fit
    sums = group_sums(fit.coefficients, k, groups, total)
    variances = fit.scale * fit.posterior.variance(sums)
    if uncertainty.replaces_covariance:
        variances = np.maximum(variances + _inherited(uncertainty, _loadings(fit, sums))[1], 0)
    errors: Floats = np.sqrt(variances)
    return errors.reshape(-1, len(fit.design.factors[k].columns))


def _loadings(fit: Fit, sums: csr_array, exog: Floats | None = None) -> Floats:
    """(n, K): what combinations of θ inherit from each of β's coordinates."""
    shared = fit.posterior.settle(fit.posterior.shared)
    weights = np.zeros((sums.shape[0], fit.beta_loadings.shape[1]), order="F")
    weights[:, : shared.shape[1]] = sums @ shared
    if exog is not None:
        weights += (fit.beta_loadings.T @ exog).T
    return weights


def _inherited(uncertainty: Uncertainty, weights: Floats) -> tuple[Floats, Floats | float]:
    """The (n,) variances due to (n, K) `_loadings`, and by how much they exceed the model's."""
    modelled = uncertainty.fit.scale * np.einsum("nk,nk->n", weights, weights)
    if not uncertainty.replaces_covariance:
        return modelled, 0.0
    variances = np.einsum("nk,nk->n", weights @ uncertainty.inner_covariance, weights)
    return variances, variances - modelled


def combination_errors(
    uncertainty: Uncertainty,
    sums: csr_array,
    exog: Floats | None = None,
    known: Bools | bool = True,
    slots: Ints | None = None,
) -> Errors:
    """The errors of (n, t) combinations of θ, plus (p, n) `exog` as further weights on β.

    Those that involve no `known` group are functions of β alone, and get its own intervals.
    """
    fit, posterior = uncertainty.fit, uncertainty.fit.posterior
    weights = _loadings(fit, sums, exog)
    inherited, correction = _inherited(uncertainty, weights)
    variance = widened = inherited
    if np.any(known):
        modelled = fit.scale * posterior.variance(sums, exog, slots)
        variance = widened = np.maximum(modelled + correction, 0)
        if (wider := uncertainty.allowance.posterior) is not None:
            modelled = fit.scale * wider.variance(sums, exog, slots)
            widened = np.where(known, modelled + correction, variance)
    beta_df = np.empty(len(weights))
    for part in pieces(len(weights), _ROWS):
        beta_df[part] = uncertainty.approximation.bulk_df(weights[part])
    df_resid = fit.coefficients.nobs - fit.freedom.total
    base_df = np.where(known, df_resid, np.maximum(beta_df, df_resid))
    return Errors(variance, widened, base_df, inherited * _excess(beta_df, base_df))


def prediction_errors(
    uncertainty: Uncertainty, rows: Rows, population: bool
) -> tuple[Errors, Errors]:
    """The errors of the predictions for rows, as estimates of their means and of new responses."""
    fit = uncertainty.fit
    known = np.any([codes >= 0 for codes in rows.codes], axis=0)
    deviations, exog = row_deviations(fit.coefficients, rows), rows.columns[: fit.design.n_exog]
    fitted = drawn = combination_errors(uncertainty, deviations, exog, known, row_slots(fit, rows))
    for k, (factor, codes) in enumerate(zip(fit.design.factors, rows.codes, strict=True)):
        if codes.min(initial=0) >= 0:
            continue
        prior, allowance = fit.priors[k], uncertainty.allowance
        columns = rows.columns[list(factor.columns)] * (codes < 0)
        variance, extra = (
            fit.scale * np.square(root.T @ columns).sum(axis=0)
            for root in (prior.proper_root, allowance.noise_roots[k])
        )
        flat = prior.root[:, prior.flat].T
        variance[(np.abs(flat @ columns) > 1e-12 * np.abs(flat) @ np.abs(columns)).any(0)] = np.inf
        drawn = drawn.plus(variance, extra, allowance.df[k])
    weights = np.ones(exog.shape[1]) if rows.weights is None else rows.weights
    noise = np.divide(fit.scale, weights, np.full(len(weights), np.inf), where=weights > 0)
    return fitted if population else drawn, drawn.plus(noise)
