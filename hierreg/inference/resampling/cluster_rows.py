"""Draw whole clusters as rows, for a model with a noise structure or a family."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierreg.arrays import Ints
from hierreg.data.design import Rows
from hierreg.data.panel import PanelIndex
from hierreg.pls.kernels import stable_order


class ClusteredRows:
    """Draws clusters with replacement. Each copy of a cluster gets groups and units of its own."""

    def __init__(self, rows: Rows, clusters: Ints) -> None:
        self._rows, self._order = replace(rows, frame=None), stable_order(clusters)
        self._sizes = np.bincount(clusters)

    def draw_rows(self, generator: np.random.Generator) -> Rows:
        """Draw one data set."""
        rows, drawn = self._rows, generator.integers(len(self._sizes), size=len(self._sizes))
        lengths = self._sizes[drawn]
        copy = np.repeat(np.arange(len(drawn)), lengths)
        offsets = self._sizes.cumsum()[drawn] - lengths.cumsum()
        picks = self._order[np.arange(len(copy)) + offsets[copy]]

        def as_new(codes: Ints) -> Ints:
            return np.unique(copy * (codes.max() + 1) + codes[picks], return_inverse=True)[1]

        return replace(
            rows.take(picks),
            codes=tuple(map(as_new, rows.codes)),
            index=rows.used_index[picks],
            panel=rows.panel and PanelIndex(as_new(rows.panel.units), rows.panel.periods[picks]),
        )
