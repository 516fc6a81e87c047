"""The posterior of a fit with bounds: the unconstrained one, truncated to them.

Read the files in this order:

1. `normal` has the moments, quantiles and shortest intervals of one truncated normal.
2. `propagation` approximates the joint posterior by expectation propagation.
3. `uncertainty` turns that into standard errors, intervals and draws.
"""
