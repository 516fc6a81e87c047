"""Find the factors, terms and groups that a user asks a table or plot to show."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.design import Design, Factor
from hierreg.errors import OptionError, listing


def position(name: Any, known: Sequence[str], argument: str) -> int:
    """Where among the `known` names the value of an `argument` stands."""
    if not isinstance(name, str) or name not in known:
        raise OptionError(f"{argument} must be one of {listing(known)}, not {name!r}.")
    return known.index(name)


def factor_position(design: Design, factor: str | None) -> int:
    """Read a `factor` argument, which a model with only one factor does not need."""
    names = [each.name for each in design.factors]
    if not names:
        raise OptionError("The model has no groups. Add them with `| group`.")
    return 0 if factor is None and len(names) == 1 else position(factor, names, "factor")


def renaming(xname: Any, terms: Sequence[str], others: Iterable[str] = ()) -> dict[str, str]:
    """What to call each of the `terms` and `others`, from a mapping or a name for each term."""
    names = {name: name for name in (*terms, *others)}
    if xname is None:
        return names
    if not isinstance(xname, Mapping):
        if not pd.api.types.is_list_like(xname) or len(xname) != len(terms):
            raise OptionError(
                f"xname must be a mapping, or a list with a name for each of {listing(terms)}."
            )
        xname = dict(zip(terms, xname, strict=True))
    if unknown := [name for name in xname if name not in names]:
        raise OptionError(
            f"xname renames {listing(unknown)}, but has only {listing(list(names))} to rename."
        )
    return names | {name: str(new) for name, new in xname.items()}


def is_count(groups: Any) -> bool:
    """Whether `groups` says how many to show, rather than which."""
    return isinstance(groups, Integral) and not isinstance(groups, bool) and int(groups) >= 0


def find_groups(factor: Factor, groups: Any) -> Ints:
    """(n,): the positions of a list of labels, or of "all"."""
    if isinstance(groups, str) and groups == "all":
        return np.arange(len(factor.labels))
    if not pd.api.types.is_list_like(groups):
        raise OptionError(
            f'groups must be "all", a number of groups or a list of labels, not {groups!r}.'
        )
    wanted = list(groups)
    found = factor.labels.to_flat_index().get_indexer(pd.Index(wanted, tupleize_cols=False))
    if unknown := [wanted[i] for i in np.flatnonzero(found < 0)]:
        raise OptionError(
            f"{factor.name!r} has no group {listing(unknown)}. Its labels are such as "
            f"{listing(factor.labels[:3].tolist())}."
        )
    return np.asarray(found, dtype=np.intp)


def extremes(values: Floats, n: int) -> Ints:
    """(n,): the positions of the lowest and the highest of more than n values, in rising order."""
    order = np.argsort(values, kind="stable")
    return np.concatenate([order[: n // 2], order[len(order) - (n - n // 2) :]])
