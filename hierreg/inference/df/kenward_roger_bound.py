"""A cheap and generous guess at the share that Kenward and Roger's method adds to a variance.

With G like groups and q terms that share is below 2q/G. If the terms are independent it is also
below 4/G, over the share of the q deviations that a group's rows determine. A group informs a
variance by the square of its edf, so unlike groups are counted by that, relative to the largest.
"""

from __future__ import annotations

import math

import numpy as np

from hierreg.arrays import Floats
from hierreg.linear.fit import Fit
from hierreg.pls.kernels import combine

# How messages name the method, if a fit lacks the rows for it.
PURPOSE = "Kenward and Roger's correction"


def inflation_bound(fit: Fit) -> float:
    """The guess, summed over the factors. It takes no solve."""
    total = 0.0
    for k, edf in enumerate(fit.edf_parts.groups):
        terms = list(fit.specification.estimated_terms(k))
        if not (q := len(terms)) or edf.max() <= 0:
            continue
        correlated = any(c.block == k and c.size > 1 for c in fit.specification.components)
        weight = 2 * q if correlated else min(2 * q, 4 * q / edf.max())
        # A term that is zero in most groups rests on the others alone.
        by_term = _edf_alone(fit, k, terms) if correlated else fit.edf_parts.deviations[k][terms]
        total += weight / min(map(_effective_groups, [edf, *by_term]))
    return total


def _edf_alone(fit: Fit, k: int, terms: list[int]) -> list[Floats]:
    """For each term of factor k, the (G,) edf that it would have as the model's only one.

    The fit's own shares will not do, because correlated terms lend each other edf.
    """
    system = fit.solved(PURPOSE).solution.system
    reduced, v = system.reduced, system.reduced.base.n_varying
    columns = system.columns[k][:v, terms] * np.sqrt(fit.priors[k].variances()[terms])
    rows = combine(columns, reduced.cells[:v])
    signals = (np.bincount(reduced.codes[k], s) for s in np.einsum("qrc,qrc->qc", rows, rows))
    return [signal / (1 + signal) for signal in signals]


def _effective_groups(edf: Floats) -> float:
    largest = edf.max() ** 2
    return float(edf @ edf / largest) if largest else math.inf
