"""`hierreg.compare`: a regression table with several fits side by side."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hierreg.errors import OptionError
from hierreg.tables.cells import (
    Cell,
    Implied,
    Number,
    Symbol,
    check_digits,
    count,
    evenly,
    fixed,
    number,
    shared_decimals,
)
from hierreg.tables.likelihoods import comparable_sets
from hierreg.tables.model import Row, Table, stack
from hierreg.tables.readers import FitColumn, read_fit
from hierreg.tables.shown import chosen_terms, in_order, renaming
from hierreg.tables.summary import Summary

_STAR_LEVELS = (0.1, 0.05, 0.01)
_ON_LIKELIHOODS = (
    "Log-likelihoods are shown only where they can be compared: for the same rows, response and "
    "weights, and either all by ML or all by REML with the same global terms."
)


def compare(
    fits: Iterable[Any] | Mapping[str, Any],
    names: Sequence[str] | None = None,
    *,
    stars: bool | Sequence[float] = False,
    digits: int = 4,
    terms: Sequence[str] | None = None,
    xname: Mapping[str, str] | None = None,
    title: str = "",
    notes: bool = True,
) -> Summary:
    """Set fits side by side: estimates and standard errors, then edf, priors, rows and groups.

    Parameters
    ----------
    fits : list or mapping
        Ridge, lasso or statsmodels results. The keys of a mapping name them.
    names : list of str, optional
        The fits' headings; by default (1), (2), ...
    stars : bool or list of float
        Add a star for each level that a p-value is below. True means 0.1, 0.05 and 0.01.
    digits : int
        Significant digits. The estimates share their decimals where they are of like size.
    terms : list of str, optional
        The coefficients to show, in this order.
    xname : mapping, optional
        New names for terms, factors and responses. Terms of different fits that get the same name
        share a row.
    title : str
        A heading above the table.
    notes : bool
        Whether to end with notes, such as that a fit is singular or its likelihood is left out.

    Returns
    -------
    Summary
        Print it, or call its `as_text`, `as_latex`, `as_html`, `as_markdown` or `as_csv`.
    """
    check_digits(digits)
    levels, columns = _star_levels(stars), read_columns(fits, names)
    known = list(dict.fromkeys(term for column in columns for term in column.coefficients.index))
    terms = chosen_terms(terms, known)
    others = [n for c in columns for n in (c.response, *c.groups, *(t for _, t in c.priors.index))]
    labels = renaming(xname, known, others)

    likelihoods = comparable_sets([column.likelihood for column in columns])
    blocks: list[tuple[Cell, Iterator[Row]]] = [
        ("", _estimates(columns, terms, labels, digits, levels)),
        ("", _statistics(columns, likelihoods, digits)),
        (
            Symbol("Penalty (lambda)", "Penalty (λ)"),
            _priors(columns, "lambda", terms, labels, digits),
        ),
        ("Prior variance", _priors(columns, "variance", terms, labels, digits)),
        ("", _sizes(columns, labels)),
    ]
    rows, sections = stack(
        (heading, [row for row in block if any(cell != "" for cell in row[1:])])
        for heading, block in blocks
    )
    note = "Standard errors in parentheses."
    note += ",".join(f" {'*' * i} p<{level:g}" for i, level in enumerate(levels, 1))
    spans = ["", *(labels[column.response] for column in columns)]
    table = Table("", ["", *(column.name for column in columns)], rows, spans, sections, note)
    remarks = _notes(columns) + [_ON_LIKELIHOODS] * (len(likelihoods) > 1)
    return Summary(title, [], [table], remarks if notes else [])


def read_columns(fits: Any, names: Sequence[str] | None) -> list[FitColumn]:
    """Check the `fits` and `names` arguments, and read each fit."""
    if isinstance(fits, Mapping):
        fits, names = fits.values(), list(fits) if names is None else names
    fits = list(fits) if isinstance(fits, Iterable) else [fits]
    if not fits:
        raise OptionError("compare needs at least one fit.")
    headings = [f"({i + 1})" for i in range(len(fits))] if names is None else in_order(names)
    if headings is None or len(headings) != len(fits):
        raise OptionError(
            f"names must be a list with a name for each of the {len(fits)} fits. The fits go in "
            "one list, as in compare([a, b], ['A', 'B'])."
        )
    return [read_fit(str(name), res) for name, res in zip(headings, fits, strict=True)]


def _star_levels(stars: Any) -> list[float]:
    """The significance levels that `stars` asks for, largest first."""
    if isinstance(stars, bool):
        return list(_STAR_LEVELS) * stars
    if not pd.api.types.is_list_like(stars) or not all(
        isinstance(level, float) and 0 < level < 1 for level in stars
    ):
        raise OptionError(
            f"stars must be True, False or levels such as [0.05, 0.01], not {stars!r}."
        )
    return sorted(set(stars), reverse=True)


def _estimates(
    columns: list[FitColumn],
    terms: Sequence[str],
    labels: dict[str, str],
    digits: int,
    levels: list[float],
) -> Iterator[Row]:
    """Two rows per term: the estimates, and their standard errors in parentheses.

    The whole table has the same decimals if its numbers are of like size. Otherwise each term does.
    """
    names = list(dict.fromkeys(labels[term] for term in terms))
    frames, present = [], []
    for column in columns:
        frame = column.coefficients[column.coefficients.index.isin(terms)].rename(index=labels)
        if twice := frame.index[frame.index.duplicated()].tolist():
            raise OptionError(f"Two terms of the fit {column.name} are named {twice[0]!r}.")
        present.append(set(frame.index))
        frames.append(frame[["estimate", "std_error", "p_value"]].reindex(names).to_numpy(float))
    table = np.stack(frames, axis=2)  # (terms, 3, fits)
    share_decimals = shared_decimals(table[:, :2], digits, table[:, 1:2]) is not None
    rounded = iter(
        cell
        for part in ([table] if share_decimals else table[:, None])
        for cell in evenly(part[:, :2].ravel(), digits, part[:, [1, 1]].ravel())
    )
    for name, p_values in zip(names, table[:, 2].tolist(), strict=True):
        above = [replace(next(rounded), stars=sum(p < a for a in levels)) for p in p_values]
        below = [replace(next(rounded), brackets="()") for _ in columns]
        # A term that the fit lacks is left blank, but an aliased one shows as NaN.
        yield [
            name,
            *(cell if name in own else "" for cell, own in zip(above, present, strict=True)),
        ]
        yield [Implied(f"{name} std err"), *_blank_if_nan(below)]


def _blank_if_nan(cells: Iterable[Number]) -> Row:
    """Leave the cell empty where a fit has no such number."""
    return ["" if cell.text == "nan" else cell for cell in cells]


def _statistics(
    columns: list[FitColumn], likelihoods: list[list[int]], digits: int
) -> Iterator[Row]:
    """The edf, the residual SD, and a row for each set of comparable log-likelihoods."""
    facts = [column.statistics for column in columns]
    yield ["Effective df", *(fixed(f["edf"], 2) if "edf" in f else "" for f in facts)]
    yield ["Residual SD", *_blank_if_nan(evenly([f.get("sigma", math.nan) for f in facts], digits))]
    for members in likelihoods:
        if len(members) > 1 or len(likelihoods) == 1:
            cells = (fixed(f["llf"], 2) if j in members else "" for j, f in enumerate(facts))
            yield [f"Log-likelihood ({facts[members[0]]['likelihood']})", *cells]


def _priors(
    columns: list[FitColumn],
    quantity: str,
    terms: Sequence[str],
    labels: dict[str, str],
    digits: int,
) -> Iterator[Row]:
    """A row of `quantity`, "lambda" or "variance", per random effect and penalised fixed effect.

    If more than three fixed effects all have the same prior, they share one row.
    """
    values = [column.priors[quantity].to_dict() for column in columns]
    penalised = [
        key
        for column in columns
        for key, penalty in column.priors["lambda"].items()
        if key[0] != "beta" or (penalty and key[1] in terms)
    ]
    cells: dict[tuple[str, str], tuple[Cell, ...]] = {
        key: tuple(number(own[key], digits) if key in own else "" for own in values)
        for key in penalised
    }
    shared = {key: cells.pop(key) for key in list(cells) if key[0] == "beta"}
    if len(shared) > 3 and len(set(shared.values())) == 1:
        yield [f"  {len(shared)} global terms", *next(iter(shared.values()))]
    else:
        yield from ([f"  {labels[term]}", *row] for (_, term), row in shared.items())
    yield from (
        [f"  {labels[term]} | {labels[block]}", *row] for (block, term), row in cells.items()
    )


def _sizes(columns: list[FitColumn], labels: dict[str, str]) -> Iterator[Row]:
    """The numbers of rows and groups, and how each model was fitted."""
    yield ["Observations", *(count(column.statistics["nobs"]) for column in columns)]
    for factor in dict.fromkeys(name for column in columns for name in column.groups):
        cells = (count(c.groups[factor]) if factor in c.groups else "" for c in columns)
        yield [f"Groups ({labels[factor]})", *cells]
    yield ["Method", *(column.statistics.get("method", "") for column in columns)]
    kinds = [column.statistics.get("cov_type", "") for column in columns]
    if set(kinds) - {"", "nonrobust"}:
        yield ["Covariance", *kinds]
    # Kenward-Roger is named because, unlike the other df methods, it changes the standard errors.
    if "Kenward-Roger" in (methods := [c.statistics.get("df_method", "") for c in columns]):
        yield ["Df Method", *methods]


def _notes(columns: list[FitColumn]) -> list[str]:
    """Each note once, preceded by the names of the fits to which it applies."""
    fits_by_note: dict[str, list[str]] = {}
    for column in columns:
        for note in column.notes:
            fits_by_note.setdefault(note, []).append(column.name)
    return [f"{', '.join(names)}: {note}" for note, names in fits_by_note.items()]
