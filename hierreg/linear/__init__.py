"""The normal model: from a model's data and priors to a fit, as arrays without labels.

Read `driver` first, which is a whole fit from top to bottom. Then, as they come up:

- `problem`, `sample` and `fit` are the records: what is asked, the data, and the answer.
  `generalised` is what a family adds to that answer.
- `spanned` leaves out the random slopes of ``y ~ x | g`` that no group could identify.
- `checks` refuses models before the search, and `failures` explains a search that fails.
- `criteria` builds the criteria that need rows, and `folds` the folds of cross-validation.
- `given_variances` is an outer search over σ², for priors that are given as variances.
- `absorbed` recovers the effects of the factors in `absorb=`.
- `noise` is a package: correlated noise, and noise of several variances.
- `prior_offset` treats group prior means as an offset.
- `bounded` imposes bounds on a fit, for the sums of coefficients that `constraints` lists.
- `combinations` is the table of the pairs of options that are refused.
- `refit` fits a model again, for tests and intervals.
- `path` fits along a range of one penalty; `path_grid` is the part that the lasso shares.

β are the fixed effects, and δ, the deviations, are the random effects, which a fit predicts by
their BLUPs. A penalty λ is σ² over a prior variance, so estimating penalties is estimating variance
components. Shapes use n rows, p fixed effects, t coefficients in all, and for each grouping factor
G groups with q random effects each.
"""
