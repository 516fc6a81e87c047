"""Predictions and the groups' own coefficients, with their standard errors and intervals.

Both are linear combinations of the fixed effects β and the random effects δ. Read in this order:

- `combinations` builds those combinations and evaluates them.
- `prasad_rao` corrects their mean squared errors for the variance components being estimates.
- `intervals` adds up the parts of each error, and finds its degrees of freedom.
"""
