"""How β changes when a whole group is left out, at the fitted penalties."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.design import Design
from hierreg.errors import DataError
from hierreg.fitting.fit import Fit, make_space
from hierreg.fitting.sample import Sample, response_of
from hierreg.inference.cells import ClusterCells
from hierreg.inference.replicates import Runner
from hierreg.priors import Specification
from hierreg.solver.hierarchy import find_cells
from hierreg.solver.kernels import combine, sweep
from hierreg.solver.nested import Nested
from hierreg.solver.solution import Solution


def deletion_shifts(fit: Fit, sample: Sample, k: int) -> Floats:
    """(G, ·): β̂ less its estimate without each group of factor k, in the solution's coordinates.

    Those have the covariance σ²I. A group without which β is not identified gets NaN.
    """
    solution = fit.solved("The influence of groups").solution
    rows = sample.rows("The influence of groups")
    system = solution.system
    if not system.hierarchy.crossed:
        return _downdate(fit, solution, _own_rows(solution, sample, k), k)
    # Crossed groups share coefficients with most others, so each takes a solve of its own.
    cells = ClusterCells.from_rows(system.reduced, rows, rows.codes[k])
    specification = replace(fit.specification, given=fit.priors, components=())
    n_groups = system.reduced.n_groups[k]
    tasks = [(part,) for part in np.array_split(np.arange(n_groups), 1 + n_groups // 10)]
    betas = Runner().map(partial(_without, fit.design, specification, cells), tasks, n_groups)
    axes = np.column_stack([solution.beta_loadings, solution.flat.absorbed])
    # The rank must not depend on the predictors' units.
    units = np.linalg.norm(axes, axis=1) + ~axes.any(axis=1)
    changes, axes = (solution.beta - betas) / units, axes / units[:, None]
    return np.asarray(changes @ np.linalg.pinv(axes)[: solution.beta_loadings.shape[1]].T)


def _without(
    design: Design, specification: Specification, cells: ClusterCells, groups: Ints
) -> Floats:
    betas = np.full((len(groups), design.n_exog), np.nan)
    for beta, group in zip(betas, groups, strict=True):
        reduced = cells.pick(np.delete(np.arange(len(cells.n_cells)), group), as_new=False)
        with suppress(DataError, np.linalg.LinAlgError):
            beta[:] = make_space(design, reduced, specification).solve([]).beta
    return betas


def _own_rows(solution: Solution, sample: Sample, k: int) -> Floats:
    """(c, c, G): each group's rows, with its own deviations and its subgroups' eliminated."""
    system, rows = solution.system, sample.rows("The influence of groups")
    base, depth = system.reduced.base, system.order.index(k) + 1
    cell_of_row, n_cells, _ = find_cells(rows.codes, system.reduced.n_groups, len(rows.codes[0]))
    work = base.fill(rows.columns, response_of(rows), rows.weights)[:, None]
    c = len(work)
    # With every column taken as varying, nothing is pooled into a remainder.
    cells = sweep(work, [0.0] * c, cell_of_row, n_cells)
    levels = [
        replace(system.levels[j], columns=system.columns[factor])
        for j, factor in enumerate(system.order[:depth])
    ]
    levels[-1] = replace(levels[-1], ancestors=())
    priors = [solution.priors[factor] for factor in system.order[:depth]]
    return Nested(cells, np.zeros((0, c)), levels, priors).passed[-1]


def _downdate(fit: Fit, solution: Solution, own_rows: Floats, k: int) -> Floats:
    """Take each group's rows out by Woodbury's identity. They reach only β and its ancestors."""
    system, coefficients = solution.system, fit.coefficients
    residuals = combine(solution.targets[:, :1], own_rows)[0].T  # (G, c)
    loadings = combine(solution.targets[:, 1:], own_rows).T  # (G, c, ·)
    hat = np.zeros((*residuals.shape, residuals.shape[1]))
    terms, places = [], []
    for outer in system.order[system.order.index(k) + 1 :]:
        parents = system.hierarchy.parents[k, outer]
        z = combine(system.columns[outer], own_rows).T  # (G, c, q)
        deviations = (solution.roots[outer] @ solution.u[outer]).T[parents]
        residuals = residuals - np.einsum("grq,gq->gr", z, deviations)
        starts = coefficients.starts[outer] + system.reduced.n_groups[outer] * np.arange(z.shape[2])
        loadings = loadings + z @ fit.posterior.shared[parents[:, None] + starts]
        terms += list(z.transpose(2, 0, 1))
        places += [fit.posterior.local[parents + start] for start in starts]
    for left, left_place in zip(terms, places, strict=True):
        for right, right_place in zip(terms, places, strict=True):
            covariance = left_place.multiply(right_place).sum(axis=1).reshape(-1, 1, 1)
            hat += left[:, :, None] * right[:, None] * covariance
    hat += loadings @ loadings.swapaxes(1, 2)
    leverages, axes = np.linalg.eigh(hat)
    left_over = np.where(leverages < 1 - 1e-9, 1 - leverages, np.nan)
    deleted = np.einsum("grs,gs->gr", axes, np.einsum("grs,gr->gs", axes, residuals) / left_over)
    return np.asarray(np.einsum("grk,gr->gk", loadings, deleted))
