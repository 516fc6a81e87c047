"""Smooth functions of β, with the standard errors of their tangents (the delta method)."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.errors import OptionError, listing
from hierreg.inference.margins.combinations import Combinations
from hierreg.inference.uncertainty import Uncertainty

Function = Callable[[Floats], float]

_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}


def read_function(given: Any, names: Sequence[str]) -> Function:
    """A function of the (p,) coefficients, from text or from a function of their Series."""
    if isinstance(given, str):
        return _parse(given, names)
    if not callable(given):
        raise OptionError(
            f"Give the function as text, such as 'b / (1 - a)', or as a function of params, not "
            f"as {given!r}."
        )
    index = pd.Index(names)

    def function(beta: Floats) -> float:
        value = given(pd.Series(beta, index))
        if np.ndim(value) != 0:
            raise OptionError("The function must return one number. Give a list of functions.")
        return float(value)

    return function


def _parse(text: str, names: Sequence[str]) -> Function:
    """Read arithmetic in which a coefficient's name may be any text, such as ``I(x ** 2)``."""
    # The longest name is tried first, so that x:z is not read as x.
    order = sorted(range(len(names)), key=lambda j: -len(names[j]))
    squeezed = "".join(text.split())
    order = [j for j in order if "".join(names[j].split()) in squeezed]
    spellings = (r"\s*".join(map(re.escape, re.findall(r"\w+|\S", names[j]))) for j in order)
    pattern = "|".join(
        rf"""(Q\(['"]{each}['"]\)|`{each}`|(?<![\w.]){each}(?![\w.(]))""" for each in spellings
    )
    code = (
        re.sub(pattern, lambda m: f"_b[{order[(m.lastindex or 0) - 1]}]", text) if order else text
    )
    advice = (
        f"Write numbers, + - * / **, NumPy's functions and the coefficients {listing(names, 12)}."
    )

    def evaluate(node: ast.AST, beta: Floats) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Subscript(ast.Name("_b"), ast.Constant(int() as j)):
                return beta[j]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](evaluate(operand, beta))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](evaluate(left, beta), evaluate(right, beta))
            case ast.Call(
                ast.Name(name) | ast.Attribute(ast.Name("np" | "math"), name), inputs, []
            ):
                function = getattr(np, name, None)
                if isinstance(function, np.ufunc) and function.nin == len(inputs):
                    return function(*(evaluate(each, beta) for each in inputs))
        part = re.sub(r"_b\[(\d+)]", lambda m: names[int(m[1])], ast.unparse(node))
        raise OptionError(f"In {text!r}, {part} cannot be read. {advice}")

    try:
        tree = ast.parse(code.replace("^", "**").strip(), mode="eval").body
    except SyntaxError:
        raise OptionError(f"{text!r} cannot be read. {advice}") from None
    return lambda beta: float(evaluate(tree, beta))


def tangents(
    uncertainty: Uncertainty, functions: Sequence[Function]
) -> tuple[Combinations, list[bool]]:
    """Each function's tangent at β̂, and whether it is far from the function within its interval."""
    coefficients, covariance = uncertainty.fit.coefficients, uncertainty.covariance
    params, errors = coefficients.params, np.sqrt(covariance.diagonal())
    steps = np.maximum(1e-4 * errors, 1e-9 * np.abs(coefficients.beta))
    values, gradients = np.zeros(len(functions)), np.zeros((len(functions), len(params)))
    curved = []
    with np.errstate(all="ignore"):
        for i, (function, gradient) in enumerate(zip(functions, gradients, strict=True)):
            values[i] = function(params)
            for j in np.flatnonzero(steps > 0):
                below, above = params.copy(), params.copy()
                below[j], above[j] = params[j] - steps[j], params[j] + steps[j]
                gradient[j] = (function(above) - function(below)) / (2 * steps[j])
            if not np.isfinite([values[i], *gradient]).all():
                values[i], gradient[:] = np.nan, 0
            # Move β by two standard errors, along the tangent and along each of its coefficients.
            directions = [covariance @ gradient, *covariance[gradient != 0]]
            variances = [gradient @ directions[0], *errors[gradient != 0] ** 2]
            moves = [
                2 * d / np.sqrt(v) for d, v in zip(directions, variances, strict=True) if v > 0
            ]
            misses = [
                function(params + sign * move) - values[i] - sign * gradient @ move
                for move in moves
                for sign in (-1, 1)
            ]
            curved.append(not (np.abs(misses) <= np.sqrt(variances[0])).all())
    return Combinations(gradients, values).as_tangents(coefficients), curved
