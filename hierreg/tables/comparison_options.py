"""The arguments of `compare` that set the look of the table, and the presets for two fields."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hierreg.errors import OptionError, read_option
from hierreg.tables.readers import FitColumn
from hierreg.tables.shown import chosen_terms

_USUAL_STARS = (0.1, 0.05, 0.01)
# What can stand below an estimate, as the table's note calls it.
_CELLS = {"se": "standard errors", "t": "t statistics", "p": "p-values", "ci": "intervals"}


@dataclass(frozen=True)
class Preset:
    """The defaults of one kind of table.

    Attributes
    ----------
    statistics, stars, digits, decimals
        As the arguments of `compare`.
    words : mapping of str to str
        The field's words for our labels. "Estimates" is a heading above the coefficients.
    intercept_last : bool
    """

    statistics: Sequence[str]
    stars: Sequence[float] = ()
    digits: int = 4
    decimals: int | None = None
    words: Mapping[str, str] = field(default_factory=dict)
    intercept_last: bool = False

    def suitable_decimals(self, columns: Sequence[FitColumn], terms: Sequence[str]) -> int | None:
        """The customary decimals, or one more if a standard error would otherwise round to zero.

        None leaves errors that are smaller still, or very large, to significant digits.
        """
        errors = pd.concat([column.coefficients["std_error"].reindex(terms) for column in columns])
        if self.decimals is None or (errors >= 100).any():
            return None
        enough = (d for d in (self.decimals, self.decimals + 1) if not (errors < 10**-d).any())
        return next(enough, None)


_DEFAULT = Preset(
    [
        *("edf", "sigma", "llf", "lambda", "variance", "noise"),
        *("nobs", "groups", "family", "method", "cov_type"),
    ]
)
_PRESETS = {
    "economics": Preset(
        ["random_effects", "nobs", "r2", "r2_within", "family", "cov_type"],
        stars=_USUAL_STARS,
        digits=3,
        decimals=3,
        words={
            "Intercept": "Constant",
            "const": "Constant",
            "Covariance": "Std. errors",
            "nonrobust": "Standard",
            "Prior variance": "Variance of random effects",
            "Prior SD": "SD of random effects",
            "Prior correlation": "Correlation of random effects",
        },
        intercept_last=True,
    ),
    "mixed": Preset(
        [
            *("variance", "correlation", "noise", "icc", "r2"),
            *("llf", "aic", "bic", "nobs", "groups", "family", "method", "cov_type"),
        ],
        stars=(0.05, 0.01, 0.001),
        digits=3,
        words={
            "Estimates": "Fixed effects",
            "Prior variance": "Random effects: variances",
            "Prior SD": "Random effects: standard deviations",
            "Prior correlation": "Random effects: correlations",
            "Noise": "Residual structure",
            "Residual": "Residual",
        },
    ),
}


def read_preset(name: str | None) -> Preset:
    """The preset of that name, or the default table's."""
    return _DEFAULT if name is None else _PRESETS[read_option("preset", name, list(_PRESETS))]


@dataclass(frozen=True)
class EstimateStyle:
    """How an estimate is shown.

    Attributes
    ----------
    cells : list of str
        What stands below it.
    star_levels : list of float
        The significance levels, largest first.
    alpha : float
    digits : int
    """

    cells: list[str]
    star_levels: list[float]
    alpha: float
    digits: int

    @classmethod
    def read(cls, cells: Any, stars: Any, alpha: float, digits: int) -> EstimateStyle:
        """Check the arguments of `compare`."""
        listed = cells if pd.api.types.is_list_like(cells) else [cells] * (cells is not None)
        kinds = list(dict.fromkeys(read_option("cells", kind, list(_CELLS)) for kind in listed))
        if alpha != 0.05 and "ci" not in kinds:
            raise OptionError("alpha sets the level of intervals. Ask for them with cells='ci'.")
        return cls(kinds, _star_levels(stars), alpha, digits)

    def brackets(self, kind: str) -> str:
        """Parentheses for the first number below an estimate, and square brackets for others."""
        numbers = [each for each in self.cells if each != "ci"]
        return "()" if numbers[:1] == [kind] else "[]"

    @property
    def note(self) -> str:
        """The key to the brackets and the stars."""
        names = _CELLS | {"ci": f"{100 * (1 - self.alpha):.10g}% confidence intervals"}
        places = {"()": "parentheses", "[]": "brackets"}
        key = "; ".join(f"{names[kind]} in {places[self.brackets(kind)]}" for kind in self.cells)
        stars = ", ".join(f"{'*' * i} p<{a:g}" for i, a in enumerate(self.star_levels, 1))
        return f"{re.sub('^s', 'S', key)}{'.' * bool(key)} {stars}".strip()


def _star_levels(stars: Any) -> list[float]:
    if isinstance(stars, bool):
        return list(_USUAL_STARS) * stars
    if not pd.api.types.is_list_like(stars) or not all(
        isinstance(level, float) and 0 < level < 1 for level in stars
    ):
        raise OptionError(
            f"stars must be True, False or levels such as [0.05, 0.01], not {stars!r}."
        )
    return sorted(set(stars), reverse=True)


def read_hidden(hide: Any, known: Sequence[str]) -> dict[str, list[str]]:
    """The coefficients behind each row of "Yes" and "No" that `hide` asks for, by its label."""
    if hide is None:
        return {}
    if not isinstance(hide, Mapping):
        hide = {name: name for name in (hide if pd.api.types.is_list_like(hide) else [hide])}
    return {str(name): chosen_terms(terms, known, "hide") for name, terms in hide.items()}
