"""Hierarchical ridge regression with formulas, in the style of statsmodels."""

__version__ = "0.1.0"
