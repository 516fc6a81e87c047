"""What all plots share: their axes, their look, and how they choose among many groups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Design
from hierreg.errors import OptionError, read_option
from hierreg.extras import require
from hierreg.formula.lookup import factor_position, find_groups, position
from hierreg.tables.cells import label, plain
from hierreg.tables.shown import in_order, is_count
from hierreg.tables.writers.layout import wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAIN, ACCENT, MUTED = "C0", "C3", "0.55"
# Matplotlib's default cycle has ten colours.
MOST_COLOURS = 10
# The most rows that are drawn one by one.
MOST_POINTS = 3000
_MOST_PANELS = 6


def n_columns(n: int) -> int:
    """How many of a new figure's n panels stand side by side."""
    return 2 if n == 4 else min(n, 3)


def make_axes(ax: Any, n: int = 1, size: tuple[float, float] = (6.8, 4.4)) -> list[Axes]:
    """The user's n axes, or a new figure with n panels of `size` inches each."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) != n or not all(hasattr(each, "plot") for each in axes):
            raise OptionError(f"ax must be {n} matplotlib Axes, one for each panel of this plot.")
        return axes
    across = n_columns(n)
    down = math.ceil(n / across)
    figure = require("matplotlib.pyplot", "plot").figure(
        figsize=(size[0] * across, size[1] * down), layout="constrained"
    )
    axes = [figure.add_subplot(down, across, i + 1) for i in range(n)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return axes


def figure_of(axes: Axes) -> Figure:
    """The whole figure, also from within a subfigure."""
    figure: Any = axes.figure
    whole: Figure = figure.figure
    return whole


def choose(
    wanted: Any, known: Sequence[str], argument: str, ax: Any = None, options: bool = False
) -> list[int]:
    """The positions in `known` of the name or names `wanted`, one for each panel.

    By default they are the first few, or as many as there are axes in `ax`. With `options`, the
    names are our own keywords and not the user's columns, so their case is ignored.
    """
    if wanted is None:
        return list(range(len(known)))[: _MOST_PANELS if ax is None else np.size(ax)]
    names = in_order(wanted) or [wanted]
    if options:
        names = [read_option(argument, name, known) for name in names]
    return [position(name, known, argument) for name in names]


def choose_varying(design: Design, factor: Any, term: Any, ax: Any) -> list[tuple[int, int]]:
    """The (factor, varying term) positions of each panel: of every factor, unless one is named."""
    if factor is None and len(design.factors) > 1:
        factors = list(range(len(design.factors)))
    else:
        factors = [factor_position(design, factor)]
    names = {k: design.varying_names(design.factors[k]) for k in factors}
    if term is None:
        panels = [(k, j) for k in factors for j in choose(None, names[k], "term", ax)]
        return panels if ax is None else panels[: np.size(ax)]
    known = list(dict.fromkeys(name for k in factors for name in names[k]))
    wanted = [known[i] for i in choose(term, known, "term")]
    return [(k, names[k].index(name)) for k in factors for name in wanted if name in names[k]]


def evenly_ranked(values: Floats, n: int) -> Ints:
    """The positions of at most n values at even steps of rank, from the lowest to the highest."""
    ranks = np.linspace(0, len(values) - 1, min(n, len(values))).round().astype(np.intp)
    return np.asarray(np.argsort(values)[ranks])


def sample_positions(size: int, n: int) -> Ints:
    """A sorted random sample of at most n of `size` positions, the same on every call."""
    return np.sort(np.random.default_rng(0).choice(size, min(n, size), replace=False))


def choose_groups(design: Design, k: int, groups: Any, candidates: Ints, most: int) -> Ints:
    """The groups that the user lists, or else a sample of so many of the `candidates`."""
    if groups is None or is_count(groups):
        shown = candidates[sample_positions(len(candidates), most if groups is None else groups)]
    else:
        shown = find_groups(design.factors[k], groups)
    if not len(shown):
        raise OptionError("groups leaves no group to plot.")
    return shown


def text(value: object, limit: int = 45, lines: int = 3) -> str:
    """A label that matplotlib shows as it is, in a few lines of at most `limit` columns."""
    parts = wrap(plain(label(value)), limit)
    return ("\n".join(parts[:lines]) + "…" * (len(parts) > lines)).replace("$", r"\$")


def short_label(value: object) -> str:
    """A group's label, short enough for a tick or a legend."""
    return text(value, 26, 1)


def deviation_label(term: str, factor: str, n_factors: int) -> str:
    """The label of an axis that shows one factor's deviations in a term."""
    # With several factors, a group's distance from the overall value is a sum of deviations.
    which = "from overall" if n_factors == 1 else f"due to {short_label(factor)}"
    return f"{text(term, 32)}:\ndeviation {which}"


def caption(axes: Axes, words: str) -> None:
    """Say what part of the data the axes show, below them so that the title stays the user's."""
    place: dict[str, Any] = {"xy": (0.5, 0), "xycoords": axes.xaxis.label, "xytext": (0, -3)}
    look: dict[str, Any] = {"ha": "center", "va": "top", "fontsize": "small", "color": "0.35"}
    axes.annotate(words, textcoords="offset points", **place, **look)


def groups_caption(shown: int, size: int, name: str) -> str:
    """A caption such as "100 of 5,000 groups (store)"."""
    return f"{shown:,} of " * (shown < size) + f"{size:,} groups ({short_label(name)})"


def opacity_for(n: int) -> float:
    """The opacity at which n overlapping marks stay distinct."""
    return min(0.9, max(0.12, 3.5 / math.sqrt(max(n, 1))))


def add_legend(axes: Axes, entries: Sequence[tuple[Any, str]], title: str | None = None) -> None:
    """Put a legend of (artist, label) `entries` beside the axes.

    The labels are set afterwards, because matplotlib drops those that start with an underscore.
    """
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    place |= {"title": title, "title_fontsize": "small", "alignment": "left"}
    handles = [handle for handle, _ in entries]
    legend = axes.legend(handles, ["."] * len(entries), fontsize="small", frameon=False, **place)
    for slot, (_, name) in zip(legend.get_texts(), entries, strict=True):
        slot.set_text(name)


def add_lines(axes: Axes, lines: Sequence[Floats] | Floats, colour: str = MAIN) -> Any:
    """Draw many faint (m, 2) lines as one artist."""
    from matplotlib.collections import LineCollection

    artist = LineCollection(
        list(lines), colors=colour, alpha=opacity_for(len(lines)), linewidths=0.9
    )
    axes.add_collection(artist)
    axes.autoscale_view()
    return artist


def spread_out(heights: Floats, low: float, high: float) -> Floats:
    """Move labels at sorted `heights` as little as possible so that they do not overlap.

    They stay between `low` and `high`. Once the least gaps are subtracted, this is isotonic
    regression.
    """
    from scipy.optimize import isotonic_regression

    steps = (high - low) / 24 * np.arange(1, len(heights) + 1)
    lowest = isotonic_regression(heights - steps).x
    return np.asarray(np.clip(lowest, low - steps[:1] / 2, high - steps[-1:]) + steps)
