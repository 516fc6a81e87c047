"""Leave out a group of rows without solving again, where factors are crossed.

Let e be a group's residuals and H its diagonal block of the hat matrix. Then (I - H)⁻¹e are the
errors with which the fit to all other rows predicts that group (Cook and Weisberg, 1982).
Leave-one-group-out cross-validation and the influence of groups both start from these.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg.lapack import dpotrf

from hierreg.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def rows_by_group(codes: Ints) -> list[Ints]:
    """The positions of each group's rows, given the (n,) group of each row."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def factor_complement(
    shared: Floats, z: csr_array, crossed: Floats, local: csr_array, tolerance: float
) -> Floats | None:
    """(m, m): the upper Cholesky factor of I - H for a group of m rows.

    H is LL' with L = [shared, z @ crossed, z @ local], the three parts of a `Posterior`. The result
    is None if a pivot is not above `tolerance`: the other rows then cannot predict this group.

    Parameters
    ----------
    shared : (m, k) array
        How the group's fitted values load on the errors of the fixed effects.
    z : sparse (m, t)
        The group's weighted rows of the random-effects design.
    crossed, local : (t, d) array and sparse (t, ·)
        How the coefficients load on the errors of the crossed and of the nested factors.
    tolerance : float
    """
    dense, nested = np.column_stack([shared, z @ crossed]), z @ local
    factor, failed = dpotrf(np.eye(len(dense)) - dense @ dense.T - (nested @ nested.T).toarray())
    if failed or not len(dense) or not factor.diagonal().min() ** 2 > tolerance:
        return None
    return np.asarray(factor)
