"""The stored form of a fit's records.

Every key is spelled out, so that renaming an attribute cannot change the format.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hierreg.data.design import Design
from hierreg.linear.fit import Coefficients, Fit
from hierreg.optimize.parameters import Component
from hierreg.optimize.search import SearchRecord
from hierreg.pls.edf import EffectiveDf
from hierreg.pls.estimability import Estimability
from hierreg.pls.posterior import Posterior
from hierreg.pls.prior import Prior
from hierreg.priors import Specification

if TYPE_CHECKING:
    from scipy.sparse import csr_array

State = dict[str, Any]

_SEARCH_KEYS = ("converged", "shortfall", "n_steps", "optima", "singular", "identified")
_ESTIMABILITY_KEYS = ("aliased", "null", "sizes")
_FIT_KEYS = ("method", "rss", "scale", "llf", "n_parameters")


def write_coefficients(coefficients: Coefficients) -> State:
    """Describe the coefficients, and how their design differs from the encoder's."""
    return {
        "factors": [
            {"columns": f.columns, "blocks": f.blocks} for f in coefficients.design.factors
        ],
        "theta": coefficients.coefs,
        "group_sizes": coefficients.group_sizes,
        "prior_only": coefficients.prior_only,
        "parents": [[*pair, codes] for pair, codes in coefficients.parents.items()],
        "nobs": coefficients.nobs,
        "estimability": {
            key: getattr(coefficients.estimability, key) for key in _ESTIMABILITY_KEYS
        },
    }


def read_coefficients(state: State, design: Design) -> Coefficients:
    """Undo `write_coefficients`, given the encoder's design."""
    factors = tuple(
        replace(factor, columns=tuple(kept["columns"]), blocks=tuple(map(tuple, kept["blocks"])))
        for factor, kept in zip(design.factors, state["factors"], strict=True)
    )
    return Coefficients(
        design=replace(design, factors=factors),
        coefs=state["theta"],
        group_sizes=tuple(state["group_sizes"]),
        prior_only=tuple(state["prior_only"]),
        parents={(inner, outer): codes for inner, outer, codes in state["parents"]},
        nobs=state["nobs"],
        estimability=Estimability(**state["estimability"]),
    )


def write_fit(fit: Fit) -> State:
    """Describe a ridge fit, but for its coefficients."""
    specification = fit.specification
    return {
        **{key: getattr(fit, key) for key in _FIT_KEYS},
        "priors": write_priors(fit.priors),
        "given": write_priors(specification.given),
        "estimated": [[c.block, c.terms, c.correlated] for c in specification.components],
        "prior_mean": specification.prior_mean,
        "search": fit.search and {key: getattr(fit.search, key) for key in _SEARCH_KEYS},
        "edf": [fit.edf_parts.beta, fit.edf_parts.deviations, fit.edf_parts.groups],
        "posterior": write_posterior(fit.posterior),
    }


def read_fit(state: State, coefficients: Coefficients) -> Fit:
    """Undo `write_fit`."""
    search = state["search"]
    return Fit(
        **{key: state[key] for key in _FIT_KEYS},
        coefficients=coefficients,
        priors=read_priors(state["priors"]),
        specification=Specification(
            given=read_priors(state["given"]),
            components=tuple(
                Component(k, tuple(terms), full) for k, terms, full in state["estimated"]
            ),
            prior_mean=state["prior_mean"],
        ),
        search=search and SearchRecord(**search | {"optima": tuple(search["optima"])}),
        edf_parts=EffectiveDf(*state["edf"]),
        source=read_posterior(state["posterior"], coefficients.design.n_exog),
    )


def write_priors(priors: Sequence[Prior]) -> list[Any]:
    """Describe each block's prior."""
    return [[prior.cov_factor, prior.flat] for prior in priors]


def read_priors(state: list[Any]) -> tuple[Prior, ...]:
    """Undo `write_priors`."""
    return tuple(Prior(root, flat) for root, flat in state)


def write_posterior(posterior: Posterior) -> State:
    """Describe a joint covariance."""
    return {
        "shared": posterior.shared,
        "local": _write_sparse(posterior.local),
        "reach": _write_sparse(posterior.reach),
        "dense": posterior.dense,
        "null": posterior.null,
    }


def read_posterior(state: State, n_exog: int) -> Posterior:
    """Undo `write_posterior`."""
    local, reach = _read_sparse(state["local"]), _read_sparse(state["reach"])
    return Posterior(state["shared"], local, reach, state["dense"], state["null"], n_exog)


def _write_sparse(matrix: csr_array) -> list[Any]:
    return [matrix.shape, matrix.data, matrix.indices, matrix.indptr]


def _read_sparse(state: list[Any]) -> csr_array:
    from scipy.sparse import csr_array

    shape, *parts = state
    return csr_array(tuple(parts), shape=tuple(shape))
