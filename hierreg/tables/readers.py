"""Read the fits that `compare` takes into one kind of record, whatever package made them.

To support another package, write a function that returns a `FitColumn`, and add it to `_READERS`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hierreg.errors import OptionError
from hierreg.tables.estimates import read_estimates
from hierreg.tables.explained import read_explained
from hierreg.tables.likelihoods import LikelihoodData, ridge_likelihood, statsmodels_likelihood
from hierreg.tables.records import fit_record, has_fit_record

_STATISTICS = (
    *("nobs", "n_dropped", "edf", "edf_beta", "edf_delta", "df_resid", "scale", "llf"),
    *("aic", "bic", "gcv", "method", "cov_type", "df_method", "converged", "singular"),
)


@dataclass(frozen=True)
class FitColumn:
    """One fit's column in a comparison table.

    Attributes
    ----------
    name, response : str
    coefficients : pandas.DataFrame
        A row per term, with at least `estimate`, `std_error` and `p_value`.
    statistics : mapping
        Those of `glance()` that the fit has. Only `nobs` is required.
    likelihood : LikelihoodData or None
        What decides whether its log-likelihood compares with another's; None if it has none.
    priors : pandas.DataFrame
        As `prior_variances`.
    groups : mapping of str to int
        The number of groups in each grouping factor.
    notes : sequence of str
    """

    name: str
    response: str
    coefficients: pd.DataFrame
    statistics: Mapping[str, Any]
    likelihood: LikelihoodData | None
    priors: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["lambda", "variance"])
    )
    groups: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()


def read_fit(name: str, res: Any) -> FitColumn:
    """Read `res` with the first reader that recognises it, for a column headed `name`."""
    for recognises, read in _READERS:
        if recognises(res):
            return read(name, res)
    raise OptionError(
        f"compare takes the results of hierreg or statsmodels, not a "
        f"{type(res).__name__}. A model needs its .fit() first."
    )


def _available_statistics(res: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in _STATISTICS:
        # statsmodels' robust fits declare a likelihood that they do not have.
        with suppress(AttributeError, NotImplementedError):
            found[name] = getattr(res, name)
    return found


def hierreg_statistics(res: Any) -> dict[str, Any]:
    """The fit statistics of a ridge or lasso fit, under the names that `glance()` gives them."""
    found = _available_statistics(res) | {"sigma": math.sqrt(res.scale)} | read_explained(res)
    if "llf" in found:
        found["likelihood"] = "ML" if res.method == "ml" else "REML"
        found["method"] = res.method.upper() if res.search else "given"
    else:
        found["method"] = "lasso"
    return found | {f"n_groups[{name}]": len(f.group_sizes) for name, f in res.factors.items()}


def _read_hierreg(name: str, res: Any) -> FitColumn:
    fit, statistics = fit_record(res), hierreg_statistics(res)
    design, kind = fit.coefficients.design, statistics.get("likelihood")
    return FitColumn(
        name,
        design.endog_name,
        read_estimates(res, 0.05).tidy().set_index("term"),
        statistics,
        ridge_likelihood(fit, kind) if kind else None,
        res.prior_variances,
        {factor.name: len(factor.labels) for factor in design.factors},
        res.notes,
    )


def _is_statsmodels(res: Any) -> bool:
    return hasattr(res, "params") and hasattr(getattr(res, "model", None), "exog_names")


def _read_statsmodels(name: str, res: Any) -> FitColumn:
    coefficients = read_estimates(res, 0.05).tidy().set_index("term")
    statistics = _statsmodels_statistics(res)
    kind = statistics.get("likelihood")
    return FitColumn(
        name,
        str(res.model.endog_names),
        # MixedLM lists its variance components after its k_fe fixed effects.
        coefficients.iloc[: getattr(res, "k_fe", None)],
        statistics,
        statsmodels_likelihood(res, kind) if kind else None,
    )


def _statsmodels_statistics(res: Any) -> dict[str, Any]:
    found = _available_statistics(res)
    found |= {"nobs": found.get("nobs", len(res.model.endog)), "method": type(res.model).__name__}
    # A quantile regression has a sum of squares, but NaN for a likelihood and 1 for a scale.
    has_likelihood = not math.isnan(found.get("llf", math.nan))
    is_least_squares = has_likelihood and hasattr(res, "ssr")
    if has_likelihood:
        found["likelihood"] = "REML" if getattr(res, "reml", False) else "ML"
    if is_least_squares:
        found["edf"] = res.nobs - res.df_resid
    if is_least_squares or hasattr(res, "cov_re"):
        found["sigma"] = math.sqrt(res.scale)
    return found


_READERS = [
    (has_fit_record, _read_hierreg),
    (_is_statsmodels, _read_statsmodels),
]
