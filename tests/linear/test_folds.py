"""Every way of describing folds gives positions among the usable rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedKFold

import hierreg
from hierreg.linear.folds import make_folds

pytestmark = pytest.mark.filterwarnings("error")

FRAME = pd.DataFrame(
    {"y": np.sqrt(np.arange(24)), "g": np.arange(24) // 4, "half": np.arange(24) % 2},
    index=np.arange(24)[::-1],
).assign(y=lambda f: f.y.mask(f.index == 22), top=lambda f: f.g // 2)
HALF = FRAME.half.to_numpy()


@pytest.fixture(scope="module")
def rows():
    return hierreg.ridge("y ~ 1 + (1 | g) + (1 | top)", FRAME).sample.rows("")


@pytest.mark.parametrize(
    "cv",
    [
        "half",
        HALF,
        list("ab" * 12),
        FRAME.half.sort_index(),
        PredefinedSplit(HALF),
        PredefinedSplit(HALF).split(),
        [(HALF == 1, HALF == 0), (range(0, 24, 2), list(range(1, 24, 2)))],
    ],
)
def test_forms_of_the_same_folds(rows, cv):
    halves = [np.flatnonzero(np.delete(HALF, 1) == half).tolist() for half in (0, 1)]
    assert [[part.tolist() for part in fold] for fold in make_folds(cv, rows)] == [
        halves[::-1],
        halves,
    ]


def test_random_folds_are_seeded_and_spread_each_group(rows):
    tests = [test.tolist() for _, test in make_folds(4, rows)]
    assert sorted(np.concatenate(tests)) == list(range(23))
    assert all(np.bincount(rows.codes[0][test]).max() == 1 for test in tests)
    assert tests == [test.tolist() for _, test in make_folds(4, rows)]
    assert tests != [test.tolist() for _, test in make_folds(4, rows, seed=1)]


def test_a_splitter_gets_the_outermost_groups_only_if_it_wants_them(rows):
    for train, test in make_folds(GroupKFold(3), rows):
        assert not set(rows.codes[1][train]) & set(rows.codes[1][test])
    assert make_folds(KFold(2), rows)[0][1].tolist() == list(range(12))


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "between 2"),
        (True, "cv must be a number of folds"),
        ("nothing", "not a column"),
        ([0, 1], "2 values"),
        (np.zeros(24), "no usable row to train"),
        (iter([]), "only once"),
        ([([0, 2], [24])], "positions from 0 to 23"),
        ([([0, 2], [2, 3])], "also trains on"),
        ([([0], [2]), [3]], "must be a pair"),
        (StratifiedKFold(2), "cannot split"),
    ],
)
def test_bad_folds(rows, cv, message):
    with pytest.raises(hierreg.HierregError, match=message):
        make_folds(cv, rows)


@pytest.mark.parametrize(
    ("cv", "message"), [(KFold, "not its class"), ((HALF == 0, HALF == 1), "one pair")]
)
def test_near_misses_are_told_what_to_write(rows, cv, message):
    with pytest.raises(hierreg.OptionError, match=message):
        make_folds(cv, rows)
