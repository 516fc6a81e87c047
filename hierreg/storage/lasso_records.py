"""The stored form of a lasso fit. Its keys are spelled out, as a ridge fit's are."""

from __future__ import annotations

from hierreg.l1.fit import CrossValidation, LassoFit
from hierreg.linear.fit import Coefficients
from hierreg.storage.records import State, read_priors, write_priors

_KEYS = (
    "sparse",
    "prior_mean",
    "edf_beta",
    "edf_delta",
    "rss",
    "loss",
    "gap",
    "converged",
    "unique",
)


def write_fit(fit: LassoFit) -> State:
    """Describe a lasso fit, but for its coefficients."""
    record = fit.cross_validation
    return {
        **{key: getattr(fit, key) for key in _KEYS},
        "priors": write_priors(fit.priors),
        "cv": record and [record.n_folds, record.blocks, record.strengths, record.errors],
        "off_centre": fit.off_centre,
    }


def read_fit(state: State, coefficients: Coefficients) -> LassoFit:
    """Undo `write_fit`."""
    record = state["cv"]
    return LassoFit(
        **{key: state[key] for key in _KEYS},
        coefficients=coefficients,
        priors=read_priors(state["priors"]),
        cross_validation=record and CrossValidation(record[0], tuple(record[1]), *record[2:]),
        off_centre=tuple(state["off_centre"]),
    )
