"""Polynomials that are orthonormal over the training rows, as R's ``poly`` gives them.

They follow from the three-term recurrence ``b[k] q[k+1] = (x - a[k]) q[k] - b[k-1] q[k-1]``
(Forsythe 1957). Its coefficients are the transform's state, and all that new rows need.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import DataError, FormulaError
from hierreg.formula.limits import check_size


def poly(x: Any, degree: int = 1, *, raw: bool = False) -> Any:
    """The name that formulas call. The compiler puts the stateful transform in its place."""
    raise FormulaError("poly must be called in the formula itself, as in poly(x, 2).")


class QuadratureRule(NamedTuple):
    """(m,) nodes with (m,) weights, whose weighted moments equal those of some rows' values."""

    nodes: Floats
    weights: Floats


def memorize_poly(x: Floats, degree: int = 1, *, raw: bool = False) -> dict[str, Any]:
    """The state of ``poly(x, degree)`` on the (n,) training values."""
    check_arguments(x, degree, raw)
    return {} if raw else poly_state(QuadratureRule(x, np.ones(len(x))), degree)


def apply_poly(state: dict[str, Any], x: Floats, degree: int = 1, *, raw: bool = False) -> Floats:
    """(n, degree): the polynomials of degree 1 and up at (n,) `x`."""
    if raw:
        return np.vander(x, degree + 1, increasing=True)[:, 1:]
    a, b = state["centres"], state["norms"]
    q = np.empty((len(a) + 1, len(x)))
    q[0] = state["count"] ** -0.5
    for k in range(len(a)):
        q[k + 1] = ((x - a[k]) * q[k] - (b[k - 1] * q[k - 1] if k else 0.0)) / b[k]
    return q[1:].T


def check_arguments(x: Floats, degree: Any, raw: Any) -> None:
    """Refuse arguments of ``poly`` other than one column, a whole degree and a boolean."""
    is_degree = isinstance(degree, Integral) and int(degree) >= 1
    if x.ndim != 1 or not is_degree or not isinstance(raw, bool | np.bool_):
        raise FormulaError(
            "poly takes one column and a whole degree from 1, as in poly(x, 2) or "
            "poly(x, 2, raw=True). For two columns write poly(x, 2) * poly(z, 2)."
        )
    check_size(degree, len(x), "The polynomial", "Use a lower degree.")


def poly_state(rule: QuadratureRule, degree: int) -> dict[str, Any]:
    """The state of ``poly``: the recurrence's coefficients up to `degree`, and the row count."""
    a, b = _recurrence(rule, degree)
    if len(b) < degree:
        raise DataError(
            f"the degree must be less than the number of distinct values, which is {len(a)}."
        )
    return {"centres": a[:-1], "norms": b, "count": float(rule.weights.sum())}


def condense(rule: QuadratureRule, degree: int) -> QuadratureRule:
    """Reduce a rule to at most ``degree + 1`` nodes that give the same polynomials.

    This is Gauss quadrature by the method of Golub and Welsch (1969). It keeps the first 2 ×
    `degree` moments, so the rules of several partitions can be joined and condensed again.
    """
    a, b = _recurrence(rule, degree)
    nodes, vectors = np.linalg.eigh(np.diag(a - a[0]) + np.diag(b, -1), UPLO="L")
    return QuadratureRule(nodes + a[0], rule.weights.sum() * vectors[0] ** 2)


def _recurrence(rule: QuadratureRule, degree: int) -> tuple[Floats, Floats]:
    """(d + 1,) a and (d,) b by Lanczos's method; d is below `degree` if the values run out."""
    mean = np.average(rule.nodes, weights=rule.weights)
    x = rule.nodes - mean
    rounding = 1e-10 * np.abs(x).max() + 1e-14 * abs(mean)
    q = np.empty((min(degree + 1, len(x)), len(x)))
    q[0] = np.sqrt(rule.weights / rule.weights.sum())
    a, b = [x @ q[0] ** 2], []
    for k in range(1, len(q)):
        rest = x * q[k - 1]
        for _ in range(2):  # The second pass removes the rounding error of the first.
            rest -= (q[:k] @ rest) @ q[:k]
        if (norm := np.linalg.norm(rest)) <= rounding:
            break
        q[k] = rest / norm
        a.append(x @ q[k] ** 2)
        b.append(norm)
    return np.array(a) + mean, np.array(b)
