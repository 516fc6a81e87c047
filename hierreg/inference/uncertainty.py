"""The covariance and degrees of freedom of β under the options that the user chose."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import OptionError
from hierreg.fit import Fit
from hierreg.inference.satterthwaite import Satterthwaite

if TYPE_CHECKING:
    from hierreg.sample import Sample


class Uncertainty:
    """What tests and intervals for β rest on. The costly parts are computed on first use."""

    def __init__(
        self,
        fit: Fit,
        sample: Sample,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        df_method: str | None = None,
    ) -> None:
        if cov_type != "nonrobust" or cov_kwds or df_method not in (None, "satterthwaite"):
            raise OptionError("Only cov_type='nonrobust' with Satterthwaite's df is offered.")
        self.fit, self.cov_type = fit, cov_type

    @property
    def df_method(self) -> str:
        """How the degrees of freedom are found, for display."""
        return "Satterthwaite" if len(self._satterthwaite.slopes) else "residual"

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the intervals."""
        return []

    @cached_property
    def covariance(self) -> Floats:
        """(p, p)."""
        return self.fit.scale * self.fit.beta_loadings @ self.fit.beta_loadings.T

    @cached_property
    def _satterthwaite(self) -> Satterthwaite:
        return Satterthwaite.from_fit(self.fit)

    @cached_property
    def df_params(self) -> Floats:
        """(p,): each coefficient's degrees of freedom."""
        return self._satterthwaite.df(np.eye(self.fit.design.n_exog))

    def to_state(self) -> dict[str, Any]:
        """Compute everything, as plain values and arrays for saving."""
        return {"cov_type": self.cov_type, "satterthwaite": asdict(self._satterthwaite)}

    @classmethod
    def from_state(cls, fit: Fit, sample: Sample, state: dict[str, Any]) -> Uncertainty:
        """Undo `to_state`."""
        loaded = cls(fit, sample, state["cov_type"])
        loaded._satterthwaite = Satterthwaite(**state["satterthwaite"])
        return loaded
