"""What is kept of the fits of many responses: one record each, in a NumPy structured array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hierreg.data.design import Design

Records = NDArray[Any]


def blank_records(design: Design, size: int) -> Records:
    """Records of responses that have not been fitted. The fields are named as on a fit.

    `covariances` has each factor's `cov_delta`, flattened, with NaN for a term that the fit left
    out. `intervals` are kept only where they do not follow from `bse` and `df_params`.
    """
    p, n_entries = design.n_exog, sum(len(factor.columns) ** 2 for factor in design.factors)
    by_term = ("params", "bse", "df_params", "tvalues", "pvalues", "beta_variances")
    numbers = [
        *((name, float, (p,)) for name in by_term),
        *((name, float, ()) for name in ("scale", "llf", "edf")),
        ("covariances", float, (n_entries,)),
        ("intervals", float, (p, 2)),
    ]
    flags = [(name, bool) for name in ("converged", "singular")]
    objects = [(name, object) for name in ("df_method", "noise_params", "error")]
    records = np.zeros(size, dtype=[*numbers, ("nobs", int), *flags, *objects])
    for name, *_ in numbers:
        records[name] = np.nan
    for name, _ in objects:
        records[name] = None
    return records
