"""Recover the updated models that were pickled before models could be saved.

Such a pickle names classes that no longer exist. Their instances are read into plain records,
which become a state of format version 1. Every module, class and field named in this file is
therefore that of the old release, and must not follow later renamings.
"""

from __future__ import annotations

import datetime
import io
import pickle
import types
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

from hierreg.errors import StorageError
from hierreg.storage.archive import State
from hierreg.storage.bytecode import checked_code
from hierreg.storage.values import Unpickled, pack, period_dtype

_KINDS = {
    "hierreg.model.HierarchicalRidge": "ridge model",
    "hierreg.lasso_model.HierarchicalLasso": "lasso model",
}
_SAMPLE = "hierreg.fitting.sample.ReducedSample"
_FIELDS = {
    "hierreg.fitting.sample.Batch": "labels reduced n_dropped",
    "hierreg.solver.reduction.Reduced": "base cells remainder codes n_groups counts log_weights",
    "hierreg.solver.reduction.Base": "sources centres n_varying intercept",
    "hierreg.design.encoder.Encoder": (
        "design response variables recipes groupings weights offset missing verbatim arrays"
    ),
    "hierreg.design.expression.Expression": (
        "name source columns names states integers categories clocks rowwise gaps"
    ),
    "hierreg.design.records.Design": "formula endog_name names n_exog intercept terms factors",
    "hierreg.design.records.Factor": "name labels columns blocks implicit",
    "hierreg.design.layout.Variable": "expression levels width",
    "hierreg.design.layout.Part": "variable index scores",
    "hierreg.design.arguments.ArraySpec": "exog groups exog_group labelled ones",
}
# Cached properties, which a pickle has if the model was fitted first.
_CACHED = {"nobs", "pooled", "norms", "to_user"}
_OTHER_PICKLE = (
    "hierreg.load opens only the pickles of models that hold no rows, from before model.save "
    "existed. Unpickle this one with the release that wrote it, and save the fit or the model"
)


def is_pickle(content: bytes) -> bool:
    """Whether a file that is no archive is a pickle of something from hierreg."""
    return b"hierreg." in content and content.endswith(pickle.STOP)


def read(content: bytes, name: str, build: Callable[[State], Any]) -> Any:
    """Call `build` on the version-1 state of a pickled model, or of each in a container."""
    try:
        pickled = _Unpickler(io.BytesIO(content)).load()
    except Exception as error:  # Unpickling runs the code of the classes that it names.
        raise StorageError(f"The pickle {name!r} cannot be opened: {error}.") from error
    n_models = 0

    def convert(value: Any) -> Any:
        nonlocal n_models
        if isinstance(value, _Record):
            n_models += 1
            return build(_model_state(value))
        if type(value) in (list, tuple):
            return type(value)(map(convert, value))
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        return value

    converted = convert(pickled)
    if not n_models:
        raise StorageError(
            f"The pickle {name!r} holds its model in a {type(pickled).__name__}. Unpickle it with "
            "the release that wrote it, and pickle the model by itself."
        )
    return converted


class _Record:
    """The fields of an instance of one of the old classes, or the arguments that made it."""

    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: State) -> None:
        fields = _FIELDS.get(type(self).__name__)
        # Other fields mean another release, whose meaning this conversion would lose.
        if fields is not None and state.keys() - _CACHED != set(fields.split()):
            raise StorageError(_OTHER_PICKLE)
        vars(self).update(state)


class _NotFound:
    """A function or class of the user's that cannot be imported, such as one from a script."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        raise StorageError(f"it needs {cls.__name__}. Define or install that before loading")


def _not_found(module: str, name: str) -> type:
    return type(f"{module}.{name}".rstrip("."), (_NotFound,), {})


def _import_from(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name) if name else import_module(module)
    except (ImportError, AttributeError):
        return _not_found(module, name)


def _load_by_value(content: bytes) -> Any:
    """A lambda or a local function or class, which cloudpickle wrote as a pickle of its own."""
    try:
        return _Unpickler(io.BytesIO(content)).load()
    except Exception:  # The model can be fitted without it, and the caller can define it again.
        return _not_found("a function that was pickled by value", "")


def _builtin_type(name: str) -> Any:
    return checked_code if name == "CodeType" else getattr(types, name)


_REPLACED: dict[str, Callable[..., Any]] = {
    "hierreg.design.portable.import_from": _import_from,
    "_pickle.loads": _load_by_value,
    "cloudpickle.cloudpickle._builtin_type": _builtin_type,
    # pandas 3 no longer installs pytz, and no longer reads the frequencies of pandas 2.1.
    "pytz._p": lambda zone, *_: ZoneInfo(zone),
    "pytz._UTC": lambda: datetime.UTC,
    "pytz.FixedOffset": lambda minutes: datetime.timezone(datetime.timedelta(minutes=minutes)),
    "pandas.core.dtypes.dtypes.PeriodDtype": lambda name: period_dtype(name[len("period[") : -1]),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # joblib bundled cloudpickle before version 1.6, and has depended on it since.
        module = module.replace("joblib.externals.cloudpickle", "cloudpickle")
        path = f"{module}.{name}"
        if path in _REPLACED:
            return _REPLACED[path]
        if path.startswith("hierreg."):
            return type(path, (_Record,), {})
        bundled = [f"joblib.externals.{module}"] if module.startswith("cloudpickle") else []
        for candidate in [module, *bundled]:
            with suppress(ImportError, AttributeError):
                return super().find_class(candidate, name)
        return _not_found(module, name)


def _model_state(model: Any) -> State:
    if type(model).__name__ not in _KINDS or type(model.sample).__name__ != _SAMPLE:
        raise StorageError(f"{_OTHER_PICKLE}.")
    encoder, batch = model.sample.arguments or (model.sample.encoder, model.sample._batch)
    reduced = batch.reduced
    return {
        "kind": _KINDS[type(model).__name__],
        "encoder": _encoder_state(encoder),
        "n_dropped": batch.n_dropped,
        "reduction": {
            "sources": reduced.base.sources,
            "centres": reduced.base.centres,
            "cells": reduced.cells,
            "remainder": reduced.remainder,
            "codes": list(reduced.codes),
            "counts": reduced.counts,
            "log_weights": reduced.log_weights,
        },
    }


def _encoder_state(encoder: Any) -> State:
    design = encoder.design
    groupers = list(dict.fromkeys(part for parts in encoder.groupings for part in parts))
    return {
        "formula": design.formula,
        "response": _expression_state(encoder.response),
        "variables": [
            {
                "expression": _expression_state(variable.expression),
                "levels": _labels(variable.levels),
                "width": variable.width,
            }
            for variable in encoder.variables
        ],
        "columns": [
            {"name": name, "parts": [[part.variable, part.index, part.scores] for part in parts]}
            for name, parts in zip(design.names, encoder.recipes, strict=True)
        ],
        "n_exog": design.n_exog,
        "intercept": design.intercept,
        "terms": [[name, list(columns)] for name, columns in design.terms.items()],
        "groupers": [_expression_state(part) for part in groupers],
        "factors": [
            {
                "name": factor.name,
                "groupers": [groupers.index(part) for part in parts],
                "labels": _labels(factor.labels),
                "columns": list(factor.columns),
                "blocks": [list(block) for block in factor.blocks],
                "implicit": factor.implicit,
            }
            for factor, parts in zip(design.factors, encoder.groupings, strict=True)
        ],
        "weights": encoder.weights,
        "offset": encoder.offset,
        "missing": encoder.missing,
        "verbatim": list(encoder.verbatim),
        "arrays": encoder.arrays and dict(vars(encoder.arrays)),
    }


def _expression_state(expression: Any) -> State:
    return {
        "name": expression.name,
        "source": expression.source,
        "columns": _labels(list(expression.columns)),
        "names": _values(expression.names),
        "transforms": [[site, _values(state)] for site, state in expression.states.items()],
        "integers": _labels(list(expression.integers)),
        "categories": _labels([[name, *rest] for name, rest in expression.categories.items()]),
        "clocks": _labels(expression.clocks),
        "rowwise": expression.rowwise,
        "gaps": expression.gaps,
    }


def _labels(labels: Any) -> Any:
    """Pack labels as for a file, so that they get the dtypes of the installed pandas."""
    try:
        return pack(labels)
    except StorageError:
        return Unpickled(labels)


def _values(values: dict[str, Any]) -> list[list[Any]]:
    """``[name, value]``, or ``[name]`` for one to be looked up where `load` is called."""
    return [[name] if _is_lost(v) else [name, Unpickled(v)] for name, v in values.items()]


def _is_lost(value: Any) -> bool:
    return isinstance(value, _Record) or (isinstance(value, type) and issubclass(value, _NotFound))
