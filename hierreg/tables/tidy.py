"""Coefficients and fit statistics as plain DataFrames, for any fit with statsmodels' names."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hierreg.errors import OptionError

if TYPE_CHECKING:
    from hierreg.results.reporting import Tabulating

_STATISTICS = (
    *("nobs", "n_dropped", "edf", "edf_beta", "edf_delta", "df_resid", "scale", "llf"),
    *("aic", "bic", "gcv", "method", "cov_type", "df_method", "converged", "singular"),
)


def coefficient_frame(res: Any, alpha: float) -> pd.DataFrame:
    """A row per global coefficient, with NaN for the inference that a fit does not offer."""
    estimates = np.asarray(res.params, dtype=float)
    terms = res.params.index if isinstance(res.params, pd.Series) else res.model.exog_names
    if estimates.shape != (len(terms),):
        raise OptionError(f"A {type(res).__name__} does not have one coefficient per term.")
    bounds = np.full((len(terms), 2), np.nan)
    if hasattr(res, "conf_int") and hasattr(res, "bse"):
        bounds = np.asarray(res.conf_int(alpha))
    sources = {"std_error": "bse", "df": "df_params", "statistic": "tvalues", "p_value": "pvalues"}
    return pd.DataFrame(
        {
            "term": [str(term) for term in terms],
            "estimate": estimates,
            **{name: np.asarray(getattr(res, key, np.nan)) for name, key in sources.items()},
            "conf_low": bounds[:, 0],
            "conf_high": bounds[:, 1],
        }
    )


def group_frame(res: Tabulating[Any], total: bool, alpha: float) -> pd.DataFrame:
    """A row per factor, term and group."""
    frames = []
    for k, factor in enumerate(res._coefficients.design.factors):
        terms = res.factors[factor.name].terms
        every = np.arange(len(factor.labels))
        values, errors, margins = (
            a.T.ravel() for a in res._group_estimates(k, every, total, alpha)
        )
        columns = {
            "factor": factor.name,
            "group": factor.labels.to_flat_index().take(np.tile(every, len(terms))),
            "term": pd.Index(terms).repeat(len(every)),
            "estimate": values,
            "std_error": errors,
            "conf_low": values - margins,
            "conf_high": values + margins,
            "prior_only": res._coefficients.prior_only[k].ravel(),
        }
        frames.append(pd.DataFrame(columns))
    if not frames:
        raise OptionError("The model has no groups, so only tidy('params') applies.")
    if len({frame["group"].dtype for frame in frames}) > 1:
        # pandas would turn one factor's integer labels into another's floats.
        frames = [frame.astype({"group": object}) for frame in frames]
    return pd.concat(frames, ignore_index=True)


def statistics(res: Any) -> dict[str, Any]:
    """The fit statistics that a hierreg or statsmodels fit has."""
    found: dict[str, Any] = {}
    for name in _STATISTICS:
        # statsmodels' robust fits declare a likelihood that they do not have.
        with suppress(AttributeError, NotImplementedError):
            found[name] = getattr(res, name)
    if not hasattr(res, "factors"):
        return _from_statsmodels(res, found)
    found["sigma"] = math.sqrt(res.scale)
    if "llf" in found:
        found["likelihood"] = "ML" if res.method == "ml" else "REML"
        found["method"] = res.method.upper() if res.search else "given"
    else:
        found["method"] = "lasso"
    return found | {f"n_groups[{name}]": len(f.group_sizes) for name, f in res.factors.items()}


def _from_statsmodels(res: Any, found: dict[str, Any]) -> dict[str, Any]:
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
