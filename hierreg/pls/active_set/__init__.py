"""Least squares on an active set: some coefficients are solved for, and the others are held.

Nothing here knows why a coefficient is held, so it serves any constraint on single coefficients.
Read in this order:

- `newton_system`: factors W'W + D on the active set, and updates that as the set changes.
  `crossed_block` is its part for crossed factors.
- `ratio_test`: shortens a step so that no coefficient passes its constraint.
- `basis`: the rank of the active columns, from which degrees of freedom follow.

Bounds apply to sums such as β + δ, under priors that may be correlated or singular. Those cannot be
held by a diagonal D, so they are held by further rows of the ridge fit's own system:

- `pseudo_rows`: a row that observes each sum.
- `bounded`: finds which sums are at their bounds.
"""
