"""The arguments of `summary()`, checked, and the terms and names that they choose."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hierreg.data.design import Design
from hierreg.errors import OptionError
from hierreg.tables.cells import check_decimals, check_digits
from hierreg.tables.shown import chosen_terms, renaming


@dataclass(frozen=True)
class SummaryOptions:
    """The arguments of `HierarchicalRidgeResults.summary` that any fit of a `design` takes."""

    design: Design
    yname: str | None
    xname: Any
    digits: int
    terms: Any
    groups: Any
    sort_by: str | None
    ascending: bool
    total: bool
    decimals: int | None

    def __post_init__(self) -> None:
        check_digits(self.digits)
        check_decimals(self.decimals)
        if not isinstance(self.yname, str | None):
            raise OptionError(
                f"yname must be text, not {self.yname!r}. Give other options by keyword."
            )

    @cached_property
    def names(self) -> dict[str, str]:
        """What to call each column and factor, and the response."""
        design = self.design
        others = *design.names, *(factor.name for factor in design.factors), design.endog_name
        return renaming(self.xname, design.exog_names, others)

    @cached_property
    def term_names(self) -> dict[str, str]:
        """What to call each term of the formula: as its column, or by its variables."""
        design = self.design
        names = {term: self.names.get(term, term) for term in design.terms}
        if isinstance(self.xname, Mapping):
            names |= renaming(self.xname, [], [*self.names, *design.terms])
        return names

    @cached_property
    def shown(self) -> dict[int, str]:
        """The terms of β to show: their positions, and what to call them."""
        known = self.design.exog_names
        places = {term: j for j, term in enumerate(known)}
        return {places[term]: self.names[term] for term in chosen_terms(self.terms, known)}

    @property
    def hidden_note(self) -> str:
        """A note that says how many terms of β are not shown, if any."""
        size = self.design.n_exog
        n_hidden = size - len(self.shown)
        return f"Not shown: {n_hidden:,} of {size:,} terms." if n_hidden else ""
