"""The way from the linear predictor to the response's own scale: a link, or a transform."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.formula.response_transform import ResponseTransform

_Elementwise = Callable[[Floats], Floats]


@dataclass(frozen=True)
class InverseLink:
    """A monotone function of the linear predictor, in which results are reported.

    Attributes
    ----------
    name : str
        What the results then are, such as "probability".
    value, slope : callable
        The function and its derivative, elementwise.
    of_differences : InverseLink or None
        What a difference of linear predictors stands for, such as a ratio; None if nothing.
    """

    name: str
    value: _Elementwise
    slope: _Elementwise
    of_differences: InverseLink | None = None

    def curvature(self, linear: Floats) -> Floats:
        """The second derivative, by a central difference."""
        return (self.slope(linear + 1e-5) - self.slope(linear - 1e-5)) / 2e-5


def ratios(name: str, rate: float = 1.0) -> InverseLink:
    """Differences of logs as ratios; `rate` times such a log is the natural one."""
    return InverseLink(name, lambda d: np.exp(rate * d), lambda d: rate * np.exp(rate * d))


def undoing(transform: ResponseTransform) -> InverseLink:
    """The inverse of the formula's log or root of the response. It gives medians."""
    per_unit = 1 / transform.slope / transform.inner_slope

    def slope(linear: Floats) -> Floats:
        core = transform.to_core(linear)
        if transform.power == 0:
            return per_unit * np.exp(core)
        return np.asarray(per_unit / transform.power * np.abs(core) ** (1 / transform.power - 1))

    is_log = transform.power == 0 and transform.inner_shift == 0
    of_differences = ratios("ratio", 1 / transform.slope) if is_log else None
    return InverseLink("median", transform.inverse, slope, of_differences)
