"""The plots. Each takes ``ax=`` and returns its figure; those of a fit are also its methods."""

# The docstring above is published. To read the code, start with `canvas`, which has what all plots
# share. `groups` draws the random effects, `fitted_lines` and `residuals` draw the training rows,
# and `penalties` draws against λ. A plot reads a fit through `hierreg.tables.records.fit_record`
# and the results' documented attributes.

from hierreg.plots.fitted_lines import plot_fitted_lines
from hierreg.plots.groups import plot_caterpillar, plot_shrinkage
from hierreg.plots.penalties import plot_bias_variance, plot_criterion, plot_path
from hierreg.plots.residuals import plot_residuals

__all__ = [
    "plot_bias_variance",
    "plot_caterpillar",
    "plot_criterion",
    "plot_fitted_lines",
    "plot_path",
    "plot_residuals",
    "plot_shrinkage",
]
