"""The tables in the summary of a ridge fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hierreg.inference.prediction.intervals import group_errors
from hierreg.optimize.parameters import BETA
from hierreg.priors import means_in_force
from hierreg.tables.cells import Cell, count, evenly, fixed, number, p_value
from hierreg.tables.model import Fact, Row, Table
from hierreg.tables.summary import Summary
from hierreg.tables.summary_parts import (
    Options,
    assemble,
    group_tables,
    prior_table,
    residual_facts,
)

if TYPE_CHECKING:
    from hierreg.results.core import RidgeCore


def summarise(res: RidgeCore, title: str | None, alpha: float, options: Options) -> Summary:
    """Describe a fit: header, β, priors, correlations, groups, notes."""
    errors = partial(group_errors, res._uncertainty)
    tables = [
        _global_table(res, alpha, options),
        _prior_table(res, options),
        *(_correlation_table(res, k, options.names) for k in range(len(res.factors))),
        *group_tables(res._coefficients, options, errors).values(),
    ]
    return assemble(
        res, "Ridge", title, options, _facts(res, options), [t for t in tables if t.rows]
    )


def _facts(res: RidgeCore, options: Options) -> list[Fact]:
    converged = ("yes" if res.converged else "NO") + ", singular" * res.singular
    n_clusters = res._uncertainty.n_clusters
    return [
        ("Method", res.method.upper() if res.search else "given penalties"),
        ("Converged", converged if res.search else "no search needed"),
        ("Covariance Type", res.cov_type),
        *([("No. Clusters", count(n_clusters))] if n_clusters else []),
        ("Df Method", res.df_method),
        *residual_facts(res, res.scale, options),
        (f"Log-Likelihood ({'ML' if res.method == 'ml' else 'REML'})", fixed(res.llf, 2)),
        ("AIC", fixed(res.aic, 2)),
        ("BIC", fixed(res.bic, 2)),
    ]


def _global_table(res: RidgeCore, alpha: float, options: Options) -> Table:
    digits, shown = options.digits, list(options.shown)
    coefs, errors, dfs, ts, ps = (
        series.to_numpy()[shown]
        for series in (res.params, res.bse, res.df_params, res.tvalues, res.pvalues)
    )
    bounds = evenly(res.conf_int(alpha).to_numpy()[shown].ravel(), digits, errors.repeat(2))
    columns: list[Sequence[Cell]] = [
        list(options.shown.values()),
        # However uncertain it is, a global coefficient keeps its own digits.
        evenly(coefs, digits, np.minimum(errors, np.abs(coefs))),
        evenly(errors, digits),
        [fixed(df, 1 if df < 1000 else 0) for df in dfs],
        [fixed(t, 2) if abs(t) < 1e4 else number(t, 3) for t in ts],
        [p_value(p) for p in ps],
        bounds[::2],
        bounds[1::2],
    ]
    level = f"[{alpha / 2:.10g}", f"{1 - alpha / 2:.10g}]"
    headings = ["", "coef", "std err", "df", "t", "P>|t|", *level]
    rows = list(zip(*columns, strict=True))
    return Table("Global coefficients", headings, rows, note=options.hidden_note)


def _prior_table(res: RidgeCore, options: Options) -> Table:
    fit, shown = res._fit, options.shown
    values = res.prior_variances.to_numpy().tolist()
    estimated: list[bool] = []
    for block, _, terms in res._blocks:
        estimated += np.isin(range(len(terms)), fit.specification.estimated_terms(block)).tolist()
    if fit.design.n_exog > 1 and fit.priors[BETA].flat.all():
        shown, values[0] = {0: f"all {fit.design.n_exog} terms"}, [0.0, math.inf, res.edf_beta]

    def describe(j: int) -> Row:
        penalty, variance, edf = values[j]
        sizes = (number(value, options.digits) for value in (penalty, variance, variance**0.5))
        source = "estimated" if estimated[j] else "given" if penalty else "flat"
        return [*sizes, fixed(edf, 2), source]

    title = "Penalties and implied prior variances"
    headings = ["prior var", "prior SD", "edf", "prior"]
    means = means_in_force(fit.priors[BETA], fit.specification.prior_mean)
    return prior_table(title, headings, describe, shown, means, options)


def _correlation_table(res: RidgeCore, k: int, names: dict[str, str]) -> Table:
    """The lower triangle, over the terms that correlate with any other."""
    design = res._fit.design
    factor, covariance = design.factors[k], res._fit.priors[k].covariance()
    proper = np.isfinite(covariance.diagonal()) & (covariance.diagonal() > 0)
    kept = np.flatnonzero(proper & (np.count_nonzero(covariance[:, proper], axis=1) > 1))
    spreads = np.sqrt(covariance.diagonal()[kept])
    correlations = covariance[np.ix_(kept, kept)] / spreads / spreads[:, None]
    terms = [names[design.names[factor.columns[j]]] for j in kept]
    rows: list[Row] = [
        [terms[i], *(fixed(r, 3) if j < i else "" for j, r in enumerate(correlations[i, :-1]))]
        for i in range(1, len(terms))
    ]
    return Table(
        f"Prior correlations of deviations by {names[factor.name]}", ["", *terms[:-1]], rows
    )
