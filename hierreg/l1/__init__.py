"""The hierarchical lasso (Tibshirani 1996): an L1 penalty on β, on the deviations δ, or on both.

Read from the top down:

- `tuning`: `fit_lasso`, the way in, and the choice of penalties by cross-validation.
- `grid_search`: the search over those penalties.
- `path`: solutions along a range of one penalty.
- `fit`: the record of a fit, and `LassoProblem`, which solves one data set under many penalties.
- `system`: rewrites a mixture of L1 and ridge penalties as one plain lasso.
- `solver`: solves that by an active-set method, on the linear algebra of `hierreg.pls.active_set`.
- `dependent_sets`: keeps that method from cycling between a parent and its children.

A *block* is β or one grouping factor's deviations. A *flat* coefficient has no penalty.
"""
