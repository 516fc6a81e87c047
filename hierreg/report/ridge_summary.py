"""The tables in the summary of a ridge fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hierreg.inference.intervals import group_errors
from hierreg.report.cells import LAMBDA, Cell, count, evenly, fixed, number, p_value
from hierreg.report.parts import Options, data_facts, group_tables
from hierreg.report.summary import Summary
from hierreg.report.tables import Table
from hierreg.tuning.space import BETA

if TYPE_CHECKING:
    from hierreg.results.core import RidgeCore


def summarise(res: RidgeCore, title: str | None, alpha: float, options: Options) -> Summary:
    """Describe a fit: header, β, priors, correlations, groups, notes."""
    fit = res._fit
    names = options.names(fit.design)
    tables = [
        _global_table(res, alpha, names, options),
        _prior_table(res, names, options),
        *(_correlation_table(res, k, names) for k in range(len(fit.design.factors))),
        *group_tables(fit.coefficients, options, partial(group_errors, res._uncertainty)),
    ]
    if title is None:
        title = "Hierarchical " * bool(res.factors) + "Ridge Regression Results"
    return Summary(title, _facts(res, options), [t for t in tables if t.rows], res.notes)


def _facts(res: RidgeCore, options: Options) -> list[tuple[Cell, Cell]]:
    converged = ("yes" if res.converged else "NO") + ", singular" * res.singular
    encoder, n_clusters = res.model.sample.encoder, res._uncertainty.n_clusters
    inputs = {"Weights": encoder.weights, "Offset": encoder.offset}
    return [
        *data_facts(res._fit.design, res.nobs, res.n_dropped, options),
        *((name, "yes" if given is True else given) for name, given in inputs.items() if given),
        ("Method", res.method.upper() if res.search else "given penalties"),
        ("Converged", converged if res.search else "no search needed"),
        ("Covariance Type", res.cov_type),
        *([("No. Clusters", count(n_clusters))] if n_clusters else []),
        ("Df Method", res._uncertainty.df_method),
        ("Effective df (edf)", fixed(res.edf, 2)),
        ("Df Residuals", fixed(res.df_resid, 2)),
        ("Residual SD (sigma)", number(math.sqrt(res.scale), options.digits)),
        (f"Log-Likelihood ({'ML' if res.method == 'ml' else 'REML'})", fixed(res.llf, 2)),
        ("AIC", fixed(res.aic, 2)),
        ("BIC", fixed(res.bic, 2)),
    ]


def _global_table(res: RidgeCore, alpha: float, names: dict[str, str], options: Options) -> Table:
    digits, (shown, note) = options.digits, options.shown_terms(res._fit.design)
    coefs, errors, dfs, ts, ps = (
        series.to_numpy()[shown]
        for series in (res.params, res.bse, res.df_params, res.tvalues, res.pvalues)
    )
    bounds = evenly(res.conf_int(alpha).to_numpy()[shown].ravel(), digits, errors.repeat(2))
    columns: list[Sequence[Cell]] = [
        [names[term] for term in res.params.index[shown]],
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
    return Table("Global coefficients", headings, list(zip(*columns, strict=True)), note=note)


def _prior_table(res: RidgeCore, names: dict[str, str], options: Options) -> Table:
    fit, digits = res._fit, options.digits
    design, means = fit.design, fit.specification.prior_mean
    blocks = [(BETA, "Global coefficients", design.exog_names)]
    for k, factor in enumerate(design.factors):
        blocks.append((k, f"Deviations by {names[factor.name]}", design.varying_names(factor)))
    values = iter(res.prior_variances.to_numpy().tolist())
    rows: list[list[Cell]] = []
    sections = {}
    for block, heading, terms in blocks:
        estimated = fit.specification.estimated_terms(block)
        entries = [(j, names[term], next(values)) for j, term in enumerate(terms)]
        if block == BETA and len(terms) > 1 and fit.priors[BETA].flat.all():
            entries = [(0, f"all {len(terms)} terms", [0.0, math.inf, res.edf_beta])]
        elif block == BETA:
            entries = [entries[j] for j in options.shown_terms(design)[0]]
        if entries:
            sections[len(rows)] = heading
        for j, name, (penalty, variance, edf) in entries:
            mean = [number(means[j] if block == BETA else 0.0, digits)] if means.any() else []
            spread = (number(value, digits) for value in (variance, math.sqrt(variance)))
            source = "estimated" if j in estimated else "given" if penalty else "flat"
            rows.append(
                ["  " + name, number(penalty, digits), *mean, *spread, fixed(edf, 2), source]
            )
    mean_heading = ["prior mean"] if means.any() else []
    headings: list[Cell] = ["", LAMBDA, *mean_heading, "prior var", "prior SD", "edf", "prior"]
    return Table("Penalties and implied prior variances", headings, rows, sections=sections)


def _correlation_table(res: RidgeCore, k: int, names: dict[str, str]) -> Table:
    """The lower triangle, over the terms that correlate with any other."""
    design = res._fit.design
    factor, covariance = design.factors[k], res._fit.priors[k].covariance()
    proper = np.isfinite(covariance.diagonal()) & (covariance.diagonal() > 0)
    kept = np.flatnonzero(proper & (np.count_nonzero(covariance[:, proper], axis=1) > 1))
    spreads = np.sqrt(covariance.diagonal()[kept])
    correlations = covariance[np.ix_(kept, kept)] / spreads / spreads[:, None]
    terms = [names[design.names[factor.columns[j]]] for j in kept]
    rows: list[list[Cell]] = [
        [terms[i], *(fixed(r, 3) if j < i else "" for j, r in enumerate(correlations[i, :-1]))]
        for i in range(1, len(terms))
    ]
    return Table(
        f"Prior correlations of deviations by {names[factor.name]}", ["", *terms[:-1]], rows
    )
