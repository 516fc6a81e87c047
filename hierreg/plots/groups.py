"""Plots of the random effects: the caterpillar plot, and shrinkage from per-group OLS."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.errors import OptionError
from hierreg.formula.lookup import factor_position, find_groups
from hierreg.inference.prediction.combinations import group_values
from hierreg.plots import canvas
from hierreg.plots.canvas import ACCENT, MAIN, MUTED, short_label, text
from hierreg.tables.records import fit_record
from hierreg.tables.shown import extremes, is_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELLED = 60
_MOST_INTERVALS = 150
_MOST_ARROWS = 100
_MOST_NAMED_ARROWS = 20


def plot_caterpillar(
    res: Any,
    term: str | Sequence[str] | None = None,
    *,
    factor: str | None = None,
    groups: Any = None,
    total: bool = False,
    alpha: float = 0.05,
    ax: Any = None,
) -> Figure:
    """Plot the groups' deviations in order of size, with intervals.

    Up to 60 groups are named. More are drawn as one curve by rank, with the intervals of 150.
    A hollow point rests on the prior alone, as the term does not vary within that group.
    A cross marks a group whose β + δ is at a bound.

    Parameters
    ----------
    term : str or list of str, optional
        The varying terms, a panel for each. By default the first six, or one for each of `ax`.
    factor : str, optional
        Needed if the model has several.
    groups : int or list, optional
        Show only so many extremes, or only these labels.
    total : bool
        Show β + δᵢ in the place of δᵢ.
    alpha : float
        One minus the level of the intervals. A lasso fit has none.
    ax : Axes or list of Axes, optional
        Where to draw, one for each panel. By default a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = fit_record(res)
    design = fit.coefficients.design
    k = factor_position(design, factor)
    grouping, names = design.factors[k], design.varying_names(design.factors[k])
    terms = canvas.choose(term, names, "term", ax)
    values = group_values(fit.coefficients, k, np.arange(len(grouping.labels)), total)
    if is_count(groups) and groups < len(values):
        chosen = extremes(values[:, terms[0]], groups)
    else:
        chosen = find_groups(grouping, "all" if groups is None or is_count(groups) else groups)
    if not len(chosen):
        raise OptionError("groups leaves no group to plot.")
    labelled = len(chosen) <= _MOST_LABELLED
    if labelled:
        # Named groups keep the first panel's order, so that one column of labels serves all.
        shown = [chosen[np.argsort(values[chosen, terms[0]], kind="stable")]] * len(terms)
    else:
        shown = [chosen[canvas.evenly_ranked(values[chosen, j], _MOST_INTERVALS)] for j in terms]
    ends = fit.group_intervals(k, np.concatenate(shown), total, alpha)[2:]
    lows, highs = (end.reshape(len(terms), -1, len(names)) for end in ends)
    at_bound = fit.groups_at_bound(k)

    height = max(2.6, 1.2 + 0.15 * len(chosen)) if labelled else 4.4
    panels = canvas.make_axes(ax, len(terms), (6.0 if len(terms) == 1 else 3.7, height))
    for i, (axes, j) in enumerate(zip(panels, terms, strict=True)):
        places = np.linspace(1, len(chosen), len(shown[i])).round()
        estimates, low, high = values[shown[i], j], lows[i, :, j], highs[i, :, j]
        axes.hlines(places, low, high, colors=MAIN, alpha=0.5, linewidths=1.3 if labelled else 0.9)
        if labelled:
            leads_row = ax is not None or i % canvas.n_columns(len(terms)) == 0
            labels = grouping.labels[shown[i]] if leads_row else []
            _labelled_dots(axes, estimates, labels, grouping.name)
        else:
            _ranked_curve(axes, values[chosen, j], grouping.name)
        hollow = fit.coefficients.prior_only[k][j, shown[i]]
        if hollow.any():
            axes.plot(estimates[hollow], places[hollow], "o", color=MAIN, mfc="white", ms=4)
        if (held := at_bound[shown[i], j]).any():
            axes.plot(estimates[held], places[held], "x", color="C3", ms=6)
        centre = res.params.get(names[j], 0.0) if total else 0.0
        axes.axvline(centre, color=MUTED, linestyle="--", linewidth=1, zorder=1)
        axes.locator_params(axis="x", nbins=6)
        axes.set_xlabel(f"{'β + δ' if total else 'δ'} of {text(names[j], 32)}")
        words = [f"{100 * (1 - alpha):.10g}% intervals"] * bool(np.isfinite(low).any())
        if len(shown[i]) < len(values) and (words or labelled):
            words.append(f"{len(shown[i])} of {len(values):,} groups")
        remarks = [" for ".join(words), "hollow: prior only" * bool(hollow.any())]
        remarks.append("cross: at a bound" * bool(held.any()))
        canvas.caption(axes, "; ".join(filter(None, remarks)))
    return canvas.figure_of(panels[0])


def _labelled_dots(axes: Axes, values: Floats, labels: Collection[Any], name: str) -> None:
    """Draw one dot per group, each on a row with its label."""
    places = np.arange(1.0, len(values) + 1)
    axes.plot(values, places, "o", color=MAIN, markersize=4)
    # A grid would need ticks in every panel, and those are slow to lay out.
    axes.hlines(places, 0, 1, "0.93", lw=0.8, zorder=0, transform=axes.get_yaxis_transform())
    size = 8 if len(values) > 20 else None
    axes.set_yticks(places[: len(labels)], [short_label(group) for group in labels], fontsize=size)
    axes.set(ylim=(0.3, len(values) + 0.7), ylabel=short_label(name) if len(labels) else "")


def _ranked_curve(axes: Axes, values: Floats, name: str) -> None:
    """Draw the sorted values as one curve, for groups that are too many to label."""
    axes.plot(np.sort(values), np.arange(1, len(values) + 1), color=MAIN, linewidth=1.8)
    axes.set_ylabel(f"{short_label(name)}, by rank")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.margins(y=0.02)


def plot_shrinkage(
    res: Any,
    term: str | Sequence[str] | None = None,
    *,
    factor: str | None = None,
    groups: Any = None,
    ax: Any = None,
) -> Figure:
    """Plot how each group moves from its own least-squares fit towards the pooled one.

    Groups with too few rows for a fit of their own are left out.

    Parameters
    ----------
    term : str or pair of str, optional
        One varying term, or two for arrows in their plane. By default the first two.
    factor : str, optional
        Needed if the model has several.
    groups : int, list or "all", optional
        Show a sample of so many, or these labels. By default up to 100.
    ax : Axes, optional
        Where to draw. By default a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not hasattr(res, "group_ols"):
        raise OptionError("plot_shrinkage needs a ridge fit; plot_path shows how a lasso shrinks.")
    design = fit_record(res).coefficients.design
    k = factor_position(design, factor)
    grouping, results = design.factors[k], res.factors[design.factors[k].name]
    terms = [results.terms[j] for j in canvas.choose(term, results.terms, "term")]
    if term is not None and len(terms) > 2:
        raise OptionError("term must be one varying term or a pair.")
    terms = terms[:2]
    own = res.group_ols(grouping.name)[terms].to_numpy()
    usable = np.flatnonzero(np.isfinite(own).all(axis=1))
    shown = canvas.choose_groups(design, k, groups, usable, _MOST_ARROWS) if len(usable) else usable
    shown = shown[np.isin(shown, usable)]
    if not len(shown):
        raise OptionError(
            f"None of these groups of {grouping.name!r} has the rows for a least-squares fit of "
            "its own. plot_caterpillar shows their deviations."
        )
    own, shrunk = own[shown], results.group_params[terms].to_numpy()[shown]
    pooled = res.params.reindex(terms, fill_value=0.0).to_numpy()
    named = grouping.labels[shown] if len(shown) <= _MOST_NAMED_ARROWS else []
    (axes,) = canvas.make_axes(ax, size=(6.8, 4.8))
    draw = _shrink_in_plane if len(terms) == 2 else _shrink_on_line
    draw(axes, terms, own, shrunk, pooled, [short_label(group) for group in named])
    canvas.caption(axes, canvas.groups_caption(len(shown), len(grouping.labels), grouping.name))
    return canvas.figure_of(axes)


def _limits_without_outliers(
    own: Floats, shrunk: Floats, pooled: float
) -> tuple[float, float] | None:
    """Axis limits that leave out the extreme OLS fits of tiny groups; None without any.

    `own` and `shrunk` are the groups' (n,) OLS and partially pooled estimates.
    """
    low, high = np.quantile(own, [0.1, 0.9])
    near = own[(own >= low - (high - low)) & (own <= high + (high - low))]
    if len(near) == len(own) or low == high:
        return None
    seen = np.concatenate([near, shrunk, [pooled]])
    return seen.min() - 0.05 * np.ptp(seen), seen.max() + 0.05 * np.ptp(seen)


def _mark_fits(
    axes: Axes, own: Floats, shrunk: Floats, pooled: Floats, named: bool
) -> list[tuple[Any, str]]:
    """Mark the (n, 2) OLS and shrunk estimates and the (2,) β, and return their legend entries."""
    size = 5 if named else 3.5
    (start,) = axes.plot(*own.T, "o", color=MUTED, markerfacecolor="white", markersize=size)
    (end,) = axes.plot(*shrunk.T, "o", color=MAIN, markersize=size)
    (centre,) = axes.plot(*pooled, "P", color=ACCENT, markersize=11, markeredgecolor="white")
    return [(start, "own OLS"), (end, "β + δ"), (centre, "β")]


def _shrink_in_plane(
    axes: Axes, terms: list[str], own: Floats, shrunk: Floats, pooled: Floats, names: list[str]
) -> None:
    """For two terms: join each group's OLS estimate to its shrunk one, both (n, 2)."""
    canvas.add_lines(axes, np.stack([own, shrunk], axis=1), MUTED)
    entries = _mark_fits(axes, own, shrunk, pooled, named=bool(names))
    axes.margins(0.08)
    axes.set(xlabel=text(terms[0]), ylabel=text(terms[1]))
    for j, key in enumerate(["xlim", "ylim"]):
        if limits := _limits_without_outliers(own[:, j], shrunk[:, j], pooled[j]):
            axes.set(**{key: limits})
    _label_groups(axes, names, own, shrunk)
    canvas.add_legend(axes, entries)


def _label_groups(axes: Axes, names: list[str], own: Floats, shrunk: Floats) -> None:
    """Label each group at its OLS estimate, or at its shrunk one if that is outside the axes."""
    low, high = np.transpose([axes.get_xlim(), axes.get_ylim()])
    is_seen = ((own >= low) & (own <= high)).all(axis=1, keepdims=True)
    points = np.where(is_seen, own, shrunk)[: len(names)]
    order = np.argsort(points[:, 1])
    for i, height in zip(order, canvas.spread_out(points[order, 1], low[1], high[1]), strict=True):
        # Put the label on the side away from the group's line, unless it would leave the axes.
        along, reach = (points[i, 0] - low[0]) / (high[0] - low[0]), 0.03 + 0.014 * len(names[i])
        on_left = along > 1 - reach or (along > reach and shrunk[i, 0] > points[i, 0])
        x = points[i, 0] + (-0.03 if on_left else 0.03) * (high[0] - low[0])
        _label_with_leader(axes, names[i], tuple(points[i]), (x, height), on_left)


def _label_with_leader(axes: Axes, name: str, point: Any, place: Any, on_left: bool) -> None:
    leader = {"arrowstyle": "-", "color": "0.8", "linewidth": 0.6, "relpos": (int(on_left), 0.5)}
    side = "right" if on_left else "left"
    axes.annotate(name, point, place, ha=side, va="center", fontsize=8, arrowprops=leader)


def _shrink_on_line(
    axes: Axes, terms: list[str], own: Floats, shrunk: Floats, pooled: Floats, names: list[str]
) -> None:
    """For one term: join the (n, 1) OLS estimates to the shrunk ones, and those to β."""
    starts, ends = np.insert(own, 0, 0, axis=1), np.insert(shrunk, 0, 1, axis=1)
    centres = np.broadcast_to([2, pooled[0]], ends.shape)
    canvas.add_lines(axes, np.stack([starts, ends], axis=1))
    canvas.add_lines(axes, np.stack([ends, centres], axis=1), "0.8")
    _mark_fits(axes, starts, ends, centres[0], named=bool(names))
    axes.set_xticks([0, 1, 2], ["own\nOLS", "partially pooled\n(β + δ)", "pooled\n(β)"])
    axes.set(xlim=(-0.9 if names else -0.2, 2.2), ylabel=text(terms[0]))
    if limits := _limits_without_outliers(own[:, 0], shrunk[:, 0], pooled[0]):
        axes.set_ylim(limits)
    low, high = axes.get_ylim()
    order: Ints = np.argsort(own[: len(names), 0])
    order = order[(own[order, 0] >= low) & (own[order, 0] <= high)]
    heights = canvas.spread_out(own[order, 0], low, high)
    for i, height in zip(order, heights, strict=True):
        _label_with_leader(axes, names[i], (0, own[i, 0]), (-0.15, height), on_left=True)
