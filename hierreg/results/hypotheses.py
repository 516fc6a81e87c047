"""Tests of linear hypotheses, and intervals for groups and predictions."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.design.lookup import factor_position
from hierreg.errors import DataError, LimitError, OptionError
from hierreg.inference.combinations import group_sums, linear_predictor
from hierreg.inference.intervals import combination_errors, prediction_errors
from hierreg.results.base import training_rows
from hierreg.results.constraints import describe, read_constraints, read_groups
from hierreg.results.core import RidgeCore
from hierreg.results.prediction import PredictionResults

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from statsmodels.stats.contrast import ContrastResults, WaldTestResults


class Hypotheses(RidgeCore):
    """Tests of linear hypotheses, and intervals for groups and predictions."""

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear constraints on β one by one.

        Parameters
        ----------
        r_matrix : str, array_like, DataFrame or tuple
            Patsy's constraints, as in ``"a = 0, b = 2 * c"``; a matrix R with a column for each
            coefficient, for Rβ = 0; or (R, q), for Rβ = q.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            Its `df_denom` holds each constraint's own degrees of freedom.
        """
        from statsmodels.stats.contrast import ContrastResults

        names = self._fit.design.exog_names
        contrasts, values = read_constraints(names, r_matrix)
        effects = contrasts @ self._coefficients.beta
        errors, df = self._uncertainty.errors(contrasts)
        tvalues = (effects - values) / np.where(errors > 0, errors, np.nan)
        results = ContrastResults(effect=effects, t=tvalues, sd=errors, df_denom=df)
        results.c_names = [describe(names, *pair) for pair in zip(contrasts, values, strict=True)]
        return results

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear constraints on β jointly, with the fit's small-sample correction.

        Parameters
        ----------
        r_matrix : str, array_like, DataFrame or tuple
            As in `t_test`. Constraints that the others imply are not counted.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `fvalue`, `df_num`, `df_denom` and `pvalue`.
        """
        from statsmodels.stats.contrast import ContrastResults

        constraints = read_constraints(self._fit.design.exog_names, r_matrix)
        statistic, df_num, df_denom, _ = self._uncertainty.joint_test(*constraints)
        return ContrastResults(F=statistic, df_num=df_num, df_denom=df_denom)

    def wald_test(
        self, r_matrix: Any, *, use_f: bool = True, scalar: bool = True
    ) -> ContrastResults:
        """Test linear constraints on β jointly.

        Parameters
        ----------
        r_matrix : str, array_like, DataFrame or tuple
            As in `t_test`.
        use_f : bool
            True gives `f_test`. False gives the χ² test, which rejects too often with few groups.
        scalar : True
            Accepted as in statsmodels; the statistic is always a number.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from statsmodels.stats.contrast import ContrastResults

        if not scalar:
            raise OptionError("The statistic is always a number, so scalar can only be True.")
        if use_f:
            return self.f_test(r_matrix)
        constraints = read_constraints(self._fit.design.exog_names, r_matrix)
        statistic, independent = self._uncertainty.wald(*constraints)
        rank = len(independent)
        return ContrastResults(
            statistic=statistic, df_denom=rank, distribution="chi2", dist_args=(rank,)
        )

    def wald_test_terms(self, skip_single: bool = False) -> WaldTestResults:
        """Test, for each term of the formula, that all its coefficients in β are zero.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one column, whose tests the summary already shows.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults
            Its `table` has a row per term, with NaN where `f_test` refuses the term and says why.
        """
        from statsmodels.stats.contrast import WaldTestResults

        design, tests = self._fit.design, {}
        axes = np.eye(design.n_exog)
        for term, columns in design.terms.items():
            contrasts = axes[[j for j in columns if j < design.n_exog]]
            if len(contrasts) <= skip_single:
                continue
            # An infinite penalty leaves nothing to test.
            contrasts = contrasts[(contrasts @ self._fit.beta_loadings).any(axis=1)]
            tests[term] = math.nan, len(contrasts), math.nan, math.nan
            if len(contrasts):
                with suppress(DataError, LimitError):
                    tests[term] = self._uncertainty.joint_test(contrasts, np.zeros(len(contrasts)))
        table = pd.DataFrame(
            list(tests.values()), list(tests), ["statistic", "df_constraint", "df_denom", "pvalue"]
        )
        order = ["statistic", "pvalue", "df_constraint", "df_denom"]
        return WaldTestResults(None, "F", None, table=table[order])

    def group_intervals(
        self, factor: str | None = None, *, alpha: float = 0.05, total: bool = True
    ) -> pd.DataFrame:
        """Return intervals for the groups' coefficients β + δᵢ.

        Parameters
        ----------
        factor : str, optional
            Needed if the model has several.
        alpha : float
            One minus the level.
        total : bool
            False gives the intervals for δᵢ instead.

        Returns
        -------
        pandas.DataFrame
            A row per group and term, with the columns `estimate`, `se`, `se_adjusted`, `df`,
            `lower` and `upper`. `se` is `group_bse` or `deltas_bse`, and takes the penalties as
            known. `se_adjusted`, which the intervals use, allows for their being estimates.
        """
        k = factor_position(self._fit.design, factor)
        labels, terms = self._fit.design.factors[k].labels, self._factors[k].terms
        sums = group_sums(self._coefficients, k, np.arange(len(labels)), total)
        groups = pd.MultiIndex.from_frame(labels.to_frame()).repeat(len(terms))
        index = pd.MultiIndex(
            [*groups.levels, terms],
            [*groups.codes, np.tile(np.arange(len(terms)), len(labels))],
            names=[*labels.names, "term"],
        )
        return self._interval_table(sums, index, alpha)

    def compare_groups(
        self, first: Any, second: Any, factor: str | None = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate by how much one group's coefficients exceed another's.

        Parameters
        ----------
        first, second : label, list of labels, or mapping of labels to weights
            A list stands for the mean of its groups. A group of a factor `a:b` is a tuple.
        factor : str, optional
            Needed if the model has several.
        alpha : float
            One minus the level.

        Returns
        -------
        pandas.DataFrame
            A row per varying term, with the columns of `group_intervals`, and `pvalue`: the
            smallest `alpha` whose interval leaves out zero.
        """
        from scipy import sparse
        from scipy.special import stdtr

        k = factor_position(self._fit.design, factor)
        sides = [read_groups(self._fit.design.factors[k], side) for side in (first, second)]
        groups, weights = np.r_[sides[0][0], sides[1][0]], np.r_[sides[0][1], -sides[1][1]]
        terms = self._factors[k].terms
        mix = sparse.csr_array(sparse.kron(weights[None], sparse.eye_array(len(terms))))
        sums = mix @ group_sums(self._coefficients, k, groups, total=True)
        table = self._interval_table(sums, pd.Index(terms), alpha)
        errors = table["se_adjusted"].where(table["se_adjusted"] > 0)
        return table.assign(pvalue=2 * stdtr(table["df"], -(table["estimate"] / errors).abs()))

    def get_prediction(
        self,
        data: Any = None,
        *,
        groups: Any = None,
        exog_group: Any = None,
        offset: Any = None,
        weights: Any = None,
        new_groups: str = "prior",
        population: bool = False,
    ) -> PredictionResults:
        """Predict with standard errors, and intervals for the mean and for a new observation.

        Parameters
        ----------
        data, groups, exog_group, offset, new_groups
            As in `predict`. A new group adds its prior variance to both intervals.
        weights : str or array_like, optional
            The precision of each new observation; by default the column that the model has.
        population : bool
            Predict the mean over all groups, from β alone. The interval for an observation is
            then for one from a new group.

        Returns
        -------
        PredictionResults
            Call its `summary_frame`.
        """
        encoder = self._model.sample.encoder
        if data is not None:
            rows = encoder.encode(
                data,
                groups=groups,
                exog_group=exog_group,
                offset=offset,
                weights=weights,
                new_groups=new_groups,
                population=population,
            )
        elif any(value is not None for value in (groups, exog_group, offset, weights)):
            raise OptionError("groups, exog_group, offset and weights describe data; give it too.")
        else:
            rows = training_rows(self._model, "get_prediction() without data", population)
            if rows.used is not None:
                rows = replace(rows, index=rows.index[rows.used], used=None)
        of_mean, of_obs = prediction_errors(self._uncertainty, rows, population)
        noise_is_known = rows.weights is not None or not encoder.weights
        return PredictionResults(
            replace(rows, frame=None),
            linear_predictor(self._coefficients, rows),
            (of_mean, of_obs if noise_is_known else None),
            [] if population else list(self.factors),
        )

    def _interval_table(self, sums: csr_array, index: pd.Index, alpha: float) -> pd.DataFrame:
        estimates: Floats = sums @ self._coefficients.theta
        errors = combination_errors(self._uncertainty, sums)
        margins = errors.margin(alpha)
        columns = {
            "estimate": estimates,
            "se": errors.se,
            "se_adjusted": np.sqrt(errors.widened),
            "df": errors.df,
            "lower": estimates - margins,
            "upper": estimates + margins,
        }
        return pd.DataFrame(columns, index)
