"""Eliminate crossed factors: the chain of nested ones by blocks, the rest as one dense matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, null_space

from hierreg.arrays import Floats, Ints
from hierreg.pls.crossed_rows import CrossedRows
from hierreg.pls.kernels import invert_triangular, pieces, pooled_r_factor
from hierreg.pls.nested import NestedElimination
from hierreg.pls.prior import TINY, Prior
from hierreg.pls.sparse_products import GroupwiseMap, Matrix, add_to, cross_product, transform
from hierreg.pls.threads import blas_threads_for

# A Cholesky pivot this much smaller than its diagonal entry has lost too many digits.
_CANCELLED = 1e-6
# The most that a group's sum of squares may exceed its penalty by.
_MAX_STIFFNESS = 1e18


class SchurInverse(NamedTuple):
    """The inverse of the Schur complement, which is Cov(u | β)/σ² in the crossed block.

    Attributes
    ----------
    lower : (d, d) array
        Its part below the diagonal.
    variances : (d,) array
        Its diagonal.
    explained : (d,) array
        One minus the diagonal, computed without cancellation.
    """

    lower: Floats
    variances: Floats
    explained: Floats


class DenseCholesky:
    """The factorisation for a chain of nested factors and others that cross it.

    With the chain eliminated, the other factors' d coefficients have a dense Schur complement.
    It comes from cross-products, so whatever must be accurate is recomputed from residuals.

    Parameters
    ----------
    rows : CrossedRows
    priors
        One for each factor, in the order of elimination.

    Attributes
    ----------
    factor : (d, d) array
        The upper Cholesky factor of the Schur complement.
    stiff : bool
        Whether some variance is so large that the cross-products have lost many digits.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the Schur complement is not positive definite to working precision.
    """

    def __init__(self, rows: CrossedRows, priors: Sequence[Prior]) -> None:
        self.rows, self.levels, self.starts = rows, rows.levels, rows.starts
        self.n_chain, self.split = n_chain, split = rows.n_chain, rows.split
        self.priors: list[Prior] = []
        self.cov_factors: list[Floats] = []
        self.inverse_cov_factors: list[Floats] = []
        for prior, whitener in zip(priors, rows.whiteners, strict=True):
            axes, lengths = prior.principal_axes(whitener)
            self.cov_factors.append(axes * lengths * prior.cov_factor.any(axis=1, keepdims=True))
            lengths = np.maximum(lengths, TINY)
            self.priors.append(Prior(axes * lengths, prior.flat))
            self.inverse_cov_factors.append(np.linalg.inv(axes) / lengths[:, None])
        n_groups = [level.n_groups for level in self.levels]
        whitened = [
            w @ prior.cov_factor for w, prior in zip(rows.whiteners, self.priors, strict=True)
        ]
        self._from_u = GroupwiseMap(whitened, n_groups)
        self.penalised = np.concatenate(
            [(1.0 - prior.flat).repeat(n) for prior, n in zip(priors, n_groups, strict=True)]
        )
        # Each u's sum of squares if nothing cancelled in it, which sets its rounding error.
        bound = GroupwiseMap([np.abs(cov_factor.T) for cov_factor in whitened], n_groups)
        sizes = bound.times(rows.norms[:, None])[:, 0] ** 2
        if (sizes * self.penalised).max() > _MAX_STIFFNESS:
            raise np.linalg.LinAlgError("a penalty is below the cross-products' rounding error")
        self._own_sizes = sizes[split:] + self.penalised[split:]

        no_rows = np.zeros((0, len(rows.innermost)))
        self.chain = NestedElimination(
            rows.innermost, no_rows, self.levels[:n_chain], self.priors[:n_chain]
        )
        self._n_chain_flat = 0 if self.penalised.all() else self.chain.flat_rank()
        self._chain_factor = self.chain.inverse_factor()
        self._chain_transposed = self._chain_factor.T
        of_chain, of_dense = self._from_u[:n_chain], self._from_u[n_chain:]
        self._coupling = self._chain_transposed @ transform(of_chain, rows.between, of_dense)
        self._factorise(transform(of_dense, rows.own, of_dense))
        self.stiff = self._restore_pivots() or bool(sizes.max() > 1 / _CANCELLED)
        self.logdet = self.chain.logdet + 2 * float(np.log(self.factor.diagonal()).sum())

    def _factorise(self, own: Matrix) -> None:
        """Form the Schur complement from the block's (d, d) `own` cross-products, and factor it."""
        # The one large array, which each step overwrites.
        schur = cross_product(self._coupling, self._coupling)
        schur *= -1
        add_to(schur, own)
        self._weak = np.flatnonzero(self._own_sizes < 1.000001)
        self._weak_rows = schur[self._weak]
        self._pins, self._shifts = self._find_redundant_directions(schur.diagonal())
        if len(self._pins):
            schur += self._pins.T @ self._pins
        schur.flat[:: len(schur) + 1] += self.penalised[self.split :]
        with blas_threads_for(len(schur)):
            self.factor, failed = lapack.dpotrf(schur.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the crossed factors' block is not positive definite")

    def _find_redundant_directions(self, sizes: Floats) -> tuple[Floats, Floats]:
        """Find the terms that are flat in two factors, so that one can gain what the other loses.

        Returns rows (s, d) that pin each such shift, on the scale of the (d,) `sizes`, and
        the shifts themselves (all u, s).
        """
        shifts = np.zeros((self.starts[-1], 0))
        earlier: list[int] = []
        pins = []
        for k, prior in enumerate(self.priors):
            if not prior.flat.any():
                continue
            spans = [self.levels[j].columns @ self.priors[j].cov_factor for j in [*earlier, k]]
            flat = np.concatenate([self.priors[j].flat for j in [*earlier, k]])
            found = null_space(np.concatenate(spans, axis=1)[:, flat])
            new = np.linalg.svd(found[-int(prior.flat.sum()) :])
            found = found @ new[2][: int((new[1] > 1e-10).sum())].T
            earlier.append(k)
            for direction in found.T if k >= self.n_chain else ():
                by_term = np.zeros(len(flat))
                by_term[flat] = direction
                shift = np.zeros(self.starts[-1])
                for j in earlier:
                    terms, by_term = np.split(by_term, [len(self.priors[j].cov_factor)])
                    place = slice(self.starts[j], self.starts[j + 1])
                    shift[place] = np.repeat(terms, self.levels[j].n_groups)
                pin = np.zeros_like(shift)
                pin[place] = shift[place] / np.linalg.norm(shift[place])
                pin *= np.sqrt(pin[self.split :] ** 2 @ sizes)
                pins.append(pin[self.split :])
                shifts = np.column_stack([shifts, shift])
        return np.reshape(pins, (len(pins), len(sizes))), shifts

    def _restore_pivots(self) -> bool:
        """Recompute from rows the few pivots that cancelled, as under very large variances."""
        shares = self.factor.diagonal() ** 2 / self._own_sizes
        # A pivot that lost most of its digits passes its error on to ones that lost only a few.
        cancelled = np.flatnonzero(shares < (1e-3 if shares.min() < 1e-10 else _CANCELLED))
        for piece in (cancelled[part] for part in pieces(len(cancelled), 32)):
            unit = np.zeros((len(self.factor), len(piece)))
            unit[piece, np.arange(len(piece))] = 1
            dense = blas.dtrsm(1, self.factor, unit)
            u = np.concatenate([self.response @ dense, dense])
            # These columns of the stacked system would be orthonormal if nothing had cancelled.
            correction = pooled_r_factor(
                [self._fitted(u).T, u.T * self.penalised, (self._pins @ dense).T]
            )
            correction *= np.where(correction.diagonal() < 0, -1, 1)[:, None]
            self.factor[piece] = correction @ self.factor[piece]
            if (self.factor.diagonal()[piece] ** 2 <= 1e-20 * self._own_sizes[piece]).any():
                raise np.linalg.LinAlgError("the crossed factors' block is singular")
        return len(cancelled) > 0

    @cached_property
    def response(self) -> Matrix:
        """(chain's u, d): how the chain's best u moves with the dense block's u."""
        return -(self._chain_factor @ self._coupling)

    @cached_property
    def inverse_cholesky(self) -> Floats:
        """(d, d): an upper triangular D with DD' the inverse of the Schur complement."""
        with blas_threads_for(len(self.factor)):
            return invert_triangular(self.factor)

    @cached_property
    def dense_covariance(self) -> SchurInverse:
        """The inverse of the Schur complement, which is Cov(u | β)/σ² in the dense block."""
        with blas_threads_for(len(self.factor)):
            lower = lapack.dpotri(self.factor)[0].T
        variances, weak = lower.diagonal().copy(), self._weak
        np.fill_diagonal(lower, 0)
        explained = 1 - variances
        # One minus a variance near one cancels; the same number as a product does not.
        explained[weak] = np.einsum("ij,ij->i", lower[weak] + lower[:, weak].T, self._weak_rows)
        explained[weak] += variances[weak] * self._weak_rows[np.arange(len(weak)), weak]
        return SchurInverse(lower, variances, explained)

    def dense_places(self, k: int) -> Ints:
        """(q, G): where in the dense block factor k's u are."""
        places = np.arange(self.starts[k], self.starts[k + 1]) - self.split
        return places.reshape(-1, self.levels[k].n_groups)

    def _fitted(self, u: Floats) -> Floats:
        return np.asarray(self.rows.design @ self._from_u.times(u))
