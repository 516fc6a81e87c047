"""The summary and tidy tables of a ridge fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hierreg.results.core import RidgeCore

if TYPE_CHECKING:
    from hierreg.report.summary import Summary


class Reporting(RidgeCore):
    """The summary and tidy tables of a ridge fit."""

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
