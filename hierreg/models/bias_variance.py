"""Split the expected squared error of predictions into bias², variance and noise."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.design import Design, Factor, Rows
from hierreg.errors import DataError, OptionError, listing
from hierreg.inference.diagnostics.bias_variance import (
    RunningMoments,
    as_rows,
    prediction_errors,
    sampling_variance,
    with_response,
)
from hierreg.inference.prediction.combinations import linear_predictor, predictions
from hierreg.inference.resampling.replicates import check_count, generator_for
from hierreg.l1.fit import LassoProblem, specify_lasso, warn_unless_converged
from hierreg.l1.path import LassoPath
from hierreg.l1.system import LassoSolution
from hierreg.linear.fit import Coefficients
from hierreg.linear.path_grid import default_lambdas, read_lambdas, read_over
from hierreg.linear.sample import Sample, cells_only
from hierreg.models.ridge import HierarchicalRidge
from hierreg.optimize.parameters import BETA
from hierreg.pls.reduction import Reduced
from hierreg.results.base import by_input_row, by_used_row
from hierreg.results.lasso import HierarchicalLassoResults
from hierreg.results.ridge import HierarchicalRidgeResults
from hierreg.tables.records import fit_record

AnyResults = HierarchicalRidgeResults | HierarchicalLassoResults


def bias_variance(
    results: AnyResults,
    data: Any = None,
    *,
    truth: AnyResults | Mapping[str, Any] | None = None,
    over: str | None = None,
    lambdas: Any = None,
    n_simulations: int = 200,
    seed: int = 0,
    groups: Any = None,
    exog_group: Any = None,
    weights: Any = None,
    offset: Any = None,
) -> pd.DataFrame:
    """Split the expected squared error of predicting a new response at some points.

    The expectation is over new noise in the training responses, with the predictors, the groups
    and the penalties held as they are in `results`. It is exact for ridge and simulated for lasso.

    Parameters
    ----------
    results : HierarchicalRidgeResults or HierarchicalLassoResults
        Its model and penalties are the estimator.
    data : DataFrame or array_like, optional
        The points, in groups that the model knows. By default the training rows.
    truth : results or mapping, optional
        A fit, by default `results` itself, or ``{"params": β, "deltas": δ, "scale": σ²}``. β is a
        mapping by column or an array. δ is a table like `results.deltas`, or a mapping from
        factors to such tables. Columns, groups and factors that are left out are zero.
    over : {"lambda_beta", "lambda_delta"}, optional
        Replace this penalty by each of `lambdas` in turn.
    lambdas : array_like, optional
        By default the range of the model's `path`.
    n_simulations, seed : int
        For a lasso, how many responses to draw. Every λ gets the same ones.
    groups, exog_group, offset : optional
        As in `predict`.
    weights : str or array_like, optional
        The points' precision weights: their noise is σ²/weights. By default the model's column of
        weights if `data` has it, or else 1.

    Returns
    -------
    pandas.DataFrame
        The columns `bias2`, `variance`, `noise` and their sum `error`. There is a row per point,
        or with `over` a row per λ that holds the means over the points.
    """
    if not isinstance(results, AnyResults):
        raise OptionError(f"results must be what `fit` returns, not {type(results).__name__}.")
    sample = results.model.sample
    if over is not None:
        over = read_over(sample.encoder.design, over)
    elif lambdas is not None:
        raise OptionError("Say which penalty takes the `lambdas`, as in over='lambda_delta'.")
    values = None if lambdas is None else read_lambdas(lambdas)
    extras = {"groups": groups, "exog_group": exog_group, "weights": weights, "offset": offset}
    points = _read_points(sample, data, extras)
    if n_lost := np.isnan(predictions(fit_record(results).coefficients, points)).sum():
        raise DataError(
            f"The fit cannot estimate {n_lost:,} of the points, as in an empty cell. Drop them."
        )
    study = _Study(results, *_read_truth(results, results if truth is None else truth), points)
    if isinstance(results, HierarchicalRidgeResults):
        values, parts = study.exact(over, values)
    else:
        size = check_count(n_simulations, "n_simulations", 2)
        values, parts = study.simulate(over, values, size, seed)

    noise = study.scale / (np.ones(1) if points.weights is None else points.weights)
    if over is None:
        label = by_used_row if data is None else by_input_row
        columns = [label(part, points) for part in np.broadcast_arrays(*parts[0], noise)]
        table = pd.concat(columns, axis=1, keys=["bias2", "variance", "noise"])
    else:
        means = [[bias2.mean(), variance.mean(), noise.mean()] for bias2, variance in parts]
        table = pd.DataFrame(means, pd.Index(values, name=over), ["bias2", "variance", "noise"])
    return table.assign(error=table.to_numpy().sum(axis=1))


class _Study:
    """An estimator, a truth and some points. Each method returns the λs and (bias², variance)s."""

    def __init__(
        self, results: AnyResults, truth: Coefficients, scale: float, points: Rows
    ) -> None:
        self.truth, self.scale, self.points = truth, scale, points
        self.encoder, self.reduced = results.model.sample.encoder, results.model.sample.reduced
        self.training = as_rows(self.reduced)
        self.signal = linear_predictor(truth, self.training)
        flat = np.flatnonzero(fit_record(results).priors[BETA].flat_share)
        self.options: dict[str, Any] = results.penalties
        self.options["penalize_intercept"] = truth.design.intercept not in flat

    def exact(
        self, over: str | None, lambdas: Floats | None
    ) -> tuple[Floats | None, list[tuple[Floats, Floats]]]:
        """A ridge fit is linear in the response, so its mean is the fit to the signal alone."""
        design = self.encoder.design
        # Every fit must keep the truth's varying columns.
        factors = tuple(replace(factor, implicit=False) for factor in design.factors)
        encoder = replace(self.encoder, design=replace(design, factors=factors))
        sample = cells_only(encoder, with_response(self.reduced, self.signal))
        model, changes, parts = HierarchicalRidge._from_sample(sample), [dict[str, Any]()], []
        if over is not None:
            if lambdas is None:
                intercept = self.options["penalize_intercept"]
                lambdas = default_lambdas(self.truth.design, self.reduced, over, intercept)
            changes = [{over: value} for value in lambdas.tolist()]
        for change in changes:
            uncertainty = fit_record(model.fit(**self.options | change)).uncertainty
            assert uncertainty is not None
            fit = uncertainty.fit
            errors = fit.coefficients.coefs - self.truth.coefs
            bias2 = np.square(prediction_errors(self.truth, errors, self.points))
            variance = self.scale * sampling_variance(fit, self.training, self.points)
            parts.append((bias2.mean(), variance.mean()) if over else (bias2, variance))
        return lambdas, parts

    def simulate(
        self, over: str | None, lambdas: Floats | None, size: int, seed: int
    ) -> tuple[Floats | None, list[tuple[Floats, Floats]]]:
        """Refit the lasso to `size` draws of the response."""
        design, sparse, path = self.truth.design, self.options["sparse"], None
        change: dict[str, Any] = {over: "auto"} if over else {}
        specification = specify_lasso(design, **self.options | change)
        if over is not None:
            path = LassoPath(design, self.reduced, specification, sparse, over)
            lambdas = path.default_lambdas() if lambdas is None else lambdas

        def solutions(reduced: Reduced) -> Iterator[tuple[int, LassoSolution]]:
            if path is None or lambdas is None:
                problem = LassoProblem(design, reduced, specification, sparse)
                yield 0, problem.solve(specification.given)
            else:
                yield from ((j, found) for j, _, found, _ in path.solutions(reduced, lambdas))

        n_values, generator = 1 if lambdas is None else len(lambdas), generator_for(seed)
        moments = [
            RunningMoments(self.truth, self.points, over is not None) for _ in range(n_values)
        ]
        converged = True
        for _ in range(size):
            response = generator.normal(self.signal, np.sqrt(self.scale))
            for j, solution in solutions(with_response(self.reduced, response)):
                moments[j].add(solution.coefs)
                converged &= solution.optimum.converged
        warn_unless_converged(converged)
        return lambdas, [part.split() for part in moments]


def _read_points(sample: Sample, data: Any, extras: dict[str, Any]) -> Rows:
    if data is None:
        if given := [name for name, value in extras.items() if value is not None]:
            raise OptionError(f"{given[0]} describes the points in `data`, which is missing.")
        return sample.rows("bias_variance without data")
    points = sample.encoder.encode(data, **extras)
    if not points.columns.shape[1]:
        raise DataError("data has no row without a missing value.")
    if points.weights is not None and (n_zero := np.count_nonzero(points.weights == 0)):
        raise DataError(
            f"{n_zero:,} of the points have the weight 0, and so infinite noise. Leave them out."
        )
    for factor, codes in zip(sample.encoder.design.factors, points.codes, strict=True):
        if n_new := np.count_nonzero(codes < 0):
            raise DataError(
                f"{n_new:,} of the points are in groups of {factor.name!r} that the model has not "
                "seen, and so have no true deviations. Leave them out."
            )
    return points


def _read_truth(results: AnyResults, truth: Any) -> tuple[Coefficients, float]:
    """The true (β, δ), in the columns that the model has before a fit drops any, and σ²."""
    design = results.model.sample.encoder.design
    if isinstance(truth, AnyResults):
        if np.isnan(truth.scale):
            raise OptionError(
                "The fit leaves no degree of freedom to estimate σ² from, so it cannot be the "
                "truth. State one, as in truth={'params': ..., 'deltas': ..., 'scale': ...}."
            )
        deltas = {name: factor.deltas for name, factor in truth.factors.items()}
        truth = {"params": truth.params.fillna(0), "deltas": deltas, "scale": truth.scale}
    if not isinstance(truth, Mapping) or set(truth) - {"deltas"} != {"params", "scale"}:
        raise OptionError(
            "truth must be a fit, or a dict with 'params' (β), 'scale' (σ²) and perhaps 'deltas'."
        )
    scale = truth["scale"]
    if not isinstance(scale, numbers.Real) or not 0 <= float(scale) < np.inf:
        raise OptionError(f"The truth's scale σ² must be zero or positive, not {scale!r}.")
    params = truth["params"]
    params = pd.DataFrame([dict(params)]) if isinstance(params, Mapping | pd.Series) else [params]
    parts = [_read_table(params, pd.RangeIndex(1), design.exog_names, "params").ravel()]
    for factor, table in _deltas_by_factor(design, truth.get("deltas", {})):
        terms, label = design.varying_names(factor), f"deltas for {factor.name!r}"
        parts.append(_read_table(table, factor.labels, terms, label).T.ravel())
    return replace(
        fit_record(results).coefficients, design=design, coefs=np.concatenate(parts)
    ), float(scale)


def _deltas_by_factor(design: Design, deltas: Any) -> list[tuple[Factor, Any]]:
    names = [factor.name for factor in design.factors]
    if not isinstance(deltas, Mapping) and len(names) == 1:
        deltas = {names[0]: deltas}
    if not isinstance(deltas, Mapping) or set(deltas) - set(names):
        raise OptionError(
            "The truth's deltas must map factors to tables of groups × terms. The model's factors "
            f"are {listing(names) or 'none'}."
        )
    return [(factor, deltas.get(factor.name, pd.DataFrame())) for factor in design.factors]


def _read_table(table: Any, labels: pd.Index, terms: list[str], name: str) -> Floats:
    """(labels, terms): a DataFrame by its labels, or else an array by position."""
    if isinstance(table, pd.DataFrame):
        for axis, known in ((table.columns, pd.Index(terms)), (table.index, labels)):
            axis, known = axis.to_flat_index(), known.to_flat_index()
            if len(unknown := axis[~axis.isin(known) | axis.duplicated()]):
                raise OptionError(
                    f"The truth's {name} have {listing(unknown.tolist())}, which are repeated or "
                    f"not among the model's {listing(known.tolist())}."
                )
        table = table.set_axis(table.index.to_flat_index())
        table = table.reindex(index=labels.to_flat_index(), columns=terms, fill_value=0)
    try:
        values = np.array(table, dtype=float)
    except (TypeError, ValueError) as error:
        raise OptionError(f"The truth's {name} are not numbers: {error}") from error
    if values.shape != (len(labels), len(terms)) or not np.isfinite(values).all():
        each = f" in each of the {len(labels):,} groups" * (name != "params")
        raise OptionError(f"The truth's {name} need a finite number for {listing(terms)}{each}.")
    return values
