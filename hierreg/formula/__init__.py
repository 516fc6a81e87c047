"""From a formula, or from arrays, to the model matrices of the fixed and random effects.

This is the work of lme4's ``lFormula``. It gives an `Encoder`, which can build the same columns
from new rows, and the `Rows` of the training data. Terms and contrasts are Patsy's. What Patsy
calls a factor, such as ``np.log(x)``, is an `Expression` here, because a `Factor` is a grouping
factor.

Read in this order:

- `call`: the model's arguments, as one record. `parser`: terms and bars.
- `formula_design`: the steps from the call to the encoder. `array_design` and `array_arguments` do
  the same for arrays.
- `factor_evaluation`: the first evaluation of each expression, on the training rows. `expression`
  repeats it on new rows, with the code from `compiler` and `compiled_expression`.
- `model_matrix` and `contrasts`: from terms to model-matrix columns.
- `encoder`: model matrices for prediction and for further training rows.
- `weights_offset`: the per-row arguments beside the formula. `absorb_argument`: `absorb=`.
- `panel_arguments`: `panel=` and `noise_by=`. `lag_calls` and `lags`: ``lag`` and ``diff``, as
  columns that are added to the frame. `lagged_response`: forecasts that feed on each other.
- `transforms` and `polynomials`: stateful transforms such as ``center`` and ``bs``.
  `transform_statistics` computes their states one partition at a time.

The rest can be read alone. `snapshots`, `probes` and `portable` keep the caller's functions and
variables as they were at the fit. `group_means` adds Mundlak's predictors, `r_notation` gives
advice on formulas typed as in R, `lookup` reads arguments that name a factor or group, and `limits`
has the size limits. `covariates` keeps the predictors' means and ranges for a reference grid, and
`response_transform` recognises a log or a root of the response.
"""
