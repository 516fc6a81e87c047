"""Transforms that learn from the training rows, such as ``center`` and ``bs``.

What a transform learns is a dict of plain values. For a spline these are the documented
arguments that make Patsy's function independent of the rows that it is given; for `center` and
`standardize` they are moments, which merge across batches of rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from inspect import signature
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import patsy

from hierreg.arrays import Floats
from hierreg.design.column import all_finite, by_row, count_rows, refuse_disguised_numbers
from hierreg.design.limits import check_size
from hierreg.errors import DataError

State = dict[str, Any]


@dataclass(frozen=True)
class Transform:
    """A pair of functions that both take the arguments written in the formula.

    `learn` returns the state, and `apply` takes it as its first argument. `n_arrays` is how many
    leading arguments hold rows (None for all), or 0 where that is unknown.
    """

    learn: Callable[..., State]
    apply: Callable[..., Any]
    n_arrays: int | None = 1

    def __call__(self, states: dict[int, State], site: int, /, *args: Any, **kwargs: Any) -> Any:
        """Transform the rows, first learning ``states[site]`` from them if it is not there."""
        if self.n_arrays == 1 and "x" in kwargs:
            args = (kwargs.pop("x"), *args)
        given = args[: self.n_arrays]
        arrays = [_floats(array) for array in given]
        usable = None
        if not all(map(all_finite, arrays)):
            # One undefined row must stay one row, not spoil what is learned for all of them.
            usable = reduce(np.logical_and, (~by_row(~np.isfinite(array)) for array in arrays))
            undefined = sum(array.reshape(len(array), -1).sum(axis=1) for array in arrays)
            if not usable.any():
                return undefined
            arrays = [array[usable] for array in arrays]
        args = (*arrays, *args[len(arrays) :])
        if site not in states:
            states[site] = self.learn(*args, **kwargs)
        result = self.apply(states[site], *args, **kwargs)
        if usable is not None:
            result, finite = np.empty((len(usable), *result.shape[1:])), result
            result.T[...] = undefined
            result[usable] = finite
        if given and isinstance(given[0], pd.Series) and result.ndim == 1:
            return pd.Series(result, index=given[0].index)
        return result


def _floats(values: Any) -> Floats:
    if getattr(getattr(values, "dtype", None), "kind", "f") in "mM":
        # NumPy would count them in the dtype's unit, which new rows need not share.
        refuse_disguised_numbers(pd.Index(values), "its argument", "")
    return np.asarray(values, dtype=np.float64)


def _moments(x: Floats, *_: Any, **__: Any) -> State:
    mean = x.mean(axis=0)
    mean = mean + (x - mean).mean(axis=0)
    return {"count": len(x), "mean": mean, "squares": np.square(x - mean).sum(axis=0)}


def _center(state: State, x: Floats) -> Any:
    return x - state["mean"]


def _standardize(
    state: State, x: Floats, center: bool = True, rescale: bool = True, ddof: int = 0
) -> Any:
    if rescale and not np.all(state["squares"] > 0):
        raise DataError("its argument is constant, and so cannot be standardised. Leave it out.")
    x = _center(state, x) if center else x
    return x / np.sqrt(state["squares"] / (state["count"] - ddof)) if rescale else x


def _memorize(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    transform = function.__patsy_stateful_transform__()
    transform.memorize_chunk(*args, **kwargs)
    transform.memorize_finish()
    return transform


def _learn_spline(function: Any, /, x: Floats, *args: Any, **kwargs: Any) -> State:
    method = signature(function.__patsy_stateful_transform__.transform)
    options = method.bind(None, x, *args, **kwargs).arguments
    check_size(options.get("df") or 0, len(x), "The spline", "Use a smaller df.")
    if function is patsy.bs:
        # Patsy takes each quantile by itself, which is quick only on sorted values.
        spline = _memorize(function, np.sort(x, axis=0), *args, **kwargs)
        ends = int(spline._degree) + 1
        state = {"degree": ends - 1, "include_intercept": bool(options.get("include_intercept"))}
    else:
        spline, ends = _memorize(function, x, *args, **kwargs), 1
        state = {"constraints": spline._constraints}
    knots = np.asarray(spline._all_knots, dtype=np.float64)
    return {**state, "knots": knots[ends:-ends], "lower_bound": knots[0], "upper_bound": knots[-1]}


def _apply_b_spline(state: State, /, x: Floats, *_: Any, **__: Any) -> Any:
    """Patsy's basis, from one pass over the rows where Patsy makes one for each column."""
    from scipy.interpolate import BSpline

    low, high, order = state["lower_bound"], state["upper_bound"], state["degree"] + 1
    x = x.reshape(len(x))
    if (outside := (x < low) | (x > high)).any():
        raise DataError(
            f"the spline is defined from {low:g} to {high:g}, which leaves out "
            f"{count_rows(outside)}. Fit with a wider lower_bound= and upper_bound=, or use "
            "cr(), which extrapolates."
        )
    if low == high:
        raise DataError("its argument is constant, and so has no spline. Leave it out.")
    if high in state["knots"]:
        # On such a knot the whole basis would be zero, and so fit the top like the bottom.
        x = np.minimum(x, np.nextafter(high, low))
    knots = np.concatenate([[low] * order, state["knots"], [high] * order])
    chosen = np.eye(len(knots) - order)[:, 0 if state["include_intercept"] else 1 :]
    return BSpline(knots, chosen, order - 1)(x)


def _apply_cubic_spline(function: Any, state: State, /, x: Floats, *_: Any, **__: Any) -> Any:
    return function(x, **state)


def _learn_tensor(*bases: Floats, **kwargs: Any) -> State:
    width = prod(basis[0].size for basis in bases)
    check_size(width, len(bases[0]), "The tensor product", "Use smaller bases.")
    return {"constraints": _memorize(patsy.te, *bases, **kwargs)._constraints}


def _apply_tensor(state: State, *bases: Floats, **_: Any) -> Any:
    return patsy.te(*bases, **state)


def _learn_custom(function: Any, /, *args: Any, **kwargs: Any) -> State:
    return dict(vars(_memorize(function, *args, **kwargs)))


def _apply_custom(function: Any, state: State, /, *args: Any, **kwargs: Any) -> Any:
    transform = function.__patsy_stateful_transform__()
    vars(transform).update(state)
    return transform.transform(*args, **kwargs)


_BUILT_IN = {
    patsy.center: Transform(_moments, _center),
    patsy.standardize: Transform(_moments, _standardize),
    patsy.te: Transform(_learn_tensor, _apply_tensor, None),
    patsy.bs: Transform(partial(_learn_spline, patsy.bs), _apply_b_spline),
    **{
        spline: Transform(partial(_learn_spline, spline), partial(_apply_cubic_spline, spline))
        for spline in (patsy.cr, patsy.cc)
    },
}


def find_transform(function: Any) -> Transform | None:
    """The transform that stands in for `function`, if that is one of Patsy's stateful kind."""
    if not hasattr(function, "__patsy_stateful_transform__"):
        return None
    custom = Transform(partial(_learn_custom, function), partial(_apply_custom, function), 0)
    return _BUILT_IN.get(function, custom)
