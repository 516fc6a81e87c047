"""Read `bounds`: the limits of each term's β, and of every group's β + δ."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Design
from hierreg.errors import PenaltyError
from hierreg.priors.forms import by_term, is_mapping


@dataclass(frozen=True)
class Bounds:
    """The limits for each of `Design.names`, infinite where there is none."""

    low: Floats
    high: Floats

    @property
    def columns(self) -> Ints:
        """The positions of the columns that have a limit."""
        return np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high))

    def by_name(self, design: Design) -> dict[str, tuple[float, float]]:
        """The limits as `fit` takes them."""
        return {design.names[j]: (float(self.low[j]), float(self.high[j])) for j in self.columns}


def read_bounds(design: Design, value: Any) -> Bounds | None:
    """Match ``{term: (low, high)}`` to the columns of a design; None if nothing is limited."""
    if not is_mapping(value):
        raise PenaltyError(
            "bounds must map terms to (low, high), with None for an open end, as in "
            f"bounds={{{design.names[-1]!r}: (None, 0)}}."
        )
    n = len(design.names)
    bounds = Bounds(np.full(n, -np.inf), np.full(n, np.inf))
    for key, positions, entry in by_term(value, "bounds", design, range(n)):
        bounds.low[list(positions)], bounds.high[list(positions)] = _read_pair(key, entry)
    return bounds if len(bounds.columns) else None


def _read_pair(key: str, entry: Any) -> tuple[float, float]:
    ends = list(entry) if isinstance(entry, list | tuple | np.ndarray) else []
    if len(ends) != 2 or not all(end is None or _is_number(end) for end in ends):
        raise PenaltyError(
            f"bounds[{key!r}] must be (low, high), each a number or None, not {entry!r}."
        )
    low = -math.inf if ends[0] is None else float(ends[0])
    high = math.inf if ends[1] is None else float(ends[1])
    if not low < high:
        raise PenaltyError(
            f"bounds[{key!r}] is {entry!r}, but low must be below high. To hold a coefficient at "
            "one value, move its term into the offset."
        )
    return low, high


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not math.isnan(value)
