"""Simulation, bootstraps and influence."""

from __future__ import annotations

from hierreg.results.core import RidgeCore


class Resampling(RidgeCore):
    """Simulation, bootstraps and influence."""
