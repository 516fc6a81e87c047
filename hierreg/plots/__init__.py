"""The plots. Each takes ``ax=`` and returns its figure; those of a fit are also its methods."""

from hierreg.plots.groups import plot_caterpillar, plot_shrinkage
from hierreg.plots.penalties import plot_bias_variance, plot_criterion, plot_path
from hierreg.plots.rows import plot_fitted_lines, plot_residuals

__all__ = [
    "plot_bias_variance",
    "plot_caterpillar",
    "plot_criterion",
    "plot_fitted_lines",
    "plot_path",
    "plot_residuals",
    "plot_shrinkage",
]
