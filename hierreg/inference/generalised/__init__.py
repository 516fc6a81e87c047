"""Inference for a fit with a family, where that differs from the normal model's.

- `distribution` draws responses and gives their quantiles; `bands` makes prediction intervals.
- `links` has the scales on which means and ratios are reported.
- `population` has effects on the mean response, averaged over the deviations.
- `working` gives the rows on which the robust covariances are computed, and `scores` the
  likelihood's own scores for clusters, with `laplace_scores` for several factors.
- `refit` fits again, for bootstraps and likelihood ratios; `profile` traces the likelihood.
- `residuals` compares the response with simulations from the fit.
- `explained_variance` has the variances behind R² and the ICC.
"""
