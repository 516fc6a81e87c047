"""Names beside points, placed so that they cover neither each other nor the points.

This module needs matplotlib, so the plots import it only when they draw.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from hierreg.arrays import Floats

# The places that a name may take: directions from its point, and distances in typographic points.
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DISTANCES = np.array([5.0, 12, 20, 30, 42, 56, 72, 90])
_MARGIN = 2.0
# What a place costs, beside its distance, for each thing that the name would cover there.
_NAME_COST, _POINT_COST, _LINE_COST = 10_000, 200, 15


def label_points(
    axes: Axes, names: Sequence[str], points: Floats, others: Floats, lines: Floats | None = None
) -> None:
    """Name the (n, 2) `points`, keeping clear of the (m, 2) `others` and the (l, 2, 2) `lines`."""
    leader = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 3}
    look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "in_layout": False}
    labels = [
        axes.annotate(name, (x, y), (0, 0), textcoords="offset points", arrowprops=leader, **look)
        for name, (x, y) in zip(names, points, strict=True)
    ]
    if labels:
        lines = np.empty((0, 2, 2)) if lines is None else lines
        axes.add_artist(_Placer(labels, np.vstack([points, others]), lines))


class _Placer(Artist):
    """Moves each name in turn to its cheapest place.

    It is an invisible artist, drawn before the names, because the size of the axes is known only
    when the figure is drawn.
    """

    def __init__(self, labels: list[Any], points: Floats, lines: Floats) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._labels, self._points, self._lines = labels, points, lines

    def draw(self, renderer: Any) -> None:
        axes, unit = self._labels[0].axes, renderer.points_to_pixels(1.0)
        points = axes.transData.transform(self._points) / unit
        along = np.linspace(self._lines[:, 0], self._lines[:, 1], 40, axis=1)
        lines = axes.transData.transform(along.reshape(-1, 2)).reshape(along.shape) / unit
        low, high = axes.bbox.get_points() / unit
        directions = np.tile(
            np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (len(_DISTANCES), 1)
        )
        distances = _DISTANCES.repeat(len(_ANGLES))
        taken: list[tuple[Floats, Floats]] = []
        for label, point in zip(self._labels, points, strict=False):
            font = label.get_fontproperties()
            size = renderer.get_text_width_height_descent(label.get_text(), font, False)
            half = np.array([size[0] / unit, font.get_size_in_points()]) / 2
            # It is the name's near edge, and not its centre, that lies at each distance.
            offsets = directions * distances[:, None] + np.clip(2 * directions, -1, 1) * half
            centres, reach = point + offsets, half + _MARGIN
            outside = ((centres - half < low) | (centres + half > high)).any(axis=1)
            cost = distances + _NAME_COST * outside
            cost += _POINT_COST * _within(centres, points, reach + _MARGIN).sum(axis=1)
            cost += _LINE_COST * _within(centres, lines, reach).any(axis=2).sum(axis=1)
            for centre, other_half in taken:
                cost += _NAME_COST * _within(centres, centre, reach + other_half)
            best = cost.argmin()
            label.set_position(tuple(offsets[best]))
            label.arrow_patch.set_visible(distances[best] > _DISTANCES[0])
            taken.append((centres[best], half))


def _within(centres: Floats, points: Floats, reach: Floats) -> Any:
    """(c, ...): whether each (..., 2) point is within ±`reach` of each of (c, 2) `centres`."""
    gaps = np.expand_dims(centres, tuple(range(1, points.ndim))) - points
    return (np.abs(gaps) < reach).all(axis=-1)
