"""Conjugate gradients against a direct solve."""

import numpy as np

from hierreg.pls.conjugate_gradients import conjugate_gradients


def test_solves_singular_systems_and_says_when_it_has_not():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(20, 30))
    matrix = design.T @ design
    right = np.vstack([rng.normal(size=(2, 20)) @ design, np.zeros(30)])
    problem = (lambda x: x @ matrix, lambda r: r / matrix.diagonal(), right, np.full(3, 1e-10))
    found = conjugate_gradients(*problem, max_steps=100)
    assert found.converged
    expected = right @ np.linalg.pinv(design)
    np.testing.assert_allclose(found.solution @ design.T, expected, atol=1e-8)
    assert not conjugate_gradients(*problem, max_steps=3).converged
