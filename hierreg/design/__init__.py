"""From formulas, frames and arrays to checked numeric columns.

Data are read by `table` and `column`, and `selection` decides which rows are used. `labels`
numbers groups and levels; `kinds` and `spelling` refuse doubtful ones.

`formula` splits a formula into terms. Each piece of Python in it is compiled by `program`, tried
on the training rows by `learning`, and kept as an `expression`, with what its `transforms` have
learned. `layout` expands the terms into columns.

`formula_design`, `array_design` and `partition_design` put these steps together. Each gives an
`Encoder`, which turns any further rows into the same columns.
"""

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
