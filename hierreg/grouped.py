"""What the ridge and lasso models share: how they take in data."""

from __future__ import annotations

from typing import Any, Self

from patsy import EvalEnvironment

from hierreg import design
from hierreg.sample import MemorySample, Sample


class GroupedModel:
    """A design and its data.

    Attributes
    ----------
    sample : Sample
        The encoded data. It is not part of the public interface.
    """

    sample: Sample

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any = None,
        exog_group: Any = None,
        weights: Any = None,
        offset: Any = None,
        missing: str = "drop",
    ) -> None:
        encoded = design.from_arrays(
            endog, exog, groups, exog_group, weights=weights, offset=offset, missing=missing
        )
        self.sample = MemorySample(*encoded)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        weights: Any = None,
        offset: Any = None,
        missing: str = "drop",
        eval_env: int | EvalEnvironment = 0,
    ) -> Self:
        """Build the model from a formula; see `hierreg.ridge` for the parameters."""
        env = EvalEnvironment.capture(eval_env, reference=1)
        encoded = design.from_formula(
            formula, data, env=env, weights=weights, offset=offset, missing=missing
        )
        return cls._from_sample(MemorySample(*encoded))

    @classmethod
    def _from_sample(cls, sample: Sample) -> Self:
        model = cls.__new__(cls)
        model.sample = sample
        return model

    @property
    def formula(self) -> str | None:
        """The formula, or None for a model made from arrays."""
        return self.sample.encoder.design.formula

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self.sample.encoder.design.endog_name

    @property
    def exog_names(self) -> list[str]:
        """The names of β's columns."""
        return self.sample.encoder.design.exog_names

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula or self.endog_names}>"
