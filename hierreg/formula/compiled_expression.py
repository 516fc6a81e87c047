"""The result of compiling one expression of a formula."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from hierreg.formula.transforms import StatefulTransform


@dataclass(frozen=True)
class TransformCall:
    """One call of a stateful transform.

    Attributes
    ----------
    source : str
        The call as it was typed.
    inner : range
        The positions of the transform calls that are nested in its arguments.
    data_in_options : bool
        Whether an option, such as a spline's knots, is computed from a column.
    """

    source: str
    inner: range
    data_in_options: bool


@dataclass
class CompiledExpression:
    """The code of an expression, and what its syntax shows about how it behaves.

    Attributes
    ----------
    code : code object
        Evaluated with `constants`, `columns` and `transforms` filled in under their keys.
    columns : dict
        The data columns that it reads, by the identifier that stands for each.
    names : dict
        What it takes from the caller, by the caller's name.
    constants : dict
        Every value other than a column or transform, by identifier.
    transforms : dict
        Each call of a stateful transform, by identifier, from left to right.
    transform_calls : dict of int to TransformCall
        The same calls, by their position in `transforms`.
    bare : bool
        Whether it only names a column, as ``Q("a b")`` does.
    elementwise : bool
        Whether the text alone shows that each row's result depends on that row only.
    aggregates : bool
        Whether the text alone shows that it depends on other rows, as ``x - x.mean()`` does.
    bitwise : set
        The columns that are operands of ``|`` or ``&`` outside of ``I(...)``.
    compared : list of pairs
        The (column, literal) of each test for equality, such as ``f == "a"``.
    ranked : set
        The columns that are operands of ``<``, ``>`` or ``between``.
    filled : set
        The columns whose missing values it deals with, as ``x.fillna(0)`` does.
    divides : bool
        Whether it has ``%`` or ``//``, which need every digit of a long integer.
    """

    code: CodeType = field(init=False)
    columns: dict[str, Hashable] = field(default_factory=dict)
    names: dict[str, Any] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    transforms: dict[str, StatefulTransform] = field(default_factory=dict)
    transform_calls: dict[int, TransformCall] = field(default_factory=dict)
    bare: bool = False
    elementwise: bool = True
    aggregates: bool = False
    bitwise: set[Hashable] = field(default_factory=set)
    compared: list[tuple[Hashable, Any]] = field(default_factory=list)
    ranked: set[Hashable] = field(default_factory=set)
    filled: set[Hashable] = field(default_factory=set)
    divides: bool = False
