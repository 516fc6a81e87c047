"""What econometricians use when the random effects may be correlated with the predictors.

- `estimators`: pooled least squares, the within estimator, and a regression for each group.
- `absorbed_test`: the F test that absorbed effects are all equal.
- `hausman`: the test of the mixed model's estimate against the within estimate.
- `mundlak`: the mixed model with the group means of the predictors added.
"""
