"""The linear algebra of an active set against dense matrices, with no L1 penalty."""

import numpy as np
import pytest

from hierreg.pls.active_set.basis import Basis
from hierreg.pls.active_set.newton_system import NestedFactorisation
from hierreg.pls.active_set.ratio_test import stop_at_first_zero
from hierreg.pls.stacked import Stacked
from hierreg.pls.system import System
from tests.l1.oracle import lasso_model
from tests.l1.test_solver import GROUPED, full_problem


def operator_and_matrix(layout):
    sample = lasso_model(full_problem(layout)).sample
    design = sample.encoder.design
    stacked = Stacked.from_system(
        System(sample.reduced, design.n_exog, [factor.columns for factor in design.factors])
    )
    return stacked, np.column_stack([stacked.times(unit) for unit in np.eye(stacked.starts[-1])])


@pytest.mark.parametrize("layout", GROUPED)
def test_a_factorisation_follows_changes_to_the_active_set(layout):
    rng = np.random.default_rng(0)
    stacked, dense = operator_and_matrix(layout)
    t = dense.shape[1]
    nested, scales, right = NestedFactorisation(stacked), rng.uniform(size=t), rng.normal(size=t)
    for j in rng.permutation(t)[:20]:
        scales[j] = rng.choice([0, 5])
        scaled = dense * scales
        expected = scales * np.linalg.solve(scaled.T @ scaled + np.eye(t), scales * right)
        np.testing.assert_allclose(nested.refactor(scales).solve(right), expected, atol=1e-9)


@pytest.mark.parametrize("layout", GROUPED)
@pytest.mark.parametrize("share", [0.5, 1])
def test_a_basis_has_the_rank_of_the_active_columns(layout, share):
    stacked, dense = operator_and_matrix(layout)
    active = np.random.default_rng(0).uniform(size=dense.shape[1]) < share
    assert Basis(stacked, active).rank == np.linalg.matrix_rank(dense[:, active])


def test_each_group_stops_where_its_first_coefficient_reaches_zero():
    before, after = np.array([[1.0, 1.0], [3.0, 2.0]]), np.array([[-3.0, 5.0], [-1.0, 4.0]])
    entering, leaving = np.ones((2, 2), bool), after < 0
    stop_at_first_zero(before, after, entering, leaving)
    assert after.tolist() == [[0, 5], [2, 4]]
    assert leaving.tolist() == [[True, False], [False, False]]
    assert entering.tolist() == [[False, True], [False, True]]
