"""Eliminate crossed factors: the nested chain group by group, the rest as one dense matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from hierreg.arrays import Floats
from hierreg.pls.crossed_covariance import DenseCrossedCovariance
from hierreg.pls.dense_cholesky import DenseCholesky
from hierreg.pls.dense_products import DenseProducts
from hierreg.pls.entries import Perturbation
from hierreg.pls.kernels import pooled_r_factor


class DenseElimination(DenseCholesky):
    """The `Elimination` for crossed factors, which solves with the dense Cholesky factor."""

    replaces_zero_variances = True

    def _solve_normal(self, right: Floats) -> Floats:
        """Solve the normal equations of u, for (t, k) right-hand sides."""
        chain = self._chain_transposed @ right[: self.split]
        dense = lapack.dpotrs(self.factor, right[self.split :] - self._coupling.T @ chain)[0]
        return np.concatenate([self._chain_factor @ (chain - self._coupling @ dense), dense])

    @cached_property
    def _base_fit(self) -> tuple[Floats, Floats]:
        """The (t, c) u that fit the base columns, and the R factor of the penalised residuals."""
        rows, to_u = self.rows, self._from_u.transposed()
        u = self._solve_normal(to_u.times(rows.base_products))
        residuals = rows.values - self._fitted(u)
        # Iterative refinement recovers the digits that the cross-products lost.
        for _ in range(3 if self.ill_conditioned else 0):
            gradient = to_u.times(rows.design.T @ residuals) - self.penalised[:, None] * u
            step = self._solve_normal(gradient)
            u, residuals = u + step, residuals - self._fitted(step)
        return u, pooled_r_factor([residuals.T, u.T * self.penalised, rows.remainder.T])

    @property
    def r_factor(self) -> Floats:
        """(c, c): the triangular factor of C'V⁻¹C, for the base columns C."""
        return self._base_fit[1]

    def solve(self, targets: Floats) -> list[Floats]:
        """Fit the deviations alone to (c, m) combinations of columns; each factor's u (m, q, G)."""
        return self._by_factor(self._base_fit[0] @ targets)

    def _by_factor(self, u: Floats) -> list[Floats]:
        """Split (t, m) values of u into an (m, q, G) array for each factor."""
        return [
            u[start:end].T.reshape(u.shape[1], level.columns.shape[1], level.n_groups)
            for (start, end), level in zip(pairwise(self.starts), self.levels, strict=True)
        ]

    @property
    def redundant_directions(self) -> list[Floats]:
        """Changes of flat u that cancel between factors, as (s, q, G) arrays."""
        return self._by_factor(self._redundant)

    def flat_rank(self) -> int:
        """Count the flat deviations that are not redundant."""
        n_dense = int((self.penalised[self.split :] == 0).sum())
        return self._n_chain_flat + n_dense - len(self._constraints)

    def covariance_factors(
        self,
    ) -> tuple[sparse.csr_array, sparse.csr_array, DenseCrossedCovariance]:
        """Return Y, J and the crossed block's covariance S: Cov(u | β) = σ²(YY' + JSJ')."""
        d, crossed = len(self.factor), DenseCrossedCovariance(self.inverse_cholesky)
        local = sparse.vstack([self._chain_factor, sparse.csr_array((d, self.split))])
        reach = sparse.vstack([sparse.csr_array(self.chain_slopes), sparse.eye_array(d)])
        return sparse.csr_array(local), sparse.csr_array(reach), crossed

    def products(self, perturbations: Sequence[Perturbation], targets: Floats) -> DenseProducts:
        """Form the products with V⁻¹ that derivatives and degrees of freedom need."""
        return DenseProducts(self, list(perturbations), self.solve(targets))
