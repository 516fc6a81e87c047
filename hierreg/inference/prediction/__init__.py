"""Predictions and the groups' own coefficients, with their standard errors and intervals.

Both are linear combinations of the fixed effects β and the random effects δ. Read in this order:

- `combinations` builds those combinations and evaluates them.
- `prasad_rao` corrects their mean squared errors for the variance components being estimates.
- `row_variances` gives the variance of a row's noise, and of a new group's deviations.
- `absorbed` appends any absorbed effects to δ, for the errors of rows.
- `intervals` adds up the parts of each error, and finds its degrees of freedom.
- `smearing` takes an `error_shape` from the residuals, over which `retransformation` averages when
  it undoes a log or a root of the response.
- `forecasts` reads new rows. Those of a panel become `forecast_rows`, which lean on a lagged
  response or, by `carried_noise`, on their unit's residuals.
- `simulation` draws new rows jointly.
"""
