"""From coefficients to answers: ANOVA tables, marginal means, marginal effects and contrasts.

Nothing is fitted here. Each answer is a set of linear combinations of a fit's coefficients, and
takes its errors and degrees of freedom from `uncertainty`, whatever the `cov_type`.

Read in this order:

1. `grid`: the reference grid, which turns values of the predictors into model-matrix rows, and
   averages them into marginal means.
2. `combinations`: the estimates and standard errors of such rows.
3. `contrasts`: comparisons among them. `multiplicity` adjusts their p-values and intervals, with
   the distributions in `max_t`.
4. `effects`: differences, and slopes from `derivatives`, which `row_averages` averages.

The rest can be read alone. `anova` tests the Type II and III hypotheses of `term_hypotheses`.
`delta_method` has nonlinear functions of β, and `scales` the way back from a link or a transformed
response.
"""
