"""Fit a fit's model again: by another method, under other priors, or to resampled data."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import Likelihood
from hierreg.data.design import Design
from hierreg.errors import ConvergenceWarning, DataError, OptionError
from hierreg.formula.encoder import Encoder
from hierreg.linear.driver import fit_priors
from hierreg.linear.fit import Fit, Solved, make_space, read_fit
from hierreg.linear.sample import Sample
from hierreg.optimize import batch
from hierreg.optimize.methods import LIKELIHOODS, ROW_METHODS
from hierreg.optimize.newton import ExactFitError, Iterate, descend
from hierreg.optimize.parameters import ParameterSpace, Theta
from hierreg.optimize.start_points import small_and_large
from hierreg.optimize.starts import contradicts_model
from hierreg.optimize.warning_signs import Signs
from hierreg.pls.prior import Prior
from hierreg.pls.reduction import Reduced
from hierreg.priors import Specification

# Deviances that differ by less are of one optimum.
SAME_OPTIMUM = 1e-3


def tunes_on_rows(fit: Fit) -> bool:
    """Whether the search for the penalties needs more than the reduced cells."""
    return fit.method in ROW_METHODS and fit.search is not None


def is_regular(fit: Fit) -> bool:
    """Whether the search saw no sign that a second optimum could exist."""
    return fit.search is None or len(fit.search.optima) == 1


def has_rivals(fit: Fit) -> bool:
    """Whether the search did come upon a second optimum."""
    return fit.search is not None and bool(np.ptp(fit.search.optima) > SAME_OPTIMUM)


def cells_only(encoder: Encoder, reduced: Reduced) -> Sample:
    """Data of which only the reduced cells exist."""
    sample = Sample(encoder, n_dropped=0)
    sample.reduced = reduced
    return sample


def refit(
    fit: Fit,
    sample: Sample,
    *,
    design: Design | None = None,
    specification: Specification | None = None,
    method: str | None = None,
) -> Fit:
    """Fit a `sample` as `fit` was made, but for what is passed instead."""
    specification = specification or fit.specification
    new = fit_priors(design or fit.design, sample, specification, method or fit.method, fit.folds)
    if not _converged(new):
        message = "In a refit, the search for the penalties stopped short of an optimum."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return new


def _converged(fit: Fit) -> bool:
    return fit.search is None or fit.search.converged


def by_method(fit: Fit, sample: Sample, method: str) -> Fit:
    """The same model at the optimum of a likelihood `method`."""
    return fit if fit.method == method else refit(fit, sample, method=method)


def without_variances(fit: Fit, terms: Mapping[int, Sequence[int]]) -> Specification:
    """The specification with some estimated variances at zero."""
    specification = fit.specification
    for component in fit.specification.components:
        zeroed = [j for j in component.terms if j in terms.get(component.block, ())]
        if 0 < len(zeroed) < len(component.terms) and not component.correlated:
            raise OptionError(
                "Under structure='scalar' the terms share one variance, so it cannot be zero for "
                "only some of them. Test all of them, or fit with structure='diagonal'."
            )
        if zeroed:
            pooled = Prior.from_lambdas(np.full(len(zeroed), np.inf))
            specification = specification.with_prior(component.block, zeroed, pooled)
    return specification


def theta_near(space: ParameterSpace, priors: Sequence[Prior], floor: float) -> Theta:
    """The point with some priors' variances, raised to `floor` sampling errors of a group."""
    theta = []
    for component, units in zip(space.components, space.units, strict=True):
        root = np.linalg.solve(units, priors[component.block].cov_factor[list(component.terms)])
        rotation, sizes, _ = np.linalg.svd(root[: component.size], full_matrices=False)
        theta.append(rotation * np.maximum(sizes, floor))
    return theta


def _may_change_optimum(fit: Fit) -> bool:
    """Whether a resample of the rows may have its best optimum far from the fit's."""
    solved = fit.solved("Resampling")
    optimum = Iterate(solved.space, Likelihood(fit.method == "reml"), solved.theta, solved.solution)
    return has_rivals(fit) or contradicts_model(Signs(optimum))


class Refitter:
    """Fits a model to data sets like its own, by descents where they can stand for a search.

    Each fit is one row of numbers: its deviance, then what `unpack` takes apart. A data set
    that cannot support the model gives NaN.

    Parameters
    ----------
    fit : Fit
    encoder : Encoder
    from_model : bool
        Whether the data sets obey the model, rather than inherit the quirks of the fit's own.
    near : sequence of Prior, optional
        Where their optima should be; by default at the fit's.
    """

    def __init__(
        self, fit: Fit, encoder: Encoder, from_model: bool, near: Sequence[Prior] | None = None
    ) -> None:
        self.encoder = encoder
        self._space = space = fit.solved("Resampling").space
        # Every replicate must keep the columns that the fit has.
        factors = tuple(replace(factor, implicit=False) for factor in fit.design.factors)
        self._design = replace(fit.design, factors=factors)
        self._specification, self._method = fit.specification, fit.method
        self._folds = fit.folds
        # Off the boundary, so that an optimum there does not hide a better one inside.
        self._starts = [theta_near(space, near or fit.priors, 0.5)]
        # Given variances need a search over σ² too, for the penalties that they imply.
        self._descends = fit.method in LIKELIHOODS and not fit.specification.depends_on_scale
        if self._descends and not is_regular(fit):
            self._descends = from_model or not _may_change_optimum(fit)
            self._starts += small_and_large(space)
        self.batched = self._descends and batch.suits(space)
        self.width = len(_fit_row(fit))
        # How many replicates make one task.
        self.chunk = 250 if self.batched else 10

    def fit_all(self, data: Iterable[Reduced]) -> Floats:
        """(B, width)."""
        if self.batched:
            data = list(data)
            if {reduced.n_groups for reduced in data} == {self._space.system.reduced.n_groups}:
                return self._fit_together(data)
        return np.array([self.fit_one(reduced) for reduced in data])

    def _fit_together(self, data: list[Reduced]) -> Floats:
        together = batch.BatchedSearch(self._space, self._method == "reml", data)
        optima, *others = map(together.descend, self._starts)
        settled = optima.converged
        for other in others:
            settled = settled & np.isclose(other.deviance, optima.deviance, 0, SAME_OPTIMUM)
        covariances = (optima.cov_factors @ optima.cov_factors.swapaxes(1, 2)).reshape(
            len(data), -1
        )
        of_beta = np.tile(self._specification.given[-1].variances(), (len(data), 1))
        deviances = optima.deviance - [reduced.log_weights for reduced in data]
        rows = np.column_stack([deviances, optima.scale, optima.beta, of_beta, covariances])
        for j in np.flatnonzero(~settled).tolist():
            rows[j] = self.search(cells_only(self.encoder, data[j]))
        return rows

    def fit_one(self, reduced: Reduced) -> Floats:
        """(width,): by descents if they all converge to one optimum, and otherwise by a search."""
        if self._descends and self._specification.components:
            with suppress(DataError, ExactFitError, np.linalg.LinAlgError):
                space = make_space(self._design, reduced, self._specification)
                self._check_aliased(space)
                likelihood = Likelihood(self._method == "reml")
                starts = (Iterate(space, likelihood, start) for start in self._starts)
                first = descend(next(starts))
                gaps = (abs(descend(s, known=first).end.value - first.end.value) for s in starts)
                if first.converged and all(gap <= SAME_OPTIMUM for gap in gaps):
                    return self._read(first.end)
        return self.search(cells_only(self.encoder, reduced))

    def search(self, sample: Sample) -> Floats:
        """(width,): by a full search."""
        with suppress(DataError, ArithmeticError):
            fit = fit_priors(self._design, sample, self._specification, self._method, self._folds)
            self._check_aliased(fit.solved("Resampling").space)
            if _converged(fit):
                return _fit_row(fit)
        return np.full(self.width, np.nan)

    def _check_aliased(self, space: ParameterSpace) -> None:
        """Refuse a resample with other aliased columns, whose coefficients would mean otherwise."""
        if not np.array_equal(space.flat.aliased, self._space.flat.aliased):
            raise DataError("The resample cannot estimate the coefficients that the data can.")

    def _read(self, end: Iterate) -> Floats:
        solution, given = end.solution, self._specification.given
        if any(prior.cov_factor.any() for prior in given[:-1]) or given[-1].proper_cov_factor.any():
            solved = Solved(end.space, end.theta, solution)
            return _fit_row(read_fit(self._design, self._specification, solved, self._method, None))
        # With every penalty at its optimum, RSS/(n - edf) is the profiled σ², which costs nothing.
        scale = solution.penalised_rss / solution.n_free(self._method == "reml")
        return _pack(end.value, scale, solution.beta, [*solution.priors, solution.beta_prior])


def _fit_row(fit: Fit) -> Floats:
    return _pack(-2 * fit.llf, fit.scale, fit.coefficients.beta, fit.priors)


def _pack(deviance: float, scale: float, beta: Floats, priors: Sequence[Prior]) -> Floats:
    covariances = [prior.covariance().ravel() for prior in priors[:-1]]
    return np.concatenate([[deviance, scale], beta, priors[-1].variances(), *covariances])


def unpack(design: Design, rows: Floats) -> tuple[Floats, Floats, Floats, list[Floats]]:
    """Split B fits into σ² (B,), β and its prior variances over σ² (B, p), and each Ψ (B, q, q)."""
    sizes = [len(factor.columns) for factor in design.factors]
    ends = np.cumsum([design.n_exog, design.n_exog, *np.square(sizes)], dtype=int)
    beta, of_beta, *flattened = np.split(rows[:, 2:], ends[:-1], axis=1)
    covariances = [part.reshape(-1, q, q) for part, q in zip(flattened, sizes, strict=True)]
    return rows[:, 1], beta, of_beta, covariances
