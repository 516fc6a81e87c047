"""The normal model that stands for a fit with a family: its final working rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierreg.arrays import Floats
from hierreg.families.means import family_of
from hierreg.families.working import WorkingRows
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.linear.fit import Fit
from hierreg.linear.sample import MemorySample, Sample
from hierreg.optimize.parameters import BETA


def working_sample(fit: Fit, sample: Sample) -> Sample:
    """The sample with the working response and weights, on which the fit's solution stands."""
    rows, family = sample.rows("A robust covariance"), family_of(fit)
    own, eta = WorkingRows(fit.design, rows), linear_predictor(fit.coefficients, rows)
    own.find_certain(family, fit.specification.given[:BETA])
    response, weights = own.working(eta, *own.terms(family, eta)[1:3])
    return MemorySample(sample.encoder, replace(rows, endog=response, weights=weights))


def inflation(fit: Fit) -> Floats:
    """(K, K): the symmetric root of the model's covariance of β over that of the working rows.

    The working rows take their weights as known, and so overstate the information where groups are
    small. It is the identity if there are no deviations to integrate out.
    """
    assert fit.generalised is not None
    values, vectors = np.linalg.eigh(fit.generalised.covariance / fit.scale)
    root, k = np.eye(fit.beta_loadings.shape[1]), len(values)
    root[:k, :k] = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return root
