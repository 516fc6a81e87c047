"""A term gives the values that it gave in the fit, or an error, whatever the caller changes."""

import json
import pickle
import sys
from collections import Counter, OrderedDict, namedtuple
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

import hierreg
from hierreg.errors import FormulaError, StorageError
from hierreg.storage.encoders import read_encoder, write_encoder

CHANGED = {"expected_exception": FormulaError, "match": "no longer gives the values"}


def test_functions_in_a_loop_keep_their_own_variables(frame):
    def helper(x):
        return x**p

    def power(x):
        return helper(x) + (x > cuts["upper"][0])

    cuts, fits = {"upper": [2.0]}, {}
    for p in (1, 2, 3):
        fits[p] = hierreg.ridge("y ~ power(x) + (1 | g)", frame).fit(lambda_delta=1)
        cuts["upper"][0] += 1e-2
    for res in fits.values():
        for clone in (res, pickle.loads(pickle.dumps(res))):
            assert_allclose(clone.predict(frame), res.fittedvalues)


def test_a_scripts_function_keeps_its_globals(build, frame):
    script = {"__name__": "__main__", "np": np, "p": 2}
    exec("def power(x): return np.array([v**p for v in x])", script)
    encoder, _ = build("y ~ 0 + power(x)", frame, script)
    script["p"] = 3
    assert_allclose(encoder.encode(frame).columns[0], frame.x**2)


def test_nested_containers_are_copied(build, frame):
    names = {"config": {"scores": {"a": 1, "b": 2, "c": 4}, "powers": [np.array([2.0])]}}
    encoder, rows = build("y ~ f.map(config['scores']) + I(x**config['powers'][0])", frame, names)
    names["config"]["scores"]["a"] = 9
    names["config"]["powers"][0][0] = 3
    assert_array_equal(encoder.encode(frame).columns, rows.columns)


@pytest.mark.parametrize(
    ("formula", "field", "value"),
    [
        ("y ~ I(x**config.p)", "p", 2.001),
        ("y ~ I(x > config.p)", "p", 2.2),
        ("y ~ center(x**config.p) + f.map(config.gaps)", "p", 3),
        ("y ~ I((x - z)**2 * config.p)", "p", 3),
        ("y ~ C(f.map(config.names))", "names", {"a": "A", "b": "A", "c": "B"}),
        ("y ~ I(f.map(config.scores) * k)", "scores", {"a": 1, "b": 2, "c": 5}),
        ("y ~ I((t - config.start).dt.days)", "start", pd.Timestamp("2020-01-02")),
        ("y ~ I(pd.to_datetime(day).dt.day ** config.p)", "p", 3),
        ("y ~ I(month.dt.year ** config.p)", "p", 3),
        ("y ~ I(np.minimum(top, 5) ** config.p)", "p", 3),
        ("y ~ note.str.count(config.pattern)", "pattern", "[0-9]"),
        ("y ~ x | I(g // config.p)", "p", 20),
        ("I(y * config.p) ~ x", "p", 3),
    ],
)
def test_a_changed_field_is_refused(build, reload, frame, formula, field, value):
    frame["t"] = pd.date_range("2020", periods=len(frame))
    frame["day"] = frame.t.astype(str)
    frame["month"] = pd.period_range("2020", periods=len(frame), freq="M")
    frame["top"] = frame.x.mask(frame.x > 2.8, np.inf)
    frame["note"] = [f"Note {'a' * (i % 7)} {i}" for i in range(len(frame))]
    config = SimpleNamespace(
        p=2,
        gaps={"a": 1, "b": 2},
        names={"a": "A", "b": "B", "c": "B"},
        scores={"a": 1, "b": 2, "c": 4},
        start=pd.Timestamp("2020"),
        pattern="[a-z]",
    )
    encoder, rows = build(formula, frame, {"config": config})
    clones = [encoder, reload(encoder, {"config": config})]
    for clone in clones:
        assert_array_equal(clone.encode_batch(frame)[0].columns, rows.columns)
    setattr(config, field, value)
    for clone in clones:
        with pytest.raises(**CHANGED):
            clone.encode_batch(frame[:1])


def test_a_refitted_scaler_is_refused_until_it_is_restored(frame):
    scaler = StandardScaler().fit(frame[["x"]].to_numpy())

    def scaled(x):
        return scaler.transform(x.to_numpy()[:, None])

    model = hierreg.ridge("y ~ scaled(x) + (1 | g)", frame)
    res = model.fit(lambda_delta=1)
    scaler.fit(frame[["z"]].to_numpy())
    for call in (res.predict, res.get_prediction, model.update):
        with pytest.raises(**CHANGED):
            call(frame)
    scaler.fit(frame[["x"]].to_numpy())
    assert_allclose(res.predict(frame), res.fittedvalues)


@pytest.mark.parametrize("term", ["np.minimum(x, config.cap)", "np.minimum(x, module.cap)"])
def test_lazy_rows_are_held_to_every_partitions_values(frame, term, monkeypatch, tmp_path):
    config, module = SimpleNamespace(cap=2.8), ModuleType("settings")
    monkeypatch.setitem(sys.modules, "settings", module)
    module.cap = 2.8
    frame = frame.sort_values("x", ignore_index=True)
    res = hierreg.ridge(f"y ~ {term} + (1 | g)", dd.from_pandas(frame, 4)).fit(lambda_delta=1)
    lazy, expected = res.fittedvalues, res.predict(frame)
    res.save(tmp_path / "fit")
    config.cap = module.cap = 2.9
    try:
        assert_allclose(lazy.compute(), expected)
    except FormulaError as error:
        assert CHANGED["match"] in str(error)
    loaded = hierreg.load(tmp_path / "fit")
    with pytest.raises(**CHANGED):
        loaded.predict(frame)


def test_another_function_of_the_same_name_is_refused_on_loading(build, reload, frame, monkeypatch):
    encoder, rows = build("y ~ bend(x)", frame, {"bend": lambda x: x**2})
    with pytest.raises(**CHANGED):
        reload(encoder, {"bend": lambda x: x**3}).encode(frame)
    rewritten = reload(encoder, {"bend": lambda x: np.exp(2 * np.log(x))})
    assert_allclose(rewritten.encode(frame).columns, rows.columns)

    module = ModuleType("features")
    monkeypatch.setitem(sys.modules, "features", module)
    exec("def bend(x): return x**2", vars(module))
    state = write_encoder(build("y ~ bend(x)", frame, {"bend": module.bend})[0])
    exec("def bend(x): return x**3", vars(module))
    with pytest.raises(**CHANGED):
        read_encoder(state, {}).encode(frame)


def test_no_value_of_a_single_row_is_saved(build, frame):
    frame["name"] = [f"Patient {i}" for i in range(len(frame))]
    frame["income"] = np.arange(len(frame)) ** 2 * 1000 + 7
    names = {"score": lambda x, name, income: x * name.str.len() + income}
    encoder, _ = build("y ~ score(x, name, income)", frame, names)
    probes = encoder.predictors[0].probes
    for column, values in probes.inputs.items():
        assert set(values).isdisjoint(frame[column])
    text = json.dumps(write_encoder(encoder), default=np.ndarray.tolist)
    assert repr(float(probes.inputs["x"][0])) in text
    assert "Patient" not in text


def test_a_function_of_the_training_values_alone_is_checked_but_saves_none(build, frame):
    frame["name"] = [f"Patient {i}" for i in range(len(frame))]
    ages = pd.DataFrame({"age": frame.x.to_numpy()}, frame.name)
    encoder, rows = build("y ~ age(name)", frame, {"age": lambda n: ages.age[n].to_numpy()})
    assert_array_equal(encoder.encode(frame).columns, rows.columns)
    assert "Patient" not in json.dumps(write_encoder(encoder), default=np.ndarray.tolist)
    ages["age"] += 1
    with pytest.raises(**CHANGED):
        encoder.encode(frame)


def test_plain_formulas_have_no_probes(build, frame):
    names = {"knots": [1.5, 2.0], "scores": {"a": 1, "b": 2, "c": 4}, "clip": np.clip}
    encoder, _ = build(
        "y ~ np.log(x) + bs(x, knots=knots) + clip(f.map(scores), 0, 3)", frame, names
    )
    assert [each.probes for each in encoder.predictors] == [None] * 3


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("I(x**v.power)", namedtuple("Settings", "shift power")(1, 2)),
        ("f.map(v)", Counter(a=2, b=1)),
        ("f.map(v)", OrderedDict(a=2, b=1, c=5)),
        ("I(x * v.mean())", np.ma.masked_array([1.0, 99.0, 2.0], [0, 1, 0])),
        ("I(x * v.codes[0])", pd.Categorical(["b", "a"], ["c", "b", "a"])),
        ("I(f == v.max())", pd.Series(pd.Categorical(["b", "a"], ["b", "a"], ordered=True))),
    ],
)
def test_containers_are_saved_as_what_they_are(build, reload, frame, term, value):
    expected = patsy.dmatrix(term, frame, eval_env=patsy.EvalEnvironment([{"v": value}]))
    loaded = reload(build(f"y ~ {term}", frame, {"v": value})[0])
    assert_allclose(loaded.encode(frame).columns.T, expected)


def test_a_container_with_its_own_behaviour_is_saved_by_name(build, reload, frame):
    class Scores(dict):
        def __missing__(self, key):
            return 7

    class Line(NamedTuple):
        slope: float

        def at(self, x):
            return self.slope * x

    for term, value in {"f.map(v)": Scores(a=1), "v.at(x)": Line(2.0)}.items():
        encoder, rows = build(f"y ~ {term}", frame, {"v": value})
        with pytest.raises(StorageError, match="needs 'v'"):
            reload(encoder).encode(frame)
        assert_array_equal(reload(encoder, {"v": value}).encode(frame).columns, rows.columns)
