"""Read the arguments of `bias_variance`: where to predict, and the true parameters."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.design import Design, Factor, Rows
from hierreg.errors import DataError, OptionError, listing
from hierreg.linear.fit import Coefficients
from hierreg.linear.sample import Sample
from hierreg.results.lasso import HierarchicalLassoResults
from hierreg.results.ridge import HierarchicalRidgeResults
from hierreg.tables.records import fit_record

AnyResults = HierarchicalRidgeResults | HierarchicalLassoResults


def read_test_rows(sample: Sample, data: Any, extras: dict[str, Any]) -> Rows:
    """The rows at which to predict: `data` with its `extras`, or else the training rows."""
    if data is None:
        if given := [name for name, value in extras.items() if value is not None]:
            raise OptionError(f"{given[0]} describes the points in `data`, which is missing.")
        return sample.rows("bias_variance without data")
    test_rows = sample.encoder.encode(data, **extras)
    if not test_rows.columns.shape[1]:
        raise DataError("data has no row without a missing value.")
    if test_rows.weights is not None and (n_zero := np.count_nonzero(test_rows.weights == 0)):
        raise DataError(
            f"{n_zero:,} of the points have the weight 0, and so infinite noise. Leave them out."
        )
    for factor, codes in zip(sample.encoder.design.factors, test_rows.codes, strict=True):
        if n_new := np.count_nonzero(codes < 0):
            raise DataError(
                f"{n_new:,} of the points are in groups of {factor.name!r} that the model has not "
                "seen, and so have no true deviations. Leave them out."
            )
    return test_rows


def read_truth(results: AnyResults, truth: Any) -> tuple[Coefficients, float]:
    """The true (β, δ) and σ². They cover all the model's random effects, even those a fit drops."""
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
    """Pair each factor with its table of true deviations, which is empty if none was given."""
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
    """(len(labels), len(terms)): a DataFrame matched by its labels, or an array by position."""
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
