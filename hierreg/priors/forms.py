"""The forms in which a prior can be written: a number, a mapping by factor or term, a matrix."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.data.design import Design
from hierreg.errors import PenaltyError, listing, names_option
from hierreg.priors.specification import Penalty

# Marks "auto" in an array of penalties. It is unambiguous, as a NaN from the user is refused.
AUTO = np.nan


def is_mapping(value: Any) -> bool:
    """Whether a prior is written as a mapping or Series with names for keys."""
    return isinstance(value, Mapping | pd.Series)


def is_matrix(value: Any) -> bool:
    """Whether a prior is written as an array, rather than as one value or by name."""
    return not is_mapping(value) and (isinstance(value, list | tuple) or np.ndim(value) > 0)


def by_factor(
    design: Design, value: Any, label: str = "lambda_delta", missing: Any = "auto"
) -> list[Any]:
    """Split an argument into one value for each grouping factor.

    The `value` is one for all factors, a mapping by factor, or a mapping by term. A factor that a
    mapping by factor leaves out gets `missing`. `label` is the argument's name, for error messages.
    """
    names = [factor.name for factor in design.factors]
    if not names and not names_option(value, "auto") and not _is_empty(value):
        raise PenaltyError(
            f"{label} was given, but the model has no groups. Add them with `| group`, or "
            f"put a prior on the global coefficients with {label.replace('delta', 'beta')}."
        )
    if not is_mapping(value):
        return [value] * len(names)
    value = dict(value)
    terms = [_positions(design, factor.columns) for factor in design.factors]
    is_term = {key: any(key in known for known in terms) for key in value}
    if unknown := [key for key in value if key not in names and not is_term[key]]:
        known = dict.fromkeys(name for positions in terms for name in positions)
        raise PenaltyError(
            f"{label} names {listing(unknown)}, but the terms that vary are {listing(list(known))} "
            f"and the factors are {listing(names)}."
        )
    nested = any(is_mapping(entry) or isinstance(entry, Penalty) for entry in value.values())
    if all(key in names for key in value) and (nested or not all(is_term.values())):
        return [value.get(name, missing) for name in names]
    if unclear := [key for key in value if key in names]:
        raise PenaltyError(
            f"In {label}, it is not clear whether the keys are factors or terms, as "
            f"{unclear[0]!r} is a factor. Write {{factor: {{term: value}}}}."
        )
    return [{key: entry for key, entry in value.items() if key in known} for known in terms]


def _is_empty(value: Any) -> bool:
    return is_mapping(value) and not len(value)


def _positions(design: Design, columns: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """Map the name of each formula term, and of each column, to its positions among `columns`."""
    place = {column: position for position, column in enumerate(columns)}
    terms = {
        term: tuple(place[column] for column in members if column in place)
        for term, members in design.terms.items()
    }
    named = {design.names[column]: (position,) for column, position in place.items()}
    return {name: positions for name, positions in (terms | named).items() if positions}


def by_term(
    mapping: Any, label: str, design: Design, columns: Sequence[int]
) -> list[tuple[str, tuple[int, ...], Any]]:
    """Match a mapping's keys to a block's `columns`, and return (key, positions, value) for each.

    A key is a formula term, such as "C(g)", or one of its columns. If both are given, the column's
    own entry is used for that column.
    """
    positions = _positions(design, columns)
    if unknown := [key for key in dict(mapping) if key not in positions]:
        raise PenaltyError(
            f"{label} names {listing(unknown)}, but its terms are {listing(list(positions))}."
        )
    entries, taken = [], set[int]()
    for key, value in sorted(dict(mapping).items(), key=lambda item: len(positions[item[0]])):
        entries.append((key, tuple(j for j in positions[key] if j not in taken), value))
        taken.update(positions[key])
    return entries


def read_number(value: Any, label: str) -> float:
    """Check one penalty or variance, and return it as a float, with NaN for "auto"."""
    if names_option(value, "auto"):
        return AUTO
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise PenaltyError(f"{label} must be a number or 'auto', not {value!r}.")
    number: Any = value
    if not number >= 0:
        raise PenaltyError(f"{label} must be zero or positive, not {value}.")
    return np.inf if number > sys.float_info.max else float(number)


def read_square(value: Any, label: str, names: list[str]) -> Floats:
    """(q, q): a checked positive semi-definite matrix over `names`. Its diagonal may hold ∞."""
    if isinstance(value, pd.DataFrame) and not isinstance(value.columns, pd.RangeIndex):
        if not (set(value.index) == set(value.columns) == set(names)):
            raise PenaltyError(f"The rows and columns of {label} must be named {listing(names)}.")
        value = value.loc[names, names]
    try:
        matrix = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise PenaltyError(f"{label} is not a matrix of numbers: {error}") from error
    if matrix.shape != (len(names), len(names)):
        raise PenaltyError(
            f"{label} has shape {matrix.shape}, but a matrix must be {len(names)} × {len(names)}, "
            f"for {listing(names)}. To give one value per term, pass a dict."
        )
    finite = matrix.copy()
    np.fill_diagonal(finite, np.where(matrix.diagonal() == np.inf, 0, matrix.diagonal()))
    if not np.isfinite(finite).all():
        raise PenaltyError(f"{label} has NaN entries, or infinite ones off its diagonal.")
    # Scaled to a unit diagonal, so that the tolerances do not depend on the terms' units.
    scales = np.sqrt(np.abs(matrix.diagonal()) + (matrix.diagonal() == 0))
    scaled = finite / scales / scales[:, None]
    if np.abs(scaled - scaled.T).max(initial=0) > 1e-8:
        raise PenaltyError(f"{label} must be symmetric.")
    if np.linalg.eigvalsh(scaled).min(initial=0) < -1e-10:
        raise PenaltyError(
            f"{label} must be positive semi-definite, but has a negative eigenvalue."
        )
    return np.asarray((matrix + matrix.T) / 2)
