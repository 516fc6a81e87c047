"""Draw data like a fit's: new responses from the model, or clusters from the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.families.means import family_of
from hierreg.inference.generalised.distribution import draw
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.inference.resampling.cluster_cells import ClusterCells
from hierreg.linear.fit import Fit
from hierreg.linear.noise.covariance import NoiseCovariance
from hierreg.linear.prior_offset import prior_deviations
from hierreg.linear.refit import tunes_on_rows
from hierreg.linear.sample import Sample, reduce_training_rows
from hierreg.pls.reduction import Reduced
from hierreg.pls.residuals import cell_values


class ResponseModel:
    """The distribution of the response under a fit.

    The random effects are drawn from their estimated distribution, or if `conditional` are held at
    their BLUPs. Unpenalised group effects have no distribution to draw from, and are always held.
    """

    def __init__(self, fit: Fit, conditional: bool) -> None:
        self.coefficients, self.sd = fit.coefficients, float(np.sqrt(fit.scale))
        self._family = family_of(fit) if fit.generalised else None
        self._noise, self._means, self._cov_factors = fit.noise, [], []
        for k, prior in enumerate(fit.priors[:-1]):
            fitted, flat = fit.coefficients.deviations(k), prior.cov_factor[:, prior.flat]
            mean = prior_deviations(fit, k)
            self._means.append(fitted if conditional else mean + flat @ (flat.T @ (fitted - mean)))
            self._cov_factors.append(self.sd * prior.proper_cov_factor * (not conditional))

    def deviations(self, generator: np.random.Generator) -> list[Floats]:
        """Draw the (q, G) random effects of each factor."""
        pairs = zip(self._means, self._cov_factors, strict=True)
        return [
            mean + cov_factor @ generator.standard_normal(mean.shape) for mean, cov_factor in pairs
        ]

    def response(self, rows: Rows, generator: np.random.Generator) -> Floats:
        """Draw an (n,) response for the `rows`, including their offset."""
        parts = [self.coefficients.beta, *(part.ravel() for part in self.deviations(generator))]
        drawn = replace(self.coefficients, coefs=np.concatenate(parts))
        if self._family is not None:
            return draw(self._family, linear_predictor(drawn, rows), rows.weights, generator)
        sds = self.sd if rows.weights is None else self.sd / np.sqrt(rows.weights)
        noise = generator.standard_normal(len(rows.columns[0]))
        if self._noise is not None:
            noise = NoiseCovariance.of_rows(self._noise, rows).colour(noise[None])[0]
        return linear_predictor(drawn, rows) + sds * noise


class Parametric:
    """Draws the data sets of a parametric bootstrap, directly as reduced rows.

    The reduction is an orthogonal transformation, so the noise of the reduced rows is independent
    and normal too. The rows that it discards matter only through their sum of squares, which is
    drawn as one χ². So the cost of a draw does not grow with the number of rows.

    Under a noise structure those are the rows as the fit whitened them. `can_reduce` is false if
    they do not have this form, and only `draw_rows` will do.
    """

    def __init__(self, fit: Fit, sample: Sample, conditional: bool = False) -> None:
        purpose = "A parametric bootstrap"
        self._model = ResponseModel(fit, conditional)
        self._system = system = fit.solved(purpose).solution.system
        self._mean = system.exog @ fit.coefficients.beta
        self._mean[0] -= system.reduced.base.centres[-1]
        cells = system.reduced.cells
        self._n_other_rows = system.reduced.nobs - cells[0].size - (len(cells) - 1)
        if fit.design.absorbed or fit.generalised:
            self._n_other_rows = 0  # Absorbed effects and families need every row.
        # Rows are large to send to other processes, so they are kept only where they are used.
        self.can_reduce = fit.noise is None or not (self._n_other_rows < 1 or system.reduced.linked)
        by_rows = self._n_other_rows < 1 or tunes_on_rows(fit) or fit.noise is not None
        self._rows = replace(sample.rows(purpose), frame=None) if by_rows else None

    def draw(self, generator: np.random.Generator) -> Reduced:
        """Draw one data set, as reduced rows."""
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
        """Draw one data set as full rows, which cross-validation and a noise structure need."""
        assert self._rows is not None
        return replace(self._rows, endog=self._model.response(self._rows, generator))


class Clustered:
    """Draws whole clusters with replacement. One that is drawn twice counts as two clusters."""

    def __init__(self, sample: Sample, clusters: Ints) -> None:
        rows = sample.rows("A cluster bootstrap")
        self._cells = ClusterCells.from_rows(sample.reduced, rows, clusters)

    def draw(self, generator: np.random.Generator) -> Reduced:
        """Draw one data set, as reduced rows."""
        n_clusters = len(self._cells.n_cells)
        return self._cells.pick(generator.integers(n_clusters, size=n_clusters), as_new=True)
