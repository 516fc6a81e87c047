"""Refuse data in which some fixed effects have no finite estimate, and name them.

That is *separation* (Albert and Anderson, 1984): some combination of the columns is at least zero
for every success, at most zero for every failure or zero count, and zero for all other rows. The
likelihood then rises for ever along it. The test is the linear programme of Konis (2007).
"""

from __future__ import annotations

import numpy as np

from hierreg.arrays import Floats
from hierreg.data.design import Design
from hierreg.errors import DataError, listing
from hierreg.families.family import Family
from hierreg.families.mode import Mode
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
    y = rows.y
    if y[0] in family.ends and y.min() == y.max() and (beta_prior.flat.any() or y[0] == 0):
        raise DataError(
            f"The response {rows.design.endog_name} is {y[0]:g} in every row, so nothing can be "
            "estimated from it. Check how it is coded, and which rows were selected."
        )


def check_separation(rows: WorkingRows, family: Family, flat: Floats, mode: Mode | None) -> None:
    """Raise the error if the (p, f) unpenalised directions of β separate the response.

    This is worth asking only if PIRLS did not settle. `mode` is where it ended, if anywhere.
    """
    design = rows.design
    signs = (rows.y == family.ends[1]).astype(float) - (rows.y == family.ends[0])
    columns = rows.combine(range(design.n_exog), flat)
    # The intercept comes first, and is the last to be left out, so that a cut-off may be anywhere.
    kept = list(range(flat.shape[1]))
    if _separates(columns, signs):
        for j in reversed(range(len(kept))):
            if _separates(columns[[i for i in kept if i != j]], signs):
                kept.remove(j)
        involved = np.abs(flat[:, kept]).max(axis=1) > 1e-12
    elif mode is not None and mode.solution.flat.n_flat_deviations:
        # With unpenalised deviations as partners, the last step of PIRLS shows the direction.
        spreads = rows.rows.columns[: design.n_exog].std(axis=1)
        involved = np.abs(mode.end.beta - mode.before.beta) * spreads > 1e-4
    else:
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
