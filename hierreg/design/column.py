"""Bring a column of any dtype into one of two forms: numbers, or codes into labels."""

from __future__ import annotations

import datetime
import math
import numbers
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierreg.arrays import Bools, Floats, Ints
from hierreg.errors import DataError

_NUMBER_AS_TEXT = re.compile(
    r"\s*[-+−(]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'’_\s]*([eE][-+]?\d+)?\s?[%$€£¥]?[-)]?\s*"
)
_NUMBER_WITH_UNIT = re.compile(r"\s*[-+−]?\d+([.,]\d+\s?|\s)[^\d\s]{1,5}\s*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE_FORMS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?([-/.])\d\d?\2\d{2,4}",
    r"(19|20)\d\d[-/](0[1-9]|1[0-2])",
    rf"(\d\d?[-. ]*)?{_MONTH}[- ]?(\d\d?,? )?(\d\d|\d{{4}})",
    r"\d\d:\d\d(:\d\d)?",
)
_DATE_AS_TEXT = re.compile(rf"\s*({'|'.join(_DATE_FORMS)})([ T].*)?", re.IGNORECASE)
# So few numbers with a unit, such as "10 mg" and "20 mg", are the levels of an experiment.
_MAX_DOSES = 20
# In order: a bool is also a number, and a datetime also a date.
_KINDS: tuple[tuple[Any, str], ...] = (
    (str, "text"),
    ((bool, np.bool_), "booleans"),
    ((datetime.timedelta, np.timedelta64), "durations"),
    ((numbers.Real, Decimal), "numbers"),
    ((datetime.datetime, np.datetime64), "timestamps"),
    (datetime.date, "dates"),
    (datetime.time, "times"),
    (pd.Period, "periods"),
    (pd.Interval, "intervals"),
    (tuple, "tuples"),
)
_TIME_KINDS = ("timestamps", "dates", "times", "periods", "durations")


@dataclass(frozen=True, slots=True)
class Column:
    """The values of a column or an expression. They may share memory with the caller's data.

    Attributes
    ----------
    values : (n,) or (n, k) array
        float64, 64-bit integers or booleans; with `labels`, positions in them.
    labels : pandas.Index or None
        Distinct, in any order, and not necessarily all used.
    missing : (n,) bool array or None
        None if nothing is missing. `values` means nothing where this is true.
    declared, ordered : bool
        Whether the column was a Categorical, whose order of labels counts, and an ordered one.
    finite : bool
        True if there is known to be no infinite value.
    digits : int
        The binary digits that floats had before they became float64.
    """

    values: NDArray[Any]
    labels: pd.Index | None = None
    missing: Bools | None = None
    declared: bool = False
    ordered: bool = False
    finite: bool = True
    digits: int = 53

    def take(self, rows: Bools | Ints) -> Column:
        """Select rows, by mask or by position."""
        missing = None if self.missing is None else _if_any(self.missing[rows])
        return replace(self, values=self.values[rows], missing=missing)

    def used_labels(self) -> pd.Index:
        """The labels that some row has."""
        assert self.labels is not None
        codes = self.values if self.missing is None else self.values[~self.missing]
        return self.labels[np.bincount(codes, minlength=len(self.labels)) > 0]


def read_column(values: Any, name: str) -> Column:
    """Read an array, list, or pandas, Polars or Arrow column; `name` is for messages."""
    values = _unwrap(values)
    if isinstance(values, pd.Categorical):
        codes = values.codes
        labels = plain_index(values.categories)
        return Column(codes, labels, _if_any(codes < 0), True, bool(values.ordered))
    kind = values.dtype.kind
    if values.ndim > (2 if kind in "fiub" else 1):
        raise DataError(f"{name} must be one column, but has the shape {values.shape}.")
    if kind == "c":
        raise DataError(f"{name} holds complex numbers. Use the real or the imaginary part.")
    if kind not in "fiub":
        return _read_labels(values, name)
    missing, digits = None, 24 if getattr(values.dtype, "itemsize", 8) == 4 else 53
    if not isinstance(values, np.ndarray):
        missing = _if_any(np.asarray(values.isna()))
        dtype = {"f": np.float64, "i": np.int64, "u": np.uint64, "b": np.bool_}[kind]
        values = values.to_numpy(dtype=dtype, na_value=np.nan if kind == "f" else dtype(0))
    if kind == "f":
        return _read_floats(values.astype(np.float64, copy=False), digits)
    if kind == "i" or (kind == "u" and values.max(initial=0) <= np.iinfo(np.int64).max):
        values = values.astype(np.int64, copy=False)
    return Column(values, None, missing)


def _unwrap(values: Any) -> Any:
    """The NumPy or pandas array behind any kind of column."""
    library = type(values).__module__.partition(".")[0]
    if library == "polars" and values.dtype.is_numeric() and not values.null_count():
        values = values.to_numpy()
    elif library == "polars":
        try:
            values, library = values.to_arrow(), "pyarrow"
        except ImportError:
            values = values.to_list()
    if library == "pyarrow":
        values = pd.arrays.ArrowExtensionArray(values)
    if isinstance(values, list | tuple | range):
        # Unlike NumPy, pandas does not turn [1, "1"] into text.
        values = pd.Series(values, dtype=None if values else object)
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, np.ma.MaskedArray):
        return np.array(values.tolist(), dtype=object)  # None where masked
    if not isinstance(values, pd.api.extensions.ExtensionArray):
        return np.asarray(values)
    if isinstance(values.dtype, pd.SparseDtype):
        return np.asarray(values)
    arrow_type: Any = getattr(values.dtype, "pyarrow_dtype", None)
    if hasattr(arrow_type, "index_type"):
        labels = _unwrap(values.__arrow_array__().cast(arrow_type.value_type))
        chunks = values.__arrow_array__().unify_dictionaries().chunks
        if not (arrow_type.ordered and chunks):  # Their order is then only that of appearance.
            return labels
        order = plain_index(_unwrap(chunks[0].dictionary))
        return pd.Categorical(plain_index(labels), order, ordered=True)
    return values


def _if_any(mask: Bools) -> Bools | None:
    return mask if mask.any() else None


def all_finite(values: Floats) -> bool:
    """Whether there is neither NaN nor infinity; usually at the cost of one sum."""
    with np.errstate(over="ignore", invalid="ignore"):
        return math.isfinite(values.sum()) or bool(np.isfinite(values).all())


def by_row(mask: Bools) -> Bools:
    """Which rows of a vector or matrix have a true entry."""
    return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))


def _read_floats(values: Floats, digits: int) -> Column:
    if all_finite(values):
        return Column(values, digits=digits)
    return Column(values, None, _if_any(by_row(np.isnan(values))), finite=False, digits=digits)


def _read_labels(values: Any, name: str) -> Column:
    """Hash the rows once; whatever else must be known is then read from the distinct values."""
    try:
        codes, uniques = pd.factorize(
            values.astype(object) if values.dtype.kind in "US" else values
        )
    except (TypeError, NotImplementedError):
        raise DataError(
            f"{name} holds lists or other containers, or objects that cannot be labels. Give "
            "each row one number or label."
        ) from None
    labels = plain_index(uniques)
    if labels.dtype == object and labels.hasnans:  # Decimal("NaN")
        known = ~labels.isna()
        codes = np.append(np.where(known, np.cumsum(known) - 1, -1), -1)[codes]
        labels = plain_index(labels[known])
    missing = _if_any(codes < 0)
    if len(labels) == 0 or labels.dtype.kind not in "fiub":
        return Column(codes, labels, missing)
    numeric = labels.to_numpy()[codes]
    return Column(numeric, None, missing, finite=labels.dtype.kind != "f")


def plain_index(labels: Any) -> pd.Index:
    """An index with the dtype that pandas gives the same values by default."""
    dtype = labels.dtype
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is not pd.NA:
        return pd.Index(labels)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu" and dtype.itemsize < 8:
        return pd.Index(labels, dtype=np.float64 if dtype.kind == "f" else np.int64)
    if isinstance(dtype, pd.DatetimeTZDtype | pd.PeriodDtype | pd.IntervalDtype) or (
        isinstance(dtype, np.dtype) and dtype.kind in "fiubmM"
    ):
        return pd.Index(labels)
    objects = np.asarray(labels, dtype=object)
    return pd.Index(objects, dtype=object, tupleize_cols=False).infer_objects()


def kinds_of(labels: pd.Index) -> set[str]:
    """The kinds of value among `labels`, such as "text". Only labels of one kind can be equal."""
    if len(labels) == 0:
        return set()
    if labels.dtype.kind in "fiu":
        return {"numbers"}
    values = labels.tolist() if labels.dtype == object else [labels[0]]
    return {_kind_of(value) for value in {type(value): value for value in values}.values()}


def _kind_of(value: Any) -> str:
    kind = next((kind for cls, kind in _KINDS if isinstance(value, cls)), type(value).__name__)
    if kind == "periods":
        return f"periods of {value.freqstr}"
    return f"{kind} with a time zone" if getattr(value, "tzinfo", None) else kind


def holds_numbers(column: Column) -> bool:
    """Whether `column` holds numbers, in whatever dtype. Booleans do not count."""
    if column.labels is None:
        return column.values.dtype.kind != "b"
    return kinds_of(column.labels) <= {"numbers"}


def as_numbers(column: Column, name: str) -> NDArray[Any]:
    """The values as an array of numbers or booleans, or an error that says why they are none."""
    if column.labels is None:
        return column.values
    labels = column.used_labels()
    if not kinds_of(labels) <= {"numbers", "booleans"}:
        refuse_disguised_numbers(labels, name, "")
        raise DataError(f"{name} must be numeric, but holds values such as {labels[0]!r}.")
    table = np.full(len(column.labels) + 1, np.nan)
    table[column.labels.get_indexer(labels)] = labels.to_numpy(dtype=np.float64)
    return np.asarray(table[column.values])


def finite_numbers(column: Column, name: str) -> NDArray[Any]:
    """Like `as_numbers`, for a column without missing rows, which must be finite."""
    values = as_numbers(column, name)
    if column.labels is not None or not column.finite:
        require_finite(values, name)
    return values


def require_finite(values: Floats, name: str) -> None:
    """Refuse infinite and undefined values, giving their number."""
    if not all_finite(values):
        raise DataError(
            f"{name} is infinite or undefined in {count_rows(by_row(~np.isfinite(values)))}, as "
            "from the log of a value ≤ 0 or a division by zero. Correct or remove such rows; to "
            "have them dropped, set them to NaN in the data."
        )


def count_rows(rows: Bools | int) -> str:
    """Spell out a number of rows, or how many a mask selects."""
    count = rows if isinstance(rows, int) else np.count_nonzero(rows)
    return "1 row" if count == 1 else f"{count:,} rows"


def refuse_disguised_numbers(labels: pd.Index, name: str, alternative: str) -> None:
    """Refuse dates and numbers stored as text, which would otherwise get a dummy per value."""
    sample = labels[:: len(labels) // 200 + 1].tolist()
    kinds = kinds_of(labels)

    def mostly(pattern: re.Pattern[str]) -> bool:
        matches = sum(pattern.fullmatch(str(label)) is not None for label in sample)
        return "text" in kinds and 2 * matches >= len(sample)

    if any(kind.startswith(_TIME_KINDS) for kind in kinds) or mostly(_DATE_AS_TEXT):
        example = (
            "t.dt.total_seconds()"
            if "durations" in kinds
            else "(pd.to_datetime(t) - pd.Timestamp('2000-01-01')).dt.days"
        )
        raise DataError(
            f"{name} holds dates or times, such as {sample[0]!r}. Make it a number in the unit "
            f"that you want, as in {example}{alternative}."
        )
    if mostly(_NUMBER_AS_TEXT) or (len(labels) > _MAX_DOSES and mostly(_NUMBER_WITH_UNIT)):
        # Show first what kept the column from being read as numbers.
        sample.sort(key=lambda label: _NUMBER_AS_TEXT.fullmatch(str(label)) is not None)
        raise DataError(
            f"{name} holds numbers stored as text, such as {', '.join(map(repr, sample[:3]))}. "
            "Convert it with pd.to_numeric, or read it with read_csv's decimal=, thousands= or "
            f"na_values={alternative}."
        )
