"""Leverages and leave-one-out errors of a ridge fit."""

from __future__ import annotations

from hierreg.results.core import RidgeCore


class LeaveOneOut(RidgeCore):
    """Leverages and leave-one-out errors of a ridge fit."""
