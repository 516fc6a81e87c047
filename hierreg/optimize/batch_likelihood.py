"""The REML or ML deviance of many small one-factor data sets at once, with its derivatives.

The formulas are those of `LikelihoodDerivatives`, and the parameters those of `LocalCoordinates`.
Every array has the B data sets on its last axis. Of the other sizes, G counts the groups, v the
rows of a group's R factor, d the terms with an estimated variance, k the coordinates of β, and n
the parameters. A data set's θ is one (s, s) matrix, with the components along its diagonal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.optimize.local_coordinates import second_order_term
from hierreg.optimize.parameters import ParameterSpace
from hierreg.pls.kernels import back_substitute, combine, forward_substitute, grouped_qr
from hierreg.pls.reduction import Reduced


def standardised_terms(space: ParameterSpace) -> Floats:
    """(c, d): the terms with an estimated variance, in θ's units, as sums of base columns."""
    pairs = zip(space.components, space.units, strict=True)
    return np.hstack([space.system.columns[0][:, c.terms] @ units for c, units in pairs])


@dataclass(frozen=True)
class DataSets:
    """The reduced rows of B data sets with the same groups. If they share Z and X, D is 1, not B.

    Attributes
    ----------
    space : ParameterSpace
        That of a data set which they resemble. It gives θ its units, and β its coordinates.
    restricted : bool
        Whether the likelihood is REML's.
    z, x, y : (d, v, G, D), (k, v, G, D) and (v, G, B) arrays
        The groups' rows of the `standardised_terms`, of `space.flat.columns` and of the response.
    remainder : (k + 1, any, B) array
        The rows of X and the response in which Z is zero.
    nobs : (B,) array
    """

    space: ParameterSpace
    restricted: bool
    z: Floats
    x: Floats
    y: Floats
    remainder: Floats
    nobs: Ints

    @classmethod
    def stack(cls, space: ParameterSpace, restricted: bool, data: Sequence[Reduced]) -> DataSets:
        """Gather reductions that have the base columns of the `space`."""
        targets = np.column_stack([space.flat.columns, space.flat.response])
        cells = np.stack([reduced.cells for reduced in data], axis=3)
        z, rows = combine(standardised_terms(space), cells), combine(targets, cells)
        remainder = combine(targets, np.array([reduced.remainder for reduced in data]).T)
        nobs = np.array([reduced.nobs for reduced in data])
        return cls(space, restricted, z, rows[:-1], rows[-1], remainder, nobs)

    def take(self, members: Ints) -> DataSets:
        """Some of the data sets, by position."""
        z, x = (a if a.shape[-1] == 1 else a.take(members, axis=-1) for a in (self.z, self.x))
        y, remainder = (a.take(members, axis=-1) for a in (self.y, self.remainder))
        return DataSets(self.space, self.restricted, z, x, y, remainder, self.nobs[members])

    @property
    def n_free(self) -> Ints:
        """(B,): the rows, less the coefficients that the likelihood integrates out."""
        return self.nobs - self.restricted * len(self.x)

    def z_times(self, matrices: Floats) -> Floats:
        """(d, v, G, B): Z times (s, s, B) matrices that have θ's layout."""
        space, product = self.space, np.empty((*self.z.shape[:3], matrices.shape[-1]))
        for c, terms, axes in zip(
            space.components, space.direction_slices, space.axis_slices, strict=True
        ):
            if c.correlated:
                np.einsum("argb,aub->urgb", self.z[terms], matrices[axes, axes], out=product[terms])
            else:
                np.multiply(self.z[terms], matrices[axes, axes], out=product[terms])
        return product

    def eliminate(self, scaled: Floats, *columns: Floats) -> tuple[Floats, Floats]:
        """Eliminate the random effects of (d, v, G, B) ZT from some further stacks of `columns`.

        Returns (B,) log|V|, and the (·, v, G, B) rows that are left of those columns.
        """
        d, v, n_groups, n = scaled.shape
        whole = (np.broadcast_to(each, (len(each), v, n_groups, n)) for each in columns)
        work = np.empty((d + sum(map(len, columns)), v, n_groups, n))
        np.concatenate([scaled, *whole], out=work)
        pivots = grouped_qr(work.reshape(len(work), v, -1), [1.0] * d).diagonal()
        return 2 * np.log(pivots.prod(axis=1)).reshape(n_groups, n).sum(axis=0), work[d:]

    def r_factors(self, rows: Floats, remainder: Floats) -> Floats:
        """(m, m, B): the R factors of (m, v, G, B) rows and an (m, any, B) remainder, by column."""
        work = np.concatenate([rows.reshape(len(rows), -1, rows.shape[-1]), remainder], axis=1)
        return grouped_qr(work, [0.0] * len(rows))

    def deviance(self, logdet: Floats, pivots: Floats, rss: Floats) -> Floats:
        """The deviance less the weights' constant, from log|V|, X's (..., k) pivots and the loss.

        It is NaN where X's columns are collinear. They are orthonormal in the space's own data.
        """
        of_beta = 2 * np.log(np.where(pivots > 1e-6, pivots, np.nan)).sum(axis=-1)
        constant = logdet + self.restricted * (of_beta + self.space.flat.logdet)
        return np.asarray(constant + self.n_free * (1 + np.log(2 * np.pi / self.n_free * rss)))


class BatchIterate:
    """The deviances of some data sets, each at its own θ. Derivatives are computed on first use.

    A data set that cannot support the model has numbers that are not finite.

    Parameters
    ----------
    data : DataSets
    thetas : (s, s, B) array
    zero : float
        A standard deviation below this is put at zero.

    Attributes
    ----------
    axes, arcsinh_sds, lengths : (s, s, B), (s, B) and (s, B) arrays
        As in `LocalCoordinates`.
    term_lengths : (d, B) array
        `lengths`, repeated for the terms that share a variance.
    z : (d, v, G, B) array
        Z along the axes.
    r_factors : (k + 1, k + 1, B) array
        Those of X and the response, once the random effects are eliminated.
    value, scale : (B,) arrays
        The deviance and the profiled σ².
    own, loadings : (d, d, G, B) and (d, k + 1, G, B) arrays
        Each group's Z'V⁻¹Z and Z'V⁻¹C. C has β's standardised coordinates, then residuals/σ̂.
    """

    def __init__(self, data: DataSets, thetas: Floats, zero: float = 0.0) -> None:
        self.data, space, d = data, data.space, len(data.z)
        self.axes, sds = np.zeros(thetas.shape), np.empty(thetas.shape[1:])
        for place in space.axis_slices:
            self.axes[place, place], sds[place] = _principal_axes(thetas[place, place])
        sds *= sds > zero
        spreads = np.sqrt(1 + sds * sds)
        self.axes *= spreads
        self.arcsinh_sds, self.lengths = np.arcsinh(sds), sds / spreads
        repeats = [len(c.terms) // c.size for c in space.components for _ in range(c.size)]
        self.term_lengths = self.lengths.repeat(repeats, axis=0)

        self.z = data.z_times(self.axes)
        scaled = self.z * self.term_lengths[:, None, None]
        logdet, rows = data.eliminate(scaled, self.z, data.x, data.y[None])
        self.r_factors = data.r_factors(rows[d:], data.remainder)
        rss = self.r_factors[-1, -1] ** 2
        self.value = data.deviance(logdet, self.r_factors.diagonal()[:, :-1], rss)
        self.scale = rss / data.n_free

        products = np.einsum("argb,crgb->acgb", rows[:d], rows)
        self.own, self.loadings = products[:, :d], products[:, d:]
        forward_substitute(self.r_factors[:, :, None], self.loadings)
        self.loadings[:, -1] *= np.sqrt(data.n_free)
        self.rows, self.columns, selector = space.parameter_layout
        if not space.correlated[0]:
            selector = selector[:, :, None] * np.eye(d)
        # (n, d, d): each parameter's change of Ψ along the axes.
        self.selector = selector.reshape(-1, d, d)

    @property
    def cov_factors(self) -> Floats:
        """(B, q, q): the relative covariance factors, in the user's units."""
        space, thetas = self.data.space, (self.axes * self.lengths).transpose(2, 0, 1)
        cov_factors = np.zeros((len(thetas), *space.given[0].cov_factor.shape))
        for j, (component, place) in enumerate(
            zip(space.components, space.axis_slices, strict=True)
        ):
            terms = np.array(component.terms)
            cov_factors[:, terms[:, None], terms] = space.in_user_units(j, thetas[:, place, place])
        return cov_factors

    @cached_property
    def beta_loadings(self) -> Floats:
        """(p, k, B): L such that σ²LL' is the model-based covariance of β."""
        directions = self.data.space.flat.directions[..., None]
        return forward_substitute(self.r_factors[:-1, :-1], directions.repeat(len(self.value), 2))

    @cached_property
    def coordinates(self) -> Floats:
        """(k, B): the coefficients of the data's `x`."""
        of_x, of_response = self.r_factors[:-1, :-1], self.r_factors[-1:, :-1].copy()
        return np.asarray(back_substitute(of_x, of_response)[0])

    @property
    def beta(self) -> Floats:
        """(B, p): the fixed effects."""
        flat = self.data.space.flat
        return np.asarray(flat.origin + (flat.directions @ self.coordinates).T)

    @property
    def residual_df(self) -> Floats:
        """(B,): the free rows times the residuals' share of the loss."""
        u = self.term_lengths[:, None] * self.loadings[:, -1]
        return np.asarray(self.data.n_free - np.einsum("agb,agb->b", u, u))

    @cached_property
    def explained(self) -> Floats:
        """(d, d, G, B): the part of `own` that β explains."""
        return np.asarray(np.einsum("ajgb,cjgb->acgb", *[self.loadings[:, :-1]] * 2))

    @cached_property
    def couplings(self) -> Floats:
        """(n, k + 1, k + 1, B): C'V⁻¹ dV V⁻¹C for each parameter's `selector`."""
        sums = np.einsum("aigb,cjgb->acijb", self.loadings, self.loadings)
        return np.tensordot(self.selector, sums, axes=2)

    @property
    def misfit(self) -> Floats:
        """(n, B): e'dV e."""
        return self.couplings[:, -1, -1]

    @cached_property
    def traces(self) -> Floats:
        """(n, B): tr(T dV)."""
        traces = np.tensordot(self.selector, self.own.sum(axis=2), axes=2)
        return np.asarray(
            traces - self.data.restricted * self.couplings[:, :-1, :-1].trace(0, 1, 2)
        )

    def squares(self, beside: Floats | float = 0.0) -> Floats:
        """(n, n, B): tr(T dV T dV'), less twice the trace with a (d, d, G, B) matrix `beside`."""
        taken = beside + self.explained if self.data.restricted else beside
        sums = np.einsum("acgb,degb->adceb", self.own, self.own - 2 * taken)
        selector = self.selector.reshape(len(self.selector), -1)
        squares = selector @ np.tensordot(self.selector, sums, axes=2).reshape(*selector.shape, -1)
        if self.data.restricted:
            squares += np.einsum("eijb,fijb->efb", *[self.couplings[:, :-1, :-1]] * 2)
        return np.asarray(squares)

    @cached_property
    def information(self) -> Floats:
        """(n, n, B): the expected information on each `selector`, with σ² profiled out."""
        return (self.squares() - self.traces[:, None] * self.traces / self.data.n_free) / 2

    @property
    def gradient(self) -> Floats:
        """(n, B)."""
        return np.asarray(self.lengths[self.columns] * (self.traces - self.misfit))

    @cached_property
    def hessian(self) -> Floats:
        """(n, n, B)."""
        scores, with_residual = self.loadings[:, -1], self.couplings[:, -1, :-1]
        by_entries = -self.squares(beside=scores[:, None] * scores)
        by_entries -= 2 * np.einsum("eib,fib->efb", with_residual, with_residual)
        by_entries -= self.misfit[:, None] * (self.misfit / self.data.n_free)
        lengths, gradient = self.lengths[self.columns], self.traces - self.misfit
        second_order = second_order_term(self.rows, self.columns, self.lengths.T, gradient.T)
        return np.asarray(by_entries * lengths * lengths[:, None] + second_order.T)


def _principal_axes(cov_factors: Floats) -> tuple[Floats, Floats]:
    """The (s, s, B) left singular vectors and (s, B) singular values of (s, s, B) matrices.

    For the smallest orders, a call of LAPACK for each matrix would cost as much as the deviance.
    """
    if len(cov_factors) == 1:
        return np.ones(cov_factors.shape), np.abs(cov_factors[0])
    if len(cov_factors) > 2:
        rotations, sizes, _ = np.linalg.svd(cov_factors.transpose(2, 0, 1))
        return rotations.transpose(1, 2, 0), sizes.T
    covariance = np.einsum("aub,cub->acb", cov_factors, cov_factors)
    angles = np.arctan2(2 * covariance[0, 1], covariance[0, 0] - covariance[1, 1]) / 2
    cosines, sines = np.cos(angles), np.sin(angles)
    rotations = np.array([[cosines, -sines], [sines, cosines]])
    return rotations, np.linalg.norm(np.einsum("acb,aub->cub", rotations, cov_factors), axis=1)


def inverse_factors(matrices: Floats) -> Floats:
    """(n, n, B): F such that F'F is each matrix's inverse; NaN unless it is positive definite."""
    n = len(matrices)
    work = np.concatenate([matrices, np.broadcast_to(np.eye(n)[..., None], matrices.shape)], axis=1)
    # Cholesky's elimination, carried on through the identity.
    for j in range(n):
        work[j] /= np.sqrt(np.where(work[j, j] > 0, work[j, j], np.nan))
        work[j + 1 :] -= work[j, j + 1 : n, None] * work[j]
    return work[:, n:]
