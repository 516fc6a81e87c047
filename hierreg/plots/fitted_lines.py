"""The plot of each group's fitted line over one predictor."""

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
from hierreg.families.family import make_family
from hierreg.formula.encoder import Encoder
from hierreg.formula.lookup import factor_position
from hierreg.inference.prediction.combinations import predictions
from hierreg.plots import canvas
from hierreg.plots.canvas import MAIN, short_label, text
from hierreg.tables.records import FitRecord, fit_record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES = 100
_MOST_NAMED_LINES = 2 * canvas.MOST_COLOURS
_POINTS_ON_A_LINE = 40
_ROWS_AVERAGED = 500


def _choose_x(
    encoder: Encoder, table: InputFrame, name: Hashable, preferred: Sequence[int]
) -> tuple[Hashable, int | None]:
    """Choose the predictor for the x axis, and return its name and its model-matrix column.

    The column is None if the predictor is a variable of the data, which may enter several terms.
    The default is the first numeric predictor, looking first among the `preferred` columns.
    """
    names = encoder.design.names
    slopes = [j for j in (*preferred, *range(len(names))) if j != encoder.design.intercept]
    if not slopes:
        raise OptionError("The model has no predictor to draw lines over; see plot_caterpillar.")
    # For each column of the design, the numeric columns of the data that it is made of.
    inputs = [
        dict.fromkeys(
            column
            for part in matrix_column
            for column in encoder.variables[part.variable].expression.columns
            if column in table and table[column].labels is None
        )
        for matrix_column in encoder.matrix_columns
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
    """The predictor on the x axis: a numeric variable of the data, or a model-matrix column."""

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
        """The (m, 2) vertices of a line: x, and the mean prediction of the `members` rows there.

        With `population`, the random effects are left out.
        """
        grid = np.unique(self.values[members])
        grid = grid[canvas.evenly_ranked(grid, _POINTS_ON_A_LINE)]
        members = members[canvas.sample_positions(len(members), _ROWS_AVERAGED)]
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
        # Lines are drawn at the rows' own absorbed effects, so that they pass through the data.
        absorbed = tuple(levels[copies] for levels in rows.absorbed)
        counterfactual = replace(
            rows, columns=columns, codes=codes, offset=offsets, absorbed=absorbed
        )
        predicted = predictions(self._coefficients, counterfactual).reshape(len(grid), -1)
        if (family := self._coefficients.design.family) is not None:
            predicted = make_family(family).mean(predicted)
        return np.column_stack([grid, predicted.mean(axis=1)])


def plot_fitted_lines(
    res: Any,
    x: str | None = None,
    *,
    factor: str | None = None,
    groups: Any = None,
    ax: Any = None,
) -> Figure:
    """Plot each group's fitted line over one predictor, with the overall line, that of β alone.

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
    grouping, codes = design.factors[k], rows.codes[k]
    predictor = _Predictor(fit, rows, x, grouping.columns)
    xs, n_groups = predictor.values, len(grouping.labels)
    candidates = np.arange(n_groups)
    if n_groups > _MOST_LINES:
        # Sample only from groups in which x varies, since the others have no line to draw.
        some_x = np.empty(n_groups)
        some_x[codes] = xs
        with_a_line = np.flatnonzero(np.bincount(codes, xs != some_x[codes]))
        candidates = with_a_line if len(with_a_line) else candidates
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
            zip(grouping.labels[shown], members, lines, strict=True)
        ):
            own = own[canvas.sample_positions(len(own), canvas.MOST_POINTS // len(shown))]
            heights = np.interp(xs[own], *line.T) + resid[own]
            opacity = min(0.6, 2 * canvas.opacity_for(len(picked)))
            # Once the colours repeat, the shapes change.
            shape, dashes = ("o", "-") if i < canvas.MOST_COLOURS else ("^", ":")
            axes.scatter(xs[own], heights, 13, f"C{i}", marker=shape, alpha=opacity, linewidths=0)
            (drawn,) = axes.plot(*line.T, color=f"C{i}", ls=dashes, marker=shape * (len(line) == 1))
            entries.append((drawn, short_label(group)))
    else:
        entries.append((canvas.add_lines(axes, lines), f"each {short_label(grouping.name)}"))
        if points := [line[0] for line in lines if len(line) == 1]:
            axes.plot(*np.transpose(points), ".", color=MAIN, alpha=0.6)
    overall = predictor.line(np.arange(len(xs)), population=True)
    (drawn,) = axes.plot(*overall.T, color="black", linestyle="--", linewidth=2)
    title = short_label(grouping.name) if len(shown) <= _MOST_NAMED_LINES else None
    canvas.add_legend(axes, [*entries, (drawn, "overall")], title)
    is_binomial = design.family is not None and design.family.name == "binomial"
    response = f"probability of {design.endog_name}" if is_binomial else design.endog_name
    axes.set(xlabel=text(predictor.name), ylabel=text(response))
    canvas.caption(axes, canvas.groups_caption(len(shown), n_groups, grouping.name))
    return canvas.figure_of(axes)
