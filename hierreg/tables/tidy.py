"""The random effects (BLUPs) of all grouping factors as one frame in long form."""

from __future__ import annotations

import numpy as np
import pandas as pd

from hierreg.errors import OptionError
from hierreg.tables.records import FitRecord


def group_frame(fit: FitRecord, total: bool, alpha: float) -> pd.DataFrame:
    """A row per factor, term and group, with δ or, if `total`, β + δ."""
    frames = []
    for k, factor in enumerate(fit.coefficients.design.factors):
        terms = fit.coefficients.design.varying_names(factor)
        every = np.arange(len(factor.labels))
        numbers = fit.group_intervals(k, every, total, alpha)
        values, errors, low, high = (each.T.ravel() for each in numbers)
        columns = {
            "factor": factor.name,
            "group": factor.labels.to_flat_index().take(np.tile(every, len(terms))),
            "term": pd.Index(terms).repeat(len(every)),
            "estimate": values,
            "std_error": errors,
            "conf_low": low,
            "conf_high": high,
            "prior_only": fit.coefficients.prior_only[k].ravel(),
        }
        if fit.bounds is not None:
            columns["at_bound"] = fit.groups_at_bound(k).T.ravel()
        frames.append(pd.DataFrame(columns))
    if not frames:
        raise OptionError("The model has no groups, so only tidy('params') applies.")
    if len({frame["group"].dtype for frame in frames}) > 1:
        # pandas would turn one factor's integer labels into another's floats.
        frames = [frame.astype({"group": object}) for frame in frames]
    return pd.concat(frames, ignore_index=True)
