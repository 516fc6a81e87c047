"""The stored form of a lasso fit."""

from __future__ import annotations

from hierreg.l1.fit import CrossValidation, LassoFit
from hierreg.linear.fit import Coefficients
from hierreg.storage.archive import State
from hierreg.storage.records import read_priors, write_priors


def write_fit(fit: LassoFit) -> State:
    """Describe a lasso fit, except for its coefficients."""
    record = fit.cross_validation
    return {
        "sparse": fit.sparse,
        "prior_mean": fit.prior_mean,
        "edf_beta": fit.edf_beta,
        "edf_delta": fit.edf_delta,
        "rss": fit.rss,
        "loss": fit.loss,
        "gap": fit.gap,
        "converged": fit.converged,
        "unique": fit.unique,
        "priors": write_priors(fit.priors),
        "cv": record and [record.n_folds, record.blocks, record.strengths, record.errors],
        "off_centre": fit.off_centre,
    }


def read_fit(state: State, coefficients: Coefficients) -> LassoFit:
    """Undo `write_fit`."""
    record = state["cv"]
    return LassoFit(
        sparse=state["sparse"],
        prior_mean=state["prior_mean"],
        edf_beta=state["edf_beta"],
        edf_delta=state["edf_delta"],
        rss=state["rss"],
        loss=state["loss"],
        gap=state["gap"],
        converged=state["converged"],
        unique=state["unique"],
        coefficients=coefficients,
        priors=read_priors(state["priors"]),
        cross_validation=record and CrossValidation(record[0], tuple(record[1]), *record[2:]),
        off_centre=tuple(state["off_centre"]),
    )
