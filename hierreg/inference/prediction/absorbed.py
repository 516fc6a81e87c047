"""The errors of predictions that include absorbed effects.

Those effects are no part of (β, δ), and a fit needs no covariance of them. For the errors of rows
they are appended to δ, as unpenalised factors, so that the usual formulas apply. Only errors may be
read from the fits made here: their coefficients are placeholders.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hierreg.data.design import Rows
from hierreg.errors import OptionError
from hierreg.linear.fit import Fit, Loaded, Solved
from hierreg.pls.absorption import FLAT, AbsorbedSystem
from hierreg.pls.estimability import Estimability
from hierreg.pls.posterior import Posterior
from hierreg.pls.prior import Prior
from hierreg.pls.solution import Solution

_PURPOSE = "The uncertainty of absorbed effects"
_POSTERIORS: WeakKeyDictionary[Solved, dict[bool, Posterior]] = WeakKeyDictionary()


def as_groups(fit: Fit, rows: Rows) -> tuple[Fit, Rows]:
    """The fit and the rows, with the absorbed factors as further grouping factors."""
    if not rows.absorbed or type(rows) is not Rows:
        raise OptionError(
            "With absorb=, errors are offered neither for population=True nor for forecasts from "
            "forecasts. Write the factor as (1 | firm), and fit with lambda_delta={'firm': 0}."
        )
    system, coefficients = fit.solved(_PURPOSE).solution.system, fit.coefficients
    assert isinstance(system, AbsorbedSystem)
    merged, ones = system.rows.merged, fit.design.absorbed[0]
    added = tuple(replace(ones, labels=pd.RangeIndex(n)) for n in merged.n_levels)
    coefficients = replace(
        coefficients,
        design=replace(fit.design, factors=fit.design.factors + added, absorbed=()),
        coefs=np.pad(coefficients.coefs, (0, sum(merged.n_levels))),
        parents=system.joint.hierarchy.parents,
        estimability=Estimability(np.zeros(fit.design.n_exog, bool), np.zeros((0, 0)), np.zeros(0)),
        absorbed=None,
    )
    priors = (*fit.priors[:-1], *[FLAT] * len(added), fit.priors[-1])
    source = Loaded(joint_posterior(fit), fit.edf_parts, None, None)
    # A new level's prediction is NaN, so any known level can stand in for it here.
    levels = system.rows.dummies.merge([np.maximum(codes, 0) for codes in rows.absorbed])
    return (
        replace(fit, coefficients=coefficients, priors=priors, source=source),
        replace(rows, codes=(*rows.codes, *levels), absorbed=()),
    )


def joint_posterior(fit: Fit, widened: Sequence[Prior] | None = None) -> Posterior:
    """The covariance of β, δ and the absorbed effects, under the fit's priors or `widened` ones."""
    solved = fit.solved(_PURPOSE)
    known, own = _POSTERIORS.setdefault(solved, {}), solved.solution
    if (is_widened := widened is not None) not in known:
        assert isinstance(own.system, AbsorbedSystem)
        priors = [*(widened or own.priors), *own.system.absorbed_priors]
        solution = Solution(own.system.joint, own.flat, own.beta_prior, priors)
        posterior = Posterior.from_solution(solution)
        # The coordinates of β are to be the fit's own, and a QR decomposition leaves signs open.
        shared = posterior.shared * np.sign(solution.factor.diagonal() * own.factor.diagonal())[:-1]
        shared = np.pad(shared, [(0, 0), (0, fit.beta_loadings.shape[1] - shared.shape[1])])
        # A prediction that the data determine is the same along any null direction.
        known[is_widened] = replace(posterior, shared=shared, null=posterior.null[:, :0])
    return known[is_widened]
