"""The notes that end a summary: where a fit differs from what a reader would assume.

Each `_on_...` function yields the notes on one subject, or none. To add a subject, write such a
function and list it in `ridge_notes` or `lasso_notes`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from hierreg.criteria.likelihood import LIKELIHOODS
from hierreg.data.design import Design
from hierreg.errors import listing
from hierreg.inference.diagnostics.singularity import covariance_rank
from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Coefficients, Fit, Solved
from hierreg.optimize.parameters import BETA

if TYPE_CHECKING:
    from hierreg.l1.fit import LassoFit

NO_TESTS = (
    "A lasso fit has no standard errors, intervals or p-values: the usual ones ignore that the "
    "same data chose the non-zero coefficients. Test the chosen terms on other data, or use "
    "hierreg.ridge."
)


def ridge_notes(uncertainty: Uncertainty, asked: Design) -> list[str]:
    """The notes of a ridge fit. `asked` is the design before any random effect was dropped."""
    fit = uncertainty.fit
    return [
        *_on_aliased(fit.coefficients),
        *_on_lost_deviations(asked, fit.design),
        *_on_exact_fit(fit),
        *_on_family(uncertainty.suggested_family),
        *_on_search(fit),
        *_on_noise(fit),
        *_on_approximation(fit),
        *_on_absorbed(fit.coefficients),
        *_on_group_means(fit),
        *_on_unpenalised_deviations(fit),
        *uncertainty.notes,
        *_on_criterion(fit),
    ]


def lasso_notes(fit: LassoFit, asked: Design) -> list[str]:
    """The notes of a lasso fit. `asked` is the design before any random effect was dropped."""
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
        effects = "the absorbed effects" if coefficients.absorbed else "unpenalised deviations"
        yield (
            f"Not estimable, and so NaN: {listing(names)}. Other columns or {effects} "
            "already span these, and the remaining coefficients include their effects."
        )


def _on_absorbed(coefficients: Coefficients) -> Iterator[str]:
    if (absorbed := coefficients.absorbed) is None:
        return
    factors = coefficients.design.absorbed
    n_levels = sum(len(factor.labels) for factor in factors)
    note = (
        f"{listing([factor.name for factor in factors])}: {n_levels:,} free intercepts are absorbed"
    )
    if n_redundant := n_levels - absorbed.rank:
        note += f", of which {n_redundant:,} {'is' if n_redundant == 1 else 'are'} redundant"
    if n := absorbed.n_singletons:
        note += (
            f". {n:,} {'row is' if n == 1 else 'rows are'} alone in a level, and so fitted exactly"
        )
    yield note + "."


def _on_exact_fit(fit: Fit) -> Iterator[str]:
    if fit.scale == 0:
        yield "The fit is exact: it leaves no noise, and so has no likelihood or tests."


def _on_family(suggested: str | None) -> Iterator[str]:
    if suggested == "binomial":
        yield (
            "The response is 0 or 1, so this is a linear probability model. For a logistic one, "
            "build it with family='binomial'."
        )
    elif suggested:
        yield (
            "The response has whole numbers from zero up, and is fitted as normal. If they are "
            "counts, consider family='poisson' or 'negative_binomial'."
        )


def _on_group_means(fit: Fit) -> Iterator[str]:
    for means in fit.specification.group_means:
        n_listed, n_absent = means.of_fitted.any(axis=0).sum(), len(means.absent)
        yield (
            f"The deviations of {fit.design.factors[means.factor].name!r} are shrunk towards "
            f"group_prior_mean, which is not zero for {n_listed:,} of the "
            f"{means.of_fitted.shape[1]:,} groups. Their prior variances measure the spread around "
            "it." + f" Listed groups without rows: {n_absent:,}." * bool(n_absent)
        )


def _on_unpenalised_deviations(fit: Fit) -> Iterator[str]:
    for factor, prior in zip(fit.design.factors, fit.priors[:BETA], strict=True):
        if prior.flat.any():
            yield (
                f"Unpenalised deviations of {factor.name!r} sum to zero, so β is the mean over "
                "these groups, and its standard errors are for these groups, not for a population."
            )


def _on_approximation(fit: Fit) -> Iterator[str]:
    source = fit.source
    exact = source.solution.elimination if isinstance(source, Solved) else source.posterior.crossed
    if not exact.is_exact:
        yield (
            "The fit is approximate: the crossed factors are too large to factor, so the "
            "log-likelihood, edf and the groups' errors come from seeded random probes. Estimates "
            "are the same in every run, and within about a tenth of a standard error of exact ones."
        )


def _on_noise(fit: Fit) -> Iterator[str]:
    if (noise := fit.noise) is None:
        return
    if noise.rho > 0.999:
        yield (
            "rho is all but 1, so the noise is like a random walk. The slopes hold, but sigma and "
            "the intercepts are barely determined. Consider a model of the changes, with diff()."
        )
    if noise.variances.min() < 1e-6 * np.median(noise.variances):
        yield "A noise variance is all but zero, so the fit passes through some of the rows."
    if not noise.paired.all():
        yield "Some pairs of times occur in no unit, so their correlations are NaN."
    for factor in fit.design.factors:
        if factor.name in noise.includes:
            yield (
                f"Unstructured noise already includes any variance of {factor.name!r} in the "
                "intercept or in a function of time, so that is held at zero. Leave those terms "
                "out, or use noise='ar1' to estimate them."
            )


def _on_search(fit: Fit) -> Iterator[str]:
    if (search := fit.search) is None:
        return
    if not search.converged:
        yield "The search for the penalties stopped short of an optimum."
    if search.singular:
        # In an almost exact fit, a tiny variance can make the fit singular without being zero.
        causes = "; ".join(_singular_blocks(fit)) or "an estimated variance is all but zero"
        advice = ""
        if fit.method in LIKELIHOODS and not covariance_rank(fit, BETA)[1]:
            advice = " To keep off the boundary, fit with covariance_prior='wishart'."
        yield (
            f"The fit is singular: {causes}. It is a valid optimum, but the data may support no "
            f"more than a simpler structure.{advice}"
        )
    if fit.specification.has_wishart_prior:
        yield (
            "The variances are posterior modes under a weak Wishart prior, which keeps them above "
            "zero. The log-likelihood leaves that prior out."
        )
    if not search.identified:
        whose = "prior" if fit.noise is None else "prior and noise"
        yield (
            f"The data do not determine all {whose} variances and correlations: other values fit "
            "equally well."
        )


def _singular_blocks(fit: Fit) -> Iterator[str]:
    """Describe each factor, and β, whose estimated prior covariance is singular."""
    design = fit.design
    for block in [*range(len(design.factors)), BETA]:
        if block == BETA:
            names, subject = design.exog_names, "the prior of β"
        else:
            names = design.varying_names(design.factors[block])
            subject = f"the covariance of the deviations by {design.factors[block].name!r}"
        size, zero, rank = covariance_rank(fit, block)
        causes = []
        if zero:
            causes.append(f"the variance is zero for {listing([names[j] for j in zero])}")
        if rank < size - len(zero):
            causes.append(
                "a correlation is ±1"
                if rank == 1
                else "one term's deviations follow from the others'"
            )
        if causes:
            yield f"{subject} has rank {rank} of {size}, as {' and '.join(causes)}"


def _on_criterion(fit: Fit) -> Iterator[str]:
    if (search := fit.search) is None:
        return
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
