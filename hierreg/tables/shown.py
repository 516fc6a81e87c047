"""Which terms and groups a table or plot shows, and under what names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.errors import OptionError, is_integer, listing
from hierreg.formula.lookup import position

# One variable of a column's name and its level, as in ``C(year)[T.1990]``. The colon after it
# joins an interaction. A level may hold colons and brackets itself, as ``[T.(0, 5]]`` does.
_LEVEL = re.compile(r"\[(?:[TSDH]\.)?(?P<level>.*?)\](?=$|:[^\W\d])|(?P<trend>\.[A-Z]\w+)(?=$|:)")


class _Part(NamedTuple):
    """One variable in a column's name: its `text`, which is its `expression` and its `level`."""

    text: str
    expression: str
    level: str | None

    @property
    def variable(self) -> str:
        """The expression without ``C(...)`` and its coding."""
        found = re.fullmatch(r"C\(\s*([\w.]+)\s*(,.*)?\)", self.expression)
        return found[1] if found else self.expression


def _split(name: str) -> list[_Part]:
    """The variables of a column that is named as Patsy and formulaic name them."""
    parts, start, depth, i = [], 0, 0, 0
    while i <= len(name):
        coded = _LEVEL.match(name, i) if depth == 0 and i > start else None
        if coded or i == len(name) or (name[i] == ":" and depth == 0):
            end = coded.end() if coded else i
            level = coded and (coded["trend"][1:] if coded["trend"] else coded["level"])
            parts.append(_Part(name[start:end], name[start:i], level))
            start = i = end + 1
        else:
            depth += (name[i] in "([{") - (name[i] in ")]}")
            i += 1
    return parts


def term_of(name: str) -> str:
    """The formula term to which a column belongs, as ``x:C(f)`` for ``x:C(f)[T.b]``."""
    return ":".join(part.expression for part in _split(name))


def variables_of(name: str) -> str:
    """The term of a column without its coding, as ``x:f`` for ``x:C(f)[T.b]``."""
    return ":".join(part.variable for part in _split(name))


def is_dummy(name: str) -> bool:
    """Whether a column codes a level or a cell, rather than a slope or a part of a spline."""
    return all(
        part.level is not None and (part.expression[:2] == "C(" or "(" not in part.expression)
        for part in _split(name)
    )


def chosen_terms(terms: Any, known: Sequence[str], argument: str = "terms") -> list[str]:
    """Read an argument that names columns or whole terms: one name, a list, or None for all."""
    if terms is None:
        return list(known)
    choices: dict[str, list[str]] = {}
    for name in known:
        for term in dict.fromkeys([term_of(name), variables_of(name)]):
            choices.setdefault(term, []).append(name)
    choices |= {name: [name] for name in known}
    offered, names = list(choices), terms if pd.api.types.is_list_like(terms) else [terms]
    chosen = (offered[position(name, offered, f"Each of {argument}")] for name in names)
    return list(dict.fromkeys(column for name in chosen for column in choices[name]))


def renaming(xname: Any, terms: Sequence[str], others: Iterable[str] = ()) -> dict[str, str]:
    """Map each name among `terms` and `others` to the name to print.

    `xname` is a list with a new name for each of `terms`, or a mapping from old names to new ones.
    Its keys may be whole names, or the variables and levels of which the names are made.
    """
    names = {name: name for name in (*terms, *others)}
    if xname is None:
        return names
    # A Series renames by its index, like a mapping, unless the index is just integers.
    if isinstance(xname, pd.Series) and not pd.api.types.is_integer_dtype(xname.index):
        xname = xname.to_dict()
    if not isinstance(xname, Mapping):
        listed = in_order(xname)
        if listed is None or len(listed) != len(terms):
            raise OptionError(
                f"xname must be a mapping, or a list with a name for each of {listing(terms)}."
            )
        return names | dict(zip(terms, map(str, listed), strict=True))
    new = {str(old): str(name) for old, name in xname.items()}
    keys = {key for name in names for part in _split(name) for key in (*part, part.variable)}
    if unknown := [old for old in new if old not in names and old not in keys]:
        raise OptionError(
            f"xname renames {listing(unknown)}, but has only {listing(list(names))} and their "
            "variables and levels to rename."
        )
    return {name: new[name] if name in new else _rename_parts(name, new) for name in names}


def _rename_parts(name: str, new: Mapping[str, str]) -> str:
    """Rename a column by its variables and levels, as in "Price × Region: West"."""
    parts = _split(name)
    if not any(key in new for part in parts for key in (*part, part.variable)):
        return name

    def rename(part: _Part) -> str:
        if part.text in new:
            return new[part.text]
        variable = new.get(part.expression, new.get(part.variable, part.variable))
        if part.level is None:
            return variable
        # A level that has a name of its own needs no variable before it, unless that has one too.
        if part.level in new and variable == part.variable:
            return new[part.level]
        return f"{variable}: {new.get(part.level, part.level)}"

    return " × ".join(map(rename, parts))


def in_order(names: Any) -> list[Any] | None:
    """The names as a list, to match by position. None for a single name or an unordered set."""
    is_ordered = pd.api.types.is_list_like(names) and not isinstance(names, set | frozenset)
    return list(names) if is_ordered else None


def is_count(groups: Any) -> bool:
    """Whether `groups` says how many to show, rather than which."""
    return is_integer(groups) and int(groups) >= 0


def extremes(values: Floats, n: int) -> Ints:
    """The (n,) positions of the n/2 lowest and n/2 highest values, in rising order of value."""
    low, high = np.partition(values, [n // 2, -1 - n // 2])[[n // 2, -1 - n // 2]]
    outer = np.flatnonzero((values <= low) | (values >= high))
    order = outer[np.argsort(values[outer], kind="stable")]
    return np.concatenate([order[: n // 2], order[len(order) - (n - n // 2) :]])
