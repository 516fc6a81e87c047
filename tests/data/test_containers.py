"""Polars' own types, and text that is not quite text."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hierreg
from hierreg import DataError

DOSES = ["low", "mid", "high"]


@pytest.fixture
def trial(frame):
    doses = pl.Series(DOSES * 20, dtype=pl.Enum(DOSES))
    return pl.DataFrame({"y": frame.y.to_numpy(), "dose": doses, "step": [0, 1, 2] * 20})


@pytest.mark.parametrize("has_arrow", [True, False])
def test_an_enum_keeps_its_order(trial, monkeypatch, has_arrow):
    expected = hierreg.ridge("y ~ C(step, Poly)", trial[1:]).fit().params
    monkeypatch.setattr("hierreg.data.columns.find_spec", lambda name: has_arrow)
    data = trial.with_columns(trial["dose"].scatter(0, None))
    assert_allclose(hierreg.ridge("y ~ C(dose, Poly)", data).fit().params, expected)
    regressor = hierreg.HierarchicalRidgeRegressor(formula="C(dose, Poly)")
    assert_allclose(regressor.fit(data[1:].drop("y"), data["y"][1:]).results_.params, expected)


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [([1, 2, 3], pl.Int128), ([2**100, 2**100 + 1, 2**100 + 2], pl.Int128), ("abc", pl.Object)],
)
def test_types_that_only_polars_has(build, trial, labels, dtype):
    values = [labels[j] if isinstance(labels[j], int) else labels[j] * 2 for j in trial["step"]]
    data = trial.with_columns(g=pl.Series(values, dtype=dtype), k=pl.col("step").cast(pl.Int128))
    encoder, rows = build("y ~ 0 + k | g", data)
    assert encoder.design.factors[0].labels.tolist() == values[:3]
    assert_array_equal([rows.codes[0], rows.columns[0]], [trial["step"]] * 2)


def test_a_lazy_frame_is_told_to_collect(trial):
    with pytest.raises(DataError, match=r"data\.collect\(\)"):
        hierreg.ridge("y ~ step", trial.lazy())
    with pytest.raises(DataError, match=r"exog\.collect\(\)"):
        hierreg.HierarchicalRidge(trial["y"], trial.lazy())


@pytest.mark.parametrize("dtype", [object, "string[python]"])
def test_labels_that_differ_after_a_nul_stay_apart(frame, tmp_path, dtype):
    data = frame.assign(g=pd.Series(["a\0b", "a\0c", "d"] * 20, dtype=dtype))
    expected = hierreg.ridge("y ~ x | g", frame.assign(g=[0, 1, 2] * 20)).fit(lambda_delta=1.0)
    model = hierreg.ridge("y ~ x | g", data[:30]).update(data[30:])
    model.fit(lambda_delta=1.0).save(tmp_path / "fit")
    assert_allclose(hierreg.load(tmp_path / "fit").predict(data), expected.fittedvalues)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        lambda labels: pd.Series(labels, dtype="string[python]"),
        lambda labels: pd.Categorical.from_codes([0, 1] * 30, pd.Index(labels[:2], dtype=object)),
    ],
)
def test_a_surrogate_is_refused(frame, convert):
    data = {"y": frame.y, "g": convert(["caf\udce9", "bar"] * 30)}
    with pytest.raises(DataError, match=r"'g' holds the broken character '\\udce9'.*encoding="):
        hierreg.ridge("y ~ 1 | g", data)
