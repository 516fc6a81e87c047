"""The estimators of the covariance of the fixed effects β: one small class per `cov_type`.

Read in this order:

- `protocol` has the base class, `CovType`.
- `nonrobust` is the model's own covariance, and `cluster` the sandwiches CR0 to CR3.
- `heteroskedastic` has HC0 to HC3, and `driscoll_kraay` the sandwich over periods. What they share
  with `cluster` is in `robust`.
- `generalised` is the model's own covariance for a fit with a family.
- `table` lists them by name.

To add a `cov_type`, subclass `CovType` and give it a line in `table.COV_TYPES`. Standard errors,
tests, intervals, the summary and saved files then follow. `compute` returns a `df.estimate`, in
the standardised coordinates that are explained there. `robust.score_rows.ScoreRows` has each row's
residual and predictors in those, with weights and group effects allowed for. White's estimator is::

    class White(CovType):
        name = "white"

        def compute(self):
            values = ScoreRows.from_fit(self.fit, self.sample.rows(self.name)).values
            scores = values[0] * values[1:]
            return FixedDf(scores @ scores.T, self.df_noise)
"""
