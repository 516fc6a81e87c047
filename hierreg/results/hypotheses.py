"""Tests of linear hypotheses, and intervals for predictions."""

from __future__ import annotations

from hierreg.results.core import RidgeCore


class Hypotheses(RidgeCore):
    """Tests of linear hypotheses, and intervals for predictions."""
