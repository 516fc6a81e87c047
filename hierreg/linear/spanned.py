"""Take from the short form `y ~ x | g` the deviations that no group could tell from others."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hierreg.data.design import Design
from hierreg.pls import rank
from hierreg.pls.reduction import Reduced
from hierreg.priors import Specification


def drop_spanned_deviations(
    design: Design, reduced: Reduced, specification: Specification
) -> tuple[Design, Specification]:
    """Give no deviation to a column that other varying columns span within every group.

    Such are a predictor that is constant within groups, and its product with one that varies. A
    column with a given, positive penalty keeps its deviation, which that prior identifies.
    """
    factors = list(design.factors)
    for k, factor in enumerate(factors):
        if factor.implicit and (dropped := _spanned_terms(design, reduced, specification, k)):
            kept = [j for j in range(len(factor.columns)) if j not in dropped]
            blocks = [tuple(kept.index(j) for j in block if j in kept) for block in factor.blocks]
            columns = tuple(factor.columns[j] for j in kept)
            factors[k] = replace(factor, columns=columns, blocks=tuple(filter(None, blocks)))
            specification = specification.keep_terms(k, kept)
    return replace(design, factors=tuple(factors)), specification


def _spanned_terms(
    design: Design, reduced: Reduced, specification: Specification, k: int
) -> set[int]:
    """The positions among factor k's terms of the estimated or unpenalised ones to leave out."""
    columns, prior = design.factors[k].columns, specification.given[k]
    flat = prior.flat & (prior.cov_factor.diagonal() == 1)
    candidates = {*specification.estimated_terms(k), *np.flatnonzero(flat).tolist()}
    terms = [j for j in range(len(columns)) if j in candidates or prior.cov_factor[j].any()]
    if not candidates or rank.independent_in_largest_cell(reduced, [columns[j] for j in terms]):
        return set()
    constant = rank.constant_within(reduced, k, columns)
    # Of columns that span each other, the one that comes first in this order keeps its deviation.
    terms.sort(
        key=lambda j: (
            not flat[j],
            columns[j] != design.intercept,
            constant[j],
            design.names[columns[j]].count(":"),
        )
    )
    spanned, shown = rank.spanned_within(reduced, k, [columns[j] for j in terms])
    # Groups with no more rows than earlier terms span any column, which says nothing about it.
    dropped = candidates.intersection(np.compress(spanned & (shown | constant[terms]), terms))
    return dropped if len(dropped) < len(columns) else set()
