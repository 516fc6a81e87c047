"""The summary, tidy tables and plots of a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.inference.combinations import group_errors, group_sums, group_values
from hierreg.report import group_plots, row_plots, tidy
from hierreg.report.selection import position
from hierreg.results.base import FactorT, Results
from hierreg.results.core import FactorResults, RidgeCore

if TYPE_CHECKING:
    from hierreg.report.summary import Summary


class Tabulating(Results[FactorT]):
    """The tidy tables and plots that ridge and lasso fits share."""

    plot_caterpillar = group_plots.plot_caterpillar
    plot_fitted_lines = row_plots.plot_fitted_lines
    plot_residuals = row_plots.plot_residuals

    def tidy(self, what: str = "params", alpha: float = 0.05) -> pd.DataFrame:
        """Return coefficients in long form, one to a row.

        Parameters
        ----------
        what : {"params", "deltas", "group_params"}
            β, or for every factor δᵢ or β + δᵢ.
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        pandas.DataFrame
            With `term`, `estimate`, `std_error`, `conf_low` and `conf_high`. β also has `df`,
            `statistic` and `p_value`, and the groups have `factor` and `group`. A lasso fit has
            NaN for all but the estimates.
        """
        if position(what, ["params", "deltas", "group_params"], "what") == 0:
            return tidy.coefficient_frame(self, alpha)
        return tidy.group_frame(self, what == "group_params", alpha)

    def glance(self) -> pd.DataFrame:
        """Return the fit statistics as one row; `pandas.concat` stacks those of several fits."""
        return pd.DataFrame([tidy.statistics(self)])

    # maketables reads a ridge fit as it reads statsmodels'; these let it read a lasso fit.
    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = self.tidy().set_index("term")[["estimate", "std_error", "statistic", "p_value"]]
        return table.set_axis(["b", "se", "t", "p"], axis=1)

    @property
    def __maketables_depvar__(self) -> str:
        return self._model.endog_names

    def __maketables_stat__(self, key: str) -> int | None:
        return int(self.nobs) if key == "N" else None

    def _group_estimates(
        self, k: int, groups: Ints, total: bool, alpha: float
    ) -> tuple[Floats, Floats, Floats]:
        """(n, q) each: some groups' coefficients, standard errors and intervals' half-widths."""
        values = group_values(self._coefficients, k, groups, total)
        unknown = np.full_like(values, np.nan)
        return values, unknown, unknown


class Reporting(RidgeCore, Tabulating[FactorResults]):
    """The summary, tidy tables and plots of a ridge fit."""

    plot_shrinkage = group_plots.plot_shrinkage

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | Mapping[str, str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        digits: int = 4,
        groups: Any = None,
        sort_by: str | None = None,
        ascending: bool = True,
        total: bool = False,
    ) -> Summary:
        """Summarise the fit: β, the penalties and prior variances, and the groups' deviations.

        Parameters
        ----------
        yname : str, optional
            What to call the response.
        xname : list or mapping, optional
            A name for each of β's terms, or new names for some terms and factors.
        title : str, optional
            Replaces the title.
        alpha : float
            One minus the level of the intervals.
        digits : int
            Significant digits. An estimate gets more where its standard error is smaller still.
        groups : "all", int, list or mapping, optional
            The groups to show: all, so many extremes (0 for none), or these labels in this order.
            A mapping chooses for each factor. By default all of up to 60, or else 10 extremes.
        sort_by : str, optional
            A varying term, or "rows", by which to order the groups and find the extremes.
        ascending : bool
            False reverses the order of the groups.
        total : bool
            Show β + δᵢ in the place of δᵢ.

        Returns
        -------
        Summary
            Print it, or call its `as_text`, `as_latex`, `as_html`, `as_markdown` or `as_csv`.
        """
        from hierreg.report.parts import Options
        from hierreg.report.ridge_summary import summarise

        options = Options(yname, xname, digits, groups, sort_by, ascending, total)
        return summarise(self, title, alpha, options)

    def _group_estimates(
        self, k: int, groups: Ints, total: bool, alpha: float
    ) -> tuple[Floats, Floats, Floats]:
        from hierreg.inference.intervals import combination_errors
        from hierreg.results.prediction import interval

        values = group_values(self._coefficients, k, groups, total)
        sums = group_sums(self._coefficients, k, groups, total)
        _, margins = interval(
            np.zeros(values.size), combination_errors(self._uncertainty, sums), alpha
        )
        return values, group_errors(self._fit, k, groups, total), margins.reshape(values.shape)
