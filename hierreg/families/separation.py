"""Refuse data in which some fixed effects have no finite estimate, and name them.

That is *separation* (Albert and Anderson, 1984): some combination of the columns is at least zero
for every success, at most zero for every failure or zero count, and zero for all other rows. The
likelihood then rises for ever along it. The test is the linear programme of Konis (2007).
"""

from __future__ import annotations

import numpy as np

from hierreg.arrays import Bools, Floats
from hierreg.data.design import Design
from hierreg.errors import DataError, listing
from hierreg.families.family import Family
from hierreg.families.mode import Mode
from hierreg.families.partitioned import PartitionedRows
from hierreg.families.working import WorkingRows
from hierreg.pls.kernels import r_factor
from hierreg.pls.prior import Prior

# So many violated constraints are added to the programme at a time.
_BATCH = 200


def no_mode(design: Design) -> DataError:
    """The error for a mode that was not found, though no separation explains it."""
    return DataError(
        f"No coefficients were found that fit {design.endog_name}. Check for a predictor or an "
        "offset with extreme values: an offset belongs on the scale of the link, as in "
        "offset='np.log(exposure)'. A larger lambda_beta or lambda_delta may help."
    )


def check_varies(rows: WorkingRows, family: Family, beta_prior: Prior) -> None:
    """Refuse a response that is always at one end of its range, unless a prior bounds β."""
    y = rows.totals.lowest
    if y in family.ends and y == rows.totals.highest and (beta_prior.flat.any() or y == 0):
        raise DataError(
            f"The response {rows.design.endog_name} is {y:g} in every row, so nothing can be "
            "estimated from it. Check how it is coded, and which rows were selected."
        )


def check_separation(rows: WorkingRows, family: Family, flat: Floats, mode: Mode | None) -> None:
    """Raise the error if the (p, f) unpenalised directions of β separate the response.

    This is worth asking only if PIRLS did not settle. `mode` is where it ended, if anywhere.
    """
    design = rows.design
    if isinstance(rows, PartitionedRows):
        involved = _involved_by_ranges(rows, family, flat, mode)
    else:
        involved = _involved(rows, family, flat, mode)
    if involved is None:
        return
    names = np.compress(involved, design.exog_names).tolist()
    if len(names) > 1 and design.intercept is not None:
        names = [name for name in names if name != design.names[design.intercept]]
    if not names and mode is not None:
        _check_groups(rows, mode)
    if names:
        outcome = "the outcome" if family.ends[1] == 1 else "a zero count"
        raise DataError(
            f"Separation: {listing(names)} {'predicts' if len(names) == 1 else 'together predict'} "
            f"{outcome} perfectly in some rows, so the estimate would be infinite. Penalise the "
            "coefficients, as with fit(lambda_beta=1), or merge or remove the term."
        )


def _involved(rows: WorkingRows, family: Family, flat: Floats, mode: Mode | None) -> Bools | None:
    """(p,): which terms separate the response; None if there is no separation."""
    design = rows.design
    signs = (rows.y == family.ends[1]).astype(float) - (rows.y == family.ends[0])
    columns = rows.combine(range(design.n_exog), flat)
    # The intercept comes first, and is the last to be left out, so that a cut-off may be anywhere.
    kept = list(range(flat.shape[1]))
    if _separates(columns, signs):
        for j in reversed(range(len(kept))):
            if _separates(columns[[i for i in kept if i != j]], signs):
                kept.remove(j)
        return np.asarray(np.abs(flat[:, kept]).max(axis=1) > 1e-12)
    if mode is not None and mode.solution.flat.n_flat_deviations:
        # With unpenalised deviations as partners, the last step of PIRLS shows the direction.
        spreads = rows.rows.columns[: design.n_exog].std(axis=1)
        return np.asarray(np.abs(mode.end.beta - mode.before.beta) * spreads > 1e-4)
    return None


def _involved_by_ranges(
    rows: PartitionedRows, family: Family, flat: Floats, mode: Mode | None
) -> Bools | None:
    """`_involved` from one pass, where no linear programme can read the rows.

    It tries each direction by itself, and then the one in which PIRLS was still moving.
    """
    moving = np.zeros(len(flat)) if mode is None else mode.end.beta - mode.before.beta
    directions = np.column_stack([flat, flat @ np.linalg.lstsq(flat, moving, rcond=None)[0]])
    directions = np.column_stack([directions, -directions])
    ranges, intercept = rows.ranges(family, directions), rows.design.intercept
    (lower, upper, between), lowest = ranges.highest, ranges.lowest
    # A cut-off must lie between these. Without a free intercept it can only be zero.
    least, most = np.maximum(lower, between), lowest[1:].min(axis=0)
    low, high = lowest.min(axis=0), np.max([lower, upper, between], axis=0)
    if intercept is None or not flat[intercept : intercept + 1].any():
        least, high = np.maximum([least, high], 0)
        most, low = np.minimum([most, low], 0)
    slack = np.tile(np.append(np.zeros(flat.shape[1]), 1e-3), 2) * (high - low)
    if not len(found := np.flatnonzero((least <= most + slack) & (low < high))):
        return None
    first = min(found % (flat.shape[1] + 1))
    sizes = np.abs(directions[:, first]) * rows.column_ranges[: len(flat)]
    return np.asarray(sizes > 1e-4 * sizes.max())


def _check_groups(rows: WorkingRows, mode: Mode) -> None:
    """Refuse unpenalised deviations that separate their own groups' responses.

    β is the mean of the groups' coefficients, and so would be infinite too.
    """
    moving = np.abs(mode.end.eta - mode.before.eta) > 1e-3
    if rows.certain is not None:
        moving &= rows.certain == 0
    for factor, prior, codes in zip(
        rows.design.factors, mode.solution.priors, rows.codes, strict=True
    ):
        slopes = np.compress(prior.flat_share > 0, rows.design.varying_names(factor)).tolist()
        if moving.any() and (slopes := [name for name in slopes if name != "Intercept"]):
            groups = factor.labels[np.unique(codes[moving])].tolist()
            raise DataError(
                f"Separation: {listing(slopes)} predicts the outcome perfectly within the groups "
                f"{listing(groups)} of {factor.name!r}, so with lambda_delta = 0 their estimates "
                "would be infinite. Pool them partially, with lambda_delta='auto'."
            )


def _separates(columns: Floats, signs: Floats) -> bool:
    """Whether a combination of (f, n) columns, not zero, has the (n,) signs or is zero by row."""
    from scipy.optimize import linprog

    if not len(columns) or not signs.any():
        return False
    basis = np.linalg.qr(columns.T)[0] * np.sqrt(len(signs))
    _, sizes, rotation = np.linalg.svd(r_factor(basis[signs == 0]))
    margins = (basis * signs[:, None])[signs != 0] @ rotation[sizes < 1e-7].T
    if not margins.size:
        return False
    active = np.arange(0, len(margins), 1 + len(margins) // _BATCH)
    while True:
        bounds = {"A_ub": -margins[active], "b_ub": np.zeros(len(active)), "bounds": (-1, 1)}
        fitted = margins @ linprog(-margins.sum(axis=0), **bounds).x
        violated = np.setdiff1d(np.flatnonzero(fitted < -1e-9), active)
        if not len(violated):
            return bool(fitted.max() > 1e-4)
        active = np.append(active, violated[np.argsort(fitted[violated])[:_BATCH]])
