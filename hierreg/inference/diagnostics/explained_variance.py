"""How much a fit explains: shares of variance, and the conditional AIC."""

from __future__ import annotations

import math

import numpy as np

from hierreg.arrays import Floats
from hierreg.criteria.likelihood import Likelihood, LikelihoodDerivatives
from hierreg.errors import OptionError
from hierreg.inference.df.information import error_parts
from hierreg.linear.fit import Fit
from hierreg.optimize.methods import LIKELIHOODS
from hierreg.optimize.newton import Iterate
from hierreg.pls.residuals import cell_residuals
from hierreg.pls.solution import Solution


def variance_parts(fit: Fit, purpose: str) -> Floats:
    """The weighted variance over rows of Xβ̂, of each factor's zδ under its prior, and of ε."""
    system = fit.solved(purpose).solution.system
    # The first base column is the ones, so the rows below the first hold deviations from the mean.
    pooled, nobs = system.reduced.pooled, system.reduced.nobs
    mean_weight = pooled[0, 0] ** 2 / nobs
    parts = [np.square(pooled[1:] @ (system.exog @ fit.coefficients.beta)).sum() / max(nobs - 1, 1)]
    for factor, columns, prior in zip(fit.design.factors, system.columns, fit.priors, strict=False):
        if prior.flat.any():
            raise OptionError(
                f"{purpose} needs a finite variance between groups, but with lambda_delta = 0 the "
                f"deviations of {factor.name!r} have none. Estimate the penalty."
            )
        parts.append(fit.scale * np.square(pooled @ (columns @ prior.cov_factor)).sum() / nobs)
    return np.asarray(np.array([*parts, fit.scale]) / mean_weight)


def conditional_aic(fit: Fit) -> float:
    """-2 log f(y | β̂, δ̂, σ̂²) + 2(df + 1), where df is the trace of dŷ/dy."""
    reduced = fit.solved("The conditional AIC").solution.system.reduced
    if not fit.scale:
        return math.nan
    deviance = reduced.nobs * math.log(2 * math.pi * fit.scale) - reduced.log_weights
    return deviance + fit.rss / fit.scale + 2 * (fit.edf_parts.total + tuning_freedom(fit) + 1)


def tuning_freedom(fit: Fit) -> float:
    """What the trace of dŷ/dy gains because likelihood estimates of the penalties follow y.

    With e the residual, eₐ its derivative in parameter a, and S the penalised RSS, the gradient's
    derivative in y is 2ν(eₐ - e Sₐ/S)/S. The implicit function theorem does the rest.
    """
    if fit.search is None or fit.method not in LIKELIHOODS:
        return 0.0
    solved = fit.solved("The conditional AIC")
    end = Iterate.of_criterion(
        solved.space, Likelihood(fit.method == "reml"), solved.theta, solved.solution
    )
    derivatives, local_coords = end.derivatives, end.local_coords
    assert isinstance(derivatives, LikelihoodDerivatives)
    residual, total = _residual(end.solution), 0.0
    # A direction in which the criterion is flat changes no fitted value either.
    for part in error_parts(end.hessian(exact=True)):
        size = 1e-5 / np.linalg.norm(part)
        ahead, behind = (solved.space.solve(local_coords.move(h * part)) for h in (size, -size))
        change = (_residual(ahead) - _residual(behind)) / (2 * size)
        misfit = part @ local_coords.jacobian @ derivatives.misfit
        total += change @ (derivatives.n_free * change + misfit * residual)
    return float(2 * total / end.solution.penalised_rss)


def _residual(solution: Solution) -> Floats:
    return np.concatenate([part.ravel() for part in cell_residuals(solution)])
