"""The estimated structure of the noise, and residuals that are freed of it."""

from __future__ import annotations

import pandas as pd

from hierreg.linear.noise.labels import named_parameters
from hierreg.results.core import RidgeCore


class NoiseResults(RidgeCore):
    """The estimated structure of the noise."""

    @property
    def noise_params(self) -> pd.Series:
        """The parameters of `noise=` and `noise_by=`; empty if the model has neither.

        AR(1) noise has `rho`, the correlation between consecutive periods. Each value of
        `noise_by`, and each time of unstructured noise, has a `variance[...]` in the response's
        units, and each pair of times a `corr[..., ...]`. With both, the times' variances are those
        of the first value of `noise_by`, and the other values have a `variance_ratio[...]` to it.
        """
        found = named_parameters(self._fit.noise, self._model.sample.encoder, self.scale)
        return pd.Series({each.name: each.value for each in found}, dtype=float, name="noise")
