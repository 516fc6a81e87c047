"""Which fits' log-likelihoods can be compared.

They must be of one kind, ML or REML, and of the same responses under the same weights. A REML
likelihood is that of the residuals from β's unpenalised columns, so those must be the same too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import OptionError
from hierreg.tables.records import FitRecord


@dataclass(frozen=True)
class LikelihoodData:
    """The data of which a log-likelihood is the probability.

    Attributes
    ----------
    kind : tuple
        ML or REML, the number of rows, whether the response is discrete, and the unpenalised random
        effects that were integrated out. All must be equal.
    names : tuple
        The response's name, whether there are weights, and for REML the fixed effects' names. These
        are compared if a fit no longer has its rows.
    checksums : array or None
        Sums over the rows, which tell data sets apart whatever their names and order.
    """

    kind: tuple[Any, ...]
    names: tuple[Any, ...]
    checksums: Floats | None

    def matches(self, other: LikelihoodData) -> bool:
        """Whether the two log-likelihoods can be compared."""
        if self.kind != other.kind:
            return False
        if self.checksums is None or other.checksums is None:
            return self.names == other.names
        return self.checksums.shape == other.checksums.shape and np.allclose(
            self.checksums, other.checksums, 1e-10, 0
        )


def comparable_sets(likelihoods: Sequence[LikelihoodData | None]) -> list[list[int]]:
    """Group the fits' positions into sets whose likelihoods compare. None joins no set."""
    sets: list[tuple[LikelihoodData, list[int]]] = []
    for j, likelihood in enumerate(likelihoods):
        if likelihood is not None:
            if found := [members for first, members in sets if first.matches(likelihood)]:
                found[0].append(j)
            else:
                sets.append((likelihood, [j]))
    return [members for _, members in sets]


def ridge_likelihood(fit: FitRecord, kind: str) -> LikelihoodData:
    """Describe the data behind a ridge fit's likelihood, whose `kind` is "ML" or "REML"."""
    design, (*priors, beta) = fit.coefficients.design, fit.priors
    flat = beta.flat & (kind == "REML")
    # Unpenalised deviations are integrated out of both kinds.
    integrated = {
        (factor.name, design.names[column])
        for factor, prior in zip(design.factors, priors, strict=True)
        for column in np.compress(prior.flat_share > 0, factor.columns)
    }
    integrated |= {(factor.name, "absorbed") for factor in design.absorbed if kind == "REML"}
    columns = set(np.compress(beta.cov_factor[:, flat].any(axis=1), design.exog_names))
    try:
        rows = fit.sample.rows("compare")
    except OptionError:
        checksums = None
    else:
        exog = beta.cov_factor[:, flat].T @ rows.columns[: design.n_exog]
        assert rows.endog is not None
        checksums = _checksums(rows.endog, rows.weights, exog)
    names = design.endog_name, fit.sample.encoder.weights is not None, columns
    is_discrete = design.family is not None and design.family.name != "gamma"
    return LikelihoodData((kind, fit.coefficients.nobs, is_discrete, integrated), names, checksums)


def statsmodels_likelihood(res: Any, kind: str) -> LikelihoodData:
    """Describe the data behind the likelihood of a statsmodels fit."""
    model = res.model
    # A GLM's `weights` are those of its last iteration.
    weights = getattr(model, "iweights", getattr(model, "weights", 1.0))
    # The probability of a count cannot be compared with a density.
    family = type(getattr(model, "family", None)).__name__
    is_discrete = family in ("Binomial", "Poisson", "NegativeBinomial") or any(
        part in type(model).__module__ for part in ("discrete", "ordinal")
    )
    endog = np.asarray(model.endog, dtype=float).ravel()
    exog = model.exog.T if kind == "REML" else np.zeros((0, len(endog)))
    columns = set(model.exog_names if kind == "REML" else ())
    names = model.endog_names, bool(np.any(weights != 1)), columns
    return LikelihoodData(
        (kind, len(endog), is_discrete, set()), names, _checksums(endog, weights, exog)
    )


def _checksums(endog: Floats, weights: Any, exog: Floats) -> Floats:
    """Sums that identify an (n,) response, its weights and (f, n) columns, in any row order.

    The minimum is subtracted first, so that no sum cancels and a relative tolerance is meaningful.
    """
    y = endog - endog.min()
    weights = np.broadcast_to(1.0 if weights is None else weights, y.shape)
    x = exog - exog.min(axis=1, keepdims=True)
    of_columns = np.sort([np.square(exog).sum(axis=1), x @ y, x @ y**2]).ravel()
    return np.concatenate([[endog.min(), y.sum(), y @ y, weights.sum(), weights @ y], of_columns])
