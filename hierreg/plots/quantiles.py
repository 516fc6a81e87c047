"""The normal quantile plot of the random effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.inference.prediction.combinations import group_sums
from hierreg.plots import canvas
from hierreg.plots.canvas import MAIN, text
from hierreg.plots.residuals import quantile_plot
from hierreg.tables.records import FitRecord, fit_record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_deltas_qq(
    res: Any, term: str | Sequence[str] | None = None, *, factor: str | None = None, ax: Any = None
) -> Figure:
    """Plot the groups' deviations against normal quantiles, to check that their prior fits.

    Each deviation is divided by its own standard deviation under the model, since those of small
    groups are shrunk more and would otherwise bend the plot. The band holds 95% of the points of
    a normal sample. Groups whose rows say nothing of a term are left out.

    Parameters
    ----------
    term : str or list of str, optional
        The varying terms, a panel for each. By default each factor's first six, or one for each
        of `ax`.
    factor : str, optional
        The grouping factor to draw. By default every one.
    ax : Axes or list of Axes, optional
        Where to draw, one for each panel. By default a new figure.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = fit_record(res)
    design = fit.coefficients.design
    wanted = canvas.choose_varying(design, factor, term, ax)
    variances = {k: _sampling_variances(fit, k) for k in dict(wanted)}
    panels = canvas.make_axes(ax, len(wanted), (5.2, 4.4) if len(wanted) == 1 else (3.9, 3.7))
    for axes, (k, j) in zip(panels, wanted, strict=True):
        grouping, names = design.factors[k], design.varying_names(design.factors[k])
        values, variance = fit.coefficients.deviations(k)[j], variances[k][j]
        informed = ~fit.coefficients.prior_only[k][j]
        if not np.isfinite(variance).all():
            variance = np.full(len(values), values[informed].var() if informed.any() else 0)
        kept = informed & (variance > 0)
        name = text(f"{names[j]} by {grouping.name}", 32, 2)
        axes.set(xlabel="normal quantile", ylabel=f"{name}:\nstandardised deviation")
        if not kept.any():
            canvas.caption(axes, "nothing to show: the term does not vary")
            continue
        _band(axes, int(kept.sum()))
        quantile_plot(axes, values[kept] / np.sqrt(variance[kept]))
        groups = canvas.groups_caption(int(kept.sum()), len(kept), grouping.name)
        canvas.caption(axes, f"{groups}\nshaded: pointwise 95% band")
    return canvas.figure_of(panels[0])


def _sampling_variances(fit: FitRecord, k: int) -> Floats:
    """(q, G): the variance of each BLUP over data sets, which is its prior's less its error's.

    It is infinite where the model gives none: without a penalty, and for a lasso.
    """
    shape = fit.coefficients.deviations(k).shape
    if fit.uncertainty is None:
        return np.full(shape, np.inf)
    ridge, prior = fit.uncertainty.fit, fit.priors[k].variances()[:, None]
    sums = group_sums(fit.coefficients, k, np.arange(shape[1]), total=False)
    left = prior - ridge.posterior.variance(sums).reshape(shape[::-1]).T
    return np.where(left >= 1e-9 * prior, (ridge.scale or np.nan) * left, 0)


def _band(axes: Axes, n: int) -> None:
    """Shade where each of n sorted normal values falls 95 times in 100."""
    from scipy.special import betaincinv, ndtr, ndtri

    quantiles = np.linspace(ndtri(0.5 / n), -ndtri(0.5 / n), 80)
    ranks = n * ndtr(quantiles) + 0.5
    low, high = (ndtri(betaincinv(ranks, n + 1 - ranks, level)) for level in (0.025, 0.975))
    axes.fill_between(quantiles, low, high, color=MAIN, alpha=0.12, linewidth=0)
