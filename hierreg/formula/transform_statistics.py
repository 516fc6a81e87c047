"""Sufficient statistics of stateful transforms, for rows that come in partitions.

Each partition gives its own statistics. Merged, they give the state that the transform would have
memorised from all the rows at once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import patsy

from hierreg.arrays import Floats
from hierreg.data.frames import RowView
from hierreg.errors import FormulaError
from hierreg.formula.expression import Expression
from hierreg.formula.factor_evaluation import first_run
from hierreg.formula.polynomials import QuadratureRule, check_arguments, condense, poly, poly_state
from hierreg.formula.transforms import State, StatefulTransform, find_transform, spline_options

_BOUNDS = ("lower_bound", "upper_bound")


@dataclass(frozen=True)
class TransformStatistics:
    """What one pass over some rows contributes to a transform's state.

    This base class serves a transform whose options already fix its whole state.
    """

    state: State

    def merge(self, other: Self) -> Self:
        """The statistics of the rows of both."""
        return self

    def finish(self) -> tuple[State, bool]:
        """The state, and whether it is complete. If it is not, a further pass starts from it."""
        return self.state, True


class _MeanAndSquares(TransformStatistics):
    """For `center` and `standardize`; merged as by Chan, Golub and LeVeque (1979)."""

    def merge(self, other: Self) -> Self:
        a, b = self.state, other.state
        count, step = a["count"] + b["count"], b["mean"] - a["mean"]
        share = b["count"] / count
        squares = a["squares"] + b["squares"] + step**2 * a["count"] * share
        merged = {"count": count, "mean": a["mean"] + step * share, "squares": squares}
        return replace(self, state=merged)


@dataclass(frozen=True)
class _SplineRange(TransformStatistics):
    """For a spline with given inner knots: its options, with the range of x as the bounds."""

    spline: str

    def merge(self, other: Self) -> Self:
        low = min(self.state["lower_bound"], other.state["lower_bound"])
        high = max(self.state["upper_bound"], other.state["upper_bound"])
        return replace(self, state=self.state | {"lower_bound": low, "upper_bound": high})

    def finish(self) -> tuple[State, bool]:
        bounds = {name: self.state[name] for name in _BOUNDS}
        if _is_centred(self.state):
            return bounds, False
        return _memorize(self.spline, np.array([*bounds.values()], dtype=float), **self.state), True


@dataclass(frozen=True)
class _Centring(TransformStatistics):
    """For ``constraints="center"``: the column means of a spline basis over `count` rows."""

    count: int

    def merge(self, other: Self) -> Self:
        means, counts = (
            [each.state["constraints"] for each in (self, other)],
            [self.count, other.count],
        )
        state = self.state | {"constraints": np.average(means, 0, counts)}
        return replace(self, state=state, count=sum(counts))


@dataclass(frozen=True)
class _Polynomial(TransformStatistics):
    """For `poly`: a Gauss quadrature rule with the same moments as the rows."""

    rule: QuadratureRule
    degree: int

    def merge(self, other: Self) -> Self:
        joined = QuadratureRule(*map(np.concatenate, zip(self.rule, other.rule, strict=True)))
        return replace(self, rule=condense(joined, self.degree))

    def finish(self) -> tuple[State, bool]:
        return poly_state(self.rule, self.degree), True


def collect_statistics(
    expression: Expression, position: int, so_far: State, view: RowView
) -> TransformStatistics | None:
    """The statistics of some rows for the transform call at `position` in an expression.

    The transforms nested in its arguments must already have their states. `so_far` is the
    incomplete state from earlier passes. The result is None if the transform needs rows and none is
    usable.
    """
    call = expression.compiled.transform_calls[position]
    inner = {i - position: expression.states[i] for i in call.inner}
    alone = replace(expression, source=call.source, states=inner)
    key, transform = next(iter(alone.compiled.transforms.items()))
    alone = alone if view.size else for_no_rows(alone)
    # Run the call alone, with a transform that only records the statistics of its arguments.
    found: list[TransformStatistics | None] = [None]

    def record(*args: Any, **kwargs: Any) -> State:
        found.append(_COLLECTORS[transform](so_far, *args, **kwargs))
        return {}

    alone.compiled.transforms[key] = replace(transform, memorize=record, apply=_unchanged)
    first_run(alone, view, False)
    return found[-1]


def for_no_rows(expression: Expression) -> Expression:
    """A copy of an expression whose transforms accept zero rows, which Patsy's do not."""
    copy = replace(expression)
    transforms = {} if copy.source is None else copy.compiled.transforms
    for key, transform in transforms.items():
        transforms[key] = replace(transform, apply=partial(_apply_to_no_rows, transform))
    return copy


def _apply_to_no_rows(
    transform: StatefulTransform, state: State, /, *args: Any, **kwargs: Any
) -> Any:
    arrays = args[: transform.n_arrays]
    row = [np.full((1, *array.shape[1:]), state.get("lower_bound", 0.0)) for array in arrays]
    return transform.apply(state, *row, *args[len(row) :], **kwargs)[:0]


def require_mergeable(expression: Expression) -> None:
    """Refuse transforms whose states cannot be computed one partition at a time."""
    compiled = expression.compiled
    for position, transform in enumerate(compiled.transforms.values()):
        call = compiled.transform_calls[position]
        if transform not in _COLLECTORS:
            raise FormulaError(
                f"{call.source} cannot be learned one partition at a time. Compute it as a column "
                "first, or write it as a plain function with its parameters given."
            )
        if call.data_in_options:
            raise FormulaError(
                f"{call.source} computes an option from the data, which would differ between "
                "partitions. Compute it beforehand and pass the numbers, as in "
                "knots=list(data['x'].quantile([0.25, 0.5, 0.75]).compute())."
            )


def _unchanged(state: State, x: Floats, /, *_: Any, **__: Any) -> Floats:
    return x


def _memorize(name: str, /, *args: Any, **kwargs: Any) -> State:
    """The state that Patsy's transform of this name memorises from some arguments."""
    # The statistics refer to a transform by name, because Patsy's functions cannot be pickled.
    transform = find_transform(getattr(patsy, name))
    assert transform is not None
    return transform.memorize(*args, **kwargs)


def _is_centred(options: dict[str, Any]) -> bool:
    return isinstance(options.get("constraints"), str)


def _mean_and_squares(
    so_far: State, x: Floats, /, *_: Any, **__: Any
) -> TransformStatistics | None:
    return _MeanAndSquares(_memorize("center", x)) if len(x) else None


def _spline(
    spline: str, so_far: State, x: Floats, /, *args: Any, **kwargs: Any
) -> TransformStatistics | None:
    """A spline's statistics. The first pass finds its bounds, and a second any centring."""
    options = spline_options(getattr(patsy, spline), x, *args, **kwargs) | so_far
    if "knots" not in options:
        unbounded = {name: value for name, value in options.items() if name not in _BOUNDS}
        if n_knots := len(_memorize(spline, np.linspace(0, 1), **unbounded)["knots"]):
            raise FormulaError(
                "the knots would be quantiles, which cannot be found exactly one partition at a "
                f"time. Pass {n_knots} inner knots as knots=[...] in place of df=; "
                "data['x'].quantile([...]).compute() gives approximate ones."
            )
    bounded = all(name in options for name in _BOUNDS)
    if bounded and not _is_centred(options):
        return _SplineRange(options, spline)
    if not len(x):
        return None
    if bounded:
        return _Centring(_memorize(spline, x, **options), len(x))
    return _SplineRange({"lower_bound": x.min(), "upper_bound": x.max()} | options, spline)


def _tensor(so_far: State, /, *bases: Floats, **options: Any) -> TransformStatistics | None:
    if not _is_centred(options):
        return TransformStatistics({"constraints": options.get("constraints")})
    return _Centring(_memorize("te", *bases, **options), len(bases[0])) if len(bases[0]) else None


def _poly(
    so_far: State, x: Floats, /, degree: int = 1, *, raw: bool = False
) -> TransformStatistics | None:
    check_arguments(x, degree, raw)
    if raw:
        return TransformStatistics({})
    if not len(x):
        return None
    return _Polynomial({}, condense(QuadratureRule(x, np.ones(len(x))), degree), degree)


_COLLECTORS: dict[StatefulTransform | None, Callable[..., TransformStatistics | None]] = {
    find_transform(patsy.center): _mean_and_squares,
    find_transform(patsy.standardize): _mean_and_squares,
    find_transform(patsy.te): _tensor,
    find_transform(poly): _poly,
    **{find_transform(getattr(patsy, s)): partial(_spline, s) for s in ("bs", "cr", "cc")},
}
