"""Find the grouping factor, term or groups that an argument of a result's method names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Ints
from hierreg.data.design import Design, Factor
from hierreg.errors import OptionError, listing, names_option


def position(name: Any, known: Sequence[str], argument: str) -> int:
    """The position of `name` in `known`, or an error about the argument that gave it."""
    if not isinstance(name, str) or name not in known:
        raise OptionError(f"{argument} must be one of {listing(known)}, not {name!r}.")
    return known.index(name)


def factor_position(design: Design, factor: str | None) -> int:
    """Read a `factor` argument, which a model with only one factor does not need."""
    names = [each.name for each in design.factors]
    if not names:
        raise OptionError("The model has no groups. Add them with `| group`.")
    return 0 if factor is None and len(names) == 1 else position(factor, names, "factor")


def factors_used(design: Design, factors: Any, population: bool) -> list[int]:
    """The positions of the factors whose deviations a prediction is to include."""
    names = [each.name for each in design.factors]
    if factors is None:
        return [] if population else list(range(len(names)))
    if population:
        raise OptionError("population=True uses no factor, so leave it or factors out.")
    wanted = factors if pd.api.types.is_list_like(factors) else [factors]
    if not names and len(wanted := list(wanted)):
        raise OptionError("The model has no groups, so leave factors out.")
    return sorted({position(name, names, "Each of factors") for name in wanted})


def find_groups(factor: Factor, groups: Any) -> Ints:
    """(m,): the positions in a factor of a list of m group labels, or of every group for "all"."""
    if names_option(groups, "all"):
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


def choices_by_factor(design: Design, groups: Any) -> list[Any]:
    """Split a `groups` argument by grouping factor; None for one that a mapping leaves out."""
    names = [factor.name for factor in design.factors]
    if isinstance(groups, Mapping):
        for name in groups:
            position(name, names, "Each key of groups")
        return [groups.get(name) for name in names]
    if pd.api.types.is_list_like(groups):
        groups = list(groups)
        if groups and not names:
            raise OptionError("The model has no groups, so groups does not apply.")
        if groups and len(names) > 1:
            raise OptionError(
                f"The model has the factors {listing(names)}. Say whose labels these are, as "
                f"in groups={{{names[0]!r}: [...]}}."
            )
    return [groups] * len(names)
