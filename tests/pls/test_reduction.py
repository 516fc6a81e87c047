import numpy as np
import pytest
from numpy.testing import assert_allclose

from hierreg.pls.kernels import pooled_r_factor
from hierreg.pls.reduction import choose_base, reduce_rows


@pytest.mark.parametrize(("n", "n_groups"), [(300, 7), (9_000, 4_000), (9_000, 200), (70_000, 30)])
def test_each_groups_cross_products_are_kept(n, n_groups):
    """The sizes reach rows taken singly, in bundles, and in several batches."""
    rng = np.random.default_rng(n)
    codes = np.unique(rng.integers(n_groups, size=n) ** 2 // n_groups, return_inverse=True)[1]
    columns, weights = rng.normal(3, 1, (6, n)), rng.lognormal(size=n)
    base = choose_base(columns[:5], columns[5], [3, 1, 0], None)
    reduced = reduce_rows(base, columns[:5], columns[5], weights, [codes], [codes.max() + 1])

    cells = np.einsum("cu,crg->urg", base.to_user, reduced.cells)
    for j in (3, 1, 0):
        expected = [np.bincount(codes, weights * columns[j] * other) for other in columns]
        assert_allclose((cells[j] * cells).sum(axis=1), expected, rtol=1e-11, atol=1e-12)
    pooled = reduced.pooled @ base.to_user
    assert_allclose(pooled.T @ pooled, (columns * weights) @ columns.T, rtol=1e-12)


@pytest.mark.parametrize("separation", [1, 1e-2, 1e-4, 1e-8])
def test_triangle_keeps_nearly_collinear_columns_apart(separation):
    orthonormal = np.linalg.qr(np.random.default_rng(0).normal(size=(5000, 2)))[0]
    rows = orthonormal @ [[1, 1], [0, separation]]
    assert_allclose(abs(pooled_r_factor([rows.T])[1, 1]), separation, rtol=1e-10, atol=1e-15)
