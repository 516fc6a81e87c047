"""The stored form of an encoder.

Every key is spelled out here, so that renaming an attribute cannot change the format.
"""

from __future__ import annotations

from collections.abc import Sized
from contextlib import suppress
from typing import Any

import numpy as np

from hierreg.design.arguments import ArraySpec
from hierreg.design.codec import Unavailable, pack, unpack
from hierreg.design.expression import Expression
from hierreg.design.layout import Part, Variable
from hierreg.design.records import Design, Factor
from hierreg.errors import StorageError

VERSION = 1
# Anything longer is data rather than a constant, and is stored by name only.
_MAX_CONSTANT_SIZE = 100_000


def write_state(encoder: dict[str, Any]) -> dict[str, Any]:
    """Describe the fields of an `Encoder`."""
    design, spec = encoder["design"], encoder["arrays"]
    groupers = list(dict.fromkeys(part for parts in encoder["groupings"] for part in parts))
    return {
        "version": VERSION,
        "formula": design.formula,
        "response": _write_expression(encoder["response"]),
        "variables": [
            {
                "expression": _write_expression(v.expression),
                "levels": pack(v.levels),
                "width": v.width,
            }
            for v in encoder["variables"]
        ],
        "columns": [
            {
                "name": name,
                "parts": [[p.variable, p.index, p.scores and list(p.scores)] for p in recipe],
            }
            for name, recipe in zip(design.names, encoder["recipes"], strict=True)
        ],
        "n_exog": design.n_exog,
        "intercept": design.intercept,
        "terms": [[name, list(columns)] for name, columns in design.terms.items()],
        "groupers": [_write_expression(part) for part in groupers],
        "factors": [
            {
                "name": factor.name,
                "groupers": [groupers.index(part) for part in parts],
                "labels": pack(factor.labels),
                "columns": list(factor.columns),
                "blocks": [list(block) for block in factor.blocks],
                "implicit": factor.implicit,
            }
            for factor, parts in zip(design.factors, encoder["groupings"], strict=True)
        ],
        "weights": encoder["weights"],
        "offset": encoder["offset"],
        "missing": encoder["missing"],
        "arrays": spec
        and {
            "exog": list(spec.exog),
            "groups": list(spec.groups),
            "exog_group": [names and list(names) for names in spec.exog_group],
            "labelled": spec.labelled,
            "ones": spec.ones,
        },
    }


def read_state(state: dict[str, Any], namespace: Any) -> dict[str, Any]:
    """The fields of the `Encoder` that `write_state` described."""
    try:
        if state["version"] <= VERSION:
            return _read_encoder(state, namespace)
    except (LookupError, TypeError, ValueError, AttributeError, ImportError) as error:
        raise StorageError(f"The stored design cannot be read: {error!r}") from error
    raise StorageError("The design was stored by a newer version of hierreg. Upgrade to read it.")


def _read_encoder(state: dict[str, Any], namespace: Any) -> dict[str, Any]:
    response = _read_expression(state["response"], namespace)
    groupers = [_read_expression(part, namespace) for part in state["groupers"]]
    factors = tuple(
        Factor(
            f["name"],
            unpack(f["labels"]),
            tuple(f["columns"]),
            tuple(map(tuple, f["blocks"])),
            f["implicit"],
        )
        for f in state["factors"]
    )
    spec = state["arrays"]
    return {
        "design": Design(
            state["formula"],
            response.name,
            tuple(column["name"] for column in state["columns"]),
            state["n_exog"],
            state["intercept"],
            {name: tuple(columns) for name, columns in state["terms"]},
            factors,
        ),
        "response": response,
        "variables": tuple(
            Variable(_read_expression(v["expression"], namespace), unpack(v["levels"]), v["width"])
            for v in state["variables"]
        ),
        "recipes": tuple(
            tuple(Part(v, index, scores and tuple(scores)) for v, index, scores in column["parts"])
            for column in state["columns"]
        ),
        "groupings": tuple(tuple(groupers[i] for i in f["groupers"]) for f in state["factors"]),
        "weights": state["weights"],
        "offset": state["offset"],
        "missing": state["missing"],
        "arrays": spec
        and ArraySpec(
            tuple(spec["exog"]),
            tuple(spec["groups"]),
            tuple(names and tuple(names) for names in spec["exog_group"]),
            spec["labelled"],
            spec["ones"],
        ),
    }


def _write_expression(expression: Expression) -> dict[str, Any]:
    from hierreg.design.group_means import GroupMeans  # which holds an encoder itself

    if isinstance(expression, GroupMeans):
        return expression.to_state()
    return {
        "name": expression.name,
        "source": expression.source,
        "columns": pack(list(expression.columns)),
        "names": _write_values(expression.names),
        "transforms": [[site, _write_values(state)] for site, state in expression.states.items()],
        "integers": pack(list(expression.integers)),
        "categories": pack([[name, *rest] for name, rest in expression.categories.items()]),
        "rowwise": expression.rowwise,
        "gaps": expression.gaps,
    }


def _read_expression(state: dict[str, Any], namespace: Any) -> Expression:
    from hierreg.design.group_means import GroupMeans

    if "means_of" in state:
        return GroupMeans.from_state(state, namespace)
    return Expression(
        state["name"],
        state["source"],
        tuple(unpack(state["columns"])),
        _read_values(state["names"], namespace),
        {site: _read_values(learned, {}) for site, learned in state["transforms"]},
        tuple(unpack(state["integers"])),
        {name: (labels, ordered) for name, labels, ordered in unpack(state["categories"])},
        state["rowwise"],
        state["gaps"],
    )


def _write_values(values: dict[str, Any]) -> list[list[Any]]:
    """``[name, value]`` for what can be stored, and ``[name]`` for the rest."""
    written = []
    for name, value in values.items():
        written.append([name])
        sized = isinstance(value, Sized) and not isinstance(value, type)
        size = value.size if isinstance(value, np.ndarray) else len(value) if sized else 0
        if size <= _MAX_CONSTANT_SIZE:
            with suppress(StorageError):
                written[-1].append(pack(value))
    return written


def _read_values(written: list[list[Any]], namespace: Any) -> dict[str, Any]:
    values = {}
    for name, *stored in written:
        values[name] = namespace.get(name, Unavailable())
        with suppress(ImportError, AttributeError):
            if stored:
                values[name] = unpack(stored[0])
    return values
