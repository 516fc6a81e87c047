"""What results need of the model that was fitted, so that they need not import the models."""

from __future__ import annotations

from typing import Protocol, Self

from hierreg.linear.sample import Sample


class Model(Protocol):
    """A ridge or lasso model, as its results see it."""

    sample: Sample

    @classmethod
    def _from_sample(cls, sample: Sample) -> Self:
        """A model of the same kind for other data, as a refit needs."""
