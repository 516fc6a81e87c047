"""What each kind of file holds: a ridge fit, a lasso fit, or a model that has not been fitted."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hierreg.inference.uncertainty import Uncertainty
from hierreg.l1.fit import LassoFit
from hierreg.linear.fit import Fit
from hierreg.linear.sample import Sample
from hierreg.storage import archive, lasso_records, models, pickles, records, version_1
from hierreg.storage.archive import State
from hierreg.storage.covariates import read_covariates, write_covariates
from hierreg.storage.encoders import read_encoder, write_encoder
from hierreg.storage.uncertainty import read_uncertainty, write_uncertainty

if TYPE_CHECKING:
    from hierreg.inference.truncation.uncertainty import TruncatedUncertainty

_ZIP_SIGNATURE = b"PK"


@dataclass(frozen=True)
class SavedRidgeFit:
    """A ridge fit. Of its `sample` it keeps the encoder and a few totals, and no rows.

    With bounds, `fit` and `uncertainty` are those without them, and `bounded` has the rest.
    """

    sample: Sample
    fit: Fit
    uncertainty: Uncertainty
    bounded: TruncatedUncertainty | None = None


@dataclass(frozen=True)
class SavedLassoFit:
    """A lasso fit. Of its `sample`, only the encoder and the number of dropped rows are kept."""

    sample: Sample
    fit: LassoFit


@dataclass(frozen=True)
class SavedModel:
    """A ridge or lasso model. Its `sample` keeps the reduced rows, so that it can be fitted."""

    sample: Sample
    is_lasso: bool


Saved = SavedRidgeFit | SavedLassoFit | SavedModel


def write(path: str | os.PathLike[str], saved: Saved) -> None:
    """Write a file of the current format version."""
    archive.write(path, _write_state(saved))


def read(path: str | os.PathLike[str], namespace: Any, build: Callable[[Saved], Any]) -> Any:
    """Open a file of any version, and return the public object that `build` makes of it.

    `namespace` supplies those of the caller's values that could not be stored. An old pickle may
    hold a dict, list or tuple of models, and then each is built in its place.
    """

    def build_from(state: State, version: int = 1) -> Any:
        return build(_read_state(version_1.upgrade(state) if version == 1 else state, namespace))

    with Path(path).expanduser().open("rb") as file:
        if not file.peek().startswith(_ZIP_SIGNATURE) and pickles.is_pickle(content := file.read()):
            return pickles.read(content, os.fspath(path), build_from)
        return build_from(*archive.read(file, os.fspath(path)))


def _write_state(saved: Saved) -> State:
    if isinstance(saved, SavedModel):
        kind = "lasso model" if saved.is_lasso else "ridge model"
        return {"kind": kind, **models.write_sample(saved.sample)}
    shared = {
        "encoder": write_encoder(saved.sample.encoder),
        "n_dropped": saved.sample.n_dropped,
        "coefficients": records.write_coefficients(saved.fit.coefficients),
    }
    if isinstance(saved, SavedLassoFit):
        return shared | {"kind": "lasso", "fit": lasso_records.write_fit(saved.fit)}
    from hierreg.inference.margins.anova import tests_to_save

    if saved.bounded is not None:
        from hierreg.storage.bounded import write_bounded

        shared["bounded"] = write_bounded(saved.bounded)
    has_interactions = any(len(column) > 1 for column in saved.sample.encoder.matrix_columns)
    return shared | {
        "kind": "ridge",
        "covariates": write_covariates(saved.sample.covariates),
        "term_tests": list(tests_to_save(saved.uncertainty, saved.sample.encoder).items()),
        "exog_factor": saved.sample.exog_factor if has_interactions else None,
        "fit": records.write_fit(saved.fit),
        "uncertainty": write_uncertainty(saved.uncertainty),
    }


def _read_state(state: State, namespace: Any) -> Saved:
    kind = state["kind"]
    if kind in ("ridge model", "lasso model"):
        return SavedModel(models.read_sample(state, namespace), is_lasso=kind == "lasso model")
    encoder = read_encoder(state["encoder"], namespace)
    sample = Sample(encoder, state["n_dropped"])
    coefficients = records.read_coefficients(state["coefficients"], encoder.design)
    if kind == "lasso":
        return SavedLassoFit(sample, lasso_records.read_fit(state["fit"], coefficients))
    sample.covariates = read_covariates(state.get("covariates"))
    sample.exog_factor = state.get("exog_factor")
    fit = records.read_fit(state["fit"], coefficients)
    uncertainty = read_uncertainty(state["uncertainty"], fit, sample)
    uncertainty.saved_tests = dict(state.get("term_tests", ()))
    if "bounded" not in state:
        return SavedRidgeFit(sample, fit, uncertainty)
    from hierreg.storage.bounded import read_bounded

    return SavedRidgeFit(sample, fit, uncertainty, read_bounded(state["bounded"], uncertainty))
