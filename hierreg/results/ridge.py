"""The public results of a ridge fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from hierreg.inference.uncertainty import Uncertainty
from hierreg.linear.fit import Coefficients
from hierreg.results.diagnostics import Diagnostics
from hierreg.results.hypotheses import Hypotheses
from hierreg.results.intervals import Intervals
from hierreg.results.model_choice import ModelChoice
from hierreg.results.panel import PanelMethods
from hierreg.results.reporting import Reporting
from hierreg.results.resampling import Resampling
from hierreg.storage import records

if TYPE_CHECKING:
    from hierreg.models.base import GroupedModel


class HierarchicalRidgeResults(
    Reporting, Hypotheses, Intervals, PanelMethods, ModelChoice, Resampling, Diagnostics
):
    """A fitted hierarchical ridge regression, as `HierarchicalRidge.fit` returns it.

    It is read-only, and whatever is costly is computed on first use.
    """

    def _to_state(self) -> dict[str, Any]:
        return {
            "kind": "ridge",
            "fit": records.write_fit(self._fit),
            "uncertainty": self._uncertainty.to_state(),
        }

    @classmethod
    def _from_state(
        cls, model: GroupedModel, coefficients: Coefficients, state: dict[str, Any]
    ) -> Self:
        fit = records.read_fit(state["fit"], coefficients)
        return cls(model, fit, Uncertainty.from_state(fit, model.sample, state["uncertainty"]))
