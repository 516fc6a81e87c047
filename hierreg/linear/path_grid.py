"""What ridge and lasso paths share: which terms change, the values of λ, and the record of fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.data.design import Design
from hierreg.errors import OptionError, PenaltyError, read_option
from hierreg.linear.fit import Coefficients
from hierreg.optimize.parameters import BETA
from hierreg.pls.kernels import combine, segment_sum
from hierreg.pls.prior import Prior
from hierreg.pls.reduction import Reduced
from hierreg.priors import Specification

N_LAMBDAS = 50
# The default range reaches this many times past the smallest and the largest sum of squares.
_MARGIN = 100


@dataclass(frozen=True)
class PathFits:
    """The fits along a path, without labels.

    Attributes
    ----------
    over : {"lambda_beta", "lambda_delta"}
        The penalty that changes.
    lambdas : (n_steps,) array
    coefficients : sequence of Coefficients
        One for each λ.
    criteria : sequence of dict
        For each λ, the edf and the criteria by name.
    """

    over: str
    lambdas: Floats
    coefficients: Sequence[Coefficients]
    criteria: Sequence[dict[str, float]]


def read_over(design: Design, over: str) -> str:
    """Check the argument `over`, which names the penalty that changes along a path."""
    over = read_option("over", over, ("lambda_beta", "lambda_delta"))
    if over == "lambda_delta" and not design.factors:
        raise OptionError(
            "The model has no groups, and so no lambda_delta. Use over='lambda_beta'."
        )
    return over


def default_lambdas(design: Design, reduced: Reduced, over: str, intercept: bool) -> Floats:
    """A geometric range of a ridge penalty, from almost no shrinkage to almost all.

    Ridge shrinks the estimate along an eigenvector with eigenvalue d by d/(d + λ), so the range
    spans the eigenvalues of X'X, or of an average group's Z'Z. With `intercept`, lambda_beta
    reaches the intercept too.
    """
    to_user, spectra = reduced.base.to_user, []
    if over == "lambda_beta":
        rows = reduced.pooled @ to_user[:, : design.n_exog]
        if not intercept and design.intercept is not None and design.intercept < design.n_exog:
            # Dropping the first row of the R factor centres the other columns.
            rows = np.delete(rows, design.intercept, axis=1)[1:]
        if not rows.size:
            raise PenaltyError("lambda_beta reaches no coefficient of this model.")
        spectra.append(np.linalg.svd(rows, compute_uv=False) ** 2)
    for k, factor in enumerate(design.factors if over == "lambda_delta" else ()):
        columns, n_groups = to_user[:, factor.columns], reduced.n_groups[k]
        spectra.append(np.linalg.svd(reduced.pooled @ columns, compute_uv=False) ** 2 / n_groups)
        squares = np.square(combine(columns, reduced.cells)).sum(axis=(0, 1))
        spectra.append(np.quantile(segment_sum(squares, reduced.codes[k], n_groups), [0.1, 0.9]))
    sizes = np.concatenate(spectra)
    sizes = sizes[sizes > 1e-24 * sizes.max()] if sizes.any() else np.ones(1)
    return np.geomspace(sizes.min() / _MARGIN, sizes.max() * _MARGIN, N_LAMBDAS)


def read_lambdas(lambdas: Any) -> Floats:
    """Check the values of a path that the user gave, and keep their order."""
    try:
        values = np.array(lambdas, dtype=float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not values.size or not (values >= 0).all():
        raise PenaltyError(f"lambdas must be a list of numbers, zero or positive, not {lambdas!r}.")
    if len(np.unique(values)) < len(values):
        raise PenaltyError("lambdas has a value twice.")
    return values


def path_terms(specification: Specification, over: str) -> dict[int, list[int]]:
    """For each block that `over` reaches, its "auto" terms, which all take the path's λ."""
    blocks = [BETA] if over == "lambda_beta" else range(len(specification.given) - 1)
    found = {block: terms for block in blocks if (terms := specification.estimated_terms(block))}
    if not found:
        raise PenaltyError(
            f"The path changes the terms whose {over} is 'auto', but there are none. Values of the "
            "path go in `lambdas`, and the intercept needs penalize_intercept."
        )
    return found


def fill(specification: Specification, lambdas: Mapping[int, float | Floats]) -> Specification:
    """Set the penalties of the "auto" terms of some blocks: one λ per block, or one per term."""
    for block, values in lambdas.items():
        terms = specification.estimated_terms(block)
        part = Prior.from_lambdas(np.full(len(terms), values))
        specification = specification.with_prior(block, terms, part)
    return specification
