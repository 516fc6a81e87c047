"""A design learned partition by partition against the one learned from all rows at once."""

import pickle
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import patsy
import pytest

from hierreg import DataError, FormulaError, HierregError
from hierreg.formula.call import ModelCall
from hierreg.streaming.partition_design import from_partitions
from hierreg.streaming.partitions import Partition

SCORES = {"a": 1.0, "b": 4.0}
NAMES = {"np": np, "pd": pd, "SCORES": SCORES}


class Slices:
    """Partitions in a list, whose tasks and results are pickled as on a cluster."""

    def __init__(self, frames, weights=None):
        self.frames, self.weights, self.passes = frames, weights, 0
        self.template = Partition(frames[0].iloc[:0], {"weights": weights})

    def fold(self, columns, task, merge, purpose):
        self.passes += 1
        task = pickle.loads(pickle.dumps(task))
        results = [task(Partition(frame, {"weights": self.weights})) for frame in self.frames]
        return merge(pickle.loads(pickle.dumps(results)))

    def learn(self, formula, names=None, **options):
        env = patsy.EvalEnvironment([names or {}, NAMES])
        return from_partitions(ModelCall(formula, env=env, **options), self)


def cut(frame, bounds=(0, 0, 1, 20, 20, 45, 60)):
    return [frame.iloc[start:stop] for start, stop in pairwise(bounds)]


@pytest.fixture
def late(frame):
    """Levels come one after the other, and some occur only in rows that are left out."""
    frame = frame.sort_values("f", ascending=False, ignore_index=True)
    frame.loc[[0, 30], "x"] = np.nan
    frame.loc[[30, 40], ["f", "z"]] = "dropped", 1e3
    frame.loc[40, "w"] = 0
    order = pd.CategoricalDtype(["c", "unused", "a", "dropped", "b"], ordered=True)
    return frame.assign(
        o=frame["f"].astype(order),
        flag=frame["k"] > 2,
        money=[Decimal(i) / 8 for i in range(len(frame))],
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(frame)) * 2, "D"),
    )


@pytest.mark.parametrize(
    ("terms", "passes"),
    [
        ("x + z | g", 0),
        ("np.log(x) * I(z**2) + flag + I(z > 0) + (1 | f/h) + (0 + x | I(k // 2))", 0),
        ("C(k, levels=[4, 3, 2, 1]) + (1 | day)", 0),
        ("bs(x, knots=[2], lower_bound=1, upper_bound=3)", 0),
        ("f * x + C(k, Sum) + (h | g)", 1),
        ("o + I(o > 'c'):x + money", 1),
        ("C(day.dt.month) + f.str.upper() + (1 | day.dt.year)", 1),
        ("center(x) + standardize(z, ddof=1) + f", 1),
        ("I(center(x) * center(z + 1e8))", 1),
        ("bs(x, knots=[1.5, 2]) + cr(z, knots=[0]) + cc(w, knots=[1, 1.5])", 1),
        ("bs(x, df=3)", 1),
        ("center(z) + f.map(SCORES) + h", 1),
        ("center(z) + pd.cut(x, [1.5, 2, 3])", 1),
        ("te(cr(x, knots=[2]), cr(z, knots=[0]))", 1),
        ("standardize(center(x) ** 2)", 2),
        ("C(center(x) > 0)", 2),
        ("cr(knots=[2], x=x)", 2),
        ("cr(x, knots=[1.5, 2], constraints='center')", 2),
        ("te(cr(x, knots=[2]), cr(z, knots=[0]), constraints='center')", 2),
        ("center(z) + center(f.map(SCORES))", 4),
    ],
)
def test_same_design_in_the_fewest_passes(build, late, terms, passes):
    expected, rows = build(f"y ~ {terms}", late, NAMES, weights="w")
    slices = Slices(cut(late), "w")
    encoder = slices.learn(f"y ~ {terms}")
    assert encoder.design.names == expected.design.names
    assert slices.passes == passes
    columns = np.hstack([encoder.encode_batch(frame)[0].columns for frame in slices.frames])
    # Near 1e8 a mean is itself known to 1e-8 only.
    np.testing.assert_allclose(columns, rows.columns, atol=1e-7 if "1e8" in terms else 1e-12)


def test_categories_that_differ_between_partitions(build, late):
    frames = [frame.astype({"f": "category"}) for frame in cut(late)]
    formula = "y ~ x + f + I(f.cat.codes * z)"
    expected, rows = build(formula, late.astype({"f": "category"}))
    encoder = Slices(frames).learn(formula)
    assert encoder.design.names == expected.design.names
    np.testing.assert_array_equal(encoder.encode_batch(late)[0].columns, rows.columns)


def test_conflicting_orders_are_refused(frame):
    orders = [pd.CategoricalDtype(list(order), ordered=True) for order in ("bac", "cab")]
    with pytest.raises(DataError, match="f has other categories in some partitions"):
        Slices([frame.astype({"f": order}) for order in orders]).learn("y ~ f")


@pytest.mark.parametrize("row", [0, 10, 59])
@pytest.mark.parametrize(
    ("formula", "values", "odd"),
    [
        ("y ~ v", np.arange(60) / 2, "n/a"),
        ("y ~ v", [str(i / 2) for i in range(60)], "n/a"),
        ("y ~ v", ["a", "b"] * 30, 1),
        ("y ~ C(v)", [1, 2] * 30, "1"),
        ("y ~ v", [True, False] * 30, "no"),
        ("y ~ v", ["2020-01-01", "2020-01-02"] * 30, "2020-02-01"),
        ("v ~ x", np.arange(60) / 2, "n/a"),
        ("y ~ standardize(v)", [2.0] * 60, 2.0),
        ("y ~ x + v", [None] * 60, None),
    ],
)
def test_same_error_wherever_the_odd_value_is(build, frame, formula, values, odd, row):
    frame["v"] = pd.Series(values, dtype=object)
    frame.loc[row, "v"] = odd
    with pytest.raises(HierregError) as expected:
        build(formula, frame)
    with pytest.raises(type(expected.value)) as actual:
        Slices(cut(frame)).learn(formula)
    assert str(actual.value) == str(expected.value)


def test_a_partition_of_labels_that_look_like_numbers(frame):
    frame["v"] = ["1", "2"] * 10 + ["a", "b", "c", "d"] * 10
    assert len(Slices(cut(frame)).learn("y ~ v").design.names) == 6


@patsy.stateful_transform
class remember:
    def memorize_chunk(self, x):
        self.first = x[0]

    def memorize_finish(self):
        pass

    def transform(self, x):
        return x - self.first


@pytest.mark.parametrize(
    ("terms", "message", "passes"),
    [
        ("f + bs(x, df=5)", r"Pass 2 inner knots as knots=\[...\]", 0),
        ("cr(x, df=5, constraints='center')", "Pass 4 inner knots", 0),
        ("bs(x, knots=np.quantile(x, [0.5]))", "computes an option from the data", 0),
        ("bs(x, None, [2], 3, False, x.min())", "computes an option from the data", 0),
        ("C(f, levels=sorted(f.unique()))", r"options of C\(\) read the data", 0),
        ("remember(x)", "cannot be learned one partition at a time", 0),
        ("I(x - x.mean())", "depends on other rows", 0),
        ("x.shift()", "depends on other rows", 0),
        ("center(np.argsort(x))", "depends on other rows", 2),
        ("x + (1 | pd.cut(z, 3))", "depends on other rows", 1),
        ("bs(x, knots=[7])", "cannot be evaluated", 1),
    ],
)
def test_what_needs_all_rows_at_once_is_refused(frame, terms, message, passes):
    slices = Slices(cut(frame))
    with pytest.raises(FormulaError, match=message):
        slices.learn(f"y ~ {terms}", {"remember": remember})
    assert slices.passes == passes


def test_a_transform_without_any_defined_row(frame):
    with pytest.raises(DataError, match="infinite or undefined in every row"):
        Slices(cut(frame)).learn("y ~ center(np.log(-x))")
