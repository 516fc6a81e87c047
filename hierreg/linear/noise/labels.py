"""The noise parameters as they are reported: correlations and variances, under their names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats
from hierreg.formula.encoder import Encoder

if TYPE_CHECKING:
    from hierreg.linear.noise.parameters import Noise


@dataclass(frozen=True)
class Parameter:
    """One reported parameter.

    Attributes
    ----------
    name : str
    value : float
    is_correlation : bool
        A correlation's artanh is nearly normal, and so is the logarithm of any other parameter.
    gradient : (m + 1,) array
        The derivatives of that transform by `Noise.scalars`, and lastly by log σ².
    """

    name: str
    value: float
    is_correlation: bool
    gradient: Floats


def value_names(encoder: Encoder) -> list[str]:
    """The values of `noise_by`, as text."""
    return [] if encoder.noise_by is None else list(encoder.noise_by.labels.astype(str))


def time_names(noise: Noise, encoder: Encoder) -> list[str]:
    """The times of unstructured noise, as text."""
    assert encoder.panel is not None
    return list(encoder.panel.timeline.labels(noise.periods).astype(str))


def named_parameters(noise: Noise | None, encoder: Encoder, scale: float) -> list[Parameter]:
    """List ρ, then the variances at σ² = `scale`, then the correlations between times."""
    if noise is None:
        return []
    m, n_values = len(noise.scalars), noise.counts.shape[1]
    found = [Parameter("rho", noise.rho, True, np.eye(1, m + 1)[0])] if noise.kind == "ar1" else []
    variances, gradients = scale * noise.variances.ravel(), np.zeros((noise.counts.size, m + 1))
    gradients[:, noise.n_correlations : m], gradients[:, m] = 2 * noise.log_sd_changes.T, 1
    values = value_names(encoder)
    if noise.kind != "unstructured":
        return found + [
            Parameter(f"variance[{value}]", variances[j], False, gradients[j])
            for j, value in enumerate(values)
        ]

    times = time_names(noise, encoder)
    for j, time in zip(range(0, len(variances), n_values), times, strict=True):
        found.append(Parameter(f"variance[{time}]", variances[j], False, gradients[j]))
    for j, value in enumerate(values[1:], 1):
        ratio, gradient = noise.variances[0, j] / noise.variances[0, 0], gradients[j] - gradients[0]
        found.append(Parameter(f"variance_ratio[{value}]", ratio, False, gradient))
    for a, b in zip(*np.triu_indices(len(times), 1), strict=True):
        # No unit may have both times, and the data then say nothing of their correlation.
        r = noise.correlations[a, b] if noise.paired[a, b] else np.nan
        gradient = np.zeros(m + 1)
        gradient[: noise.n_correlations] = noise.correlation_changes[:, a, b] / (1 - r * r)
        found.append(Parameter(f"corr[{times[a]}, {times[b]}]", r, True, gradient))
    return found
