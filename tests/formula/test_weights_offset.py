"""Weights and offsets as expressions or numbers equal the same values as columns."""

import pickle
import re

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg import DataError

FORMULA = "y ~ center(x) + f + (1 | g)"
GIVEN = {"lambda_delta": 2.0}
CASES = [
    ("1 / w**2", "np.log(k)"),
    ("np.where(z > -1, w, 0)", "k.map({1: 0, 2: 5, 3: 1})"),
    ("w.fillna(1)", "z"),
    (2, 3.0),
]


def as_columns(data, weights, offset):
    scope = {"np": np, **data}
    return data.assign(W=eval(str(weights), scope), O=eval(str(offset), scope))


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize(("weights", "offset"), CASES)
def test_fit_predict_update_and_save(frame, tmp_path, weights, offset, on_dask):
    def given(data):
        return dd.from_pandas(data, npartitions=3) if on_dask else data

    def computed(values):
        return values.compute() if on_dask else values

    frame.loc[5, "w"] = np.nan
    columns = as_columns(frame, weights, offset)
    reference = hierreg.ridge(FORMULA, columns, "W", "O")
    model = hierreg.ridge(FORMULA, given(frame), weights, offset)
    res, expected = model.fit(**GIVEN), reference.fit(**GIVEN)
    assert_allclose([*res.params, res.scale], [*expected.params, expected.scale])
    assert_allclose(computed(res.fittedvalues), expected.fittedvalues)
    assert_allclose(computed(res.predict(given(frame))), expected.predict(columns))
    assert_allclose(
        pickle.loads(pickle.dumps(model)).update(given(frame[:20])).fit(**GIVEN).params,
        reference.update(columns[:20]).fit(**GIVEN).params,
    )
    res.save(tmp_path / "fit")
    loaded, rows = hierreg.load(tmp_path / "fit"), columns.W > 0
    assert_allclose(
        loaded.get_prediction(frame[rows]).summary_frame().astype(float),
        expected.get_prediction(columns[rows]).summary_frame().astype(float),
    )
    assert re.search(
        rf"Offset\W+{re.escape(str(offset).removesuffix('.0'))}", str(loaded.summary())
    )
    other = computed(res.predict(given(frame), offset="np.exp(z)"))
    assert_allclose(other, expected.predict(frame, offset=np.exp(frame.z)))


def test_an_expression_may_be_undefined_in_rows_that_are_left_out(frame):
    frame.loc[:1, "k"] = -1
    with pytest.raises(DataError, match=r"np.log\(k\) is infinite or undefined in 2 rows"):
        hierreg.ridge(FORMULA, frame, offset="np.log(k)")
    frame.loc[0, "y"], frame.loc[1, "w"] = np.nan, 0
    assert hierreg.ridge(FORMULA, frame, "w**2", "np.log(k)").fit(**GIVEN).nobs == 58


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("log(k)", r"Write 'np.log\(k\)'"),
        ("np.log(kk)", "Did you mean k"),
        ("unit price", "not a column"),
        ("3", "number without quotes"),
        ("w / w.mean()", "as a column first"),
        ("center(w)", "as a column first"),
        ("np.cumsum(w)", "as a column first"),
        ("f.str.upper()", "must be numeric"),
    ],
)
@pytest.mark.parametrize("argument", ["weights", "offset"])
def test_what_cannot_be_computed_is_refused(frame, argument, text, words):
    for data in (frame, dd.from_pandas(frame, npartitions=2)):
        with pytest.raises(hierreg.HierregError, match=words):
            hierreg.ridge(FORMULA, data, **{argument: text})


def test_a_columns_name_is_never_read_as_an_expression(frame):
    res = hierreg.ridge(FORMULA, frame.assign(**{"w-1": frame.z}), offset="w-1").fit(**GIVEN)
    assert_allclose(res.params, hierreg.ridge(FORMULA, frame, offset="z").fit(**GIVEN).params)
    with pytest.raises(DataError, match="'w-1' is not a column"):
        res.predict(frame)


def test_one_number_is_remembered_among_arrays(frame):
    res = hierreg.HierarchicalRidge(frame.y, frame[["x"]], offset=3.0).fit()
    assert_allclose(res.predict(frame[["x"]]), 3 + frame.x * res.params["x"])
