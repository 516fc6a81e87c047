"""The parametric and the cluster bootstrap (Davison and Hinkley, 1997).

Both give the spread of the estimates. The parametric one also gives the null distribution of a
likelihood ratio. Each replicate is returned as one row of numbers, laid out by `Refitter`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.errors import DataError, OptionError, listing
from hierreg.inference.resampling.effective_clusters import effective_clusters
from hierreg.inference.resampling.refitter import Refitter
from hierreg.inference.resampling.replicates import Runner
from hierreg.inference.resampling.simulation import Clustered, Parametric
from hierreg.inference.robust.clusters import find_clusters
from hierreg.linear.fit import Fit
from hierreg.linear.refit import tunes_on_rows
from hierreg.linear.sample import MemorySample, Sample

# A resample misses all of m given clusters with a probability of about exp(-m), which for 3 is 5%.
MIN_EFFECTIVE_CLUSTERS = 3


def parametric(
    fit: Fit, sample: Sample, conditional: bool, size: int, seed: Any, runner: Runner
) -> Floats:
    """(size, ·): refits to responses that are drawn from the fitted model."""
    source = Parametric(fit, sample, conditional)
    refitter = Refitter(fit, sample.encoder, from_model=not conditional)
    if tunes_on_rows(fit):
        return runner.seeded(partial(_from_rows, source, refitter), size, 5, seed)
    return runner.seeded(partial(_from_cells, source, refitter), size, refitter.chunk, seed)


def clustered(
    fit: Fit, sample: Sample, groups: Any, size: int, seed: Any, runner: Runner
) -> Floats:
    """(size, ·): refits to clusters that are drawn with replacement."""
    refitter = Refitter(fit, sample.encoder, from_model=False)
    if tunes_on_rows(fit):
        raise OptionError(
            f"Under method={fit.method!r}, a cluster that is drawn twice would be predicted from "
            "its own copy. Use kind='parametric', or hold the penalties: "
            "model.fit(**res.penalties).bootstrap(kind='cluster')."
        )
    source = Clustered(sample, _clusters(fit, sample, groups))
    return runner.seeded(partial(_from_cells, source, refitter), size, refitter.chunk, seed)


def null_ratios(
    null: Fit, full: Fit, sample: Sample, size: int, seed: Any, runner: Runner
) -> Floats:
    """(size,): the likelihood ratio of two nested models, for responses drawn from the `null`."""
    of_null = Refitter(null, sample.encoder, from_model=True)
    of_full = Refitter(full, sample.encoder, from_model=True, near=null.priors)
    work = partial(_ratios, Parametric(null, sample), of_null, of_full)
    return runner.seeded(work, size, of_full.chunk, seed)


def _from_cells(
    source: Parametric | Clustered, refitter: Refitter, generator: np.random.Generator, size: int
) -> Floats:
    """One task: draw and refit `size` data sets as reduced rows."""
    return refitter.fit_all(source.draw(generator) for _ in range(size))


def _from_rows(
    source: Parametric, refitter: Refitter, generator: np.random.Generator, size: int
) -> Floats:
    """One task for a criterion that needs the full rows, such as cross-validation."""
    samples = (MemorySample(refitter.encoder, source.draw_rows(generator)) for _ in range(size))
    return np.array([refitter.search(sample) for sample in samples])


def _ratios(
    source: Parametric, null: Refitter, full: Refitter, generator: np.random.Generator, size: int
) -> Floats:
    """One task of `null_ratios`. The first number of a refit is its deviance."""
    data = [source.draw(generator) for _ in range(size)]
    return np.asarray(null.fit_all(data)[:, 0] - full.fit_all(data)[:, 0])


def _clusters(fit: Fit, sample: Sample, groups: Any) -> Ints:
    """(n,): each row's cluster. Refuses clusters that cannot be resampled."""
    rows, factors = sample.rows("A cluster bootstrap"), fit.design.factors
    names = [factor.name for factor in factors]
    found = find_clusters(fit, sample, groups, range(len(factors)), "groups")
    clusters = found.of_rows(rows)
    for k, factor in enumerate(factors):
        if k not in found.of_groups:
            raise DataError(
                f"Groups of {factor.name!r} span several clusters, which are then not independent "
                f"and cannot be resampled. Give groups= a level that contains the groups of "
                f"{listing(names)}, or use kind='parametric'."
            )
    if not clusters.any():
        raise DataError("A cluster bootstrap needs at least two clusters. Use kind='parametric'.")
    counts = effective_clusters(fit, rows, clusters)
    if counts.min() < MIN_EFFECTIVE_CLUSTERS:
        estimates = [*map(repr, fit.design.exog_names), "the noise variance"]
        raise DataError(
            f"Too few of the {clusters.max() + 1:,} clusters carry the estimate of "
            f"{estimates[counts.argmin()]}: their effective number is {counts.min():.1f}, and a "
            f"cluster bootstrap needs {MIN_EFFECTIVE_CLUSTERS}. Many resamples would lack them "
            "all. Use kind='parametric'."
        )
    return clusters
