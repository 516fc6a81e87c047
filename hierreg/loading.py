"""Open a saved fit."""

from __future__ import annotations

import os
from typing import Any

from patsy import EvalEnvironment

from hierreg.fitting.sample import Sample
from hierreg.model import HierarchicalRidge
from hierreg.results.ridge import HierarchicalRidgeResults
from hierreg.storage import archive, encoders, records


def load(path: str | os.PathLike[str], eval_env: int | EvalEnvironment = 0) -> Any:
    """Open a fit that `save` wrote.

    It gives the same summary, predictions and intervals, but holds no training rows. Its formula
    is evaluated as Python, so open only files that you trust.

    Parameters
    ----------
    path : str or path-like
    eval_env : int or patsy.EvalEnvironment
        Where to look up those of the formula's functions that cannot be imported by name: 0 is
        the caller, 1 the caller's caller.

    Returns
    -------
    HierarchicalRidgeResults or HierarchicalLassoResults

    Raises
    ------
    StorageError
        If the file is damaged, or comes from a newer hierreg.
    """
    state = archive.read(path)
    namespace = EvalEnvironment.capture(eval_env, reference=1).namespace
    encoder = encoders.read_encoder(state["encoder"], namespace)
    sample = Sample(encoder, state["n_dropped"])
    coefficients = records.read_coefficients(state["coefficients"], encoder.design)
    if state["kind"] == "lasso":
        from hierreg.lasso_model import HierarchicalLasso
        from hierreg.results.lasso import HierarchicalLassoResults

        lasso = HierarchicalLasso._from_sample(sample)
        return HierarchicalLassoResults._from_state(lasso, coefficients, state)
    ridge = HierarchicalRidge._from_sample(sample)
    return HierarchicalRidgeResults._from_state(ridge, coefficients, state)
