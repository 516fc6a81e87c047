"""Group prior means as an offset.

If δᵢ has the prior mean mᵢ, then δᵢ - mᵢ has the usual prior, and is the random effect of a model
with the offset z'mᵢ. That model is fitted, and mᵢ is added back. A fit's coefficients are therefore
the whole δᵢ, while its factorisation belongs to the model with the offset. Code that combines the
factorisation with rows asks `as_offset` for both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from hierreg.arrays import Floats
from hierreg.data.design import Design, Rows
from hierreg.data.prior_means import GroupPriorMean
from hierreg.errors import PenaltyError, listing
from hierreg.linear.fit import Coefficients, Fit
from hierreg.linear.problem import Problem
from hierreg.linear.sample import MemorySample, Sample
from hierreg.pls.reduction import Reduced

T = TypeVar("T")


def fit_around_means(problem: Problem, inner_fit: Callable[[Problem], Fit]) -> Fit:
    """Fit a problem that has group prior means, by an `inner_fit` that knows nothing of them."""
    means = problem.specification.group_means
    specification = replace(problem.specification, group_means=())
    fit = inner_fit(
        replace(problem, sample=with_offset(problem.sample, means), specification=specification)
    )
    means = tuple(_of_varying_terms(each, fit.design) for each in means)
    return _shifted(fit, means, +1)


def as_offset(fit: Fit, sample: Sample) -> tuple[Fit, Sample]:
    """The same fit and data as a model with an offset, whose deviations have the prior mean 0."""
    if not (means := fit.specification.group_means):
        return fit, sample
    return _shifted(fit, means, -1), with_offset(sample, means)


def prior_deviations(fit: Fit, k: int) -> Floats:
    """(q, G): the prior means of factor k's deviations."""
    own = (each.by_term(fit.design) for each in fit.specification.group_means if each.factor == k)
    return next(own, np.zeros_like(fit.coefficients.deviations(k)))


def _shifted(fit: Fit, means: tuple[GroupPriorMean, ...], sign: int) -> Fit:
    """Add the prior means to a fit's deviations and specification, or take them out."""
    coefficients: Coefficients = replace(fit.coefficients, coefs=fit.coefficients.coefs.copy())
    for each in means:
        coefficients.deviations(each.factor)[:] += sign * each.by_term(fit.design)
    specification = replace(fit.specification, group_means=means if sign > 0 else ())
    return replace(fit, coefficients=coefficients, specification=specification)


def _of_varying_terms(means: GroupPriorMean, design: Design) -> GroupPriorMean:
    """Refuse means for a term that the fit left without deviations, unless they are all zero."""
    factor = design.factors[means.factor]
    kept = np.isin(means.terms, design.varying_names(factor))
    if means.of_fitted[~kept].any() or means.of_absent[~kept].any():
        raise PenaltyError(
            f"group_prior_mean has {listing(np.compress(~kept, means.terms).tolist())}, which "
            f"gets no deviation here, as it is constant within every group of {factor.name!r}. "
            "Leave that column out of the frame."
        )
    terms = tuple(np.compress(kept, means.terms).tolist())
    return replace(
        means, terms=terms, of_fitted=means.of_fitted[kept], of_absent=means.of_absent[kept]
    )


def with_offset(sample: Sample, means: Sequence[GroupPriorMean]) -> Sample:
    """The sample with z'mᵢ added to each row's offset."""
    shifted = _ShiftedSample(sample, means)
    if isinstance(sample, MemorySample):
        return MemorySample(sample.encoder, shifted.rows(""))
    return shifted


def _add_means(design: Design, means: Sequence[GroupPriorMean], rows: Rows) -> Rows:
    for each in means:
        rows = each.add_fitted(design, rows)
    return rows


class _ShiftedSample(Sample):
    """The offset for a sample that holds no rows.

    Within a cell z'mᵢ is a combination of the columns, so it can be taken from the reduced rows.
    """

    def __init__(self, sample: Sample, means: Sequence[GroupPriorMean]) -> None:
        super().__init__(sample.encoder, sample.n_dropped)
        self._sample, self._means, self.is_partitioned = sample, means, sample.is_partitioned
        self._shift = partial(_add_means, sample.encoder.design, means)

    def rows(self, purpose: str) -> Rows:
        return self._shift(self._sample.rows(purpose))

    def fold_rows(
        self, task: Callable[[Rows], T], merge: Callable[[Sequence[T]], T], purpose: str
    ) -> T:
        shift = self._shift  # The task goes to the workers, and must not take the sample along.
        return self._sample.fold_rows(lambda rows: task(shift(rows)), merge, purpose)

    def require_same_rows(self) -> None:
        self._sample.require_same_rows()

    def whole_cells(self, purpose: str) -> Floats | None:
        cells = self._sample.whole_cells(purpose)
        return None if cells is None else self._less_offset(cells)

    @cached_property
    def reduced(self) -> Reduced:
        return replace(self._sample.reduced, cells=self._less_offset(self._sample.reduced.cells))

    def _less_offset(self, cells: Floats) -> Floats:
        """Subtract the offset from the response of (c, ·, n_cells) reduced rows."""
        reduced, cells = self._sample.reduced, cells.copy()
        v = reduced.base.n_varying
        for means in self._means:
            columns = reduced.base.to_user[:v, means.columns(self.encoder.design)]
            by_cell = (columns @ means.of_fitted).take(reduced.codes[means.factor], axis=1)
            cells[-1] -= np.einsum("vrn,vn->rn", cells[:v], by_cell)
        return cells
