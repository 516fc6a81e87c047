"""Rows whose predictions lean on other rows of their unit, as forecasts do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hierreg.arrays import Floats, Ints
from hierreg.data.design import Design, Rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, kw_only=True)
class ForecastRows(Rows):
    """n rows, the error of each of which is a weighted sum of the errors of ordinary rows.

    `columns` holds that sum of the ordinary rows' columns. The other parts of a prediction cannot
    be read off `columns` and `codes`, as the ordinary rows may lie in different groups.

    Attributes
    ----------
    mean : (n,) array
        The forecasts.
    deviations : sparse (n, t) array
        The weights on the known groups' δ.
    new_groups : tuple of sparse (n, any) arrays
        For each factor, the weights on the new groups' deviations; see `new_group_columns`.
    noise_variance : (n,) array
        The variance of the noise that is still to come.
    draw_noise : callable
        Takes a generator and a size, and gives (n, size) joint draws of that noise.
    absorbed_parts : tuple of (sparse (n, m) array, tuple of (m,) arrays)
        The weights on some ordinary rows, and those rows' levels in any absorbed factors.
    """

    mean: Floats
    deviations: csr_array
    new_groups: tuple[csr_array, ...]
    noise_variance: Floats
    draw_noise: Callable[[np.random.Generator, int], Floats]
    absorbed_parts: tuple[tuple[csr_array, tuple[Ints, ...]], ...]


def new_group_columns(design: Design, rows: Rows, k: int, groups: Ints) -> csr_array:
    """(n, G·q): the columns of Z for the G new groups of factor k, by group and then by term.

    The (n,) `groups` tell the new groups apart.
    """
    from scipy import sparse

    if isinstance(rows, ForecastRows):
        return rows.new_groups[k]
    new, terms = np.flatnonzero(rows.codes[k] < 0), list(design.factors[k].columns)
    distinct, members = np.unique(groups[new], return_inverse=True)
    places = new.repeat(len(terms)), (len(terms) * members[:, None] + np.arange(len(terms))).ravel()
    values = rows.columns[terms][:, new].T.ravel()
    return sparse.csr_array((values, places), (len(groups), len(distinct) * len(terms)))


def combine_terms(columns: csr_array, cov_factor: Floats) -> csr_array:
    """(n, G·r): `new_group_columns` with each group's terms multiplied by a (q, r) `cov_factor`."""
    from scipy import sparse

    n_groups = columns.shape[1] // len(cov_factor)
    if not n_groups or not cov_factor.size:
        return sparse.csr_array((columns.shape[0], 0))
    return sparse.csr_array(columns @ sparse.kron(sparse.eye_array(n_groups), cov_factor))
