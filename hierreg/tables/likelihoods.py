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


@dataclass(frozen=True)
class _Outcome:
    """What a likelihood is the probability of.

    Attributes
    ----------
    kind : tuple
        What must be equal in any case.
    names : tuple
        The response and columns by name, which is all that a fit without rows can be judged by.
    sums : array or None
        Sums over the rows, which tell data apart whatever their names and order.
    """

    kind: tuple[Any, ...]
    names: tuple[Any, ...]
    sums: Floats | None

    def matches(self, other: _Outcome) -> bool:
        if self.kind != other.kind:
            return False
        if self.sums is None or other.sums is None:
            return self.names == other.names
        return self.sums.shape == other.sums.shape and np.allclose(self.sums, other.sums, 1e-10, 0)


def comparable_sets(fits: Sequence[Any], kinds: Sequence[str | None]) -> list[list[int]]:
    """Split the positions of the fits that have a likelihood of some kind into comparable sets."""
    sets: list[tuple[_Outcome, list[int]]] = []
    for j, (res, kind) in enumerate(zip(fits, kinds, strict=True)):
        if kind is not None:
            outcome = (_of_ridge if hasattr(res, "factors") else _of_statsmodels)(res, kind)
            if found := [members for first, members in sets if first.matches(outcome)]:
                found[0].append(j)
            else:
                sets.append((outcome, [j]))
    return [members for _, members in sets]


def _of_ridge(res: Any, kind: str) -> _Outcome:
    design, (*priors, beta) = res._fit.design, res._fit.priors
    flat = beta.flat & (kind == "REML")
    # Unpenalised deviations are integrated out of both kinds.
    integrated = {
        (factor.name, design.names[column])
        for factor, prior in zip(design.factors, priors, strict=True)
        for column in np.compress(prior.flat_share > 0, factor.columns)
    }
    columns = set(np.compress(beta.cov_factor[:, flat].any(axis=1), design.exog_names))
    try:
        rows = res.model.sample.rows("compare")
    except OptionError:
        sums = None
    else:
        exog = beta.cov_factor[:, flat].T @ rows.columns[: design.n_exog]
        sums = _sums(rows.endog, rows.weights, exog)
    names = design.endog_name, res.model.sample.encoder.weights is not None, columns
    return _Outcome((kind, res.nobs, False, integrated), names, sums)


def _of_statsmodels(res: Any, kind: str) -> _Outcome:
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
    return _Outcome((kind, len(endog), is_discrete, set()), names, _sums(endog, weights, exog))


def _sums(endog: Floats, weights: Any, exog: Floats) -> Floats:
    """Sums of an (n,) response, its weights and (f, n) columns. None of them can cancel."""
    y = endog - endog.min()
    weights = np.broadcast_to(1.0 if weights is None else weights, y.shape)
    x = exog - exog.min(axis=1, keepdims=True)
    of_columns = np.sort([np.square(exog).sum(axis=1), x @ y, x @ y**2]).ravel()
    return np.concatenate([[endog.min(), y.sum(), y @ y, weights.sum(), weights @ y], of_columns])
