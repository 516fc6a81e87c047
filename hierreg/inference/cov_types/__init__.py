"""The estimators of the covariance of the fixed effects β: one small class per `cov_type`.

Read in this order:

- `protocol` has the base class, `CovType`.
- `nonrobust` is the model's own covariance, and `cluster` the sandwiches CR0 to CR3.
- `table` lists them by name.

To add a `cov_type`, subclass `CovType` and give it a line in `table.COV_TYPES`. Standard errors,
tests, intervals, the summary and saved files then follow. For a model without groups or weights,
White's estimator is::

    class HC0(CovType):
        name = "HC0"

        def compute(self):
            rows = self.sample.rows("HC0")
            residuals = rows.endog - linear_predictor(self.fit.coefficients, rows)
            exog = rows.columns[: self.fit.design.n_exog]
            scores = self.fit.beta_loadings.T @ exog * residuals
            return FixedDf(scores @ scores.T, self.df_noise)
"""
