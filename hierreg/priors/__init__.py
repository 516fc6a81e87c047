"""One parser, from the penalties and variances that a user writes to one specification.

Read `specification` first, for the record that the rest of the package uses. `parser.specify` makes
it from `PriorOptions`, with the help of `forms`, which reads numbers, mappings and matrices.
`group_prior_mean` and `bounds` read the arguments of those names.

A *block* is the random effects of one grouping factor, numbered like the factors, or the fixed
effects, numbered `BETA`. A *term* is a position among a block's columns. A penalty λ is the prior
variance σ²/λ: λ = 0 is a flat prior, which makes a fixed effect, and λ = ∞ holds a coefficient at
its prior mean.
"""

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
