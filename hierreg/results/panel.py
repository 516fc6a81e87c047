"""Panel specification tests, and comparisons between fits."""

from __future__ import annotations

from hierreg.results.core import RidgeCore


class Panel(RidgeCore):
    """Panel specification tests, and comparisons between fits."""
