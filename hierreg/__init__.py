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

_ON_FIRST_USE = {
    "HierarchicalLasso": "hierreg.lasso_model",
    "HierarchicalLassoResults": "hierreg.results.lasso",
    "bias_variance": "hierreg.tradeoff",
    "compare": "hierreg.report.comparison",
    "lasso": "hierreg.lasso_model",
    "load": "hierreg.loading",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'hierreg' has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name]), name)
