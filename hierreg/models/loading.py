"""Open a saved fit or model."""

from __future__ import annotations

import os
from typing import Any

from patsy import EvalEnvironment

from hierreg.models.lasso import HierarchicalLasso
from hierreg.models.ridge import HierarchicalRidge
from hierreg.results.lasso import HierarchicalLassoResults
from hierreg.results.ridge import HierarchicalRidgeResults
from hierreg.storage import files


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
    return files.read(path, EvalEnvironment.capture(eval_env, reference=1).namespace, _build)


def _build(saved: files.Saved) -> Any:
    """The public model or results for what a file holds."""
    if isinstance(saved, files.SavedModel):
        model = HierarchicalLasso if saved.is_lasso else HierarchicalRidge
        return model._from_sample(saved.sample)
    if isinstance(saved, files.SavedLassoFit):
        return HierarchicalLassoResults(HierarchicalLasso._from_sample(saved.sample), saved.fit)
    ridge = HierarchicalRidge._from_sample(saved.sample)
    if saved.bounded is not None:
        from hierreg.results.bounded import BoundedResults

        return BoundedResults(ridge, saved.bounded)
    if saved.fit.generalised is not None:
        from hierreg.results.family import GeneralisedResults

        return GeneralisedResults(ridge, saved.fit, saved.uncertainty)
    return HierarchicalRidgeResults(ridge, saved.fit, saved.uncertainty)
