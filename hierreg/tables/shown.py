"""Which terms and groups a table or plot shows, and under what names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.errors import OptionError, listing
from hierreg.formula.lookup import position


def chosen_terms(terms: Any, known: Sequence[str]) -> list[str]:
    """Read a `terms` argument: one name, a list of names, or None for all."""
    if terms is None:
        return list(known)
    names = terms if pd.api.types.is_list_like(terms) else [terms]
    return [known[position(name, known, "Each of terms")] for name in dict.fromkeys(names)]


def renaming(xname: Any, terms: Sequence[str], others: Iterable[str] = ()) -> dict[str, str]:
    """Map each name among `terms` and `others` to the name to print.

    `xname` is a mapping from old names to new ones, or a list with a new name for each of `terms`.
    """
    names = {name: name for name in (*terms, *others)}
    if xname is None:
        return names
    # A Series renames by its index, like a mapping, unless the index is just integers.
    if isinstance(xname, pd.Series) and not pd.api.types.is_integer_dtype(xname.index):
        xname = xname.to_dict()
    if not isinstance(xname, Mapping):
        new = in_order(xname)
        if new is None or len(new) != len(terms):
            raise OptionError(
                f"xname must be a mapping, or a list with a name for each of {listing(terms)}."
            )
        xname = dict(zip(terms, new, strict=True))
    if unknown := [name for name in xname if name not in names]:
        raise OptionError(
            f"xname renames {listing(unknown)}, but has only {listing(list(names))} to rename."
        )
    return names | {name: str(new) for name, new in xname.items()}


def in_order(names: Any) -> list[Any] | None:
    """The names as a list, to match by position. None for a single name or an unordered set."""
    is_ordered = pd.api.types.is_list_like(names) and not isinstance(names, set | frozenset)
    return list(names) if is_ordered else None


def is_count(groups: Any) -> bool:
    """Whether `groups` says how many to show, rather than which."""
    return isinstance(groups, Integral) and not isinstance(groups, bool) and int(groups) >= 0


def extremes(values: Floats, n: int) -> Ints:
    """The (n,) positions of the n/2 lowest and n/2 highest values, in rising order of value."""
    low, high = np.partition(values, [n // 2, -1 - n // 2])[[n // 2, -1 - n // 2]]
    outer = np.flatnonzero((values <= low) | (values >= high))
    order = outer[np.argsort(values[outer], kind="stable")]
    return np.concatenate([order[: n // 2], order[len(order) - (n - n // 2) :]])
