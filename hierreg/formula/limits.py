"""The largest formulas and model matrices that are accepted."""

from __future__ import annotations

import os
from functools import cache

from hierreg.errors import LimitError

MAX_FORMULA_LENGTH = 100_000
MAX_NESTING = 50
MAX_TERMS = 5_000
MAX_INTERACTION_ORDER = 8
MAX_COLUMNS = 5_000
MAX_DUMMIES = 2_000


@cache
def memory_limit() -> int:
    """The most bytes that a model matrix may take: half of the machine's memory."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    except (AttributeError, ValueError, OSError):  # Windows has no sysconf.
        return 16 * 2**30


def check_dummies(n_columns: int, term: str) -> None:
    """Refuse a categorical term with so many dummies that it belongs after the bar."""
    if n_columns > MAX_DUMMIES:
        raise LimitError(
            f"{term} would need {n_columns:,} columns; the limit for a categorical term is "
            f"{MAX_DUMMIES:,}. Take it out of the formula and pass absorb='f', which gives the "
            "same fit as dummies. Or put it after the bar, as in `y ~ x + (1 | f)`: that shrinks "
            "its effects, unless lambda_delta={'f': 0}."
        )


def check_size(n_columns: int, n_rows: int, subject: str, advice: str) -> None:
    """Refuse a matrix that is too wide or too large, before it is allocated."""
    if n_columns > MAX_COLUMNS:
        raise LimitError(
            f"{subject} would need {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. {advice}"
        )
    size = 8 * n_columns * n_rows
    if size > memory_limit():
        raise LimitError(
            f"{subject} would need {n_columns:,} columns of {n_rows:,} rows, or "
            f"{size / 2**30:,.1f} GiB; the limit is half of this machine's memory, "
            f"{memory_limit() / 2**30:,.1f} GiB. {advice}"
        )
