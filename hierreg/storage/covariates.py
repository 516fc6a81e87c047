"""The stored form of the predictors' means, ranges and labels, which marginal means need."""

from __future__ import annotations

from contextlib import suppress

from hierreg.errors import StorageError
from hierreg.formula.covariates import Centroid, Covariates, Extent
from hierreg.storage.archive import State
from hierreg.storage.values import pack, unpack


def write_covariates(covariates: Covariates | None) -> State | None:
    """Describe the predictors. There is nothing to describe if the data came from version 1."""
    if covariates is None:
        return None
    labels = []
    for pair in covariates.labels.items():
        with suppress(StorageError):  # Labels may be objects of any class.
            labels.append(pack(list(pair)))
    return {
        "nobs": covariates.nobs,
        "column_means": covariates.column_means,
        "numbers": [pack([name, *extent]) for name, extent in covariates.numbers.items()],
        "labels": labels,
        "centroid": covariates.centroid and list(covariates.centroid),
    }


def read_covariates(state: State | None) -> Covariates | None:
    """Undo `write_covariates`."""
    if state is None:
        return None
    numbers = {name: Extent(*extent) for name, *extent in map(unpack, state["numbers"])}
    labels = dict(map(unpack, state["labels"]))
    centroid = state["centroid"] and Centroid(*state["centroid"])
    return Covariates(state["nobs"], state["column_means"], numbers, labels, centroid)
