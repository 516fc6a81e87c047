"""The clusters' scores of Laplace's approximation, where each cluster has several factors' groups.

No group spans two clusters, so the approximation is a sum over clusters, and one sparse
factorisation gives all its terms. They are differentiated numerically.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Rows
from hierreg.families.means import family_of
from hierreg.inference.prediction.combinations import linear_predictor
from hierreg.linear.fit import Fit
from hierreg.pls.sparse_rows import sparse_rows

# The steps: in standard errors of β, and as a share of the deviations.
_BETA_STEP, _STEP = 0.02, 1e-3


def laplace_scores(
    fit: Fit, rows: Rows, parents: Sequence[Ints], movements: Sequence[tuple[int, Floats]]
) -> tuple[Floats, Floats]:
    """The J clusters' scores (k + m, J), and the last m rows of the information, (m, k + m).

    The k coordinates of β come first. Each of the m `movements` is a factor's position and a
    matrix S, as in `scores`. `parents` has the cluster of each group of each factor.
    """
    likelihood = _ByCluster(fit, rows, parents, movements)
    k = fit.beta_loadings.shape[1]
    sizes = np.r_[np.full(k, _BETA_STEP * fit.scale**0.5), np.full(len(movements), _STEP)]
    steps, centre = np.diag(sizes), likelihood.at(0 * sizes).sum()
    ahead, behind = (np.array([likelihood.at(side * step) for step in steps]) for side in (1, -1))
    moved = ahead.sum(axis=1) - centre
    both = [[likelihood.at(a + b).sum() - centre for b in steps] for a in steps[k:]]
    seconds = np.reshape(both, (-1, len(sizes))) - moved - moved[k:, None]
    return (ahead - behind) / (2 * sizes[:, None]), -seconds / np.outer(sizes[k:], sizes)


class _ByCluster:
    """Each cluster's log-likelihood, up to a constant, at parameters near the fit's."""

    def __init__(
        self, fit: Fit, rows: Rows, parents: Sequence[Ints], movements: Sequence[tuple[int, Floats]]
    ) -> None:
        self._fit, self._rows, self._family, self._movements = fit, rows, family_of(fit), movements
        self._x = fit.beta_loadings.T @ rows.columns[: fit.design.n_exog]
        sizes = [len(factor.columns) for factor in fit.design.factors]
        self._owners = np.concatenate([*map(np.tile, parents, sizes)])
        self._members = parents[0][rows.codes[0]]
        z, eta = self._z(np.zeros(len(movements))), linear_predictor(fit.coefficients, rows)
        _, score, weight = self._terms(eta)
        self._mode = z.T @ score
        self._fixed, self._near = eta - z @ self._mode, _factorise(z, weight)

    def _terms(self, eta: Floats) -> list[Floats]:
        assert self._rows.endog is not None
        terms = self._family.terms(eta, self._rows.endog, self._rows.weights, 2)
        return [term / self._family.scale for term in terms]

    def _z(self, step: Floats) -> sparse.csr_array:
        """(n, t): the columns of the spherical effects, after an (m,) step."""
        fit, rows, start, positions, values = self._fit, self._rows, 0, [], []
        for j, factor in enumerate(fit.design.factors):
            pairs = zip(step, self._movements, strict=True)
            change = np.eye(len(factor.columns)) + sum(t * s for t, (k, s) in pairs if k == j)
            root = fit.scale**0.5 * change @ fit.priors[j].cov_factor
            for column in root.T @ rows.columns[list(factor.columns)]:
                positions.append(start + rows.codes[j])
                values.append(column)
                start += len(factor.labels)
        return sparse_rows(positions, values, (len(self._members), start))

    def at(self, step: Floats) -> Floats:
        """(J,): after a (k + m,) step."""
        k = len(self._x)
        z, fixed, u = self._z(step[k:]), self._fixed + step[:k] @ self._x, self._mode
        # So close to the fit, Newton's method gains three digits a step with the fit's own matrix.
        for _ in range(4):
            u = u + self._near.solve(z.T @ self._terms(fixed + z @ u)[1] - u)
        loss, _, weight = self._terms(fixed + z @ u)
        factors = _factorise(z, weight)
        of_effects = u * u + np.log(factors.U.diagonal()[factors.perm_c])
        return -np.bincount(self._members, loss) - np.bincount(self._owners, of_effects) / 2


def _factorise(z: sparse.csr_array, weight: Floats) -> SuperLU:
    """I + Z'WZ, with its pivots on the diagonal."""
    matrix = sparse.csc_array(z.T @ (z * weight[:, None]) + sparse.eye_array(z.shape[1]))
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
