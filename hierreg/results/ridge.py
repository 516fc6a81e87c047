"""The public results of a ridge fit."""

from __future__ import annotations

from hierreg.results.core import RidgeCore


class HierarchicalRidgeResults(RidgeCore):
    """A fitted hierarchical ridge regression, as `HierarchicalRidge.fit` returns it.

    It is read-only, and whatever is costly is computed on first use.
    """
