"""From a sample and the name of a method to a criterion, and to the fit that it chooses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hierreg.criteria.protocol import Criterion
from hierreg.data.design import Design, Rows
from hierreg.errors import LimitError, OptionError
from hierreg.linear import checks
from hierreg.linear.folds import Fold, naming_fold, outermost, reduce_folds
from hierreg.linear.problem import Problem
from hierreg.linear.sample import Sample, reduce_wholly, response_of
from hierreg.linear.spanned import drop_spanned_deviations
from hierreg.optimize.methods import ROW_METHODS, criterion_for
from hierreg.optimize.parameters import BETA
from hierreg.pls.hierarchy import find_hierarchy
from hierreg.pls.prior import Prior
from hierreg.pls.reduction import MAX_REDUCED_SIZE
from hierreg.pls.system import System

if TYPE_CHECKING:
    from hierreg.criteria.held_out import LeaveGroupOut, OverFolds
    from hierreg.criteria.leave_one_out import LeaveRowOut
    from hierreg.criteria.smoother import WeightedRows

# With crossed factors, leaving a group out factors a dense matrix over its rows.
MAX_CROSSED_GROUP_ROWS = 6_000


def make_criterion(problem: Problem) -> Criterion:
    """Build the criterion that the problem's method names."""
    sample, specification, method = problem.sample, problem.specification, problem.method
    if method not in ROW_METHODS:
        return criterion_for(method)
    if not specification.components:
        return criterion_for("reml")  # which is never consulted
    if method == "cv":
        design, _ = drop_spanned_deviations(problem.design, sample.reduced, specification)
        return over_folds(sample, design, specification.given[BETA], problem.folds)
    return leave_row_out(sample) if method == "loo" else leave_group_out(sample)


def _row_lines(sample: Sample, rows: Rows) -> WeightedRows:
    from hierreg.criteria.smoother import WeightedRows

    values = sample.reduced.base.fill(rows.columns, response_of(rows), rows.weights)
    return WeightedRows(values, rows.codes)


def leave_row_out(sample: Sample) -> LeaveRowOut:
    """The leave-one-out criterion of a sample."""
    from hierreg.criteria.leave_one_out import LeaveRowOut

    return LeaveRowOut(_row_lines(sample, sample.rows("Leaving out one row at a time")))


def leave_group_out(sample: Sample) -> LeaveGroupOut:
    """The criterion that leaves out each group of the first factor, or of its outermost parent."""
    from hierreg.criteria.held_out import LeaveGroupOut
    from hierreg.criteria.smoother import WeightedRows

    if not sample.encoder.design.factors:
        raise OptionError("The model has no groups to leave out. Use 'loo' in place of 'logo'.")
    rows, reduced = sample.rows("Leaving out one group at a time"), sample.reduced
    k, c = outermost(rows.codes), len(reduced.remainder)
    name, n_cells = sample.encoder.design.factors[k].name, len(reduced.counts)
    crossed = bool(find_hierarchy(reduced.codes, reduced.n_groups, [1] * len(rows.codes)).crossed)
    instead = f"cv={name!r} finds the same error by refitting, and cv=GroupKFold(5) estimates it."
    if (n_cells if not crossed else reduced.n_groups[k]) * c * c > MAX_REDUCED_SIZE:
        raise LimitError(
            f"To leave out groups, groups × columns² may be at most {MAX_REDUCED_SIZE:,}. {instead}"
        )
    if n_cells * c > reduced.nobs:
        lines = _row_lines(sample, rows)
    else:
        lines = WeightedRows.from_reduced(reduce_wholly(sample.encoder.design, rows, reduced))
    if crossed and (largest := np.bincount(lines.codes[k]).max()) > MAX_CROSSED_GROUP_ROWS:
        raise LimitError(
            f"With crossed factors, a group that is left out may have {MAX_CROSSED_GROUP_ROWS:,} "
            f"rows, but one of {name!r} has {largest:,}. {instead}"
        )
    return LeaveGroupOut(lines, k)


def over_folds(
    sample: Sample, design: Design, beta_prior: Prior, folds: Sequence[Fold]
) -> OverFolds:
    """The error over some folds, for the columns that vary in `design` and β's flat directions."""
    from hierreg.criteria.held_out import OverFolds, Split
    from hierreg.criteria.smoother import WeightedRows

    rows, splits = sample.rows("Cross-validation"), []
    varying = [factor.columns for factor in design.factors]
    for number, fold in enumerate(reduce_folds(rows, sample.reduced, folds)):
        system = System(fold.train, design.n_exog, varying)
        with naming_fold(number):
            checks.check_training_rows(design, beta_prior, fold.train, sample.reduced)
        splits.append(Split(system, WeightedRows.from_reduced(fold.test), fold.n_test))
    return OverFolds(splits)
