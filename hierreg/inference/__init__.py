"""Standard errors, intervals, tests and diagnostics, all computed from a finished fit.

Start with `uncertainty`, which gives the covariance of the fixed effects and the degrees of
freedom behind every summary. `options` picks one of the `cov_types` for it, and those draw on `df`
and `robust`. `prediction` builds on it, for the errors of predictions and of groups.

The rest are independent capabilities, each imported on first use:

- `margins`: ANOVA tables, marginal means and effects, their contrasts, and the delta method.
- `likelihood`: likelihood-ratio tests, and profile intervals for the variance components.
- `panel`: the pooled and within estimators, Hausman's test and Mundlak's model.
- `resampling`: simulation, bootstraps and posterior draws.
- `truncation`: the posterior of a fit with bounds.
- `generalised`: what differs for a fit with a family.
- `many`: the fits and tests of many responses at once.
- `ranks`: the posterior distribution of the groups' ranks.
- `diagnostics`: the influence of groups, R², the conditional AIC, and bias against variance.

Everything here returns arrays. The labels are added in `results`.
"""
