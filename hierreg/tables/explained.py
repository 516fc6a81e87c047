"""The measures of explained variance that tables report: R² and the intraclass correlation."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from hierreg.errors import OptionError
from hierreg.tables.cells import Symbol

# By the name of the results' attribute.
EXPLAINED = {
    "rsquared": Symbol("R-squared", "R²"),
    "rsquared_within": Symbol("R-squared (within)", "R² (within)"),
    "rsquared_marginal": Symbol("R-squared (marginal)", "R² (marginal)"),
    "rsquared_conditional": Symbol("R-squared (conditional)", "R² (conditional)"),
    "icc": Symbol("ICC", "ICC"),
}


def read_explained(res: Any) -> dict[str, float]:
    """Those of the measures that a fit has. Those of mixed models need random effects."""
    found = {}
    for name in EXPLAINED if res.factors else ["rsquared", "rsquared_within"]:
        with suppress(AttributeError, OptionError):
            found[name] = getattr(res, name)
    return {name: value for name, value in found.items() if not math.isnan(value)}
