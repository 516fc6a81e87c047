"""The plots. Each takes ``ax=`` and returns its figure; those of a fit are also its methods."""

from hierreg.report.group_plots import plot_caterpillar, plot_shrinkage
from hierreg.report.penalty_plots import plot_bias_variance, plot_criterion, plot_path
from hierreg.report.row_plots import plot_fitted_lines, plot_residuals

__all__ = [
    "plot_bias_variance",
    "plot_caterpillar",
    "plot_criterion",
    "plot_fitted_lines",
    "plot_path",
    "plot_residuals",
    "plot_shrinkage",
]
