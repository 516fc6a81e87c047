"""The array interface names, shares and checks columns."""

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from hierreg import HierarchicalRidge
from hierreg.errors import DataError, OptionError
from hierreg.formula.array_design import from_arrays
from hierreg.formula.call import ModelCall


@pytest.fixture
def exog(frame):
    return np.column_stack([frame.x, np.ones(len(frame)), frame.z])


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, np.ma.masked_invalid])
def test_unnamed_arrays(frame, exog, convert):
    exog[0, 0] = exog[1, 1] = np.nan
    encoder, rows = from_arrays(convert(frame.y.to_numpy()), convert(exog), frame.f.tolist())
    design, (factor,) = encoder.design, encoder.design.factors
    assert (design.endog_name, design.names, design.intercept) == ("y", ("x1", "const", "x2"), 1)
    assert (factor.name, factor.columns, factor.implicit) == ("group", (0, 1, 2), True)
    assert_array_equal(rows.columns.T, exog[2:])
    assert_array_equal(factor.labels[rows.codes[0]], frame.f[2:])


def test_pandas_objects_are_named_and_aligned(frame):
    backwards = frame[::-1]
    encoder, rows = from_arrays(
        frame.z, backwards[["x", "k"]], backwards.k, call=ModelCall(weights=backwards.w)
    )
    design = encoder.design
    assert (design.endog_name, design.names, design.intercept) == ("z", ("x", "k"), None)
    assert_array_equal([*rows.columns, rows.weights], frame[["x", "k", "w"]].T)
    assert_array_equal(rows.codes[0], frame.k - 1)
    predicted = encoder.encode(frame, groups=backwards.k)
    assert_array_equal(predicted.columns, rows.columns)
    assert_array_equal(predicted.codes, rows.codes)
    with pytest.raises(DataError, match="no column 'k'"):
        encoder.encode(frame[["x", "w"]], groups=frame.k)


def test_polars_and_boolean_columns(frame):
    data = pl.from_pandas(frame.assign(b=frame.z > 0))
    encoder, rows = from_arrays(data["y"], data["x", "b"], data["f"])
    assert (encoder.design.names, encoder.design.factors[0].name) == (("x", "b"), "f")
    assert_array_equal(rows.columns, [frame.x, frame.z > 0])


def test_varying_columns_are_shared_where_equal(reload, frame, exog):
    varying = np.column_stack([frame.z, frame.w, np.ones(len(frame))])
    encoder, rows = from_arrays(frame.y, exog, frame.g, varying)
    design, (factor,) = encoder.design, encoder.design.factors
    assert (design.n_exog, design.varying_names(factor)) == (3, ["x2", "z1", "const"])
    assert not factor.implicit
    predicted = reload(encoder).encode(exog, groups=frame.g, exog_group=varying)
    assert_array_equal(predicted.columns, rows.columns)
    with pytest.raises(DataError, match="need exog_group="):
        encoder.encode(exog, groups=frame.g)
    with pytest.raises(DataError, match=r"'x2' was equal"):
        encoder.encode(exog, groups=frame.g, exog_group=varying * 2)


def test_gaps_in_other_rows_do_not_make_columns_equal():
    sparse = [1, np.nan, np.nan, np.nan, 1]
    encoder, _ = from_arrays(range(5), np.column_stack([[1, 1, 1, 1, 2], sparse]))
    assert encoder.design.names == ("x1", "const")


def test_an_intercept_that_only_varies(frame):
    encoder, _ = from_arrays(frame.y, frame.x, frame.g, np.ones(len(frame)))
    assert (encoder.design.names, encoder.design.intercept) == (("x", "const"), 1)
    assert_array_equal(encoder.encode([2, 3], groups=[5, 6]).columns, [[2, 3], [1, 1]])


def test_several_factors(frame, exog):
    encoder, rows = from_arrays(frame.y, exog, frame[["g", "f"]], {"f": exog[:, 1]})
    assert [(f.name, f.columns) for f in encoder.design.factors] == [("g", (0, 1, 2)), ("f", (1,))]
    for groups in (frame, {"f": frame.f, "g": frame.g}, frame[["g", "f"]].to_numpy()):
        assert_array_equal(encoder.encode(exog, groups=groups).codes, rows.codes)
    unnamed, _ = from_arrays(frame.y, exog, frame[["g", "k"]].to_numpy())
    assert [factor.name for factor in unnamed.design.factors] == ["group1", "group2"]


def test_tuples_are_single_labels():
    pairs = [("b", 1), ("a", 2), ("b", 1)]
    for groups in (pairs, pd.MultiIndex.from_tuples(pairs)):
        encoder, rows = from_arrays([1, 2, 3], [1, 1, 1], groups)
        assert encoder.design.factors[0].labels.tolist() == [("a", 2), ("b", 1)]
        assert rows.codes[0].tolist() == [1, 0, 1]


def test_new_rows(frame, exog):
    encoder, rows = from_arrays(frame.y, exog, frame.g)
    one = encoder.encode(exog[4], groups=frame.g[4])
    assert_array_equal(one.columns, rows.columns[:, 4:5])
    assert_array_equal(one.codes[0], rows.codes[0][4:5])
    assert_array_equal(encoder.encode(exog, population=True).codes, -np.ones((1, 60)))
    batch, (labels,) = encoder.encode_batch(exog[:2], groups=[9, 8], endog=[0.5, 1.5])
    assert (batch.endog.tolist(), batch.codes[0].tolist()) == ([0.5, 1.5], [1, 0])
    assert labels.tolist() == [8, 9]
    with pytest.raises(DataError, match="need groups="):
        encoder.encode(exog)
    with pytest.raises(DataError, match="exog has 2 columns, but the model has 3"):
        encoder.encode(exog[:, :2], groups=frame.g)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, 2, 3]), "has 3 values"),
        (([1, 2], [1, 2], [1, "1"]), "mixes numbers and text"),
        (([1, 2], [1, 2], [1, 2, 3]), "has 3 values"),
        (([1, 2], ["1.5", "2"]), "numbers stored as text"),
        (([1, 2], [1, np.inf]), "x1 is infinite"),
        (([1, 2], [[1, 2], [3]]), "differ in length"),
        (([1, 2], np.ones((2, 2, 2))), "two dimensions"),
        (([1, 2], np.ones((2, 0))), "no columns"),
        ((np.ones((2, 2)), [1, 2]), "endog must be one column"),
        (([], []), "no rows"),
        (([1, None], [None, 2]), "No row is left"),
        (([1, 2], pd.DataFrame(np.eye(2), columns=["a", "a"])), "several columns named 'a'"),
        (([1, 2], {"a": [1, 2]}, [1, 2], pd.Series([3, 4], name="a")), "Rename"),
        (([1, 2], [1, 2], [1, 2], [[1, 1], [2, 2]]), "'x1' twice"),
        (([1, 2], [1, 2], [1, 2], {"g": [1, 1]}), "names the factor 'g'"),
    ],
)
def test_bad_arrays_name_the_cause(arguments, message):
    with pytest.raises(DataError, match=message):
        from_arrays(*arguments)


def test_options_that_need_others():
    with pytest.raises(OptionError, match="needs groups"):
        from_arrays([1, 2], [1, 2], None, [1, 1])
    with pytest.raises(OptionError, match="not names"):
        from_arrays([1, 2], [1, 2], call=ModelCall(weights="w"))


def test_a_wide_matrix_in_row_order():
    exog = np.random.default_rng(0).normal(size=(1001, 90))
    assert_array_equal(from_arrays(exog[:, 0], exog)[1].columns, exog.T)


def test_patsys_matrices_keep_their_names(frame):
    encoder, _ = from_arrays(*patsy.dmatrices("z ~ f + x", frame))
    assert encoder.design.endog_name == "z"
    assert encoder.design.names == ("Intercept", "f[T.b]", "f[T.c]", "x")


def test_arguments_for_new_rows_are_not_ignored_without_them(frame):
    res = HierarchicalRidge(frame.y, frame.x, frame.g).fit(lambda_delta=1)
    for given in ({"groups": frame.g[::-1]}, {"offset": frame.z}):
        with pytest.raises(OptionError, match="pass data too"):
            res.predict(**given)
