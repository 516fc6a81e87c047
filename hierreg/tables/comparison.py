"""`hierreg.compare`: a regression table with several fits side by side."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hierreg.errors import OptionError
from hierreg.tables.cells import check_decimals, check_digits
from hierreg.tables.comparison_options import EstimateStyle, read_hidden, read_preset
from hierreg.tables.comparison_rows import Comparison, read_statistics
from hierreg.tables.model import Table, stack
from hierreg.tables.ratios import exponentiated, no_ratios
from hierreg.tables.readers import FitColumn, read_columns
from hierreg.tables.shown import chosen_terms, renaming
from hierreg.tables.summary import Summary


def compare(
    fits: Iterable[Any] | Mapping[str, Any],
    names: Sequence[str] | None = None,
    *,
    preset: str | None = None,
    stars: bool | Sequence[float] | None = None,
    cells: str | Sequence[str] = "se",
    alpha: float = 0.05,
    exponentiate: bool = False,
    statistics: Sequence[str] | None = None,
    rows: Mapping[str, Sequence[Any]] | None = None,
    digits: int | None = None,
    decimals: int | None = None,
    terms: Sequence[str] | None = None,
    hide: str | Sequence[str] | Mapping[str, Any] | None = None,
    xname: Mapping[str, str] | None = None,
    title: str = "",
    caption: str = "",
    label: str = "",
    notes: bool | str | Sequence[str] | None = None,
) -> Summary:
    """Set fits side by side in a regression table.

    Parameters
    ----------
    fits : list or mapping
        Results of hierreg, statsmodels, pyfixest or linearmodels. The keys of a mapping name them.
    names : list of str, optional
        The fits' headings; by default (1), (2), ...
    preset : {"economics", "mixed"}, optional
        That field's customary rows, words, stars and rounding. Other arguments override it.
    stars : bool or list of float, optional
        Add a star for each level that a p-value is below. True means 0.1, 0.05 and 0.01.
    cells : str or list of str
        What stands below each estimate: any of "se", "ci", "p" and "t", or an empty list.
    alpha : float
        One minus the level of the intervals.
    exponentiate : bool
        Show odds or rate ratios, with their errors by the delta method. Every fit needs a logit,
        log or cloglog link.
    statistics : list of str, optional
        The rows below the estimates, in this order: any of "nobs", "groups", "edf", "sigma",
        "llf", "aic", "bic", "r2", "r2_within", "icc", "lambda", "variance", "sd", "correlation",
        "noise", "random_effects", "family", "method" and "cov_type".
    rows : mapping, optional
        Rows of your own, each a label and a list with a value for each fit.
    digits : int, optional
        Significant digits, by default 4. Estimates of like size share their decimals.
    decimals : int, optional
        Decimal places of estimates, errors and bounds. Penalties and variances keep `digits`.
    terms : list of str, optional
        The coefficients or whole terms to show, in this order. A categorical term that is left out
        gets a row of "Yes" and "No".
    hide : str, list or mapping, optional
        Terms to replace by such a row. ``{"Controls": ["age", "C(sex)"]}`` gives several one row.
    xname : mapping, optional
        New names for variables, levels, coefficients, factors and responses. Terms of different
        fits that get the same name share a row.
    title, caption : str
        A heading above the table. With a `caption`, LaTeX makes it a numbered float.
    label : str
        The key by which LaTeX refers to a table with a `caption`, such as "tab:main".
    notes : bool, str or list of str, optional
        Whether to end with the fits' own notes; or notes of your own, in their place. With a
        preset, the default only says which fits are singular or did not converge.

    Returns
    -------
    Summary
        Print it, `save` it, or convert it with `as_latex`, `to_frame` and their kin.
    """
    _check_headings(title, caption, label)
    style, columns = read_preset(preset), read_columns(fits, names, alpha)
    if exponentiate:
        columns = [_as_ratios(column) for column in columns]
    known = list(dict.fromkeys(term for column in columns for term in column.coefficients.index))
    hidden = read_hidden(hide, known)
    concealed = {term for members in hidden.values() for term in members}
    shown = [term for term in chosen_terms(terms, known) if term not in concealed]
    if terms is None and style.intercept_last:
        shown.sort(key=lambda term: term in style.words)
    labels = renaming(xname, known, [*hidden, *(n for c in columns for n in _other_names(c))])
    labels |= {name: word for name, word in style.words.items() if labels.get(name, name) == name}

    check_decimals(decimals)
    if digits is decimals is None:
        decimals = style.suitable_decimals(columns, shown)
    check_digits(digits := style.digits if digits is None else digits)
    layout = EstimateStyle.read(cells, style.stars if stars is None else stars, alpha, digits)
    comparison = Comparison(columns, shown, labels, layout)
    chosen = read_statistics(style.statistics if statistics is None else statistics)
    random = comparison.random_effects() if "random_effects" in chosen else ()
    body, sections = stack(
        [
            (labels.get("Estimates", ""), comparison.estimates()),
            ("", [*comparison.indicators(hidden), *random, *comparison.own_rows(rows or {})]),
            *comparison.statistics(chosen),
        ]
    )
    headings = ["", *(column.name for column in columns)]
    spans = ["", *(labels[column.response] for column in columns)]
    key = layout.note
    if exponentiate:
        kinds = dict.fromkeys(f"{c.family.ratio}s" for c in columns if c.family)
        key = f"Estimates are {' or '.join(kinds)}, tested against 1. {key}".strip()
    table = Table("", headings, body, spans, sections, key).rounded(decimals)
    if notes is None or notes is True:
        remarks = comparison.notes(chosen, in_full=bool(notes) or preset is None)
    else:
        remarks = _own_notes(notes)
    return Summary(caption or title, [], [table], remarks, bool(caption), label)


def _as_ratios(column: FitColumn) -> FitColumn:
    if column.family is None or not column.family.ratio:
        raise no_ratios(f"the fit {column.name}")
    return replace(column, coefficients=exponentiated(column.coefficients))


def _other_names(column: FitColumn) -> list[str]:
    """What `xname` can rename in a fit, besides its coefficients."""
    varying = (term for _, term in column.priors.index)
    return [column.response, *column.groups, *column.absorbed, *varying]


def _check_headings(title: str, caption: str, label: str) -> None:
    if title and caption:
        raise OptionError("title and caption both head the table. Give only one.")
    if label and not caption:
        raise OptionError("LaTeX can refer only to a table with a caption. Give caption= too.")
    # A label is a key and is never typeset, so it cannot be escaped.
    if not isinstance(label, str) or not re.fullmatch(r"[\w:.+/-]*", label, re.ASCII):
        raise OptionError(f"label may have letters, digits and _:.+/- only, not {label!r}.")


def _own_notes(notes: Any) -> list[str]:
    if notes is False:
        return []
    listed = list(notes) if isinstance(notes, list | tuple) else [notes]
    if not all(isinstance(note, str) for note in listed):
        raise OptionError(f"notes must be True, False, text or a list of texts, not {notes!r}.")
    return listed
