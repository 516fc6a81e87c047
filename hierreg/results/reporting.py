"""The summary and tidy tables of a ridge fit."""

from __future__ import annotations

from hierreg.results.core import RidgeCore


class Reporting(RidgeCore):
    """The summary and tidy tables of a ridge fit."""
