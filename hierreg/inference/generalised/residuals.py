"""Compare the response with simulations from its fit.

A row's residual is the share of its simulations that lie below the response, with ties broken at
random. That is Dunn and Smyth's (1996) randomised quantile residual, found by simulation as in
Hartig's DHARMa. Under the model it is uniform, whatever the family and the mean.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.data.design import Rows
from hierreg.errors import OptionError
from hierreg.families.family import Binomial, Gamma
from hierreg.families.means import family_of
from hierreg.inference.generalised.distribution import draw, is_whole
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.inference.resampling.simulation import ResponseModel
from hierreg.linear.fit import Fit

# A row whose fitted variance is below this belongs to a free group with only zeros or only ones.
_CERTAIN = 1e-12


@dataclass(frozen=True)
class Check:
    """A statistic of the data, its mean in the simulations, and the chance of one as large."""

    name: str
    observed: float
    expected: float
    pvalue: float

    @classmethod
    def from_simulations(cls, name: str, observed: Any, simulated: Floats) -> Check:
        """Compare with (size,) simulated values."""
        pvalue = (1 + np.count_nonzero(simulated >= observed)) / (1 + len(simulated))
        return cls(name, float(observed), float(simulated.mean()), float(pvalue))


def simulate_residuals(
    fit: Fit, rows: Rows, size: int, conditional: bool, generator: np.random.Generator
) -> tuple[Floats, list[Check]]:
    """The (n,) residuals, and those checks of dispersion and of zeros that the response allows.

    The checks always hold the deviations at their fitted values, which makes them far more
    powerful. The data's χ² is divided by n - edf, since the fit has moved towards them.
    """
    assert rows.endog is not None
    family, y = family_of(fit), rows.endog
    sizes = np.ones(len(y)) if rows.weights is None else rows.weights
    is_discrete = not isinstance(family, Gamma)
    if is_discrete and not is_whole(y * sizes):
        raise OptionError(
            "The response, times any weights, is not a whole number, so simulated counts cannot be "
            "compared with it. For such amounts, rely on robust errors, as from cov_type='cluster'."
        )
    eta = linear_predictor(fit.coefficients, rows)
    mean = family.mean(eta)
    variance = family.scale * family.variance(mean) / sizes
    is_informative = (variance > _CERTAIN) | (not is_discrete)
    precision = np.divide(1, variance, out=np.zeros(len(y)), where=is_informative)
    n = np.count_nonzero(is_informative)
    df = max(n - fit.edf_parts.total * n / len(y), 1)

    model = None if conditional else ResponseModel(fit, conditional=False)
    below, ties = np.zeros((2, len(y)))
    pearson, zeros = np.empty((2, size))
    for j in range(size):
        drawn = draw(family, eta, rows.weights, generator)
        pearson[j], zeros[j] = precision @ (drawn - mean) ** 2 / n, np.count_nonzero(drawn == 0)
        difference = sizes * ((model.response(rows, generator) if model else drawn) - y)
        below += difference < -0.5 * is_discrete
        ties += np.abs(difference) < 0.5 * is_discrete
    residuals = (below + generator.random(len(y)) * (ties + 1)) / (size + 1)

    # The mean of a 0/1 response fixes both its variance and its chance of a zero.
    if isinstance(family, Binomial) and (sizes == 1).all():
        return residuals, []
    checks = [Check.from_simulations("dispersion", precision @ (y - mean) ** 2 / df, pearson)]
    if is_discrete:
        checks.append(Check.from_simulations("zeros", np.count_nonzero(y == 0), zeros))
    return residuals, checks
