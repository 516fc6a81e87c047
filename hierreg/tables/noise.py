"""The parts of a summary that describe a noise structure."""

from __future__ import annotations

import numpy as np

from hierreg.formula.encoder import Encoder
from hierreg.linear.noise.labels import time_names, value_names
from hierreg.linear.noise.parameters import Noise
from hierreg.tables.cells import count, fixed, significant
from hierreg.tables.model import Fact, Row, Table

# Of more values of `noise_by` than this, only the least and the most noisy are shown.
_MOST_VALUES = 20
# The correlations of more times than this would not fit on a page.
_MOST_TIMES = 12


def noise_facts(noise: Noise | None, encoder: Encoder) -> list[Fact]:
    """The kind of correlation, and ρ."""
    if noise is None or encoder.panel is None or noise.kind == "independent":
        return []
    within = f" within {encoder.panel.unit}" if encoder.panel.unit else ""
    if noise.kind == "unstructured":
        return [("Noise", f"unstructured{within}")]
    decimals = 3 if abs(noise.rho) < 0.9995 else 6
    return [("Noise", f"AR(1){within}"), ("Noise correlation (rho)", fixed(noise.rho, decimals))]


def noise_tables(noise: Noise | None, encoder: Encoder, scale: float, digits: int) -> list[Table]:
    """The variances and correlations by time, and the variances by the values of `noise_by`."""
    if noise is None:
        return []
    squares, tables = scale * noise.variances * noise.counts, []

    def rows(names: list[str], axis: int) -> list[Row]:
        sizes = noise.counts.sum(axis=axis)
        variances = squares.sum(axis=axis) / sizes
        return [
            [name, count(size), significant(variance, digits), significant(variance**0.5, digits)]
            for name, size, variance in zip(names, sizes, variances, strict=True)
        ]

    headings = ["", "rows", "variance", "SD"]
    if noise.kind == "unstructured" and encoder.panel:
        times = time_names(noise, encoder)
        title, by_time = f"Noise by {encoder.panel.time or 'time'}", rows(times, axis=1)
        if len(times) > _MOST_TIMES:
            tables.append(Table(title, headings, by_time, note="Correlations: see noise_params."))
        else:
            correlations = np.where(noise.paired, noise.correlations, np.nan)[:, :-1]
            by_time = [
                [*row, *(fixed(r, 3) if j < i else "" for j, r in enumerate(correlations[i]))]
                for i, row in enumerate(by_time)
            ]
            spans = [""] * len(headings) + ["correlation with"] * (len(times) - 1)
            tables.append(Table(title, [*headings, *times[:-1]], by_time, spans))
    if encoder.noise_by and noise.counts.shape[1] > 1:
        by_value, note = rows(value_names(encoder), axis=0), ""
        if len(by_value) > _MOST_VALUES:
            order = np.argsort(noise.variances[0])
            note = f"The 5 least and 5 most noisy of {len(order):,}; noise_params has all."
            by_value = [by_value[j] for j in (*order[:5], *order[-5:])]
        title = f"Noise by {encoder.noise_by.column or 'noise_by'}"
        tables.append(Table(title, headings, by_value, note=note))
    return tables
