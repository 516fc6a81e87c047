"""A term means what the same code means in pandas, or is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hierreg.errors import DataError, FormulaError


def mean_by_unit(values):
    return values.groupby(level=0).transform("mean")


@pytest.mark.parametrize(
    "term",
    [
        "x.groupby(level=0).transform('mean')",
        "x.groupby(level=0).shift()",
        "x.groupby(level='g').cumsum()",
        "x.groupby('g').diff()",
        "x.index.get_level_values(0)",
        "C(mean_by_unit(x) > 2)",
        "center(mean_by_unit(x))",
    ],
)
@pytest.mark.parametrize("levels", [["g"], ["g", "w"]])
def test_a_term_that_reads_the_index_is_refused(build, frame, term, levels):
    with pytest.raises(FormulaError, match=r"relies on the frame's index.*groupby\(firm\)"):
        build(f"y ~ {term}", frame.set_index(levels), {"mean_by_unit": mean_by_unit})


def test_a_series_is_not_lined_up_with_the_wrong_rows(build, frame):
    names = {"positive": frame.z > 0}
    with pytest.raises(FormulaError, match="relies on the frame's index"):
        build("y ~ 0 + x.where(positive, 0)", frame[20:], names)
    _, rows = build("y ~ 0 + x.where(positive, 0)", frame[:40], names)
    assert_array_equal(rows.columns[0], (frame.x * (frame.z > 0))[:40])


def test_terms_that_ignore_the_index_take_any(build, frame):
    data = frame.sample(frac=1, random_state=0).set_index("g", append=True)
    names = {"square": lambda v: v**2, "means": frame.groupby("g").z.mean()}
    running = "x.groupby(g).expanding().sum().sort_index(level=-1)"
    _, rows = build(f"y ~ 0 + square(x) + g.map(means) + {running}", data, names)
    by_unit = data.groupby("g")
    assert_allclose(rows.columns, [data.x**2, by_unit.z.transform("mean"), by_unit.x.cumsum()])


def test_a_lookup_table_as_long_as_the_data_is_no_column(build, frame):
    data, prices = frame[::-1], pd.Series(np.arange(60) / 2)
    encoder, rows = build("y ~ 0 + k.map(prices)", data, {"prices": prices})
    assert_array_equal(rows.columns[0], data.k / 2)
    assert_array_equal(encoder.encode({"k": [3]}).columns, [[1.5]])


@pytest.mark.parametrize("trained", [bool, int, float, object])
@pytest.mark.parametrize("new", [bool, int])
def test_negation_is_the_same_however_a_condition_is_stored(build, frame, trained, new):
    high = frame.x > 2
    encoder, rows = build("y ~ 0 + I(~a * z)", frame.assign(a=high.astype(trained)))
    assert_array_equal(rows.columns[0], frame.z.mask(high, 0))
    assert_array_equal(encoder.encode(frame.assign(a=high.astype(new))).columns, rows.columns)


def test_other_numbers_cannot_be_negated(build, frame):
    with pytest.raises(FormulaError, match="other values than 0 and 1"):
        build("y ~ I(~k)", frame)


@pytest.mark.parametrize(
    "term", ["s.groupby(g).shift()", "s.fillna(0)", "s.str.replace(',', '')", "I(s > '1,500')"]
)
def test_numbers_as_text_do_not_pass_through_a_term(build, frame, term):
    with pytest.raises(DataError, match="numbers stored as text"):
        build(f"y ~ {term}", frame.assign(s=(1000 * frame.x).map("{:,.0f}".format)))


@pytest.mark.parametrize("term", ["I(t >= '{}')", "I('{}' <= t)", "t.between('{}', '9')"])
def test_dates_as_text_are_compared_only_if_they_sort_as_dates(build, frame, term):
    days, start = pd.date_range("2019-12-01", periods=60), pd.Timestamp("2020-01-05")
    for form in ("%Y-%m-%d", "%Y%m%d", "%Y-%m-%d %H:%M"):
        formula = "y ~ " + term.format(start.strftime(form))
        _, rows = build(formula, frame.assign(t=days.strftime(form)))
        assert_array_equal(rows.columns[1], days >= start)
    with pytest.raises(DataError, match="compared letter by letter"):
        build("y ~ " + term.format("01/05/2020"), frame.assign(t=days.strftime("%m/%d/%Y")))


@pytest.mark.parametrize("side", ["x | id", "C(id)", "np"])
def test_a_missing_column_is_not_taken_for_a_function_or_module(build, frame, side):
    with pytest.raises(FormulaError, match=r"neither a column.*Did you mean (ID|NP)\?"):
        build(f"y ~ {side}", frame.assign(ID=frame.g, NP=frame.z))


@pytest.mark.parametrize(("cell", "shown"), [("1.5", "'1.5'"), (pd.Timestamp("2020"), "Timestamp")])
def test_the_odd_cell_among_numbers_is_shown(build, frame, cell, shown):
    data = frame.astype({"x": object})
    data.loc[30, "x"] = cell
    with pytest.raises(DataError, match=f"such as {shown}"):
        build("y ~ x", data)
