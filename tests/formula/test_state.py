"""Encoders survive storage, pickling and copying, and keep nothing that they do not need."""

import copy
import datetime
import gc
import pickle
import weakref
from decimal import Decimal
from enum import StrEnum
from http import HTTPMethod
from math import tau
from uuid import UUID

import cloudpickle
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from hierreg.errors import StorageError
from hierreg.storage.encoders import read_encoder

DAYS = pd.date_range("2021-03-27", periods=3)
LABELS = {
    "ints": [-5, 0, 2**62],
    "unsigned": np.array([1, 2**63, 2**64 - 1], dtype=np.uint64),
    "huge ints": [1, 2**70, 2**71],
    "floats": [0.1, 0.2, 1e15],
    "text": ["a", "a b", "é"],
    "booleans": [False, True],
    "bytes": [b"a", b"b\x00", b"\xff"],
    "dates": DAYS.date,
    "times": [datetime.time(1), datetime.time(2, 30)],
    "timestamps": DAYS.as_unit("ns") + pd.Timedelta(1, "ns"),
    "zoned": DAYS.tz_localize("Europe/Berlin"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
    "durations": DAYS - DAYS[0],
    "periods": pd.period_range("2020", periods=3, freq="Y"),
    "intervals": pd.interval_range(0.0, 1.5, 3, closed="left"),
    "overlapping": pd.IntervalIndex.from_tuples([(0, 2), (1, 3)]),
    "time intervals": pd.IntervalIndex.from_breaks(DAYS.tz_localize("UTC")),
    "decimals": [Decimal("0.10"), Decimal("2.5")],
    "uuids": [UUID(int=1), UUID(int=2**100)],
    "tuples": [("a", DAYS[0]), ("a", DAYS[1]), ("b", DAYS[0])],
    "sets": [frozenset([1]), frozenset([1, 2])],
    "enums": [HTTPMethod.GET, HTTPMethod.PUT],
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_every_type_of_label(build, reload, labels):
    codes = np.arange(7)[::-1] % len(labels)
    data = pd.DataFrame({"y": 1.0, "g": pd.Series(labels).take(codes).array, "a": "p"})
    encoder, rows = build("y ~ 0 + C(g) | g + a:g", data)
    loaded = reload(encoder)
    for factor, original in zip(loaded.design.factors, encoder.design.factors, strict=True):
        pd.testing.assert_index_equal(factor.labels, original.labels)
    assert loaded.design.factors[0].labels.tolist() == list(labels)
    for result in (rows, loaded.encode(data)):
        assert_array_equal(result.columns.T, np.eye(len(labels))[codes])
        assert_array_equal(result.codes, [codes, codes])


@pytest.mark.skipif(pd.Index(["a"]).dtype == object, reason="pandas 2 keeps the members")
def test_levels_of_a_local_text_enum_are_stored_as_text(build, reload):
    data = {"y": [1, 2], "f": pd.Series([*StrEnum("Size", "big small")], dtype=object)}
    loaded = reload(build("y ~ 0 + f", data)[0])
    assert_array_equal(loaded.encode({"f": ["small"]}).columns, [[0], [1]])


def test_the_callers_names_are_stored(build, reload, frame):
    names = {
        "expit": expit,
        "clip": np.clip,
        "spline": patsy.bs,
        "tau": tau,
        "top": np.inf,
        "knots": np.array([1.5, 2.0]),
        "scores": {"a": 1, "b": 2.5, "c": np.float32(4)},
        "prices": pd.Series([1.0, 3.0], index=["u", "v"]),
        "chosen": ("a", "b"),
        "coding": patsy.Sum(),
    }
    side = (
        "expit(z * tau) + clip(z, 0, top) + spline(x, knots=knots) + f.map(scores) "
        "+ h.map(prices) + f.isin(chosen) + C(k, coding) + np.linalg.norm([x, z], axis=0)"
    )
    expected = patsy.dmatrix(side, frame, eval_env=patsy.EvalEnvironment([names, {"np": np}]))
    encoder, rows = build(f"y ~ {side}", frame, names)
    names["scores"]["a"] = 9
    assert_allclose(rows.columns.T, expected)
    for clone in (reload(encoder), pickle.loads(pickle.dumps(encoder))):
        assert_array_equal(clone.encode(frame).columns, rows.columns)


def test_local_functions_are_needed_only_to_predict(build, reload, frame):
    names = {"double": lambda v: 2 * v, "half": lambda v: v / 2}
    encoder, _ = build("half(y) ~ 0 + double(x)", frame, names)
    loaded = reload(encoder)
    assert loaded.design.names == ("double(x)",)
    with pytest.raises(StorageError, match="needs 'double'"):
        loaded.encode(frame)
    for clone in (
        reload(loaded, {"double": names["double"]}),
        copy.deepcopy(encoder),
        pickle.loads(pickle.dumps(encoder)),
        pickle.loads(cloudpickle.dumps(encoder)),
    ):
        assert_array_equal(clone.encode(frame).columns[0], 2 * frame.x)


def test_the_callers_own_stateful_transform(build, reload, frame):
    class Share:
        def memorize_chunk(self, x):
            self.total = x.sum()

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x / self.total

    names = {"share": patsy.stateful_transform(Share)}
    encoder, _ = build("y ~ 0 + share(x)", frame, names)
    for clone in (reload(encoder, names), pickle.loads(pickle.dumps(encoder))):
        assert_allclose(clone.encode(frame[:2]).columns[0], frame.x[:2] / frame.x.sum())


def test_neither_the_namespace_nor_the_rows_are_kept(build):
    x = np.random.default_rng(0).uniform(size=20_000)
    data, bystander = pd.DataFrame({"y": x, "x": x, "g": x > 0.5}), np.ones(3)
    alive = [weakref.ref(value) for value in (x, data, bystander)]
    encoder = build("y ~ bs(x, df=4) + np.exp(v) | g", data, {"v": x, "other": bystander})[0]
    del x, data, bystander
    gc.collect()
    assert [reference() for reference in alive] == [None] * 3
    assert len(pickle.dumps(encoder)) < 5000


def test_a_damaged_state_is_refused():
    with pytest.raises(StorageError, match="cannot be read"):
        read_encoder({"formula": "y ~ x"}, {})
