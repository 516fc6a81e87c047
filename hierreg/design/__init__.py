"""From formulas, frames and arrays to checked numeric columns."""

from hierreg.design.array_design import from_arrays
from hierreg.design.encoder import Encoder
from hierreg.design.formula_design import from_formula
from hierreg.design.labels import unite_labels
from hierreg.design.records import Design, Factor, Rows
from hierreg.design.selection import row_labels
from hierreg.design.table import is_dask

__all__ = [
    "Design",
    "Encoder",
    "Factor",
    "Rows",
    "from_arrays",
    "from_formula",
    "is_dask",
    "row_labels",
    "unite_labels",
]
