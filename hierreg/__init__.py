"""Hierarchical ridge regression with formulas, in the style of statsmodels."""

from hierreg.errors import (
    ConvergenceWarning,
    DataError,
    FormulaError,
    HierregError,
    LimitError,
    OptionError,
    PenaltyError,
    StorageError,
)
from hierreg.model import HierarchicalRidge, ridge
from hierreg.results.core import FactorResults
from hierreg.results.ridge import HierarchicalRidgeResults

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "FactorResults",
    "FormulaError",
    "HierarchicalRidge",
    "HierarchicalRidgeResults",
    "HierregError",
    "LimitError",
    "OptionError",
    "PenaltyError",
    "StorageError",
    "ridge",
]
