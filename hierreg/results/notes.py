"""The caveats of a fit, in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from hierreg.data.design import Design
from hierreg.errors import listing
from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Coefficients, Fit
from hierreg.optimize.methods import LIKELIHOODS
from hierreg.optimize.parameters import BETA
from hierreg.optimize.search import SearchRecord

if TYPE_CHECKING:
    from hierreg.l1.fit import LassoFit

NO_TESTS = (
    "A lasso fit has no standard errors, intervals or p-values: the usual ones ignore that the "
    "same data chose the non-zero coefficients. Test the chosen terms on other data, or use "
    "hierreg.ridge."
)


def ridge_notes(uncertainty: Uncertainty, asked: Design) -> list[str]:
    """Say where a ridge fit differs from what a reader would assume of the `asked` design."""
    fit = uncertainty.fit
    notes = [*_on_aliased(fit.coefficients), *_on_lost_deviations(asked, fit.design)]
    if fit.scale == 0:
        notes.append("The fit is exact: it leaves no noise, and so has no likelihood or tests.")
    if fit.search is not None:
        notes += _on_search(fit, fit.search)
    for factor, prior in zip(fit.design.factors, fit.priors[:BETA], strict=True):
        if prior.flat.any():
            notes.append(
                f"Unpenalised deviations of {factor.name!r} sum to zero, so β is the mean over "
                "these groups, and its standard errors are for these groups, not for a population."
            )
    notes += uncertainty.notes
    if fit.search is not None:
        notes += _on_criterion(fit, fit.search)
    return notes


def lasso_notes(fit: LassoFit, asked: Design) -> list[str]:
    """Say where a lasso fit differs from what a reader would assume of the `asked` design."""
    notes = [*_on_aliased(fit.coefficients), *_on_lost_deviations(asked, fit.coefficients.design)]
    if not fit.converged:
        notes.append("The duality gap did not close: the fit may be short of the optimum.")
    if not fit.unique:
        notes.append(
            "Other coefficients may give the same fitted values and the same penalty, as any "
            "number between the middle two of an even count is a median."
        )
    if fit.off_centre:
        notes.append(
            f"Zero lies far outside the values of {listing(fit.off_centre)}, and it is there that "
            "the penalty pulls the groups' intercepts together. Consider center()."
        )
    return [*notes, NO_TESTS]


def _on_lost_deviations(asked: Design, fitted: Design) -> Iterator[str]:
    for factor, kept in zip(asked.factors, fitted.factors, strict=True):
        if names := [asked.names[j] for j in factor.columns if j not in kept.columns]:
            yield (
                f"No deviation for {listing(names)}: constant within every group of "
                f"{factor.name!r}, or a combination there of other terms that vary."
            )


def _on_aliased(coefficients: Coefficients) -> Iterator[str]:
    aliased = coefficients.estimability.aliased
    if names := np.compress(aliased, coefficients.design.exog_names).tolist():
        yield (
            f"Not estimable, and so NaN: {listing(names)}. Other columns or unpenalised deviations "
            "already span these, and the remaining coefficients include their effects."
        )


def _on_search(fit: Fit, search: SearchRecord) -> Iterator[str]:
    if not search.converged:
        yield "The search for the penalties stopped short of an optimum."
    if search.singular:
        # Where the noise vanishes, a variance of its size counts as zero without being so.
        causes = "; ".join(_lost_ranks(fit)) or "an estimated variance is all but zero"
        yield (
            f"The fit is singular: {causes}. It is a valid optimum, but the data may support no "
            "more than a simpler structure."
        )
    if not search.identified:
        yield (
            "The data do not determine all prior variances and correlations: other values fit "
            "equally well."
        )


def _lost_ranks(fit: Fit) -> Iterator[str]:
    """Describe each block whose estimated covariance is singular."""
    design, specification = fit.design, fit.specification
    for block in [*range(len(design.factors)), BETA]:
        terms = sorted(specification.estimated_terms(block))
        if block == BETA:
            names, edf, subject = design.exog_names, fit.edf_parts.beta, "the prior of β"
        else:
            factor, edf = design.factors[block], fit.edf_parts.deviations[block].max(axis=1)
            names = design.varying_names(factor)
            subject = f"the covariance of the deviations by {factor.name!r}"
        # Unlike a variance, the edf does not depend on the units.
        zero = [j for j in terms if edf[j] < 1e-12]
        root = fit.priors[block].cov_factor[[j for j in terms if j not in zero]]
        sizes = np.linalg.svd(root / np.linalg.norm(root, axis=1)[:, None], compute_uv=False)
        rank, causes = int((sizes > 1e-7).sum()), []
        if zero:
            causes.append(f"the variance is zero for {listing([names[j] for j in zero])}")
        if rank < len(root):
            tied = (
                "a correlation is ±1"
                if rank == 1
                else "one term's deviations follow from the others'"
            )
            causes.append(tied)
        if causes:
            yield f"{subject} has rank {rank} of {len(terms)}, as {' and '.join(causes)}"


def _on_criterion(fit: Fit, search: SearchRecord) -> Iterator[str]:
    if not search.identified and fit.method not in LIKELIHOODS:
        yield (
            f"{fit.method.upper()} has no minimum in some direction: it is flat there, or goes on "
            "falling as a penalty goes to zero. REML chose among the penalties that it rates "
            "almost equally, and a very large prior variance stands for no penalty."
        )
    if fit.coefficients.nobs - fit.edf_parts.total < 0.01:
        yield (
            "The chosen penalties are so small that the fit passes through every row. Its noise "
            "variance is all but zero, so its intervals and tests are too confident."
        )
    if fit.method == "logo" and any(c.block != BETA for c in fit.specification.components):
        yield (
            "LOGO rates predictions for new groups, in which lambda_delta mostly just weights the "
            "groups. Do not rely on it for the deviations, their variances or intervals."
        )
