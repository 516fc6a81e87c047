"""One parser, from the penalties and variances that a user writes to one specification."""

from hierreg.priors.forms import by_factor, by_term, is_matrix
from hierreg.priors.parser import PriorOptions, specify
from hierreg.priors.specification import Penalty, Specification, means_in_force

__all__ = [
    "Penalty",
    "PriorOptions",
    "Specification",
    "by_factor",
    "by_term",
    "is_matrix",
    "means_in_force",
    "specify",
]
