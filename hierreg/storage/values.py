"""Write labels and the caller's values as JSON values and plain arrays, and read them back.

None, booleans, integers, finite floats, strings, lists and arrays stand for themselves. Anything
else is a dict of a ``"type"`` and a ``"value"``. Stored fits rely on these tags for ever.
"""

from __future__ import annotations

import datetime
import math
from collections import Counter, OrderedDict, namedtuple
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from hierreg.data.columns import plain_index
from hierreg.formula.portable import import_from, import_path


@dataclass(frozen=True)
class Unpickled:
    """A value from an old pickle, which needs no description: it unpacks as itself."""

    value: Any


def pack(value: Any) -> Any:
    """Describe `value`, or raise `StorageError`."""
    # Tested first for speed: there can be a great many labels, and most are of these types.
    if type(value) in (str, int):
        return value
    if isinstance(value, Enum):
        return _tag("enum", [pack(type(value)), value.name])
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _tag("numpy scalar", np.array([value]))
    if isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return _tag("float", repr(value))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is list:
        return [pack(item) for item in value]
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return np.array(value)
    if isinstance(value, pd.Index):
        return _pack_index(value)
    if _is_named_tuple(value):
        return _tag("named tuple", pack([list(value._fields), list(value)]))
    for tag, (cls, write, _) in _TYPES.items():
        # A container of a subclass would come back without its own behaviour.
        if type(value) is cls or (isinstance(value, cls) and not isinstance(value, Collection)):
            return _tag(tag, pack(write(value)))
    return _tag("import", import_path(value))


def unpack(packed: Any) -> Any:
    """The value that `pack` described."""
    if isinstance(packed, Unpickled):
        return packed.value
    if isinstance(packed, list):
        return [unpack(item) for item in packed]
    if not isinstance(packed, dict):
        return packed
    tag = packed["type"]
    return (_TYPES[tag][2] if tag in _TYPES else _READERS[tag])(unpack(packed["value"]))


def _tag(tag: str, value: Any) -> dict[str, Any]:
    return {"type": tag, "value": value}


def _is_named_tuple(value: Any) -> bool:
    """Whether `value` is a named tuple with no methods or properties of its own."""
    if type(value).__bases__ != (tuple,) or not hasattr(value, "_fields"):
        return False
    return all(name.startswith("_") or name in value._fields for name in vars(type(value)))


def _named_tuple(fields: list[str], items: list[Any]) -> Any:
    return namedtuple("Stored", fields, rename=True)(*items)


def _pack_index(index: pd.Index) -> dict[str, Any]:
    parts: list[Any]
    if isinstance(index, pd.MultiIndex):
        tag, parts = "multi-index", [list(index.levels), list(index.codes)]
    elif isinstance(index, pd.IntervalIndex):
        tag, parts = "interval index", [index.left, index.right, index.closed]
    elif isinstance(index, pd.PeriodIndex):
        tag, parts = "period index", [index.asi8, _modern_frequency(index.freqstr)]
    elif getattr(index, "tz", None) is not None:
        tag, parts = "zoned index", [index.tz_convert(None).to_numpy(), _zone(index.tz)]
    else:
        plain = isinstance(index.dtype, np.dtype) and index.dtype != object
        tag, parts = "index", [index.to_numpy() if plain else index.tolist()]
        if index.dtype == object:  # A label needs only to be equal, so a plain tuple will do.
            parts = [[tuple(label) if isinstance(label, tuple) else label for label in parts[0]]]
    return _tag(tag, pack([*parts, list(index.names)]))


def _modern_frequency(text: str) -> str:
    """A frequency as pandas has spelled it since 2.2."""
    unit = text.lstrip("0123456789")
    renamed = {"H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
    return text.removesuffix(unit) + renamed.get(unit, unit.replace("A-", "Y-"))


def period_dtype(frequency: str) -> pd.PeriodDtype:
    """The dtype of periods, whichever version of pandas spelled their frequency."""
    text = _modern_frequency(frequency)
    return pd.PeriodDtype(text.replace("Y-", "A-") if pd.__version__.startswith("2.1.") else text)


def _zone(zone: Any) -> str | float:
    """A time zone's name or fixed offset. One that has neither becomes UTC: the same instants."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone.utcoffset(None)
    return name or (0.0 if offset is None else float(offset.total_seconds()))


def _zoned_index(utc: Any, zone: str | float, names: list[Any]) -> pd.Index:
    tz = zone if isinstance(zone, str) else datetime.timezone(datetime.timedelta(seconds=zone))
    return pd.DatetimeIndex(utc, name=names[0]).tz_localize("UTC").tz_convert(tz)


def _period_index(ordinals: Any, frequency: str, names: list[Any]) -> pd.Index:
    dtype = period_dtype(frequency)
    return pd.Index(pd.arrays.PeriodArray(ordinals, dtype=dtype), name=names[0])


def _objects(items: list[Any]) -> Any:
    return np.fromiter(items, dtype=object, count=len(items))


def _index(values: Any, names: list[Any]) -> pd.Index:
    return plain_index(_objects(values) if isinstance(values, list) else values).rename(names[0])


def _with_arguments(function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    """A reader that passes the items of a stored list to `function` as its arguments."""
    return lambda parts: function(*parts)


def _items(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [list(item) for item in mapping.items()]


def _series_values(series: pd.Series) -> Any:
    return series.array if isinstance(series.dtype, pd.CategoricalDtype) else series.to_numpy()


def _as_index(value: Any) -> pd.Index:
    return pd.Index([value])


def _only(index: pd.Index) -> Any:
    return index[0]


# Tag: the class, how to write it, and how to read that. Subclasses come before their bases.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "dict": (dict, _items, dict),
    "ordered dict": (OrderedDict, _items, OrderedDict),
    "counter": (Counter, _items, lambda items: Counter(dict(items))),
    "range": (range, lambda r: [r.start, r.stop, r.step], _with_arguments(range)),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "uuid": (UUID, str, UUID),
    "pandas scalar": (pd.Timestamp | pd.Timedelta | pd.Period | pd.Interval, _as_index, _only),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda t: [t.days, t.seconds, t.microseconds],
        _with_arguments(datetime.timedelta),
    ),
    "object array": (
        np.ndarray,
        lambda a: [a.ravel().tolist(), a.shape],
        _with_arguments(lambda items, shape: _objects(items).reshape(shape)),
    ),
    "masked array": (
        np.ma.MaskedArray,
        lambda a: [np.asarray(a.data), np.ma.getmaskarray(a), a.fill_value],
        _with_arguments(lambda data, mask, fill: np.ma.MaskedArray(data, mask, fill_value=fill)),
    ),
    "categorical": (
        pd.Categorical,
        lambda c: [c.codes, c.categories, c.ordered],
        _with_arguments(pd.Categorical.from_codes),
    ),
    "series": (pd.Series, lambda s: [_series_values(s), s.index], _with_arguments(pd.Series)),
}
# How to read the tags that `pack` and `_pack_index` write themselves.
_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "numpy scalar": lambda array: array[0],
    "named tuple": _with_arguments(_named_tuple),
    "enum": _with_arguments(getattr),
    "import": _with_arguments(import_from),
    "index": _with_arguments(_index),
    "zoned index": _with_arguments(_zoned_index),
    "multi-index": _with_arguments(
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names)
    ),
    "interval index": _with_arguments(
        lambda left, right, closed, names: pd.IntervalIndex.from_arrays(left, right, closed, *names)
    ),
    "period index": _with_arguments(_period_index),
}
