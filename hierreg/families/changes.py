"""What the approximations to the likelihood share: their protocol, and the changes of Ψ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hierreg.arrays import Bools, Floats
from hierreg.families.family import Family
from hierreg.pls.entries import Perturbation, entry_slices
from hierreg.pls.kernels import r_factor
from hierreg.pls.prior import Prior


@dataclass(frozen=True)
class Coordinates:
    """β = origin + directions @ b, for the k parameters b that the search moves.

    Attributes
    ----------
    origin : (p,) array
    directions : (p, k) array
    u, u_directions : (s,) and (s, k) arrays
        The same map to the spherical form of β's s penalised directions.
    has_variance : (s,) array
        Which of those were given a variance rather than a penalty.
    """

    origin: Floats
    directions: Floats
    u: Floats
    u_directions: Floats
    has_variance: Bools

    def beta(self, b: Floats) -> Floats:
        """(p,)."""
        return self.origin + self.directions @ b


class Changes:
    """The m changes of Ψ along which derivatives are taken: one for each parameter in θ.

    `selector` (m, n_entries) gives them as entries along the `perturbations`, one for each factor
    and then one for β.
    """

    def __init__(self, perturbations: Sequence[Perturbation], selector: Floats) -> None:
        self.perturbations, self.selector = perturbations, selector
        self._slices = entry_slices(perturbations)

    def __len__(self) -> int:
        return len(self.selector)

    def along(self, block: int) -> Floats:
        """(m, d, d): the changes of one block's Ψ, along its perturbation's directions."""
        return self.perturbations[block].matrix(self.selector[:, self._slices[block]])

    def matrices(self, block: int, whitener: Floats) -> Floats:
        """(m, q, q): the changes of one block's Ψ, in the units that `whitener` leads to."""
        directions = whitener @ self.perturbations[block].directions
        return np.asarray(directions @ self.along(block) @ directions.T)

    def added_to(self, priors: Sequence[Prior], amounts: Floats) -> list[Prior]:
        """The priors after the (m,) `amounts` of the changes, whose sum must be semi-definite."""
        moved = []
        for block, prior in enumerate(priors):
            values, vectors = np.linalg.eigh(np.tensordot(amounts, self.along(block), axes=1))
            added = self.perturbations[block].directions @ vectors * np.sqrt(np.maximum(values, 0))
            cov_factor, proper = prior.cov_factor.copy(), ~prior.flat
            if added.any():
                both = np.column_stack([cov_factor[:, proper], added])[proper]
                cov_factor[np.ix_(proper, proper)] = r_factor(both.T).T
            moved.append(Prior(cov_factor, prior.flat))
        return moved


class Point(Protocol):
    """An approximation at given priors, β and dispersion.

    Derivatives list the m `Changes` and then the k `Coordinates`.
    """

    @property
    def value(self) -> float:
        """Minus twice the log-likelihood, without `Family.constant` and β's given penalty."""

    @property
    def beta(self) -> Floats:
        """(p,)."""

    @property
    def deviations(self) -> list[Floats]:
        """Each factor's (q, G) modes of δ, in the user's units."""

    @property
    def eta(self) -> Floats:
        """(n,): the linear predictor at those modes."""

    @property
    def has_exact_hessian(self) -> bool:
        """Whether `hessian` leaves nothing out."""

    def gradient(self, changes: Changes) -> Floats:
        """(m + k,)."""

    def hessian(self, changes: Changes) -> Floats:
        """(m + k, m + k)."""


class Approximation(Protocol):
    """A way of integrating δ out of the likelihood."""

    @property
    def coordinates(self) -> Coordinates | None:
        """None if β is found together with the mode of δ, and not by the search."""

    def at(self, family: Family, priors: Sequence[Prior], b: Floats, near: Point | None) -> Point:
        """Evaluate it under a prior for each factor and then β, starting from a point `near`."""


def weight_terms(matrices: Floats, moves: Floats, covariance: Floats, shrinkage: Floats) -> Floats:
    """(j, j): the terms of the Hessian of log|I + ΨA| that need the changes of A = Z'WZ.

    With C = (Ψ⁻¹ + A)⁻¹ and N = I - CA, for two directions that change Ψ by E and A by A₁ and A₂,
    they are tr(N E₁ N' A₂) + tr(N E₂ N' A₁) - tr(C A₁ C A₂), summed over one factor's groups.

    Parameters
    ----------
    matrices : (m, q, q) array
        E for the first m of the j directions.
    moves : (j, q, q, G) array
        The changes of A.
    covariance, shrinkage : (q, q, G) arrays
        C and N.
    """
    (j, q), m = moves.shape[:2], len(matrices)
    scaled = np.einsum("abg,jbcg->jacg", covariance, moves)
    terms = np.zeros((j, j))
    for a, b in np.ndindex(q, q):
        terms -= scaled[:, a, b] @ scaled[:, b, a].T
    passed = np.einsum("jabg,bcg->jacg", moves, shrinkage, out=scaled)
    summed = (shrinkage @ passed.swapaxes(2, 3)).sum(axis=1)
    mixed = matrices.reshape(m, q * q) @ summed.reshape(j, q * q).T
    terms[:m] += mixed
    terms[:, :m] += mixed.T
    return np.asarray(terms)
