"""Stargazer, taught to read hierreg's results: import it from here and use it as usual."""

from __future__ import annotations

import math
from typing import Any

from hierreg.extras import require
from hierreg.results.base import Results

__all__ = ["Stargazer"]

Stargazer = require("stargazer.stargazer", "tables").Stargazer


def _model_data(res: Any) -> dict[str, Any]:
    """A fit under the keys of stargazer's own translators."""
    coefficients = res.tidy().set_index("term")
    # Stargazer would give three stars to a p-value of NaN.
    aliased = coefficients.index[coefficients["estimate"].isna()]
    coefficients = coefficients.astype(object).where(coefficients.notna(), None)
    coefficients.loc[aliased, coefficients.columns != "p_value"] = math.nan
    return {
        "dependent_variable": res.model.endog_names,
        "cov_names": coefficients.index.to_numpy(),
        "cov_values": coefficients["estimate"],
        "cov_std_err": coefficients["std_error"],
        "p_values": coefficients["p_value"],
        "conf_int_low_values": coefficients["conf_low"],
        "conf_int_high_values": coefficients["conf_high"],
        "nobs": res.nobs,
        "ngroups": " / ".join(str(len(f.group_sizes)) for f in res.factors.values()) or None,
        "resid_std_err": None if hasattr(res, "deviance") else math.sqrt(res.scale),
        "degree_freedom_resid": res.df_resid,
        "f_statistic": None,
    }


require("stargazer.translators", "tables").register_class(Results, _model_data)
