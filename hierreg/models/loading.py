"""Open a saved fit or model."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any

from patsy import EvalEnvironment

from hierreg.linear.sample import Sample
from hierreg.models.lasso import HierarchicalLasso
from hierreg.models.ridge import HierarchicalRidge
from hierreg.results.lasso import HierarchicalLassoResults
from hierreg.results.ridge import HierarchicalRidgeResults
from hierreg.storage import archive, encoders, models, pickles, records

_ZIP_SIGNATURE = b"PK"


def load(path: str | os.PathLike[str], eval_env: int | EvalEnvironment = 0) -> Any:
    """Open a fit or a model that `save` wrote.

    A fit gives the same summary, predictions and intervals, and a model can be fitted and updated.
    Neither holds the training rows. The pickle of an updated model, from a release in which models
    had no `save`, opens too. A formula is evaluated as Python, so open only files that you trust.

    Parameters
    ----------
    path : str or path-like
    eval_env : int or patsy.EvalEnvironment
        Where to look up those of the formula's functions that cannot be imported by name: 0 is
        the caller, 1 the caller's caller.

    Returns
    -------
    HierarchicalRidgeResults, HierarchicalLassoResults, HierarchicalRidge or HierarchicalLasso

    Raises
    ------
    StorageError
        If the file is damaged, or comes from a newer hierreg.
    """
    build = partial(_build, namespace=EvalEnvironment.capture(eval_env, reference=1).namespace)
    with Path(path).expanduser().open("rb") as file:
        if not file.peek().startswith(_ZIP_SIGNATURE) and pickles.is_pickle(content := file.read()):
            return pickles.read(content, os.fspath(path), build)
        return build(archive.read(file, os.fspath(path)))


def _build(state: dict[str, Any], namespace: Any) -> Any:
    if state["kind"] == "ridge model":
        return HierarchicalRidge._from_sample(models.read_sample(state, namespace))
    if state["kind"] == "lasso model":
        return HierarchicalLasso._from_sample(models.read_sample(state, namespace))
    encoder = encoders.read_encoder(state["encoder"], namespace)
    sample = Sample(encoder, state["n_dropped"])
    coefficients = records.read_coefficients(state["coefficients"], encoder.design)
    if state["kind"] == "lasso":
        lasso = HierarchicalLasso._from_sample(sample)
        return HierarchicalLassoResults._from_state(lasso, coefficients, state)
    ridge = HierarchicalRidge._from_sample(sample)
    return HierarchicalRidgeResults._from_state(ridge, coefficients, state)
