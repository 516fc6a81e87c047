"""The public results of a ridge fit."""

from __future__ import annotations

from hierreg.results.hypotheses import Hypotheses
from hierreg.results.leave_one_out import LeaveOneOut
from hierreg.results.panel import Panel
from hierreg.results.reporting import Reporting
from hierreg.results.resampling import Resampling


class HierarchicalRidgeResults(Reporting, Hypotheses, LeaveOneOut, Panel, Resampling):
    """A fitted hierarchical ridge regression, as `HierarchicalRidge.fit` returns it.

    It is read-only, and whatever is costly is computed on first use.
    """
