"""What econometricians use when the random effects may be correlated with the predictors.

- `estimators`: pooled least squares, the within estimator, and a regression for each group.
- `absorbed_test`: the F test that absorbed effects are all equal.
- `dynamic`: the bias of a lagged response. `serial`: AR(1) noise for the test of varying slopes.
- `hausman`: the test of the mixed model's estimate against the within estimate.
- `mundlak`: the mixed model with the group means of the predictors added.
"""
