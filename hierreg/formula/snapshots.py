"""Copy the caller's variables and functions, so that later changes do not reach a model."""

from __future__ import annotations

import builtins
import copy
import datetime
import dis
import re
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sized
from decimal import Decimal
from fractions import Fraction
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from hierreg.errors import StorageError
from hierreg.formula.portable import import_path

# Anything longer is data rather than a constant, and is saved by name only.
_MAX_CONSTANT_SIZE = 100_000
_LIBRARIES = {"builtins", "math", "numpy", "pandas", "patsy", "scipy"}
_SCALARS = {
    *(type(None), bool, int, float, str, bytes, range, Decimal, Fraction),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta),
    *(pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval),
    *(dtype.type for dtype in map(np.dtype, "?bhilqBHILQefdSUmM")),
}
_DICTS = (dict, OrderedDict, Counter)
_ARRAYS = (np.ndarray, np.ma.MaskedArray, pd.Series, pd.Categorical)
# A function that uses these names or opcodes depends on, or changes, more than its variables.
_IMPURE_NAMES = re.compile(r"append|extend|eval|exec|query|globals|open|(read|load|.*from)\w*")
_IMPURE_OPCODES = {"STORE_GLOBAL", "IMPORT_NAME"}


def snapshot(value: Any) -> Any:
    """Copy plain data, or a script's function with the variables it reads; else return `value`."""
    if isinstance(value, FunctionType):
        return _copy_function(value, ()) or value
    if type(value) in (list, tuple):
        return type(value)(value if _all_scalars(value) else map(snapshot, value))
    if isinstance(value, _ARRAYS):
        return value.copy()
    copied: Any = copy.copy(value) if isinstance(value, list | set | dict) else value
    if type(value) in _DICTS and not _all_scalars(value.values()):
        for key, item in value.items():
            copied[key] = snapshot(item)
    return copied


def is_frozen(value: Any) -> bool:
    """Whether a result of `snapshot` can no longer change its behaviour in this process."""
    return (
        _is_plain(value)
        or _is_from_library(value)
        or (isinstance(value, FunctionType) and "hierreg_snapshot" in vars(value))
    )


def is_constant(value: Any) -> bool:
    """Whether a result of `snapshot` behaves the same in any process that loads the model."""
    return (is_small(value) and _is_plain(value)) or _is_from_library(value)


def is_small(value: Any) -> bool:
    """Whether a value is short enough to be saved with a model."""
    sized = isinstance(value, Sized) and not isinstance(value, type)
    size = value.size if isinstance(value, np.ndarray) else len(value) if sized else 0
    return size <= _MAX_CONSTANT_SIZE


def _all_scalars(values: Any) -> bool:
    return _SCALARS.issuperset(map(type, values))


def _is_plain(value: Any) -> bool:
    """Whether a value is made of scalars in standard containers. A subclass may do anything."""
    if type(value) in _DICTS:
        return _is_plain([*value, *value.values()])
    if type(value) in (list, tuple, set, frozenset):
        return _all_scalars(value) or all(map(_is_plain, value))
    if type(value) in _ARRAYS:
        parts = (value, value.index) if type(value) is pd.Series else (value,)
        return all(_holds_no_objects(part) or _is_plain(part.tolist()) for part in parts)
    return type(value) in _SCALARS


def _holds_no_objects(array: Any) -> bool:
    return isinstance(array.dtype, np.dtype) and not array.dtype.hasobject


def _home(value: Any) -> str | None:
    """The package that a module or function can be imported from."""
    if not (callable(value) or isinstance(value, ModuleType)):
        return None
    try:
        return import_path(value)[0].partition(".")[0]
    except StorageError:
        return None


def _is_from_library(value: Any) -> bool:
    return _home(value) in _LIBRARIES


def _copy_function(function: FunctionType, callers: tuple[FunctionType, ...]) -> Any:
    """A copy of a function with its own copies of the variables it reads, or else None.

    It is None if one of those cannot be copied, and for a function that can be imported, since that
    is saved by its name. `callers` are the functions being copied, to stop a recursion.
    """
    code = function.__code__
    if vars(function) or function in callers or _home(function) or _is_impure(code):
        return None

    def own(value: Any) -> Any:
        if is_constant(value):
            return snapshot(value)
        if isinstance(value, FunctionType) and (
            copied := _copy_function(value, (*callers, function))
        ):
            return copied
        raise ValueError

    read = {
        step.argval for step in _instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    scope = function.__globals__
    if not all(name in scope or name in vars(builtins) for name in read):
        return None
    try:
        # An empty cell raises ValueError too.
        cells = tuple(CellType(own(cell.cell_contents)) for cell in function.__closure__ or ())
        variables = {name: own(scope[name]) for name in read if name in scope}
        defaults = tuple(map(own, function.__defaults__ or ()))
        keywords = {name: own(value) for name, value in (function.__kwdefaults__ or {}).items()}
    except ValueError:
        return None
    variables |= {"__builtins__": builtins, "__name__": function.__module__}
    copied = FunctionType(code, variables, function.__name__, defaults, cells)
    copied.__kwdefaults__ = keywords
    vars(copied)["hierreg_snapshot"] = True
    return copied


def _is_impure(code: CodeType) -> bool:
    """Whether code may read or write files, globals or other state that a copy would miss."""
    return any(
        step.opname in _IMPURE_OPCODES
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        or (step.opcode in dis.hasname and _IMPURE_NAMES.fullmatch(step.argval))
        for step in _instructions(code)
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of a function, and of those that are defined in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
