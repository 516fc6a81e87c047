"""Effective degrees of freedom: the diagonal of F = (A + Λ)⁻¹A."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Floats
from hierreg.solver.entries import Frame
from hierreg.solver.kernels import inner
from hierreg.solver.posterior import Posterior
from hierreg.solver.prior import Prior
from hierreg.solver.solution import Solution


@dataclass(frozen=True)
class Freedom:
    """F's diagonal and its sums.

    Attributes
    ----------
    beta : (p,) array
    deviations : list of (q, G) arrays
    groups : list of (G,) arrays
        The sums over terms. They are formed apart, because under a full Ψ the terms' shares can be
        large and of both signs when a predictor is far from zero.
    """

    beta: Floats
    deviations: Sequence[Floats]
    groups: Sequence[Floats]

    @property
    def total(self) -> float:
        """The trace of F."""
        return float(self.beta.sum() + sum(groups.sum() for groups in self.groups))


def degrees_of_freedom(solution: Solution, posterior: Callable[[], Posterior]) -> Freedom:
    """Split the trace of F. The `posterior` is called for only if some deviations are flat."""
    system, beta_prior = solution.system, solution.beta_prior
    beta = beta_prior.root.any(axis=1) - np.square(solution.flat.aliased).sum(axis=1)
    if solution.n_penalised:
        loadings, of_u = solution.beta_loadings, solution.inverse[: solution.n_penalised]
        if solution.flat.absorbed.size:
            loadings = posterior().beta_loadings[:, : loadings.shape[1]]
        beta -= ((loadings @ of_u.T) * beta_prior.inverse_root()[~beta_prior.flat].T).sum(axis=1)

    # A group's block of F is ΨZ'PZ, where P is V⁻¹ with β eliminated too.
    principal = [
        prior.principal_axes(whitener)
        for prior, whitener in zip(solution.priors, system.whiteners, strict=True)
    ]
    scores = solution.scores([Frame(axes, True) for axes, _ in principal], solution.targets[:, 1:])
    deviations, groups, start = [], [], len(beta)
    for k, (prior, (axes, lengths)) in enumerate(zip(solution.priors, principal, strict=True)):
        blocks = scores.blocks(k) - inner(scores.loadings[k], scores.loadings[k])
        blocks = blocks.reshape(axes.size, -1)
        variances = lengths**2 * ~prior.flat
        # The flat part of the axes is not part of Ψ.
        proper = axes - prior.root[:, prior.flat] @ (prior.root[:, prior.flat].T @ axes)
        weights = (proper * variances)[:, :, None] * np.linalg.inv(axes).T[:, None]
        by_term = weights.reshape(len(axes), -1) @ blocks * prior.root.any(axis=1, keepdims=True)
        by_group = np.diag(variances).ravel() @ blocks
        if prior.flat.any():
            flat = _flat_freedom(posterior(), prior, start, blocks.shape[1])
            by_term, by_group = by_term + flat, by_group + flat.sum(axis=0)
        deviations.append(by_term)
        groups.append(by_group)
        start += by_term.size
    return Freedom(beta, deviations, groups)


def _flat_freedom(posterior: Posterior, prior: Prior, start: int, n_groups: int) -> Floats:
    """(q, G): the share of F's diagonal from flat directions, for a factor at θ[start:]."""
    from scipy import sparse

    q = len(prior.root)
    null = posterior.null[start : start + q * n_groups]
    freedom = prior.flat_share[:, None] - np.square(null).sum(axis=1).reshape(q, n_groups)
    # F = I - Cov·Λ has a part from penalised to flat directions. It reaches the diagonal only
    # where a term is partly flat, as under a singular matrix Λ.
    if (prior.flat_share * (1 - prior.flat_share) > 1e-14).any():
        penalised = prior.inverse_root()[~prior.flat]
        penalty, flat = penalised.T @ penalised, prior.root[:, prior.flat]
        size = np.abs(penalty).max()
        place = sparse.eye_array(q * n_groups, len(posterior.shared), k=start)
        for sign in (1, -1):
            lines = sparse.kron(flat @ flat.T + sign * penalty / size, sparse.eye_array(n_groups))
            variance = posterior.variance(sparse.csr_array(lines @ place))
            freedom -= sign * size / 4 * variance.reshape(q, n_groups)
    return np.asarray(freedom)
