"""The coordinate search against the whole grid."""

from itertools import product

import pytest

from hierreg.l1.grid_search import grid_search


def tilted_bowl(indices):
    a, b = indices[0] - 13, indices[1] - 22
    return 100 + a * a + b * b + 0.8 * a * b


def first_helps_only_beside_second(indices):
    a, b = indices
    return 1000 + (b - 18) ** 2 - (b > 8) * max(0, 50 - (a - 21) ** 2)


def second_makes_first_harmful(indices):
    a, b = indices
    return 1000 + 2 * (b - 18) ** 2 + (0 if not a else (a - 20) ** 2 + (30 if b else -30))


@pytest.mark.parametrize(
    "criterion", [tilted_bowl, first_helps_only_beside_second, second_makes_first_harmful]
)
@pytest.mark.parametrize("start", [(0, 0), (16, 16), (32, 8)])
def test_a_few_trials_find_the_best_of_the_grid(criterion, start):
    best, tried = grid_search(criterion, start, lambda *_: 40, resolution=1e-6)
    assert best == min(product(range(41), repeat=2), key=criterion)
    assert len(tried) < 70
