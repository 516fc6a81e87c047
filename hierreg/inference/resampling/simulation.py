"""New data like a fit's: responses drawn from the model, or clusters drawn from the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.inference.resampling.cluster_cells import ClusterCells
from hierreg.linear.fit import Fit
from hierreg.linear.refit import tunes_on_rows
from hierreg.linear.sample import Sample, reduce_training_rows
from hierreg.pls.reduction import Reduced
from hierreg.pls.residuals import cell_values


class ResponseModel:
    """The distribution of the response under a fit.

    Deviations are drawn from their prior, or if `conditional` stay as fitted. So do those under a
    flat prior, which cannot be drawn from.
    """

    def __init__(self, fit: Fit, conditional: bool) -> None:
        self.coefficients, self.sd = fit.coefficients, float(np.sqrt(fit.scale))
        self._fixed, self._roots = [], []
        for k, prior in enumerate(fit.priors[:-1]):
            fitted, flat = fit.coefficients.deviations(k), prior.cov_factor[:, prior.flat]
            self._fixed.append(fitted if conditional else flat @ (flat.T @ fitted))
            self._roots.append(self.sd * prior.proper_cov_factor * (not conditional))

    def deviations(self, generator: np.random.Generator) -> list[Floats]:
        """(q, G) for each factor."""
        pairs = zip(self._fixed, self._roots, strict=True)
        return [fixed + root @ generator.standard_normal(fixed.shape) for fixed, root in pairs]

    def response(self, rows: Rows, generator: np.random.Generator) -> Floats:
        """(n,), with the offset."""
        parts = [self.coefficients.beta, *(part.ravel() for part in self.deviations(generator))]
        drawn = replace(self.coefficients, coefs=np.concatenate(parts))
        sds = self.sd if rows.weights is None else self.sd / np.sqrt(rows.weights)
        return linear_predictor(drawn, rows) + sds * generator.standard_normal(len(rows.columns[0]))


class Parametric:
    """Draws the response anew.

    The reduction is orthogonal, so the noise is as white in the cells' rows as in the data's, and
    all other rows matter only through their sum of squares, which is χ².
    """

    def __init__(self, fit: Fit, sample: Sample, conditional: bool = False) -> None:
        purpose = "A parametric bootstrap"
        self._model = ResponseModel(fit, conditional)
        self._system = system = fit.solved(purpose).solution.system
        self._mean = system.exog @ fit.coefficients.beta
        self._mean[0] -= system.reduced.base.centres[-1]
        cells = system.reduced.cells
        self._n_other_rows = system.reduced.nobs - cells[0].size - (len(cells) - 1)
        # Rows are large to send to other processes, so they are kept only where they are used.
        by_rows = self._n_other_rows < 1 or tunes_on_rows(fit)
        self._rows = replace(sample.rows(purpose), frame=None) if by_rows else None

    def draw(self, generator: np.random.Generator) -> Reduced:
        """One data set, reduced."""
        reduced, sd = self._system.reduced, self._model.sd
        if self._n_other_rows < 1:
            design, rows = self._model.coefficients.design, self.draw_rows(generator)
            return reduce_training_rows(design, rows, list(reduced.n_groups), reduced.base)
        inside, outside = cell_values(self._system, self._mean, self._model.deviations(generator))
        cells, remainder = reduced.cells.copy(), reduced.remainder.copy()
        cells[-1] = inside + sd * generator.standard_normal(inside.shape)
        remainder[:, -1] = outside + sd * generator.standard_normal(len(outside))
        remainder[-1, -1] = sd * np.sqrt(generator.chisquare(self._n_other_rows))
        return replace(reduced, cells=cells, remainder=remainder)

    def draw_rows(self, generator: np.random.Generator) -> Rows:
        """One data set as rows."""
        assert self._rows is not None
        return replace(self._rows, endog=self._model.response(self._rows, generator))


class Clustered:
    """Draws whole clusters with replacement; one that is drawn twice counts as two."""

    def __init__(self, sample: Sample, clusters: Ints) -> None:
        rows = sample.rows("A cluster bootstrap")
        self._cells = ClusterCells.from_rows(sample.reduced, rows, clusters)

    def draw(self, generator: np.random.Generator) -> Reduced:
        """One data set, reduced."""
        n_clusters = len(self._cells.n_cells)
        return self._cells.pick(generator.integers(n_clusters, size=n_clusters), as_new=True)
