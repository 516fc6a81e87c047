"""From the penalties that a user writes to the solver's priors and the components to estimate."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hierreg.arrays import Floats
from hierreg.design import Design, Factor
from hierreg.errors import OptionError, PenaltyError, listing
from hierreg.solver.prior import Prior
from hierreg.tuning.space import BETA, Component

STRUCTURES = ("full", "diagonal", "scalar")
# Stands for "auto" among per-term penalties, where a user's own NaN is refused.
_AUTO = np.nan


@dataclass(frozen=True)
class Penalty:
    """A fitted penalty, which `fit` accepts as `lambda_beta` or `lambda_delta`.

    It holds a root of Λ⁻¹ rather than Λ, which a zero variance or a correlation of ±1 leaves
    without finite entries.

    Attributes
    ----------
    terms : tuple of str
    prior : Prior
    """

    terms: tuple[str, ...]
    prior: Prior

    def __repr__(self) -> str:
        with np.errstate(divide="ignore"):
            lambdas = 1 / self.prior.variances()
        pairs = zip(self.terms, lambdas, strict=True)
        return f"Penalty({', '.join(f'{term}={value:.4g}' for term, value in pairs)})"


@dataclass(frozen=True)
class Specification:
    """The priors of a fit before any is estimated.

    Attributes
    ----------
    given : tuple of Prior
        For each factor and then β; zero in the rows and columns of estimated terms.
    components : tuple of Component
        What is to be estimated.
    prior_mean : (p,) array
    """

    given: tuple[Prior, ...]
    components: tuple[Component, ...]
    prior_mean: Floats

    def estimated_terms(self, block: int) -> list[int]:
        """The positions of a block's terms whose prior is estimated."""
        return [term for c in self.components if c.block == block for term in c.terms]

    def keep_terms(self, block: int, kept: Sequence[int]) -> Specification:
        """Leave out of a factor all but the `kept` terms; the others must be estimated ones."""
        prior = self.given[block]
        smaller = Prior(prior.root[np.ix_(kept, kept)], prior.flat[list(kept)])
        return self._with_block(block, smaller, {term: j for j, term in enumerate(kept)})

    def with_prior(self, block: int, terms: Sequence[int], part: Prior) -> Specification:
        """Give some of a block's terms a prior of their own, so that they are not estimated."""
        root, flat = self.given[block].root.copy(), self.given[block].flat.copy()
        root[np.ix_(terms, terms)], flat[list(terms)] = part.root, part.flat
        others = set(range(len(flat))).difference(terms)
        return self._with_block(block, Prior(root, flat), {term: term for term in others})

    def _with_block(self, block: int, prior: Prior, places: Mapping[int, int]) -> Specification:
        """Replace a block's prior. Only the terms that have new `places` stay estimated."""
        given, components = list(self.given), []
        given[block] = prior
        for component in self.components:
            if component.block == block:
                terms = tuple(places[term] for term in component.terms if term in places)
                component = Component(block, terms, component.correlated and len(terms) > 1)
            if component.terms:
                components.append(component)
        return replace(self, given=tuple(given), components=tuple(components))


def specify(
    design: Design,
    lambda_beta: Any = 0.0,
    lambda_delta: Any = "auto",
    structure: Any = None,
    prior_mean: Any = None,
    penalize_intercept: bool = False,
) -> Specification:
    """Check the arguments of `HierarchicalRidge.fit` that describe the priors, and read them."""
    if not isinstance(penalize_intercept, bool | np.bool_):
        raise OptionError(f"penalize_intercept must be True or False, not {penalize_intercept!r}.")
    given, components = [], []
    penalties, structures = by_factor(design, lambda_delta), _structures(design, structure)
    for k, factor in enumerate(design.factors):
        label = f"lambda_delta for {factor.name!r}" if len(design.factors) > 1 else "lambda_delta"
        prior, estimated = _read(penalties[k], label, design, factor.columns, _AUTO)
        given.append(prior)
        components += _deviation_components(k, factor, sorted(sum(estimated, ())), structures[k])

    columns = range(design.n_exog)
    exempt = None if penalize_intercept else design.intercept
    prior, estimated = _read(lambda_beta, "lambda_beta", design, columns, 0.0, exempt)
    components += [Component(BETA, terms, False) for terms in estimated if terms]
    return Specification((*given, prior), tuple(components), read_prior_mean(design, prior_mean))


def is_mapping(value: Any) -> bool:
    """Whether a prior is written by name."""
    return isinstance(value, Mapping | pd.Series)


def is_matrix(value: Any) -> bool:
    """Whether a prior is written as an array, rather than as one value or by name."""
    return not is_mapping(value) and (isinstance(value, list | tuple) or np.ndim(value) > 0)


def by_factor(
    design: Design, value: Any, label: str = "lambda_delta", missing: Any = "auto"
) -> list[Any]:
    """Split a value for all factors, or a mapping by factor or by term, into one per factor."""
    names = [factor.name for factor in design.factors]
    if not names and not (isinstance(value, str) and value == "auto") and not _is_empty(value):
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


def _structures(design: Design, structure: Any) -> list[str | None]:
    names = [factor.name for factor in design.factors]
    if isinstance(structure, Mapping):
        if unknown := [key for key in structure if key not in names]:
            raise OptionError(
                f"structure names {listing(unknown)}; the factors are {listing(names)}."
            )
        chosen = list(structure.values())
        structures = [structure.get(name) for name in names]
    else:
        chosen, structures = [structure], [structure] * len(names)
    for entry in chosen:
        if entry is not None and not (isinstance(entry, str) and entry in STRUCTURES):
            raise OptionError(f"structure must be one of {listing(STRUCTURES)}, not {entry!r}.")
    return structures


def _deviation_components(
    k: int, factor: Factor, estimated: list[int], structure: str | None
) -> list[Component]:
    if structure is None:
        blocks = [[term for term in block if term in estimated] for block in factor.blocks]
    else:
        blocks = [[term] for term in estimated] if structure == "diagonal" else [estimated]
    return [Component(k, tuple(b), structure != "scalar" and len(b) > 1) for b in blocks if b]


def _positions(design: Design, columns: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """Where in a block each formula term and each column is."""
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
    """Resolve a mapping's keys to positions in a block; a column's own entry beats its term's."""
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
    """Check one penalty. "auto" becomes NaN."""
    if isinstance(value, str) and value == "auto":
        return _AUTO
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise PenaltyError(f"{label} must be a number or 'auto', not {value!r}.")
    number: Any = value
    if not number >= 0:
        raise PenaltyError(f"{label} must be zero or positive, not {value}.")
    return np.inf if number > sys.float_info.max else float(number)


def _read(
    value: Any,
    label: str,
    design: Design,
    columns: Sequence[int],
    default: float,
    exempt: int | None = None,
) -> tuple[Prior, list[tuple[int, ...]]]:
    """Read one block's penalty: its given prior, and the sets of terms that share an "auto"."""
    names = [design.names[column] for column in columns]
    if isinstance(value, Penalty):
        if set(value.terms) != set(names):
            raise PenaltyError(
                f"{label} was fitted for {listing(value.terms)}, but here the terms are "
                f"{listing(names)}."
            )
        order = [value.terms.index(name) for name in names]
        return Prior(value.prior.root[np.ix_(order, order)], value.prior.flat[order]), []
    if is_mapping(value):
        lambdas = np.full(len(names), default)
        entries = by_term(value, label, design, columns)
        for key, positions, entry in entries:
            lambdas[list(positions)] = read_number(entry, f"{label}[{key!r}]")
        sets = [positions for _, positions, _ in entries]
        sets.append(tuple(sorted(set(range(len(names))).difference(*sets))))
    elif is_matrix(value):
        return _read_matrix(value, label, names), []
    else:
        lambdas = np.full(len(names), read_number(value, label))
        lambdas[[column == exempt for column in columns]] = 0
        sets = [tuple(range(len(names)))]
    estimated = np.isnan(lambdas)
    prior = Prior.from_lambdas(np.where(estimated, np.inf, lambdas))
    return prior, [tuple(j for j in positions if estimated[j]) for positions in sets]


def read_square(value: Any, label: str, names: list[str]) -> Floats:
    """Check a symmetric positive semi-definite matrix over some terms; ∞ may be on its diagonal."""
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
    scales = np.sqrt(np.abs(matrix.diagonal()) + (matrix.diagonal() == 0))
    scaled = finite / scales / scales[:, None]
    if np.abs(scaled - scaled.T).max(initial=0) > 1e-8:
        raise PenaltyError(f"{label} must be symmetric.")
    if np.linalg.eigvalsh(scaled).min(initial=0) < -1e-10:
        raise PenaltyError(
            f"{label} must be positive semi-definite, but has a negative eigenvalue."
        )
    return np.asarray((matrix + matrix.T) / 2)


def _read_matrix(value: Any, label: str, names: list[str]) -> Prior:
    matrix = read_square(value, label, names)
    prior = Prior.from_lambdas(matrix.diagonal())
    coupled = np.isfinite(matrix.diagonal()) & (np.count_nonzero(matrix, axis=1) > 1)
    if coupled.any():
        part = Prior.from_matrix(matrix[np.ix_(coupled, coupled)])
        prior.root[np.ix_(coupled, coupled)], prior.flat[coupled] = part.root, part.flat
    return prior


def read_prior_mean(design: Design, value: Any) -> Floats:
    """Read β₀ from None, a mapping by term, or one value per coefficient."""
    mean = np.zeros(design.n_exog)
    entries: list[tuple[str, tuple[int, ...], Any]] = []
    if is_mapping(value):
        entries = by_term(value, "prior_mean", design, range(design.n_exog))
    elif value is not None:
        if np.shape(np.array(value, dtype=object)) != mean.shape:
            raise PenaltyError(
                "prior_mean must be a dict, or one number for each of "
                f"{listing(design.exog_names)}."
            )
        entries = [(design.names[j], (j,), entry) for j, entry in enumerate(value)]
    for key, positions, entry in entries:
        if not isinstance(entry, numbers.Real) or not np.isfinite(float(entry)):
            raise PenaltyError(f"prior_mean for {key!r} must be a finite number, not {entry!r}.")
        mean[list(positions)] = float(entry)
    return mean
