"""Stateful transforms, such as ``center`` and ``bs``, which remember the training rows.

As in Patsy, a transform first memorises a state and then applies it to any rows. Here a state is a
dict of plain values, so that it can be saved. For a spline these are the documented arguments that
make Patsy's function independent of the rows that it is given. For `center` and `standardize` they
are the count, the mean and the sum of squared deviations.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from inspect import Signature, signature
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import patsy

from hierreg.arrays import Floats, Ints
from hierreg.data.columns import all_finite, by_row, count_rows
from hierreg.data.label_types import refuse_disguised_numbers
from hierreg.errors import DataError, FormulaError
from hierreg.formula.limits import check_size
from hierreg.formula.polynomials import apply_poly, memorize_poly, poly

State = dict[str, Any]
_CACHED_ROWS = 8192


@dataclass(frozen=True)
class StatefulTransform:
    """A transform as two functions, which both take the arguments written in the formula.

    `memorize` returns the state, and `apply` takes that as a further first argument. `n_arrays` is
    the number of leading arguments that have a value per row: None for all, and 0 for a user's own
    transform, where it is unknown.
    """

    memorize: Callable[..., State]
    apply: Callable[..., Any]
    n_arrays: int | None = 1

    def __call__(
        self, states: dict[int, State], position: int, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Transform the rows, first memorising ``states[position]`` from them if it is absent."""
        if self.n_arrays == 1 and "x" in kwargs:
            args = (kwargs.pop("x"), *args)
        given = args[: self.n_arrays]
        arrays = [_floats(array) for array in given]
        usable = None
        if not all(map(all_finite, arrays)):
            # Leave NaN and infinite rows out of the state, or one of them would spoil every row.
            usable = reduce(np.logical_and, (~by_row(~np.isfinite(array)) for array in arrays))
            undefined = sum(array.reshape(len(array), -1).sum(axis=1) for array in arrays)
            if not usable.any():
                return undefined
            arrays = [array[usable] for array in arrays]
        args = (*arrays, *args[len(arrays) :])
        if position not in states:
            states[position] = self.memorize(*args, **kwargs)
        result = self.apply(states[position], *args, **kwargs)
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


def _mean_and_squares(x: Floats, *_: Any, **__: Any) -> State:
    """The state of `center` and `standardize`. A second pass corrects the mean's rounding."""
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


def _patsy_transform(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Patsy's own transform object for `function`, after it has memorised the arguments."""
    transform = function.__patsy_stateful_transform__()
    transform.memorize_chunk(*args, **kwargs)
    transform.memorize_finish()
    return transform


def spline_options(function: Any, x: Floats, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The options of a call to one of Patsy's splines, by name, unless they are None."""
    arguments = _signature(function).bind(None, x, *args, **kwargs)
    arguments.apply_defaults()
    return {name: value for name, value in [*arguments.arguments.items()][2:] if value is not None}


@cache
def _signature(function: Any) -> Signature:
    return signature(function.__patsy_stateful_transform__.transform)


def _memorize_spline(function: Any, /, x: Floats, *args: Any, **kwargs: Any) -> State:
    """The state of ``bs``, ``cr`` or ``cc``: its bounds, knots and other options."""
    options = spline_options(function, x, *args, **kwargs)
    check_size(options.get("df", 0), len(x), "The spline", "Use a smaller df.")
    options = {"lower_bound": x.min(), "upper_bound": x.max()} | options
    if "df" in options and "knots" not in options:
        options["knots"] = _default_knots(function, x, options)
    _patsy_transform(function, x[:1], **options)  # Patsy refuses options that do not go together.
    state: State = {name: np.float64(options[name]) for name in ("lower_bound", "upper_bound")}
    knots = np.asarray(options["knots"], dtype=np.float64)
    if function is patsy.bs:
        degree, intercept = int(options["degree"]), bool(options["include_intercept"])
        return state | {"knots": np.sort(knots), "degree": degree, "include_intercept": intercept}
    state["knots"] = np.unique(knots)
    return state | _constraints(partial(function, x, **state), options.get("constraints"))


def _default_knots(function: Any, x: Floats, options: dict[str, Any]) -> Floats:
    """Patsy's inner knots for `df` columns: equally spaced quantiles."""
    if function is patsy.bs:
        n_knots = options["df"] - options["degree"] - bool(options["include_intercept"])
        values = np.sort(x, axis=0)
    else:
        n_constraints = len(np.atleast_2d(options.get("constraints", np.empty((0, 0)))))
        n_knots = options["df"] - 2 + n_constraints + (function is patsy.cc)
        values = np.unique(x[(options["lower_bound"] <= x) & (x <= options["upper_bound"])])
    if n_knots <= 0:
        return np.empty(0)
    if not len(values):
        raise DataError("no value lies between lower_bound and upper_bound. Widen them.")
    return np.percentile(values, np.linspace(0, 100, n_knots + 2)[1:-1], overwrite_input=True)


def _constraints(free_basis: Callable[[], Floats], constraints: Any) -> State:
    """A spline's constraints as a matrix. "center" stands for the means of its free basis."""
    if isinstance(constraints, str):
        if constraints != "center":
            raise FormulaError(f"constraints must be 'center' or a matrix, not {constraints!r}.")
        constraints = free_basis().mean(axis=0)
    return {"constraints": None if constraints is None else np.array(constraints, float, ndmin=2)}


def _apply_b_spline(state: State, /, x: Floats, *_: Any, **__: Any) -> Floats:
    """(n, df): the basis of Patsy's ``bs`` at (n,) `x`, computing only the nonzero entries.

    SciPy has B-splines too, but importing them takes more time and memory than most fits.
    """
    low, high, inner = state["lower_bound"], state["upper_bound"], state["knots"]
    x, order = x.reshape(len(x)), state["degree"] + 1
    if (outside := (x < low) | (x > high)).any():
        raise DataError(
            f"the spline is defined from {low:g} to {high:g}, which leaves out "
            f"{count_rows(outside)}. Fit with a wider lower_bound= and upper_bound=, or use "
            "cr(), which extrapolates."
        )
    if low == high:
        raise DataError("its argument is constant, and so has no spline. Leave it out.")
    knots = np.concatenate([[low] * order, inner, [high] * order])
    basis = np.zeros((len(knots) - order, len(x)))
    for start in range(0, len(x), _CACHED_ROWS):
        chunk = x[start : start + _CACHED_ROWS]
        # The upper bound belongs to the last interval that is not empty.
        first = np.count_nonzero(chunk >= inner[inner < high, None], axis=0)
        entries = first * len(x) + np.arange(start, start + len(chunk))
        for j, values in enumerate(_nonzero_b_splines(chunk, knots, first, order - 1)):
            basis[j:].ravel()[entries] = values
    return basis[0 if state["include_intercept"] else 1 :].T


def _nonzero_b_splines(x: Floats, knots: Floats, first: Ints, degree: int) -> list[Floats]:
    """The ``degree + 1`` nonzero B-splines at (n,) `x`, by the recurrence of de Boor (1972).

    (n,) `first` is each row's first nonzero B-spline. Each result has the shape (n,).
    """
    below = [x - knots[degree - j :].take(first) for j in range(degree)]
    above = [knots[degree + 1 + j :].take(first) - x for j in range(degree)]
    splines: list[Floats] = [np.ones(len(x))]
    for k in range(degree):
        # Each spline of degree k is shared between two neighbours of degree k + 1.
        lower, splines = splines, [np.zeros(len(x))]
        for j, spline in enumerate(lower):
            share = spline / (above[j] + below[k - j])
            splines[j] += above[j] * share
            splines.append(below[k - j] * share)
    return splines


def _apply_cubic_spline(function: Any, state: State, /, x: Floats, *_: Any, **__: Any) -> Any:
    return function(x, **state)


def _memorize_tensor(*bases: Floats, constraints: Any = None) -> State:
    width = prod(basis[0].size for basis in bases)
    check_size(width, len(bases[0]), "The tensor product", "Use smaller bases.")
    return _constraints(partial(patsy.te, *bases), constraints)


def _apply_tensor(state: State, *bases: Floats, **_: Any) -> Any:
    return patsy.te(*bases, **state)


def _memorize_custom(function: Any, /, *args: Any, **kwargs: Any) -> State:
    return dict(vars(_patsy_transform(function, *args, **kwargs)))


def _apply_custom(function: Any, state: State, /, *args: Any, **kwargs: Any) -> Any:
    transform = function.__patsy_stateful_transform__()
    vars(transform).update(state)
    return transform.transform(*args, **kwargs)


_BUILT_IN = {
    patsy.center: StatefulTransform(_mean_and_squares, _center),
    patsy.standardize: StatefulTransform(_mean_and_squares, _standardize),
    poly: StatefulTransform(memorize_poly, apply_poly),
    patsy.te: StatefulTransform(_memorize_tensor, _apply_tensor, None),
    patsy.bs: StatefulTransform(partial(_memorize_spline, patsy.bs), _apply_b_spline),
    **{
        spline: StatefulTransform(
            partial(_memorize_spline, spline), partial(_apply_cubic_spline, spline)
        )
        for spline in (patsy.cr, patsy.cc)
    },
}


def find_transform(function: Any) -> StatefulTransform | None:
    """Our implementation of `function`, or None if that is not a stateful transform."""
    if function is not poly and not hasattr(function, "__patsy_stateful_transform__"):
        return None
    custom = StatefulTransform(
        partial(_memorize_custom, function), partial(_apply_custom, function), 0
    )
    return _BUILT_IN.get(function, custom)
