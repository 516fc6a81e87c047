"""Measurements and notes are told from labels by their rows per level, in memory and on Dask."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg import DataError

N = 500
rng = np.random.default_rng(0)
HIGH, LOW = rng.normal(130, 25, N).astype(int), rng.integers(60, 90, N)
MEASUREMENTS = {
    "pressure": [f"{a}/{b}" for a, b in zip(HIGH, LOW, strict=True)],
    "price": [f"Fr. {a}.-" for a in HIGH],
    "clock": [f"{a % 12 + 1}:{b - 50} PM" for a, b in zip(HIGH, LOW, strict=True)],
    "height": [f"{a // 12}'{a % 12}\"" for a in HIGH],
    "rare notes": [f"seen by nurse {j} at home" if j % 10 == 0 else "none" for j in range(N)],
}
LEVELS = {
    "grades": list("K123") * 10,
    "open class": ["0", "1", "2", "3+"] * 3,
    "control": ["control", "10", "100"] * 2,
    "two blocks, one plot lost": [f"variety{j}" for j in range(40)] * 2 + ["variety40"],
    "two to four each": [f"S{j}" for j in range(21) for _ in range(2 + j % 3)],
    "quarters": [f"{1970 + j // 4} Q{j % 4 + 1}" for j in range(24)] * 5,
    "unequal states": [f"state{j}" for j in range(50) for _ in range(1 + j % 12)],
    "one row each": ["a", "b", "c", "d", "d"],
}


def with_response(**columns):
    data = pd.DataFrame(columns)
    return data.assign(y=np.random.default_rng(1).normal(size=len(data)))


@pytest.fixture(params=["memory", "dask"])
def ridge(request):
    def ridge(formula, data):
        partitioned = request.param == "dask"
        return hierreg.ridge(formula, dd.from_pandas(data, npartitions=3) if partitioned else data)

    return ridge


@pytest.mark.parametrize("values", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_text_that_seldom_recurs_needs_c(ridge, values):
    data = with_response(t=values)
    with pytest.raises(DataError, match=r"fewer than 5 rows.*C\(t\).*\(1 \| t\)"):
        ridge("y ~ t", data)
    assert len(hierreg.ridge("y ~ C(t)", data).exog_names) == len(set(values))
    assert hierreg.ridge("y ~ (1 | t)", data).exog_names == ["Intercept"]


@pytest.mark.parametrize("values", LEVELS.values(), ids=LEVELS)
def test_grades_and_small_designs_are_levels(ridge, values):
    data = with_response(t=values)
    columns = patsy.dmatrix("t", {"t": values})
    assert_allclose(ridge("y ~ t", data).fit().params, np.linalg.lstsq(columns, data.y, None)[0])


@pytest.mark.parametrize(
    "values",
    [
        [f"CHF {j % 50}" for j in range(N)],
        [f"{j % 50} {'kg' if j % 2 else 'lb'}" for j in range(N)],
        *(["1", "2", "3", gap] * 10 for gap in ("n/a", "?", "-", "Don't know", "Refused", "<1")),
        ["1", "2", "3"] * 10 + ["l"],
        ["1", "2", "3"] * 10,
    ],
    ids=lambda values: values[-1],
)
def test_numbers_as_text_are_refused_however_often_they_recur(ridge, values):
    with pytest.raises(DataError, match=r"numbers stored as text.*C\(t\)"):
        ridge("y ~ t", with_response(t=values))


@pytest.mark.parametrize("groups", ["share", "k:share"])
def test_a_continuous_variable_is_no_grouping_column(ridge, groups):
    data = with_response(share=np.r_[np.arange(60) / 61, [1.0] * 70], k=[1, 2] * 65)
    with pytest.raises(DataError, match=r"60 of its 61 values.*instrument.*C\(share\)"):
        ridge(f"y ~ 1 | {groups}", data)
    ridge(f"y ~ 1 | {groups.replace('share', 'C(share)')}", data)
    ridge(f"y ~ 1 | {groups}", data.astype({"share": "category"}))


def test_a_continuous_variable_is_refused_among_arrays():
    share = np.arange(60) / 61
    with pytest.raises(DataError, match=r"continuous variable.*Categorical"):
        hierreg.HierarchicalRidge(share, np.ones(60), share)
    hierreg.HierarchicalRidge(share, np.ones(60), pd.Categorical(share))


@pytest.mark.parametrize("ids", [np.arange(60.0), np.arange(60) % 30 / 4])
def test_whole_or_recurring_floats_are_groups(ridge, ids):
    res = ridge("y ~ 1 | g", with_response(g=ids)).fit(lambda_delta=1.0)
    assert res.deltas.index.tolist() == sorted(set(ids))
