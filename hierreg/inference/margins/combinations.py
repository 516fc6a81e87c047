"""Linear combinations of a fit's coefficients, with their standard errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Design
from hierreg.errors import OptionError
from hierreg.formula.covariates import Centroid
from hierreg.inference.prediction.intervals import combination_errors
from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Coefficients


@dataclass(frozen=True)
class Combinations:
    """Some m quantities of the form ``exog @ β + deviations @ (β, δ) + constant``.

    A smooth function of β takes this form too, through its tangent at the estimate.

    Attributes
    ----------
    exog : (m, p) array
    constant : (m,) array
        NaN marks a quantity that is not defined, such as an average over no rows.
    deviations : sparse (m, t) array or None
        None if no group's own coefficients are involved.
    noise : (m,) array or None
        For means of a fit with absorbed factors: each one's loading on the error of the mean
        response, in units of σ.
    of_variances : (m, e) array or None
        For population-averaged effects: what each of a family's e independent errors adds to them
        through the estimated variances.
    """

    exog: Floats
    constant: Floats
    deviations: csr_array | None = None
    noise: Floats | None = None
    of_variances: Floats | None = None

    @classmethod
    def from_rows(cls, rows: Floats, n_exog: int) -> Combinations:
        """Take (c + 1, m) model-matrix rows that end with the offset."""
        undefined = np.isnan(rows).any(axis=0)
        return cls(np.nan_to_num(rows[:n_exog].T), np.where(undefined, np.nan, rows[-1]))

    def with_absorbed(
        self, coefficients: Coefficients, design: Design, mean: Centroid
    ) -> Combinations:
        """Add the mean of the absorbed effects, given the `mean` row of the model's `design`.

        That is the mean response less the mean of Xβ + Zδ. What the absorbed factors leave of the
        data sums to zero, so the noise in the mean response is independent of β̂ and δ̂.
        """
        assert coefficients.absorbed is not None
        blocks = zip(mean.groups, design.factors, coefficients.design.factors, strict=True)
        parts = [
            means[np.isin(asked.columns, kept.columns)].ravel() for means, asked, kept in blocks
        ]
        of_groups = np.concatenate([np.zeros(design.n_exog), *parts])
        level = coefficients.absorbed.effects.mean[0] + mean.exog @ coefficients.beta
        ones = np.ones(len(self.exog))
        return Combinations(
            self.exog - mean.exog,
            self.constant + level + of_groups @ coefficients.coefs,
            csr_array(ones[:, None]) @ csr_array(-of_groups[None]) if parts else None,
            ones / np.sqrt(mean.total_weight),
        )

    def combined(self, weights: csr_array) -> Combinations:
        """The k combinations of these with sparse (k, m) `weights`."""
        exog, constant = _mixed(weights, self.exog), _mixed(weights, self.constant)
        if self.noise is not None and not (noise := _mixed(weights, self.noise)).any():
            return Combinations(exog, constant)  # The absorbed effects cancel.
        deviations = None if self.deviations is None else weights @ self.deviations
        of_variances = None if self.of_variances is None else _mixed(weights, self.of_variances)
        return Combinations(
            exog, constant, deviations, None if self.noise is None else noise, of_variances
        )

    def linear_part(self, coefficients: Coefficients) -> Floats:
        """(m,): the quantities without `constant`, at the fitted coefficients."""
        values = self.exog @ coefficients.beta
        return values if self.deviations is None else values + self.deviations @ coefficients.coefs

    def as_tangents(self, coefficients: Coefficients) -> Combinations:
        """Take the weights as a function's gradient at the fit, and `constant` as its value."""
        return replace(self, constant=self.constant - self.linear_part(coefficients))

    def estimate(self, uncertainty: Uncertainty) -> tuple[Floats, Floats, Floats]:
        """The (m,) estimates, standard errors and degrees of freedom; NaN where not estimable."""
        coefficients = uncertainty.fit.coefficients
        estimability = coefficients.estimability
        values = self.linear_part(coefficients) + self.constant
        known = estimability.estimable(self.exog, self.deviations) & ~np.isnan(values)
        if not estimability.null.size:
            known &= estimability.testable(self.exog)
        errors, df = self._errors(uncertainty)
        if self.of_variances is not None:
            added = self._added_covariance(uncertainty, errors, slice(None), "me,me->m")
            errors = np.sqrt(np.maximum(errors**2 + added, 0))
        values, errors, df = np.where(known, [values, errors, df], np.nan)
        return values, errors, df

    def _added_covariance(
        self, uncertainty: Uncertainty, errors: Floats, which: Ints | slice, product: str
    ) -> Floats:
        """What the variances add to some estimates' covariance matrix, or to its diagonal.

        Their correlation with the coefficients' `errors` is the model's under any `cov_type`.
        """
        assert self.of_variances is not None and uncertainty.fit.generalised is not None
        of_beta = self.exog[which] @ uncertainty.fit.generalised.beta_errors.T
        sizes = np.linalg.norm(of_beta, axis=1)
        of_beta *= (errors / np.where(sizes > 0, sizes, np.inf))[:, None]
        total = of_beta + self.of_variances[which]
        return np.asarray(np.einsum(product, total, total) - np.einsum(product, of_beta, of_beta))

    def _errors(self, uncertainty: Uncertainty) -> tuple[Floats, Floats]:
        fit, deviations = uncertainty.fit, self.deviations
        if deviations is None and self.noise is None and has_exact_df(uncertainty):
            return uncertainty.errors(self.exog)
        of_groups = deviations is not None and self.noise is None
        if deviations is None:
            deviations = csr_array((len(self.exog), len(fit.coefficients.coefs)))
        errors = combination_errors(uncertainty, deviations, self.exog.T, of_groups)
        if self.noise is not None:
            # The error of the mean response is known as well as the spread of the groups' means is.
            variance = fit.scale * (self.noise**2 + fit.posterior.own_variance(deviations))
            df = min(uncertainty.prasad_rao.df, default=uncertainty.estimator.df_noise)
            errors = errors.plus(variance, df)
        return errors.se, errors.df

    def correlations(self, uncertainty: Uncertainty, which: Ints) -> Floats:
        """(k, k): the correlations of the estimates at k positions, none without an error."""
        exog = self.exog[which]
        covariance = exog @ uncertainty.covariance @ exog.T
        if self.deviations is not None:
            # The variance of a sum of two estimates gives their covariance.
            first, second = (index.ravel() for index in np.indices(covariance.shape))
            deviations = self.deviations[which]
            sums = deviations[first] + deviations[second], (exog[first] + exog[second]).T
            variances = uncertainty.fit.posterior.variance(*sums).reshape(covariance.shape)
            own = variances.diagonal() / 4
            covariance = (variances - own - own[:, None]) / 2
        if self.of_variances is not None:
            # The posterior's variances are relative to σ².
            covariance *= 1 if self.deviations is None else uncertainty.fit.scale
            errors = np.sqrt(covariance.diagonal())
            covariance += self._added_covariance(uncertainty, errors, which, "me,ke->mk")
        errors = np.sqrt(covariance.diagonal())
        return np.asarray(covariance / errors / errors[:, None])


def has_exact_df(uncertainty: Uncertainty) -> bool:
    """False for a loaded cluster-robust fit with many coefficients, which has only `bulk_df`."""
    try:
        uncertainty.errors(np.ones((1, uncertainty.fit.design.n_exog)))
    except OptionError:
        return False
    return True


def _mixed(weights: csr_array, values: Floats) -> Floats:
    """`weights` @ `values`, in which what cancels is zero and not a rounding error to be tested."""
    mixed: Floats = weights @ values
    mixed[np.abs(mixed) <= 1e-14 * (abs(weights) @ np.abs(values))] = 0
    return mixed
