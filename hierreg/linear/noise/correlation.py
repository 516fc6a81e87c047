"""The correlation matrix C of n rows, as an operator. The rows may be in any order.

C is block diagonal by unit. L is its Cholesky factor in the order of time, and B is L⁻¹, so a
whitened row is what the unit's earlier rows do not predict of it, at unit variance. dC is the
derivative of C by one of its m parameters. Vectors are the rows of (w, n) arrays.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack

from hierreg.arrays import Floats, Ints
from hierreg.data.panel import PanelIndex
from hierreg.linear.noise.parameters import Noise
from hierreg.pls.sparse_rows import sparse_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Traces:
    """The traces from which the expected information about a covariance is built.

    Rows fall into K classes, and D is the diagonal matrix that selects one class.

    Attributes
    ----------
    own : (m, m) array
        tr(C⁻¹ dC C⁻¹ dC').
    mixed : (m, K) array
        tr(D C⁻¹ dC).
    classes : (K, K) array
        tr(D C⁻¹ D' C).
    """

    own: Floats
    mixed: Floats
    classes: Floats


class Correlation:
    """The identity, which the correlated structures override.

    Attributes
    ----------
    logdet : float
        log|C|.
    """

    logdet = 0.0

    def whiten(self, vectors: Floats, transposed: bool = False) -> Floats:
        """B, or B', times (w, n) vectors."""
        return vectors

    def colour(self, vectors: Floats, transposed: bool = False) -> Floats:
        """L, or L', times (w, n) vectors. This undoes `whiten`."""
        return vectors

    def times(self, vectors: Floats) -> Floats:
        """C times (w, n) vectors."""
        return self.colour(self.colour(vectors, transposed=True))

    def sparse_whitener(self, n: int) -> csr_array:
        """(n, n): B."""
        return sparse_rows([np.arange(n)], [np.ones(n)], (n, n))

    def logdet_gradient(self) -> Floats:
        """(m,): tr(C⁻¹ dC)."""
        return np.zeros(0)

    def forms(self, vectors: Floats) -> Floats:
        """(m,): the sum of z'dC z over (w, n) vectors z."""
        return np.zeros(0)

    def changes(self, vectors: Floats, directions: Floats) -> Floats:
        """(r, w, n): the derivatives of C along (r, m) directions, times (w, n) vectors."""
        return np.zeros((len(directions), *vectors.shape))

    def traces(self, classes: Ints, n_classes: int) -> Traces:
        """The traces, given each row's class."""
        sizes = np.bincount(classes, minlength=n_classes).astype(float)
        return Traces(np.zeros((0, 0)), np.zeros((0, n_classes)), np.diag(sizes))


class Links:
    """Joins each row to the one before it in its unit.

    Attributes
    ----------
    order : (n,) int array
        Sorts the rows by unit and period.
    previous, following : (n,) int arrays
        The rows next to each in that order. Where that is another unit's, the `gaps` say so.
    gaps : (n,) int array
        The periods since the unit's previous row; 0 for its first row.
    """

    def __init__(self, panel: PanelIndex) -> None:
        self.order = order = panel.order
        self.previous = np.empty_like(order)
        self.previous[order] = np.roll(order, 1)
        self.gaps = panel.periods - panel.periods.take(self.previous)
        self.gaps *= panel.units == panel.units.take(self.previous)
        self.gaps[order[:1]] = 0

    @cached_property
    def following(self) -> Ints:
        """The inverse of `previous`."""
        following = np.empty_like(self.order)
        following[self.order] = np.roll(self.order, -1)
        return following


def carried(rho: float, gaps: Ints) -> Floats:
    """(n,): the correlation of AR(1) noise across `Links.gaps`; 0 for a unit's first row."""
    return np.where(gaps > 0, rho**gaps, 0.0)


class Autoregressive(Correlation):
    """The correlation ρ^(periods apart). Whitening is Prais and Winsten's (1954), with gaps."""

    def __init__(self, links: Links, rho: float) -> None:
        self._links, self._rho = links, rho
        # Each row's correlation with the previous one, and the variance that this leaves.
        self._r = carried(rho, links.gaps)
        self._left = (1 - self._r) * (1 + self._r)
        self._sd = np.sqrt(self._left)
        self.logdet = float(np.log(self._left).sum())

    @cached_property
    def _dr(self) -> Floats:
        """(n,): the derivative of each row's correlation by artanh ρ."""
        gaps = self._links.gaps
        return np.asarray(gaps * self._rho ** np.maximum(gaps - 1, 0) * (1 - self._rho**2))

    def _bidiagonal(self, own: Floats, other: Floats, vectors: Floats, transposed: bool) -> Floats:
        """Multiply by a matrix with (n,) entries for each row itself and for its previous row."""
        if transposed:
            return own * vectors + (other * vectors).take(self._links.following, axis=-1)
        return own * vectors + other * vectors.take(self._links.previous, axis=-1)

    def whiten(self, vectors: Floats, transposed: bool = False) -> Floats:
        """B, or B', times (w, n) vectors."""
        return self._bidiagonal(1 / self._sd, -self._r / self._sd, vectors, transposed)

    def colour(self, vectors: Floats, transposed: bool = False) -> Floats:
        """L, or L', times (w, n) vectors."""
        if not len(vectors):
            return vectors  # SciPy's wrapper writes out of bounds if there is no right-hand side.
        order, coloured = self._links.order, np.empty_like(vectors)
        bands = np.array([1 / self._sd[order], np.roll((-self._r / self._sd)[order], -1)])
        right = vectors.take(order, axis=1).T
        coloured[:, order] = lapack.dtbtrs(bands, right, "L", "T" if transposed else "N")[0].T
        return coloured

    def sparse_whitener(self, n: int) -> csr_array:
        """(n, n): B."""
        places = [self._links.previous, np.arange(n)]
        return sparse_rows(places, [-self._r / self._sd, 1 / self._sd], (n, n))

    def logdet_gradient(self) -> Floats:
        """(1,): tr(C⁻¹ dC)."""
        return np.array([-2 * (self._r * self._dr / self._left).sum()])

    def _whitener_change(self, vectors: Floats, transposed: bool = False) -> Floats:
        """The derivative of B, or of B', times (w, n) vectors."""
        other = -self._dr / self._sd**3
        return self._bidiagonal(-self._r * other, other, vectors, transposed)

    def forms(self, vectors: Floats) -> Floats:
        """(1,): the sum of z'dC z, where dC = -L dB C - C dB'L'."""
        halfway = self.colour(vectors, transposed=True)
        return np.array([-2 * np.vdot(halfway, self._whitener_change(self.colour(halfway)))])

    def changes(self, vectors: Floats, directions: Floats) -> Floats:
        """(r, w, n): the derivatives of C along (r, 1) directions, times (w, n) vectors."""
        halfway = self.colour(vectors, transposed=True)
        both = self._whitener_change(self.colour(halfway))
        both += self.colour(self._whitener_change(halfway, transposed=True), transposed=True)
        return np.asarray(-directions[:, :, None] * self.colour(both))

    def traces(self, classes: Ints, n_classes: int) -> Traces:
        """C⁻¹ is tridiagonal, so each trace is a sum over the pairs of consecutive rows."""
        r, dr, before = self._r, self._dr, classes.take(self._links.previous)
        own = 2 * (dr**2 * (1 + r**2) / self._left**2).sum()
        mixed = sum(np.bincount(c, -r * dr / self._left, n_classes) for c in (classes, before))
        pairs = np.bincount(classes * n_classes + before, r**2 / self._left, n_classes**2)
        pairs = pairs.reshape(n_classes, n_classes) + pairs.reshape(n_classes, n_classes).T
        diagonal = np.bincount(classes, minlength=n_classes) + pairs.sum(axis=0)
        return Traces(np.array([[own]]), np.atleast_2d(mixed), np.diag(diagonal) - pairs)


class Visits:
    """Places the rows on a grid of units by times, and finds the units with the same times.

    Attributes
    ----------
    times : (n,) int array
        Each row's position among the T `periods`.
    places : (n,) int array
        Each row's position in the flattened (U, T) grid.
    patterns : (P, T) bool array
        The distinct sets of observed times.
    pattern_of : (U,) int array
    """

    def __init__(self, panel: PanelIndex, periods: Ints) -> None:
        self.times = np.searchsorted(periods, panel.periods)
        units = (np.cumsum(np.bincount(panel.units) > 0) - 1).take(panel.units)
        self.places = units * len(periods) + self.times
        # One bit for each time. A float holds 53 of them, which is past the limit on T.
        keys = np.bincount(units, 2.0**self.times).astype(np.int64)
        keys, self.pattern_of = np.unique(keys, return_inverse=True)
        self.patterns = (keys[:, None] >> np.arange(len(periods)) & 1).astype(bool)

    def to_grid(self, vectors: Floats) -> Floats:
        """(w, U, T): (w, n) vectors, with zeros at the times that a unit lacks."""
        shape = len(vectors), len(self.pattern_of), self.patterns.shape[1]
        grid = np.zeros((shape[0], shape[1] * shape[2]))
        grid[:, self.places] = vectors
        return grid.reshape(shape)

    def from_grid(self, grid: Floats) -> Floats:
        """Undo `to_grid`, for (..., U, T) values."""
        return grid.reshape(*grid.shape[:-2], -1).take(self.places, axis=-1)


class Unstructured(Correlation):
    """A free correlation for each pair of times. A unit has the part for the times that it has."""

    def __init__(self, visits: Visits, noise: Noise) -> None:
        self._visits, self._noise = visits, noise
        self._seen = visits.patterns[:, :, None] & visits.patterns[:, None]
        self._counts = np.bincount(visits.pattern_of)
        # A missing time stands in its pattern's matrix as an uncorrelated one, which is harmless.
        identity = np.eye(len(noise.periods))
        self._factors = np.linalg.cholesky(np.where(self._seen, noise.correlations, identity))
        self._whiteners = np.linalg.inv(self._factors) * self._seen
        pivots = self._factors.diagonal(axis1=1, axis2=2)
        self.logdet = 2 * float(self._counts @ np.log(pivots).sum(axis=1))

    def _by_unit(self, matrices: Floats, vectors: Floats, transposed: bool) -> Floats:
        """Multiply each unit's part of (w, n) vectors by its pattern's (T, T) matrix."""
        grid = self._visits.to_grid(vectors)
        right = (matrices if transposed else matrices.swapaxes(1, 2))[self._visits.pattern_of]
        product = np.empty_like(grid)
        np.matmul(grid.swapaxes(0, 1), right, out=product.swapaxes(0, 1))
        return self._visits.from_grid(product)

    def whiten(self, vectors: Floats, transposed: bool = False) -> Floats:
        """B, or B', times (w, n) vectors."""
        return self._by_unit(self._whiteners, vectors, transposed)

    def colour(self, vectors: Floats, transposed: bool = False) -> Floats:
        """L, or L', times (w, n) vectors."""
        return self._by_unit(self._factors, vectors, transposed)

    def times(self, vectors: Floats) -> Floats:
        """C times (w, n) vectors."""
        return self._visits.from_grid(self._visits.to_grid(vectors) @ self._noise.correlations)

    def sparse_whitener(self, n: int) -> csr_array:
        """(n, n): B."""
        from scipy.sparse import bsr_array, csr_array

        places, units = self._visits.places, np.arange(len(self._visits.pattern_of) + 1)
        blocks = np.tril(self._whiteners)[self._visits.pattern_of]
        whitener = csr_array(bsr_array((blocks, units[:-1], units)))[places][:, places]
        whitener.eliminate_zeros()
        return whitener

    @cached_property
    def _precisions(self) -> Floats:
        """(P, T, T): each pattern's C⁻¹, with zeros at its missing times."""
        return np.asarray(self._whiteners.swapaxes(1, 2) @ self._whiteners)

    def logdet_gradient(self) -> Floats:
        """(m,): tr(C⁻¹ dC)."""
        total = np.tensordot(self._counts, self._precisions, axes=1)
        return np.tensordot(self._noise.correlation_changes, total, axes=2)

    def forms(self, vectors: Floats) -> Floats:
        """(m,): the sum of z'dC z over (w, n) vectors z."""
        grid = self._visits.to_grid(vectors).reshape(-1, len(self._noise.periods))
        return np.tensordot(self._noise.correlation_changes, grid.T @ grid, axes=2)

    def changes(self, vectors: Floats, directions: Floats) -> Floats:
        """(r, w, n): the derivatives of C along (r, m) directions, times (w, n) vectors."""
        matrices = np.tensordot(directions, self._noise.correlation_changes, axes=1)
        return self._visits.from_grid(self._visits.to_grid(vectors) @ matrices[:, None])

    def traces(self, classes: Ints, n_classes: int) -> Traces:
        """The traces, given each row's class."""
        visits, changes, precisions = (
            self._visits,
            self._noise.correlation_changes,
            self._precisions,
        )
        flat, size = precisions.reshape(len(precisions), -1), len(self._noise.periods)
        pairs = ((flat.T * self._counts) @ flat).reshape((size,) * 4).swapaxes(1, 2)
        own = np.tensordot(np.tensordot(changes, pairs, axes=2), changes, axes=((1, 2), (1, 2)))
        grid = visits.to_grid(classes[None].astype(float))[0].astype(np.intp)
        diagonals = np.einsum("pab,mab->mpa", precisions, changes)
        mixed = [
            np.bincount(grid.ravel(), d[visits.pattern_of].ravel(), n_classes) for d in diagonals
        ]
        products = (precisions * self._noise.correlations)[visits.pattern_of]
        keys = grid[:, :, None] * n_classes + grid[:, None]
        by_class = np.bincount(keys.ravel(), products.ravel(), n_classes**2)
        return Traces(own, np.array(mixed), by_class.reshape(n_classes, -1).astype(float))
