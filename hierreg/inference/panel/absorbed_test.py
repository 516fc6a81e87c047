"""The F test that the effects of absorbed factors are all equal."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from hierreg.errors import DataError, listing
from hierreg.linear.driver import make_space
from hierreg.linear.fit import Fit
from hierreg.linear.noise.start import prepare_rows
from hierreg.linear.sample import Sample, reduce_training_rows
from hierreg.priors import Specification


def compare_without(
    fit: Fit, sample: Sample, tested: Collection[str]
) -> tuple[float, int, float, float]:
    """Solve again without the `tested` factors, all else held: F, its two df, and the p-value."""
    full, rows = fit.solved("absorbed_test").solution, sample.rows("absorbed_test")
    factors, n = fit.design.absorbed, fit.coefficients.nobs
    kept = [
        (f, codes) for f, codes in zip(factors, rows.absorbed, strict=True) if f.name not in tested
    ]
    # A factor with one level is the intercept.
    kept = kept or [(replace(factors[0], labels=factors[0].labels[:1]), np.zeros(n, dtype=np.intp))]
    absorbed, codes = zip(*kept, strict=True)
    design, n_groups = replace(fit.design, absorbed=absorbed), list(full.system.reduced.n_groups)
    rows = replace(rows, absorbed=codes)
    if fit.noise is None:
        reduced = reduce_training_rows(design, rows, n_groups)
    else:
        reduced = prepare_rows(design, rows, fit.noise).reduce(fit.noise)
    given = Specification(given=fit.priors, components=(), prior_mean=fit.specification.prior_mean)
    null = make_space(design, reduced, given).solve([])
    df_denom = full.n_free(True)
    if not (df := null.n_free(True) - df_denom):
        raise DataError(
            f"There is nothing to test: the other terms already span {listing(list(tested))}."
        )
    if not fit.scale:
        return math.nan, df, df_denom, math.nan
    statistic = max(null.penalised_rss / full.penalised_rss - 1, 0) * df_denom / df
    return statistic, df, df_denom, float(fdtrc(df, df_denom, statistic))
