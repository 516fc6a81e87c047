"""Classify labels by type, and refuse numbers and dates that are stored as text."""

from __future__ import annotations

import datetime
import numbers
import re
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from hierreg.errors import DataError

_CURRENCY = r"(?:[A-Z]{0,2}\$|[¢-¥₠-⃀])"
_NUMBER_AS_TEXT = re.compile(
    rf"\s*[-+−(]?{_CURRENCY}?\s?[-+−]?[.,]?\d[\d.,'’_\s]*([eE][-+]?\d+)?\s?(%|{_CURRENCY})?[-)]?\s*"
)
# A number, perhaps a bound or a price, and then whatever follows it.
_MEASUREMENT = re.compile(
    rf"\s*(?:[<>≤≥~≈]=?|[A-Z]{{3}}\s|Rs\.?)?\s*[-+−]?{_CURRENCY}?\.?\d[\d.,]*(?P<unit>.*)"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE_FORMS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?([-/.])\d\d?\2\d{2,4}",
    r"(19|20)\d\d[-/](0[1-9]|1[0-2])",
    rf"(\d\d?[-. ]*)?{_MONTH}[- ]?(\d\d?,? )?(\d\d|\d{{4}})",
    r"\d\d:\d\d(:\d\d)?",
)
_DATE_AS_TEXT = re.compile(rf"\s*({'|'.join(_DATE_FORMS)})([ T].*)?", re.IGNORECASE)
# Up to this many numbers with a unit, such as "10 mg" and "20 mg", are taken as the levels of an
# experiment.
_MAX_DOSES = 20
_SAMPLE = 200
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


def kinds_of(labels: pd.Index) -> set[str]:
    """The kinds of value among `labels`, such as "text". Only labels of one kind can be equal."""
    dtype = labels.dtype
    if len(labels) == 0:
        return set()
    if dtype.kind in "fiu":
        return {"numbers"}
    if isinstance(dtype, pd.StringDtype):
        return {"text"}
    values = labels.tolist() if dtype == np.object_ else [labels[0]]
    return {_kind_of(value) for value in {type(value): value for value in values}.values()}


def _kind_of(value: Any) -> str:
    kind = next((kind for cls, kind in _KINDS if isinstance(value, cls)), type(value).__name__)
    if kind == "periods":
        return f"periods of {value.freqstr}"
    return f"{kind} with a time zone" if getattr(value, "tzinfo", None) else kind


def refuse_disguised_numbers(labels: pd.Index, name: str, alternative: str) -> None:
    """Refuse dates, and numbers stored as text, which would otherwise get a dummy per value.

    `alternative` is further advice, which is added to the end of the message.
    """
    sample = (labels if len(labels) < _SAMPLE else labels[:: len(labels) // _SAMPLE + 1]).tolist()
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
        # A spreadsheet may have made a date of one number among many.
        shown = next((label for label in labels if not _is_number(label)), labels[0])
        raise DataError(
            f"{name} holds dates or times, such as {shown!r}. Make it a number in the unit "
            f"that you want, as in {example}{alternative}."
        )
    measured = len(labels) > _MAX_DOSES and _are_measurements(sample)
    if measured or mostly(_NUMBER_AS_TEXT):
        # Show first what kept the column from being read as numbers.
        shown = sorted(labels.tolist(), key=lambda x: (_is_number(x), not isinstance(x, str)))[:3]
        raise DataError(
            f"{name} holds numbers stored as text, such as {', '.join(map(repr, shown))}. "
            "Convert it with pd.to_numeric, or read it with read_csv's decimal=, thousands= or "
            f"na_values={alternative}."
        )


def require_text_in_order(labels: pd.Index, name: str) -> None:
    """Refuse to rank numbers or dates stored as text, unless alphabetical order is correct.

    It is correct for ISO dates, and for digits that are padded to one length.
    """
    if kinds_of(labels) != {"text"} or labels.str.match(r"\d{4}[-/]\d\d([-/]\d\d\b|$)").all():
        return
    if not (labels.str.isdigit().all() and labels.str.len().nunique() == 1):
        refuse_disguised_numbers(labels, name, "; as text it would be compared letter by letter")


def _are_measurements(labels: list[Any]) -> bool:
    """Whether most labels are a number with a unit or none, unlike the codes "3A", "3B", "3C"."""
    matches = (_MEASUREMENT.fullmatch(label) for label in labels if isinstance(label, str))
    units = Counter(_doubtful_unit(match) for match in matches if match)
    certain = units.pop("", 0)
    return certain + max(units.values(), default=0) > 0.6 * len(labels)


def _doubtful_unit(measurement: re.Match[str]) -> str:
    """The text after the number, or "" if a space or decimal point shows that it is a unit."""
    unit = measurement["unit"]
    is_apart = unit.startswith(" ") or "." in measurement.string[: measurement.start("unit")]
    return "" if is_apart and re.fullmatch(r" ?[^\d\s]{1,5}", unit) else unit.strip()


def _is_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return str(label).isascii()
