"""The plots. Each takes ``ax=`` and returns its figure; those of a fit are also its methods."""

# The docstring above is published. To read the code, start with `canvas`, which has what all plots
# share. `coefficients` draws the fixed effects, `groups` and `quantiles` the random effects,
# `fitted_lines` and `residuals` the training rows, and `penalties` draws against λ. A plot reads a
# fit through `hierreg.tables.records.fit_record` and the results' documented attributes.
# `margins` is the `plot` method of marginal means and effects. `point_labels` keeps names apart.

from hierreg.plots.coefficients import plot_coefficients
from hierreg.plots.fitted_lines import plot_fitted_lines
from hierreg.plots.groups import plot_caterpillar, plot_shrinkage
from hierreg.plots.penalties import plot_bias_variance, plot_criterion, plot_path
from hierreg.plots.quantiles import plot_deltas_qq
from hierreg.plots.residuals import plot_residuals

__all__ = [
    "plot_bias_variance",
    "plot_caterpillar",
    "plot_coefficients",
    "plot_criterion",
    "plot_deltas_qq",
    "plot_fitted_lines",
    "plot_path",
    "plot_residuals",
    "plot_shrinkage",
]
