"""A Gaussian prior in the form that the solver uses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hierreg.arrays import Bools, Floats

# A zero standard deviation is raised to this, so that u still holds the direction's score.
TINY = 1e-40


@dataclass(frozen=True)
class Prior:
    """The prior of q coefficients, written as ``root @ u`` with independent u.

    In terms of u the √Λ rows of the stacked system are rows of the identity, and a zero variance
    (λ = ∞) is just a zero column.

    Attributes
    ----------
    root : (q, q) array
        In the user's units. Over the columns that are not flat, Ψ = root root'.
    flat : (q,) bool array
        Columns whose u has no penalty. They are orthonormal, and orthogonal to the others.
    """

    root: Floats
    flat: Bools

    @classmethod
    def from_lambdas(cls, lambdas: Floats) -> Prior:
        """Make independent priors from (q,) penalties between 0 and ∞."""
        flat = lambdas == 0
        return cls(np.diag(1 / np.sqrt(lambdas + flat)), flat)

    @classmethod
    def from_matrix(cls, penalty: Floats) -> Prior:
        """Make the prior of a (q, q) positive semi-definite Λ."""
        # With a unit diagonal, the rank does not depend on the columns' units.
        scales = np.sqrt(penalty.diagonal() + (penalty.diagonal() == 0))
        values, vectors = np.linalg.eigh(penalty / scales / scales[:, None])
        flat = values <= 8 * len(values) * np.finfo(float).eps
        root = vectors / scales[:, None] / np.sqrt(np.where(flat, 1, values))
        free = np.linalg.qr(root[:, flat])[0]
        root -= free @ (free.T @ root)
        root[:, flat] = free
        return cls(root, flat)

    @property
    def proper_root(self) -> Floats:
        """(q, q): the root with its flat columns zeroed."""
        return self.root * ~self.flat

    @property
    def flat_share(self) -> Floats:
        """(q,): how much of each coefficient's axis lies in the flat directions."""
        return np.asarray(np.square(self.root[:, self.flat]).sum(axis=1))

    def variances(self) -> Floats:
        """(q,): Ψ's diagonal, infinite for each coefficient that is partly flat."""
        return np.where(self.flat_share > 1e-24, np.inf, np.square(self.proper_root).sum(axis=1))

    def covariance(self) -> Floats:
        """(q, q): Ψ, infinite wherever a flat direction reaches."""
        unbounded = self.root[:, self.flat] @ self.root[:, self.flat].T
        covariance = self.proper_root @ self.proper_root.T
        covariance = np.where(np.abs(unbounded) > 1e-12, np.copysign(np.inf, unbounded), covariance)
        np.fill_diagonal(covariance, self.variances())
        return covariance

    def inverse_root(self) -> Floats:
        """(q, q): the map from coefficients to u, for a root that is invertible but for zeros."""
        rows, columns = self.root.any(axis=1), self.root.any(axis=0)
        inverse = np.zeros_like(self.root)
        inverse[np.ix_(columns, rows)] = np.linalg.inv(self.root[np.ix_(rows, columns)])
        return inverse

    def principal_axes(self, whitener: Floats) -> tuple[Floats, Floats]:
        """Write the root as invertible (q, q) axes times (q,) lengths, which may be zero.

        The axes that are not flat are orthonormal under the (q, q) `whitener`. The flat ones are
        the root's own. Any part of the others that lies along a flat one is dropped, which changes
        neither the model nor the fit.
        """
        n_flat = int(self.flat.sum())
        whitened = whitener @ self.root
        rest: Floats = np.eye(len(whitener))
        if n_flat:
            rest = np.linalg.qr(whitened[:, self.flat], mode="complete")[0][:, n_flat:]
        rotation, singular_values, _ = np.linalg.svd(rest.T @ whitened[:, ~self.flat])
        axes, lengths = self.root.copy(), np.ones(len(self.root))
        axes[:, ~self.flat] = np.linalg.solve(whitener, rest @ rotation)
        lengths[~self.flat] = singular_values
        return axes, lengths

    def without_zeros(self, whitener: Floats) -> Prior:
        """The same prior along its `principal_axes`, with a root that can be inverted."""
        axes, lengths = self.principal_axes(whitener)
        return Prior(axes * np.maximum(lengths, TINY), self.flat)
