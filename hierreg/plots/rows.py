"""Plots of the training rows: fitted lines by group, and residual diagnostics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.data.frames import InputFrame
from hierreg.errors import OptionError, listing
from hierreg.formula.encoder import Encoder
from hierreg.formula.lookup import factor_position
from hierreg.inference.prediction.combinations import predictions
from hierreg.plots import canvas
from hierreg.plots.canvas import ACCENT, MAIN, MUTED, tag, text
from hierreg.tables.records import FitRecord, fit_record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LINES = 100
_MOST_NAMED_LINES = 2 * canvas.MOST_COLOURS
_MOST_POINTS = 3000
_POINTS_ON_A_LINE = 40
_ROWS_AVERAGED = 500


def _choose_x(
    encoder: Encoder, table: InputFrame, name: Hashable, preferred: Sequence[int]
) -> tuple[Hashable, int | None]:
    """The predictor to draw over and, unless it is a column of the data, its place in the design.

    By default it is the first numeric one, looking first at the design's `preferred` columns.
    """
    names = encoder.design.names
    slopes = [j for j in (*preferred, *range(len(names))) if j != encoder.design.intercept]
    if not slopes:
        raise OptionError("The model has no predictor to draw lines over; see plot_caterpillar.")
    # For each column of the design, the numeric columns of the data that it is made of.
    inputs = [
        dict.fromkeys(
            column
            for part in recipe
            for column in encoder.variables[part.variable].expression.columns
            if column in table and table[column].labels is None
        )
        for recipe in encoder.matrix_columns
    ]
    uses = Counter(column for columns in inputs for column in columns)
    if name is None:
        j = next((j for j in slopes if inputs[j]), slopes[0])
        own = list(inputs[j])
        # A column that enters several terms, as in a polynomial, must move them all.
        name = own[0] if len(own) == 1 and uses[own[0]] > 1 else names[j]
    known = list(dict.fromkeys([*uses, *(names[j] for j in slopes)]))
    if name not in known:
        raise OptionError(f"x must be one of {listing(known)}, not {name!r}.")
    if name not in uses:
        return name, names.index(str(name))
    if outside := [key for key in encoder.data_columns if key not in table]:
        raise OptionError(
            f"Lines over {name!r} need {listing(outside)} as columns of the data. Add them, and "
            "fit again."
        )
    return name, None


class _Predictor:
    """One predictor: a numeric column of the data, or else a column of the design."""

    def __init__(
        self, fit: FitRecord, rows: Rows, name: Hashable, preferred: Sequence[int]
    ) -> None:
        self._coefficients, self._rows = fit.coefficients, rows
        self._encoder = fit.sample.encoder
        self._table = InputFrame({} if rows.frame is None else rows.frame)
        self._sources = (
            np.arange(len(rows.index)) if rows.used is None else np.flatnonzero(rows.used)
        )
        self.name, self._column = _choose_x(self._encoder, self._table, name, preferred)
        if self._column is None:
            self.values = self._table[self.name].values[self._sources]
        else:
            self.values = rows.columns[self._column]

    def line(self, members: Ints, population: bool = False) -> Floats:
        """(m, 2): x, and the mean prediction for the `members` rows if all of them had that x."""
        grid = np.unique(self.values[members])
        grid = grid[canvas.evenly_ranked(grid, _POINTS_ON_A_LINE)]
        members = members[canvas.sample(len(members), _ROWS_AVERAGED)]
        copies, xs, rows = np.tile(members, len(grid)), grid.repeat(len(members)), self._rows
        if self._column is None:
            sources, encoder = self._sources[copies], self._encoder
            data = {key: self._table[key].take(sources) for key in encoder.data_columns}
            columns = encoder.encode(data | {self.name: xs}, offset=0.0, weighted=False).columns
        else:
            columns = rows.columns[:, copies]
            columns[self._column] = xs
        codes = tuple(np.full(len(copies), -1) if population else c[copies] for c in rows.codes)
        offsets = None if rows.offset is None else rows.offset[copies]
        moved = replace(rows, columns=columns, codes=codes, offset=offsets)
        predicted = predictions(self._coefficients, moved).reshape(len(grid), -1)
        return np.column_stack([grid, predicted.mean(axis=1)])


def plot_fitted_lines(
    res: Any,
    x: str | None = None,
    *,
    factor: str | None = None,
    groups: Any = None,
    ax: Any = None,
) -> Figure:
    """Plot each group's fitted line over one predictor, with the line of β alone.

    A line is the group's mean prediction when `x` changes and the other predictors stay as they
    are. Up to 20 groups are named, and have their residuals as points around their lines.

    Parameters
    ----------
    x : str, optional
        A numeric column of the data that the formula uses, or a term. By default the first
        predictor whose slope varies.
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
    fit = fit_record(res)
    design, rows = fit.coefficients.design, fit.sample.rows("plot_fitted_lines")
    k = factor_position(design, factor)
    owner, codes = design.factors[k], rows.codes[k]
    predictor = _Predictor(fit, rows, x, owner.columns)
    xs, n_groups = predictor.values, len(owner.labels)
    candidates = np.arange(n_groups)
    if n_groups > _MOST_LINES:
        # A sample is spent on groups that have a line to show.
        one_each = np.empty(n_groups)
        one_each[codes] = xs
        spread = np.flatnonzero(np.bincount(codes, xs != one_each[codes]))
        candidates = spread if len(spread) else candidates
    shown = canvas.choose_groups(design, k, groups, candidates, _MOST_LINES)
    picked = np.flatnonzero(np.isin(codes, shown))
    picked = picked[np.argsort(codes[picked], kind="stable")]
    starts, ends = np.searchsorted(codes[picked], [shown, shown + 1])
    members = [picked[start:end] for start, end in zip(starts, ends, strict=True)]
    lines = [predictor.line(own) for own in members]

    (axes,) = canvas.make_axes(ax, size=(7.4, 4.6))
    entries = []
    if len(shown) <= _MOST_NAMED_LINES:
        resid = res.resid.to_numpy()
        for i, (group, own, line) in enumerate(
            zip(owner.labels[shown], members, lines, strict=True)
        ):
            own = own[canvas.sample(len(own), _MOST_POINTS // len(shown))]
            heights = np.interp(xs[own], *line.T) + resid[own]
            opacity = min(0.6, 2 * canvas.faintness(len(picked)))
            # Once the colours repeat, the shapes change.
            shape, dashes = ("o", "-") if i < canvas.MOST_COLOURS else ("^", ":")
            axes.scatter(xs[own], heights, 13, f"C{i}", marker=shape, alpha=opacity, linewidths=0)
            (drawn,) = axes.plot(*line.T, color=f"C{i}", ls=dashes, marker=shape * (len(line) == 1))
            entries.append((drawn, tag(group)))
    else:
        entries.append((canvas.add_lines(axes, lines), "a group"))
        if points := [line[0] for line in lines if len(line) == 1]:
            axes.plot(*np.transpose(points), ".", color=MAIN, alpha=0.6)
    overall = predictor.line(np.arange(len(xs)), population=True)
    (drawn,) = axes.plot(*overall.T, color="black", linestyle="--", linewidth=2)
    canvas.add_legend(axes, [*entries, (drawn, "β alone")])
    axes.set(xlabel=text(predictor.name), ylabel=text(design.endog_name))
    canvas.caption(axes, canvas.share(len(shown), n_groups, owner.name))
    return canvas.figure_of(axes)


def plot_residuals(res: Any, kind: str | Sequence[str] | None = None, *, ax: Any = None) -> Figure:
    """Plot residual diagnostics. Over 3,000 rows are drawn as a density.

    The residuals are studentised; those of a lasso fit are only weighted and divided by σ̂.

    Parameters
    ----------
    kind : {"fitted", "qq", "scale", "leverage"} or list of these, optional
        Residuals against fitted values, their normal quantile plot, their size against fitted
        values, and residuals against leverage, which a lasso fit lacks. By default all, or one
        for each of `ax`.
    ax : Axes or list of Axes, optional
        Where to draw, one for each panel. By default a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    weights = fit_record(res).sample.rows("plot_residuals").weights
    if not res.scale > 0:
        raise OptionError("The fit is exact, so it has no residuals to plot.")
    kinds = ["fitted", "qq", "scale"]
    if hasattr(type(res), "resid_studentized"):
        kinds.append("leverage")
        residuals, name = res.resid_studentized.to_numpy(), "studentised residual"
    else:
        precision = (1 if weights is None else weights) / res.scale
        residuals, name = res.resid.to_numpy() * np.sqrt(precision), "scaled residual"
    kinds = [kinds[i] for i in canvas.choose(kind, kinds, "kind", ax, options=True)]
    # A row that alone determines a coefficient has no studentised residual.
    defined = np.isfinite(residuals)
    fitted, residuals = res.fittedvalues[defined], residuals[defined]
    n_bins = np.clip(int(np.sqrt(len(fitted)) / 2), 1, 30)
    bins = np.array_split(np.argsort(fitted.to_numpy()), n_bins)

    panels = canvas.make_axes(ax, len(kinds), (6.0, 4.2) if len(kinds) == 1 else (4.3, 3.3))
    for axes, which in zip(panels, kinds, strict=True):
        if which == "qq":
            _quantile_plot(axes, residuals)
            axes.set(xlabel="normal quantile", ylabel=name)
        elif which == "leverage":
            points = np.column_stack([res.leverage.to_numpy()[defined], residuals])
            _cloud(axes, *points.T)
            distances = res.cooks_distance[defined].reset_index(drop=True)
            worst = distances.nlargest(3).index.to_numpy()
            _circle(axes, points[worst], [tag(row) for row in fitted.index[worst]])
            axes.set(xlabel="leverage", ylabel=name)
            canvas.caption(axes, "circled: largest Cook's distances")
        else:
            heights = residuals if which == "fitted" else np.sqrt(np.abs(residuals))
            _cloud(axes, fitted.to_numpy(), heights)
            _trend(axes, fitted.to_numpy(), heights, bins)
            axes.set(xlabel="fitted value", ylabel=name if which == "fitted" else f"√|{name}|")
        if which in ("fitted", "leverage"):
            axes.axhline(0, color=MUTED, linestyle="--", linewidth=1)
        axes.locator_params(axis="x", nbins=6)
    return canvas.figure_of(panels[0])


def _cloud(axes: Axes, xs: Floats, ys: Floats) -> None:
    if len(xs) <= _MOST_POINTS:
        opacity = min(0.7, 3 * canvas.faintness(len(xs)))
        axes.scatter(xs, ys, s=11, color=MAIN, alpha=opacity, linewidths=0)
        return
    from matplotlib.colors import LinearSegmentedColormap

    # The palest shade must still show a single outlier.
    shades = LinearSegmentedColormap.from_list("density", ["#a8cbe4", "#08306b"])
    axes.hexbin(xs, ys, gridsize=60, bins="log", mincnt=1, cmap=shades, linewidths=0.1)


def _circle(axes: Axes, points: Floats, names: list[str]) -> None:
    axes.plot(*points.T, "o", color=ACCENT, markerfacecolor="none")
    # From left to right the names go left, above and right, which keeps neighbours apart.
    sides = [((-6, -3), "right"), ((0, 6), "center"), ((6, -3), "left")]
    for i, (shift, side) in zip(np.argsort(points[:, 0]), sides, strict=False):
        axes.annotate(
            names[i], tuple(points[i]), shift, textcoords="offset points", ha=side, fontsize=8
        )


def _trend(axes: Axes, xs: Floats, ys: Floats, bins: Sequence[Ints]) -> None:
    """Join the means of bins of rows."""
    axes.plot([xs[b].mean() for b in bins], [ys[b].mean() for b in bins], color=ACCENT)


def _quantile_plot(axes: Axes, residuals: Floats) -> None:
    from scipy.special import ndtr, ndtri

    n = len(residuals)
    ranks = np.arange(n)
    if n > _MOST_POINTS:
        # Even steps along the axis keep every point of the tails.
        reach = ndtri(0.5 / n)
        ranks = np.unique((n * ndtr(np.linspace(reach, -reach, _MOST_POINTS))).astype(np.intp))
    axes.plot(ndtri((ranks + 0.5) / n), np.sort(residuals)[ranks], ".", color=MAIN, markersize=4)
    axes.axline((0, 0), slope=1, color=MUTED, linestyle="--", linewidth=1)
