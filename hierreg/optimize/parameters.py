"""The priors that a search may move through, and local coordinates around one of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import lapack

from hierreg.arrays import Bools, Floats, Ints
from hierreg.pls import rank
from hierreg.pls.entries import Perturbation, entry_slices
from hierreg.pls.kernels import combine, invert_triangular, r_factor, segment_sum
from hierreg.pls.prior import Prior
from hierreg.pls.solution import Solution
from hierreg.pls.system import FlatPart, System

# Lists over blocks hold each factor and then β, so that this indexes β's.
BETA = -1
# Distinct optima lie further apart than this ratio of standard deviations.
_NEAR = 1.25
# The logarithm of the largest factor by which one step can change a standard deviation.
_FURTHEST = 4

# One root of a covariance per component, in units where the mean group's Z'Z is the identity.
Theta = list[Floats]


@dataclass(frozen=True)
class Component:
    """Terms whose prior is estimated together.

    Attributes
    ----------
    block : int
        A factor's position, or `BETA`.
    terms : tuple of int
        Positions within the block.
    correlated : bool
        True for a full covariance, False for one variance that the terms share.
    """

    block: int
    terms: tuple[int, ...]
    correlated: bool

    @property
    def size(self) -> int:
        """The order of its root."""
        return len(self.terms) if self.correlated else 1


class ParameterSpace:
    """Given priors with holes in them, and the components that fill the holes.

    Parameters
    ----------
    system : System
    given : sequence of Prior
        For each factor and then β; zero in the rows and columns of estimated terms.
    components : sequence of Component
    prior_mean : (p,) array

    Attributes
    ----------
    units : list of arrays
        For each component, the map from its own units to the user's.
    places : list of slice
        Where each component's directions are in its block's frame.
    n_directions, correlated : list
        For each block, its frame's number of directions, and whether any may correlate.
    collinear : bool
        Whether a full covariance had collinear terms. The later ones keep a zero variance.
    rounding_rss : float
        Any loss below this is the response's rounding error.
    """

    def __init__(
        self,
        system: System,
        given: Sequence[Prior],
        components: Sequence[Component],
        prior_mean: Floats,
    ) -> None:
        self.system, self.given, self._prior_mean = system, given, prior_mean
        self.flat = FlatPart(system, given[BETA], given[:BETA], prior_mean)
        self.rounding_rss = rank.rounding_level(system.reduced, system.response[:, None])[0] ** 2
        self.components = [self._without_collinear_terms(component) for component in components]
        self.collinear = self.components != list(components)
        self.n_groups = [(*system.reduced.n_groups, 1)[c.block] for c in components]
        self.units = [*map(self._units, self.components, self.n_groups)]
        self.places: list[slice] = []
        self.n_directions, self.correlated = [0] * len(given), [False] * len(given)
        for component in self.components:
            start = self.n_directions[component.block]
            self.places.append(slice(start, start + len(component.terms)))
            self.n_directions[component.block] += len(component.terms)
            self.correlated[component.block] |= component.correlated

    def _columns(self, component: Component) -> Floats:
        return [*self.system.columns, self.system.exog][component.block][:, component.terms]

    def _without_collinear_terms(self, component: Component) -> Component:
        if not component.correlated:
            return component
        kept = rank.independent_columns(self.system.reduced, self._columns(component)) or [0]
        return Component(component.block, tuple(component.terms[j] for j in kept), len(kept) > 1)

    def _units(self, component: Component, n_groups: int) -> Floats:
        reduced, columns = self.system.reduced, self._columns(component)
        if component.correlated:
            return invert_triangular(rank.whitener(reduced, columns, n_groups))
        rows = reduced.pooled @ columns
        if component.block == BETA:
            flat_rows = reduced.pooled @ self.flat.columns
            rows -= flat_rows @ (flat_rows.T @ rows)
        size = float(np.linalg.norm(rows))
        if size <= rank.rounding_level(reduced, columns).min():
            size = 1.0
        return np.eye(len(component.terms)) * math.sqrt(n_groups * len(component.terms)) / size

    @property
    def is_saturated(self) -> bool:
        """Whether there are at least as many coefficients as rows."""
        system = self.system
        n_deviations = sum(level.n_groups * level.columns.shape[1] for level in system.levels)
        return bool(n_deviations + system.exog.shape[1] >= system.reduced.nobs)

    @cached_property
    def error_inflation(self) -> list[float]:
        """For each component, by what factor its largest standard error is inflated.

        The causes are collinearity with the block's other terms, and the terms' differing units.
        """
        system, factors = self.system, []
        whiteners = list(system.whiteners)
        if self.n_directions[BETA]:
            whiteners.append(rank.whitener(system.reduced, system.exog, 1))
        errors = [invert_triangular(whitener) for whitener in whiteners]
        for component, units in zip(self.components, self.units, strict=True):
            own = np.linalg.solve(units, errors[component.block][list(component.terms)])
            norm = np.linalg.norm(own, 2) if component.correlated else np.linalg.norm(own, axis=1)
            factors.append(float(np.max(norm)))
        return factors

    @cached_property
    def group_sizes(self) -> list[Floats]:
        """For each component, the groups' non-zero sums of squares in its terms, over the mean."""
        return [*map(self._group_sizes, self.components, self.units)]

    def _group_sizes(self, component: Component, units: Floats) -> Floats:
        if component.block == BETA:
            return np.ones(1)
        reduced, v = self.system.reduced, self.system.reduced.base.n_varying
        rows = combine(self._columns(component)[:v] @ units, reduced.cells[:v])
        sizes = np.bincount(reduced.codes[component.block], np.einsum("qrg,qrg->g", rows, rows))
        sizes = sizes[sizes > 0]
        return sizes / sizes.mean() if len(sizes) else np.ones(1)

    @cached_property
    def group_scores(self) -> dict[int, Floats]:
        """For each full covariance, (terms, G): in its units, Z'r for the pooled residuals r."""
        reduced, v = self.system.reduced, self.system.reduced.base.n_varying
        residuals, scores = combine(self.flat.response[:, None], reduced.cells)[0], {}
        for j, component in enumerate(self.components):
            if component.correlated:
                rows = combine(self._columns(component)[:v] @ self.units[j], reduced.cells[:v])
                by_cell, k = np.einsum("qrn,rn->qn", rows, residuals), component.block
                scores[j] = segment_sum(by_cell, reduced.codes[k], reduced.n_groups[k])
        return scores

    def are_near(self, theta: Theta, other: Theta) -> bool:
        """Whether even the largest group's estimate has much the same spread at two points."""
        for cov_factor, other_root, sizes in zip(theta, other, self.group_sizes, strict=True):
            error = np.eye(len(cov_factor)) / math.sqrt(sizes.max())
            whitener = invert_triangular(r_factor(np.concatenate([other_root.T, error])))
            ratios = lapack.dgesvd(
                np.concatenate([cov_factor.T, error]) @ whitener, compute_uv=False
            )[1]
            if not 1 / _NEAR < ratios[-1] <= ratios[0] < _NEAR:
                return False
        return True

    def in_user_units(self, j: int, cov_factor: Floats) -> Floats:
        """Turn component j's root into one over its terms, in the user's units."""
        return (
            self.units[j] @ cov_factor
            if self.components[j].correlated
            else self.units[j] * cov_factor
        )

    @cached_property
    def parameter_layout(self) -> tuple[Ints, Ints, Floats]:
        """The `rows`, `columns` and `selector` that all charts share."""
        perturbations = [
            *map(Perturbation, (np.zeros((0, size)) for size in self.n_directions), self.correlated)
        ]
        slices = entry_slices(perturbations)
        pairs, selector, first_axis = [], [], 0
        for component, place in zip(self.components, self.places, strict=True):
            width, first_entry = perturbations[component.block].width, slices[component.block].start
            for a in range(component.size):
                for b in range(a + 1):
                    pairs.append((first_axis + a, first_axis + b))
                    line = np.zeros(slices[-1].stop)
                    for shift in range(place.start, place.stop, component.size):
                        for i, j in ((shift + a, shift + b), (shift + b, shift + a)):
                            line[first_entry + i * width + j % width] += 1
                    selector.append(line)
            first_axis += component.size
        rows, columns = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        return rows, columns, np.reshape(selector, (len(pairs), slices[-1].stop))

    def priors(self, theta: Theta) -> list[Prior]:
        """Fill the holes: the prior of each factor, then of β."""
        cov_factors = [prior.cov_factor.copy() for prior in self.given]
        for j, (component, cov_factor) in enumerate(zip(self.components, theta, strict=True)):
            terms = np.array(component.terms)
            if component.correlated and self.n_groups[j] * cov_factor.size > 4096:
                # Any root will do, and under an upper triangular one reflections are shorter.
                cov_factor = r_factor(cov_factor[::-1].T).T[::-1, ::-1]
            cov_factors[component.block][terms[:, None], terms] = self.in_user_units(j, cov_factor)
        return [
            Prior(cov_factor, prior.flat)
            for cov_factor, prior in zip(cov_factors, self.given, strict=True)
        ]

    def solve(self, theta: Theta) -> Solution:
        """Solve the penalised least squares problem at a point."""
        *priors, beta_prior = self.priors(theta)
        return Solution(self.system, self.flat, beta_prior, priors)

    def solve_rows(self, system: System, theta: Theta) -> Solution:
        """Solve at θ on re-weighted or re-whitened rows, with the same columns and groups."""
        *priors, beta_prior = self.priors(theta)
        flat = FlatPart(system, self.given[BETA], self.given[:BETA], self._prior_mean)
        return Solution(system, flat, beta_prior, priors)


class LocalCoordinates:
    """Coordinates around a point in which the search takes one step.

    Each component is turned to its principal axes, largest first, and each axis is scaled to the
    spread of the groups' own estimates along it. Its root is then diagonal, with entries between
    0 and 1, and the parameters are changes to that root's lower triangle. Zero variances and
    correlations of ±1 are ordinary points, and no unit or origin of a predictor matters.

    A step on the diagonal adds to the inverse sinh of a standard deviation. That is linear near
    zero and logarithmic far above the sampling error, as the likelihood is.

    Attributes
    ----------
    perturbations : list of Perturbation
        For each factor and then β, the axes in the user's units.
    axes : list of arrays
        For each component, the axes in its own units.
    arcsinh_sds, lengths : (number of axes,) arrays
        Those inverse sinhs, and the diagonals of the local roots, one component after another.
    rows, columns : (n_parameters,) arrays
        Each parameter's position in the local root, as positions in `lengths`.
    selector : (n_parameters, n_entries) array
        For parameter (a, b), the entries of the frames that make up e_a e_b' + e_b e_a'.
    """

    def __init__(self, space: ParameterSpace, theta: Theta) -> None:
        self.space, self.axes = space, []
        deviations = [np.zeros(0)]
        shapes = zip(space.given, space.n_directions, strict=True)
        directions = [np.zeros((len(prior.cov_factor), size)) for prior, size in shapes]
        for j, (component, cov_factor) in enumerate(zip(space.components, theta, strict=True)):
            rotation, sizes, *_ = lapack.dgesvd(cov_factor)
            self.axes.append(rotation * np.hypot(1, sizes))
            deviations.append(sizes)
            in_user_units = space.in_user_units(j, self.axes[j])
            directions[component.block][component.terms, space.places[j]] = in_user_units
        self.arcsinh_sds = np.arcsinh(np.concatenate(deviations))
        self.lengths = np.tanh(self.arcsinh_sds)
        self.perturbations = [*map(Perturbation, directions, space.correlated)]
        self.rows, self.columns, self.selector = space.parameter_layout
        self.n_parameters = len(self.rows)

    @property
    def on_diagonal(self) -> Bools:
        """(n_parameters,): which parameters change a standard deviation, and not a correlation."""
        return np.asarray(self.rows == self.columns)

    @property
    def singular(self) -> bool:
        """Whether some variance is zero or some correlation is ±1."""
        return bool((self.lengths < 1e-7).any())

    def restrict(self, matrices: Sequence[Floats]) -> list[Floats]:
        """From a (d, d) matrix per frame to each component's block; shared variances sum."""
        blocks = []
        for component, place in zip(self.space.components, self.space.places, strict=True):
            block = matrices[component.block][place, place]
            blocks.append(block if component.correlated else block.trace().reshape(1, 1))
        return blocks

    def local_cov_factors(self, step: Floats) -> list[Floats]:
        """Each component's root in these coordinates, after an (n_parameters,) step."""
        change = np.zeros((len(self.lengths), len(self.lengths)))
        change[self.rows, self.columns] = step
        arcsinh_sds = self.arcsinh_sds + np.clip(change.diagonal(), -_FURTHEST, _FURTHEST)
        np.fill_diagonal(change, np.sinh(arcsinh_sds) / np.cosh(self.arcsinh_sds) - self.lengths)
        # Each axis is regressed on the longer ones as they are after the step. The plane of some
        # huge variances then moves linearly, which straightens the narrow valley that they make.
        for a in range(1, len(change)):
            change[a] += (change[a, :a] * self.lengths[:a]) @ change[:a]
        return self.by_component(np.diag(self.lengths) + change)

    def by_component(self, matrix: Floats) -> list[Floats]:
        """Each component's diagonal block of a matrix over all axes."""
        ends = accumulate(map(len, self.axes), initial=0)
        return [matrix[start:end, start:end] for start, end in pairwise(ends)]

    def theta(self, local_cov_factors: Sequence[Floats]) -> Theta:
        """Leave these coordinates."""
        return [
            axes @ cov_factor for axes, cov_factor in zip(self.axes, local_cov_factors, strict=True)
        ]

    def move(self, step: Floats) -> Theta:
        """The point after an (n_parameters,) step."""
        return self.theta(self.local_cov_factors(step))

    @property
    def jacobian(self) -> Floats:
        """(n_parameters, n_entries): the derivatives of the entries of Ψ."""
        return np.asarray(self.selector * self.lengths[self.columns, None])

    def second_order_term(self, gradient: Floats) -> Floats:
        """The part of the Hessian that an (n_entries,) gradient causes, as the chart is curved."""
        rows, columns, lengths = self.rows, self.columns, self.lengths
        by_axes = np.zeros((len(lengths), len(lengths)))
        by_axes[rows, columns] = by_axes[columns, rows] = self.selector @ gradient
        squaring = by_axes[rows[:, None], rows] * (columns[:, None] == columns)
        chained = (columns[:, None] == rows) * ((rows > columns) * lengths[columns])[:, None]
        regressing = chained * by_axes[rows[:, None], columns] * lengths[columns]
        stretching = np.diag((rows == columns) * by_axes[rows, rows] * lengths[rows] ** 2)
        return np.asarray(squaring + regressing + regressing.T + stretching)
