"""Convert a state of format version 1 to version 2, so that the readers know one layout only.

Each function changes its part of the state in place. It gives every key that version 2 added the
value that describes what version 1 did.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hierreg.pls.edf import shares_from_posterior
from hierreg.storage.records import read_posterior, read_priors

State = dict[str, Any]


def upgrade(state: State) -> State:
    """The version-2 form of a saved fit, or of a model recovered from a pickle."""
    _upgrade_encoder(state["encoder"])
    if "coefficients" in state:
        _add_estimability(state)
        _add_prior_only(state)
    if state["kind"] == "ridge":
        _upgrade_ridge_fit(state)
    elif state["kind"] == "lasso":
        _upgrade_lasso_fit(state)
    return state


def _add_estimability(state: State) -> None:
    """Version 1 refused aliased columns, but for those that unpenalised deviations absorb.

    Those are reported as NaN. Their stored coefficients still enter the predictions.
    """
    encoder, fit = state["encoder"], state["fit"]
    aliased = np.zeros(encoder["n_exog"], dtype=bool)
    if state["kind"] == "ridge":
        null, shared = (fit["posterior"][key][: len(aliased)] for key in ("null", "shared"))
        aliased = np.linalg.norm(null, axis=1) > 1e-7 * np.linalg.norm(shared, axis=1)
        # A term that has such deviations itself is the mean of the groups' own coefficients.
        flat = {
            column
            for factor, (root, is_flat) in zip(
                state["coefficients"]["factors"], fit["priors"], strict=False
            )
            for column in np.compress(root[:, is_flat].any(axis=1), factor["columns"])
        }
        own = [j for _, term in encoder["terms"] if flat.intersection(term) for j in term]
        aliased &= [j not in own and j != encoder["intercept"] for j in range(len(aliased))]
    estimability = {"aliased": aliased, "null": np.zeros((0, 0)), "sizes": np.zeros(0)}
    state["coefficients"]["estimability"] = estimability


def _add_prior_only(state: State) -> None:
    """A column that is zero throughout a group left a trace in a ridge fit: it has no edf there."""
    coefficients = state["coefficients"]
    if state["kind"] == "ridge":
        shares = map(np.abs, state["fit"]["edf"][1])
        marks = [edf < 1e-10 * edf.max(axis=1, keepdims=True) for edf in shares]
    else:
        pairs = zip(coefficients["factors"], coefficients["group_sizes"], strict=True)
        marks = [np.zeros((len(factor["columns"]), len(sizes)), bool) for factor, sizes in pairs]
    coefficients["prior_only"] = marks


def _upgrade_ridge_fit(state: State) -> None:
    """Upgrade the keys "coefficients", "fit" and "uncertainty"."""
    _upgrade_degrees_of_freedom(state)
    _upgrade_edf_shares(state["fit"])


def _upgrade_edf_shares(fit: State) -> None:
    """Replace the split of a block's edf among correlated terms, if it is not between 0 and 1."""
    beta, deviations, groups = fit["edf"]
    blocks, start = [beta[:, None], *deviations], 0
    *priors, beta_prior = read_priors(fit["priors"])
    for k, prior in enumerate([beta_prior, *priors]):
        if (np.abs(blocks[k] - 0.5) > 0.5 + 1e-9).any():
            posterior = read_posterior(fit["posterior"], len(beta))
            blocks[k] = shares_from_posterior(posterior, prior, start, blocks[k].shape[1])
        start += blocks[k].size
    fit["edf"] = [blocks[0][:, 0], blocks[1:], groups]


def _upgrade_degrees_of_freedom(state: State) -> None:
    """Name the method that the stored tests use."""
    uncertainty, fit = state["uncertainty"], state["fit"]
    beta, _, groups = fit["edf"]
    uncertainty["df_noise"] = state["coefficients"]["nobs"] - sum(map(np.sum, [beta, *groups]))
    if uncertainty["n_clusters"]:
        name = "Bell-McCaffrey"
    # The default lowered the degrees of freedom of contrasts to which this added more than 4%.
    elif np.linalg.eigvalsh(uncertainty["approximation"]["shift"]).max(initial=0) > 0.04:
        name = "Satterthwaite, lowered"
    else:
        del uncertainty["approximation"]["shift"]
        name = "Kenward-Roger" if uncertainty["df_method"] == "kenward-roger" else "Satterthwaite"
        if all(block == -1 for block, *_ in fit["estimated"]):
            name = "residual"
    uncertainty["df_method_used"] = name


def _upgrade_lasso_fit(state: State) -> None:
    """Upgrade the keys "coefficients" and "fit"."""


def _upgrade_encoder(encoder: State) -> None:
    expressions = [variable["expression"] for variable in encoder["variables"]]
    for expression in (encoder["response"], *expressions, *encoder["groupers"]):
        if "means_of" in expression:
            _upgrade_encoder(expression["means_of"])
        else:
            _upgrade_expression(expression)


def _upgrade_expression(expression: State) -> None:
    """Upgrade the response, a variable or a grouping variable."""
    expression["probes"] = None
