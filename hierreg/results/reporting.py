"""The summary, tidy tables and plots of a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats, Ints
from hierreg.errors import read_option
from hierreg.inference.prediction.combinations import group_sums, group_values
from hierreg.inference.prediction.intervals import combination_errors
from hierreg.results.base import FactorT, Results
from hierreg.results.core import FactorResults, RidgeCore

if TYPE_CHECKING:
    from hierreg.plots import groups, rows
    from hierreg.tables.summary import Summary


class _Plot:
    """The function of the same name in `hierreg.plots` as a method, imported on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, res: object, owner: type) -> Any:
        return getattr(import_module("hierreg.plots"), self._name).__get__(res, owner)


class Tabulating(Results[FactorT]):
    """The tidy tables and plots that ridge and lasso fits share."""

    if TYPE_CHECKING:
        plot_caterpillar = groups.plot_caterpillar
        plot_fitted_lines = rows.plot_fitted_lines
        plot_residuals = rows.plot_residuals
    else:
        plot_caterpillar, plot_fitted_lines, plot_residuals = _Plot(), _Plot(), _Plot()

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
            `statistic` and `p_value`, and the groups have `factor`, `group` and `prior_only`,
            which is true where the term does not vary within the group. A lasso fit has NaN for
            the errors, intervals and tests.
        """
        from hierreg.tables import tidy

        what = read_option("what", what, ("params", "deltas", "group_params"))
        if what == "params":
            return tidy.coefficient_frame(self, alpha)
        return tidy.group_frame(self, what == "group_params", alpha)

    def glance(self) -> pd.DataFrame:
        """Return the fit statistics as one row; `pandas.concat` stacks those of several fits."""
        from hierreg.tables import tidy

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

    if TYPE_CHECKING:
        plot_shrinkage = groups.plot_shrinkage
    else:
        plot_shrinkage = _Plot()

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | Mapping[str, str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        digits: int = 4,
        terms: Sequence[str] | None = None,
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
            A name for each of β's terms, or new names for some terms, factors and the response.
        title : str, optional
            Replaces the title.
        alpha : float
            One minus the level of the intervals.
        digits : int
            Significant digits. A column shares its decimals where its numbers are of like size.
        terms : list of str, optional
            The global coefficients to show, in this order.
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
        from hierreg.tables.ridge_summary import summarise
        from hierreg.tables.summary_parts import Options

        design = self._coefficients.design
        options = Options(design, yname, xname, digits, terms, groups, sort_by, ascending, total)
        return summarise(self, title, alpha, options)

    def _group_estimates(
        self, k: int, groups: Ints, total: bool, alpha: float
    ) -> tuple[Floats, Floats, Floats]:
        values = group_values(self._coefficients, k, groups, total)
        sums = group_sums(self._coefficients, k, groups, total)
        errors = combination_errors(self._uncertainty, sums)
        return values, errors.se.reshape(values.shape), errors.margin(alpha).reshape(values.shape)
