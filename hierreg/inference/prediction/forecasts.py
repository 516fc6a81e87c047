"""Read new rows for prediction, and turn those of a panel into forecasts.

With a lagged response, the error of one period's forecast passes on to the next. To first order,
each forecast's error is then a weighted sum of one-step errors, whose weights are the impulse
responses. That is exact for the noise if the lags enter linearly, and it is the delta method for
the coefficients. With correlated noise, a forecast leans on the residuals; see `carried_noise`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.data.frames import InputFrame
from hierreg.errors import OptionError
from hierreg.formula.encoder import Encoder
from hierreg.inference.prediction.combinations import linear_predictor, predictions, row_deviations
from hierreg.inference.prediction.forecast_rows import ForecastRows, new_group_columns
from hierreg.inference.prediction.row_variances import noise_variance
from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Coefficients, Fit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from hierreg.formula.lagged_response import Recursion


def read_new_rows(
    encoder: Encoder,
    coefficients: Coefficients,
    uncertainty: Uncertainty | None,
    data: Any,
    *,
    errors: bool = True,
    kept: Collection[int] | None = None,
    **options: Any,
) -> tuple[Rows, Sequence[Ints]]:
    """Encode rows that are to be predicted; `options` are those of `Encoder.encode`.

    `uncertainty` is None for a lasso. Without `errors` the rows serve for predictions alone. Groups
    of factors that are not `kept` count as new. Also returns each factor's codes, in which new
    groups are told apart if `kept` is given.
    """
    recursion, is_anonymous = None, False
    is_correlated = encoder.noise != "independent"
    if encoder.lags:
        data, recursion = _fill_lags(encoder, coefficients, data, kept, options)
    if is_correlated:
        options["weighted"] = True
        if encoder.arrays is None and options.get("panel") is None:
            data = data if isinstance(data, InputFrame) else InputFrame(data)
            options["panel"], is_anonymous = _panel_at_hand(encoder, data)
    numbered = kept is not None or recursion is not None
    rows = encoder.encode(data, number_new=numbered, timed=recursion is not None, **options)
    groups, factors = rows.codes, encoder.design.factors
    if numbered:
        sizes = [len(f.labels) * (kept is None or k in kept) for k, f in enumerate(factors)]
        codes = (np.where(each < size, each, -1) for each, size in zip(groups, sizes, strict=True))
        rows = replace(rows, codes=tuple(codes))
    if uncertainty is None or rows.panel is None:
        return rows, groups
    if is_correlated:
        used = kept if kept is not None else options.get("factors", range(len(factors)))
        left_out = set(range(len(factors))) - set(used)
        # A residual is the unit's own, like its deviations, and is left out with them.
        is_own = not options.get("population") and left_out <= set(uncertainty.observed.cutting)
        if is_anonymous or not is_own:
            assert encoder.panel is not None
            units = np.arange(len(rows.panel.units)) if is_anonymous else rows.panel.units
            rows = replace(rows, panel=replace(rows.panel, units=units + len(encoder.panel.units)))
        return _with_residuals(uncertainty, rows, groups), groups
    if errors and recursion is not None and (impulses := _impulses(recursion, rows)) is not None:
        rows = _with_impulses(uncertainty.fit, rows, _with_unread(encoder, rows, groups), impulses)
    return rows, groups


def _panel_at_hand(encoder: Encoder, table: InputFrame) -> tuple[Any, bool]:
    """The rows' units and times, if they have times; and whether the units are only stand-ins."""
    assert encoder.panel is not None
    unit, time = encoder.panel.unit, encoder.panel.time
    if time is None or time not in table:
        return None, False
    if unit is not None and unit in table:
        return (unit, time), False
    return (encoder.panel.units[np.zeros(table.size, np.intp)], time), True


def _with_residuals(uncertainty: Uncertainty, rows: Rows, groups: Sequence[Ints]) -> ForecastRows:
    """The forecasts that lean on the residuals of their units' observed rows."""
    from scipy import sparse

    fit, observed, new = uncertainty.fit, uncertainty.observed, rows.panel
    coefficients, noise = fit.coefficients, fit.noise
    assert noise is not None and new is not None
    regression, left = observed.regression(noise, new)
    sds = np.sqrt(np.broadcast_to(noise_variance(fit, rows), len(left)))
    gain, identity = regression.copy(), sparse.eye_array(len(left), format="csr")
    ratios = sds.repeat(np.diff(gain.indptr)) / observed.sds[gain.indices]
    # A row whose variance is not known is taken to be as noisy as the observed ones.
    is_known = rows.weights is not None or not uncertainty.estimator.sample.encoder.weights
    gain.data *= np.where(np.isfinite(ratios) & is_known, ratios, 1)

    def draw_noise(generator: np.random.Generator, size: int) -> Floats:
        own, past = observed.draw(noise, new, generator, size)
        return np.asarray(sds[:, None] * (own - regression @ past))

    return ForecastRows(
        **_fields_with(rows, rows.columns - (gain @ observed.rows.columns.T).T),
        mean=linear_predictor(coefficients, rows) + gain @ observed.residuals,
        deviations=row_deviations(coefficients, rows)
        - gain @ row_deviations(coefficients, observed.rows),
        new_groups=tuple(new_group_columns(fit.design, rows, *each) for each in enumerate(groups)),
        noise_variance=sds**2 * left,
        absorbed_parts=((identity, rows.absorbed), (-gain, observed.rows.absorbed)),
        draw_noise=draw_noise,
    )


def _fill_lags(
    encoder: Encoder,
    coefficients: Coefficients,
    data: Any,
    kept: Collection[int] | None,
    options: dict[str, Any],
) -> tuple[InputFrame, Recursion | None]:
    """The rows' frame, with the lags of the response added if it has any that are to be found."""
    from hierreg.formula.lagged_response import Recursion, ResponseLevel

    table = InputFrame(data)
    needed = encoder.lags_to_predict(table, [])
    predicted = {name for each in encoder.predictors for name in each.columns}
    if not any(lag.name in predicted for lag in ResponseLevel.of(encoder).lags_of_it(needed)):
        return table, None
    chosen = {"offset": options.get("offset"), "factors": options.get("factors", kept)}
    chosen["population"] = options.get("population", False)
    predict = _refuse_family if encoder.design.family else partial(predictions, coefficients)
    return table, Recursion(encoder, table, predict, chosen, options.get("panel"))


def _refuse_family(rows: Rows) -> NoReturn:
    raise OptionError(
        "With a family, forecasts reach only as far as the lagged responses are known. Predict "
        "one period at a time."
    )


def _impulses(recursion: Recursion, rows: Rows) -> csr_array | None:
    """(n, n): the effect of each row's one-step error on every row; None if it is the identity."""
    from scipy import sparse

    if not (found := list(recursion.derivatives())):
        return None
    later, earlier, of_prediction, of_level = map(np.concatenate, zip(*found, strict=True))
    shape = (len(rows.index),) * 2
    effects, passed_on = (
        sparse.csr_array((values, (later, earlier)), shape) for values in (of_prediction, of_level)
    )
    # The inverse of I - N is (I + N)(I + N²)(I + N⁴)..., which ends as N only looks back in time.
    while passed_on.nnz:
        effects, passed_on = effects + effects @ passed_on, passed_on @ passed_on
    effects += sparse.eye_array(shape[0], format="csr")
    return effects if rows.used is None else effects[rows.used][:, rows.used]


def _with_unread(encoder: Encoder, rows: Rows, groups: Sequence[Ints]) -> list[Ints]:
    """`groups`, where a factor whose labels were not read goes by the unit, or by the time."""
    assert encoder.panel is not None and rows.panel is not None
    periods = rows.panel.periods - rows.panel.periods.min(initial=0)
    return [
        np.where(codes >= 0, codes, periods if f.name == encoder.panel.time else rows.panel.units)
        for f, codes in zip(encoder.design.factors, groups, strict=True)
    ]


def _with_impulses(
    fit: Fit, rows: Rows, groups: Sequence[Ints], impulses: csr_array
) -> ForecastRows:
    """The forecasts whose errors are the (n, n) `impulses` times the rows' one-step errors."""
    n = impulses.shape[0]
    variances = np.broadcast_to(noise_variance(fit, rows), n)

    def draw_noise(generator: np.random.Generator, size: int) -> Floats:
        noise = np.sqrt(variances)[:, None] * generator.standard_normal((n, size))
        return np.asarray(impulses @ noise)

    return ForecastRows(
        **_fields_with(rows, np.ascontiguousarray((impulses @ rows.columns.T).T)),
        mean=predictions(fit.coefficients, rows),
        deviations=impulses @ row_deviations(fit.coefficients, rows),
        new_groups=tuple(
            impulses @ new_group_columns(fit.design, rows, k, each) for k, each in enumerate(groups)
        ),
        noise_variance=impulses.power(2) @ variances,
        absorbed_parts=((impulses, rows.absorbed),),
        draw_noise=draw_noise,
    )


def _fields_with(rows: Rows, columns: Floats) -> dict[str, Any]:
    """The fields of some rows, with other `columns`."""
    return {field.name: getattr(rows, field.name) for field in fields(rows)} | {"columns": columns}
