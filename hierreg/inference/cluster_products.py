"""Each cluster's products with V⁻¹ and with (V + it)⁻¹, without forming V.

The k columns of U are X in coordinates where β's covariance is σ²I, e is y - Xβ̂, and C = [e U].
Let a be the penalised u that fit C, r what the fit leaves, and S = Z'Z in terms of u. Then

    C'(V + it)⁻¹C = r'r/z + a'a + (t²/z) a'(S + z)⁻¹a,    z = 1 + it,

where z is added for the penalised u alone. Nothing large is subtracted, however large V is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hierreg.arrays import Floats, Ints
from hierreg.fitting.sample import Sample, response_of
from hierreg.inference import stacks
from hierreg.inference.clusters import Clusters
from hierreg.solver.kernels import CACHE_SIZE, combine, inner, pieces
from hierreg.solver.solution import Solution

if TYPE_CHECKING:
    from scipy.sparse import csc_array

_Shifted = Callable[[complex, Floats], NDArray[Any]]


@dataclass(frozen=True)
class Batch:
    """J consecutive clusters, few enough to stay in the cache.

    Attributes
    ----------
    within : (1 + k, k, J) array
        r'r, without the row of e.
    fitted : (1 + k, q, n) array
        a, in n sets of q.
    codes : (n,) array or None
        The cluster of each set; None if each cluster has one.
    largest : float
        A bound on the finite eigenvalues of V.
    solve : callable
        From z and a to (S + z)⁻¹a, shaped as `fitted`.
    """

    within: Floats
    fitted: Floats
    codes: Ints | None
    largest: float
    solve: _Shifted

    def plain(self) -> Floats:
        """(1 + k, k, J): U'V⁻¹C."""
        return self.within + self._with_fitted(self.fitted)

    def damped(self, t: float) -> tuple[Floats, Floats]:
        """(1 + k, k, J) and (k, k, J): U'V(V² + t²)⁻¹C and U'(V² + t²)⁻¹U."""
        once, twice = self.damped_fitted(t)
        within = self.within / (1 + t * t)
        return within + self._with_fitted(once), within[1:] + self._with_fitted(twice)

    def damped_fitted(self, t: float) -> tuple[Floats, Floats]:
        """(1 + k, q, n) and (k, q, n): what multiplies a' in each part of `damped`."""
        z = complex(1, t)
        spread = self.solve(z, self.fitted) * (t * t / z)
        return self.fitted + spread.real, spread[1:].imag / -t

    def _with_fitted(self, other: Floats) -> Floats:
        return stacks.summed_products(other, self.fitted[1:], self.codes, self.within.shape[2])


def batches(solution: Solution, sample: Sample, clusters: Clusters) -> Iterator[Batch]:
    """Go through the clusters in their order."""
    us = solution.solve(solution.targets)
    within = _residual_products(solution, sample, clusters, us)
    fitted = {k: us[k] * ~solution.priors[k].flat[:, None] for k in clusters.of_groups}
    step = max(32, CACHE_SIZE // max(1, within[..., 0].size))
    system = _Blocks if len(fitted) == 1 and len(us) == 1 else _Sparse
    coupled = system(solution, clusters, fitted) if fitted else None
    for chosen in pieces(clusters.size, step):
        own = stacks.arranged(within[..., chosen])
        if coupled is None:
            yield Batch(own, own[:, :0], None, 1.0, np.multiply)
            continue
        part = slice(*np.searchsorted(coupled.codes, [chosen.start, chosen.stop]))
        codes = coupled.codes[part] - chosen.start
        largest = 1 + float(np.bincount(codes, coupled.traces[part]).max())
        columns = np.ascontiguousarray(coupled.fitted[..., part])
        one_each = len(codes) == own.shape[2]
        yield Batch(own, columns, None if one_each else codes, largest, coupled.solver(part))


def _residual_products(
    solution: Solution, sample: Sample, clusters: Clusters, us: list[Floats]
) -> Floats:
    """(1 + k, k, J): r'r, given each factor's (1 + k, q, G) fit to C."""
    reduced = solution.system.reduced
    blocks, codes, members = clusters.cells, reduced.codes, clusters.of_cells
    if blocks is None:
        rows = sample.rows("A cluster-robust covariance")
        blocks = reduced.base.fill(rows.columns, response_of(rows), rows.weights)[:, None]
        codes, members = rows.codes, clusters.of_rows
    residuals = combine(solution.targets, blocks)
    for k in clusters.of_groups:
        for column, u in zip(_varying(solution, k, blocks), us[k].swapaxes(0, 1), strict=True):
            residuals -= u.take(codes[k], axis=1)[:, None] * column
    assert members is not None
    own = None if np.array_equal(members, np.arange(clusters.size)) else members
    return stacks.summed_products(residuals, residuals[1:], own, clusters.size)


def _varying(solution: Solution, k: int, blocks: Floats) -> Floats:
    """(q, r, n): factor k's columns in terms of u, from (c, r, n) base columns."""
    v = solution.system.reduced.base.n_varying
    return combine(solution.system.columns[k][:v] @ solution.roots[k], blocks[:v])


class _Blocks:
    """S for one factor: a (q, q) block per group, with the groups sorted by cluster."""

    def __init__(self, solution: Solution, clusters: Clusters, fitted: dict[int, Floats]) -> None:
        order = np.argsort(clusters.of_groups[0], kind="stable")
        columns = _varying(solution, 0, solution.system.reduced.cells).take(order, axis=2)
        self.codes, self.fitted = clusters.of_groups[0][order], fitted[0].take(order, axis=2)
        self._gram = inner(columns, columns)
        self._penalised = np.diag(1.0 - solution.priors[0].flat)[:, :, None]
        self.traces = (self._gram * self._penalised).sum(axis=(0, 1))

    def solver(self, part: slice) -> _Shifted:
        gram = self._gram[..., part]
        return lambda z, fitted: stacks.solve(gram + z * self._penalised, fitted)


class _Sparse:
    """S for several factors, sorted by cluster and within that in the order of elimination."""

    def __init__(self, solution: Solution, clusters: Clusters, fitted: dict[int, Floats]) -> None:
        from scipy import sparse

        reduced = solution.system.reduced
        factors = [k for k in solution.system.order if k in fitted]
        designs, codes, penalised = [], [], []
        for k in factors:
            columns = _varying(solution, k, reduced.cells)
            q, v, n_cells = columns.shape
            n_groups = reduced.n_groups[k]
            places = np.tile(reduced.codes[k], v)[:, None] + n_groups * np.arange(q)
            parts = columns.reshape(q, -1).T.ravel(), places.ravel(), q * np.arange(v * n_cells + 1)
            designs.append(sparse.csr_array(parts, shape=(v * n_cells, q * n_groups)))
            codes.append(np.tile(clusters.of_groups[k], q))
            penalised.append(np.repeat(1.0 - solution.priors[k].flat, n_groups))
        order = np.argsort(np.concatenate(codes), kind="stable")
        design = sparse.hstack(designs, format="csc")[:, order]
        flattened = [fitted[k].reshape(len(fitted[k]), 1, -1) for k in factors]
        self.codes = np.concatenate(codes)[order]
        self.fitted = np.concatenate(flattened, axis=2).take(order, axis=2)
        self._gram: csc_array = sparse.csc_array(design.T @ design)
        self._penalised = np.concatenate(penalised)[order]
        self.traces = self._gram.diagonal() * self._penalised

    def solver(self, part: slice) -> _Shifted:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        gram, penalised = self._gram[part, part], sparse.diags_array(self._penalised[part])

        def solve(z: complex, fitted: Floats) -> NDArray[Any]:
            # In this order, and without pivoting, nested factors cause no fill.
            shifted = sparse.csc_matrix(gram + z * penalised)
            factor = splu(shifted, permc_spec="NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)
            return np.asarray(factor.solve(fitted[:, 0].T.astype(complex)).T[:, None])

        return solve
