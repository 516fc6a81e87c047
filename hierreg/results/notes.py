"""The caveats of a ridge fit, in words."""

from __future__ import annotations

from hierreg.design import Design
from hierreg.errors import listing
from hierreg.fitting.fit import Fit
from hierreg.tuning.space import BETA


def fit_notes(fit: Fit, asked: Design) -> list[str]:
    """Say where the fit differs from what a reader would assume of the `asked` design."""
    notes = []
    for factor, fitted in zip(asked.factors, fit.design.factors, strict=True):
        if names := [asked.names[j] for j in factor.columns if j not in fitted.columns]:
            notes.append(
                f"No deviation for {listing(names)}: constant within every group of "
                f"{factor.name!r}."
            )
    if fit.scale == 0:
        notes.append("The fit is exact: it leaves no noise, and so has no likelihood or tests.")
    if fit.search is not None:
        if not fit.search.converged:
            notes.append("The search for the penalties stopped short of an optimum.")
        if fit.search.singular:
            notes.append(
                "The fit is singular: an estimated variance is zero or a correlation is ±1. It is "
                "a valid optimum, but the data may support no more than a simpler structure."
            )
        if not fit.search.identified:
            notes.append(
                "The data do not determine all prior variances and correlations: other values "
                "fit equally well."
            )
    for factor, prior in zip(fit.design.factors, fit.priors[:BETA], strict=True):
        if prior.flat.any():
            notes.append(
                f"Unpenalised deviations of {factor.name!r} sum to zero, so β is the mean over "
                "these groups, and its standard errors are for these groups, not for a population."
            )
    return notes
