"""Measures of how well a model fits, and of what its estimates depend on.

- `explained_variance`: the variances behind R² and the ICC, and the conditional AIC.
- `autocorrelation`: that of the residuals within units.
- `whitened`: residuals and leverages under a noise structure.
- `influence`: how the fixed effects change when a group is left out.
- `singularity`: the rank of an estimated covariance, and which variances are zero.
- `bias_variance`: the bias and the variance of predictions under a known truth.
"""
