"""What results need of the model that was fitted, so that they need not import the models."""

from __future__ import annotations

from copy import copy
from typing import Protocol

from hierreg.linear.sample import Sample


class Model(Protocol):
    """A ridge or lasso model, as its results see it."""

    sample: Sample


def with_sample(model: Model, sample: Sample) -> Model:
    """A model of the same class for other data, as a refit needs. The sample is all it holds."""
    other = copy(model)
    other.sample = sample
    return other
