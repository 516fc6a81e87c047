"""Any dtype gives the right columns or a clear error, under one row mask."""

from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hierreg.data.usable_rows import row_labels
from hierreg.errors import DataError, OptionError


def without(frame, column, rows, blank=None):
    values = frame[column].astype(object)
    values.iloc[rows] = blank
    return frame.assign(**{column: values})


def assert_same_fit(actual, expected):
    (encoder, rows), (reference, reference_rows) = actual, expected
    assert encoder.design.names == reference.design.names
    for name in ("columns", "endog", "codes", "weights", "offset"):
        assert_array_equal(getattr(rows, name), getattr(reference_rows, name))
    for factor, other in zip(encoder.design.factors, reference.design.factors, strict=True):
        assert factor.labels.tolist() == other.labels.tolist()


@pytest.mark.parametrize("blank", [np.nan, None, pd.NA, pd.NaT, Decimal("NaN")])
@pytest.mark.parametrize("column", ["y", "x", "z", "f", "g", "w", "k"])
def test_one_mask_comes_before_any_learning(build, frame, column, blank):
    side = "center(x) + standardize(x) + bs(x, df=4) + I(z > 0) + f"
    row = frame.x.argmax()
    data = without(frame, column, [row], blank)
    encoder, rows = build(f"y ~ {side} | g", data, weights="w", offset="k")
    rest = frame.drop(index=row)
    assert_array_equal(rows.used, frame.index != row)
    assert_allclose(rows.columns.T, patsy.dmatrix(side, rest), atol=1e-13)
    assert_array_equal([rows.endog, rows.weights, rows.offset], rest[["y", "w", "k"]].T)
    assert_array_equal(encoder.design.factors[0].labels[rows.codes[0]], rest.g)
    with pytest.raises(DataError, match=f"'{column}' is missing in 1 row"):
        build(f"y ~ {side} | g", data, weights="w", offset="k", missing="raise")


def test_zero_weights_are_the_same_as_absent_rows(build, frame):
    gone = (frame.f == "a") | (frame.g == 5)
    data = frame.assign(
        w=frame.w.mask(gone, 0), x=frame.x.mask(gone, -1), z=frame.z.mask(gone, np.nan)
    )
    formula = "y ~ center(np.log(x)) + f + I(z - z.mean()) | g"
    fit = build(formula, data, weights="w", missing="raise")
    assert_same_fit(fit, build(formula, frame[~gone], weights="w"))
    assert_array_equal(fit[1].used, ~gone)


@pytest.mark.parametrize("bad", [0, -1, np.inf])
@pytest.mark.parametrize(
    "term", ["np.log(x)", "center(np.log(x))", "bs(np.log(x), df=4)", "np.log(x.clip(-5))"]
)
def test_undefined_values_name_the_term_and_the_count(build, frame, term, bad):
    frame.loc[[3, 4], "x"] = bad
    for formula in (f"y ~ {term}", f"{term} ~ z")[: 1 if term.startswith("bs") else 2]:
        with pytest.raises(DataError, match="undefined in 2 rows") as raised:
            build(formula, frame)
        assert term in str(raised.value)


def test_infinity_and_overflow(build, frame):
    frame["big"] = 1e308
    assert_array_equal(build("y ~ 0 + big", frame)[1].columns, 1e308)
    with pytest.raises(DataError, match="big:k is infinite"):
        build("y ~ big:k", frame)
    frame.loc[0, "w"] = np.inf
    with pytest.raises(DataError, match="w is infinite or undefined in 1 row"):
        build("y ~ w", frame)
    with pytest.raises(DataError, match="weights is infinite"):
        build("y ~ x", frame, weights="w")
    frame.loc[0, "y"] = np.nan
    assert len(build("y ~ w", frame)[1].endog) == len(frame) - 1


NUMERIC = ["Int64", "UInt8", "Float64", "Float32", "float32", "int8", "uint64", "object"]
NUMERIC += ["int32[pyarrow]", "double[pyarrow]", "Sparse[float]"]
TEXT = ["object", "string", "string[pyarrow]", "category", pd.ArrowDtype(pa.large_string())]
TEXT += [pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))]
CONVERSIONS = {
    **{dtype: lambda d, t=dtype: d.astype({"k": t, "g": t}) for dtype in NUMERIC},
    **{f"text {dtype}": lambda d, t=dtype: d.astype({"f": t, "h": t}) for dtype in TEXT},
    "Decimal": lambda d: d.assign(k=d.k.map(Decimal), g=d.g.map(Decimal)),
    "Arrow decimal": lambda d: d.assign(k=d.k.map(Decimal).astype(pd.ArrowDtype(pa.decimal128(5)))),
    "boolean": lambda d: d.astype({"b": "boolean"}),
    "object boolean": lambda d: d.astype({"b": object}),
    "convert_dtypes": lambda d: d.convert_dtypes(),
    "Arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": pl.from_pandas,
    "Polars categorical": lambda d: pl.from_pandas(d).cast({"f": pl.Categorical}),
    "Arrow table": pa.Table.from_pandas,
    "lists": lambda d: d.to_dict("list"),
    "records": lambda d: d.to_records(),
    "index levels": lambda d: d.set_index(["g", "h"]),
    "duplicate index": lambda d: d.set_axis([3, 1] * (len(d) // 2)),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_dtypes_and_containers_do_not_matter(build, frame, convert):
    frame["b"] = frame.z > 0
    formula = "b ~ k + I(k**40) + np.log(k) + center(k) + f + b:x + I(h == 'u') | g/h"
    expected = build(formula, frame.astype({"k": float}), weights="k")
    assert_same_fit(build(formula, convert(frame), weights="k"), expected)
    predicted = expected[0].encode(convert(frame))
    assert_array_equal(predicted.columns, expected[1].columns)
    assert_array_equal(predicted.codes, expected[1].codes)


@pytest.mark.parametrize("convert", [lambda d: d, pl.from_pandas, pa.Table.from_pandas])
def test_nulls_in_nullable_types(build, frame, convert):
    frame = frame.assign(b=frame.z > 0, g=frame.g + 2**60)
    data = frame.convert_dtypes()
    for row, column in enumerate("xkfbg"):
        data.loc[row, column] = pd.NA
    formula = "y ~ x + C(k) + f + b | g"
    assert_same_fit(build(formula, convert(data)), build(formula, frame[5:]))


def test_integers_do_not_overflow(build):
    data = {"y": np.ones(2), "a": np.int16([300, -200]), "t": np.int64([1_700_000_000, 2])}
    _, rows = build("y ~ 0 + I(a**2) + cube(t) + I(a**-1)", data, {"cube": lambda v: v * v * v})
    assert_allclose(rows.columns, [[9e4, 4e4], [1.7e9**3, 8], [1 / 300, -1 / 200]])


def test_integers_still_index_and_spell_labels(build, frame):
    prices = np.array([0, 1.5, 2.5, 4, 8])
    encoder, rows = build("y ~ 0 + prices[k] | g.astype(str)", frame, {"prices": prices})
    assert_array_equal(rows.columns[0], prices[frame.k])
    assert encoder.design.factors[0].labels[0] == "15"
    predicted = encoder.encode(frame.astype({"k": float, "g": float}))
    assert_array_equal(predicted.columns, rows.columns)
    assert_array_equal(predicted.codes, rows.codes)


@pytest.mark.parametrize(
    "values",
    [
        ["3.5", "4"],
        ["1,234", "987"],
        ["3,5", "-1,25"],
        ["1.5", "2.5", "n/a"],
        [1.5, 2.5, "n/a"],
        ["$1,200.00", "12%", " 1 234"],
        ["R$ 1,50", "₹20"],
    ],
)
@pytest.mark.parametrize("formula", ["y ~ t", "t ~ x", "y ~ np.log(t)", "y ~ I(t * 2)"])
def test_numbers_as_text_are_refused(build, frame, values, formula):
    frame["t"] = pd.Series(values * 30)
    with pytest.raises(DataError, match=r"\bt\b.* numbers stored as text.*pd.to_numeric"):
        build(formula, frame)


@pytest.mark.parametrize("odd", ["n/a", "−2.5", "(2.5)", "2,500.0"])
def test_the_value_that_made_numbers_text_is_shown(build, odd):
    values = [str(i / 4) for i in range(1000)]
    values[501] = odd
    with pytest.raises(DataError) as raised:
        build("y ~ t", {"y": np.ones(1000), "t": values})
    assert f"such as {odd!r}" in str(raised.value)


def test_prices_with_a_currency_code_are_refused(build, frame):
    with pytest.raises(DataError, match="numbers stored as text"):
        build("y ~ t", frame.assign(t=frame.x.map("EUR {:.2f}".format)))


def test_an_iterator_is_not_one_label_for_all_rows(build, frame):
    with pytest.raises(DataError, match="is a map"):
        build("y ~ t", {"y": frame.y, "t": map(float, frame.x)})


@pytest.mark.parametrize("gap", [False, True])
def test_later_changes_to_the_data_do_not_reach_the_rows(build, gap):
    values = np.arange(40.0).reshape(4, 10)
    values[0, 0] = np.nan if gap else 1
    data = pd.DataFrame(values.T, columns=["y", "x", "w", "z"], copy=False)
    expected = values[:, int(gap) :].copy()
    _, rows = build("y ~ 0 + x", data, weights="w", offset="z")
    values[:], data.index.name = -1, "renamed"
    assert_array_equal([rows.endog, *rows.columns, rows.weights, rows.offset], expected)
    assert rows.used_index.name is None


def test_numbers_as_text_are_labels_on_request(build, frame):
    frame["t"] = frame.k.astype(str)
    encoder, _ = build("y ~ C(t) | t", frame)
    assert encoder.design.names[1:] == ("C(t)[T.2]", "C(t)[T.3]", "C(t)[T.4]")


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t,
        lambda t: t.dt.tz_localize("UTC"),
        lambda t: t.dt.date,
        lambda t: t.dt.to_period("D"),
        lambda t: t - t.min(),
        lambda t: t.dt.strftime("%Y-%m-%d"),
        lambda t: t.dt.strftime("%d.%m.%Y"),
    ],
)
def test_dates_are_labels_but_not_numbers(build, frame, convert):
    frame["t"] = convert(pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.k, "D"))
    with pytest.raises(DataError, match=r"t holds dates.*\.dt\..*C\(t\)"):
        build("y ~ t", frame)
    _, rows = build("y ~ C(t) | t", frame)
    assert_array_equal(rows.columns.T, patsy.dmatrix("C(k)", frame))
    assert_array_equal(rows.codes[0], frame.k - 1)


def test_expressions_can_use_dates(build, frame):
    frame["t"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.k, "D")
    encoder, rows = build("y ~ 0 + t.dt.day + I((t - t0).dt.days)", frame, {"t0": frame.t.min()})
    assert_array_equal(rows.columns, [frame.k + 1, frame.k - 1])
    assert_array_equal(encoder.encode(frame[:1]).columns, rows.columns[:, :1])


def test_unused_levels_are_left_out_and_the_order_is_kept(build, frame):
    frame["f"] = pd.Categorical(frame.f, ["q", "c", "b", "a"])
    encoder, rows = build("y ~ f | f", frame.assign(y=frame.y.mask(frame.f == "b")))
    assert encoder.design.names == ("Intercept", "f[T.a]")
    assert encoder.design.factors[0].labels.tolist() == ["a", "c"]
    assert_array_equal(rows.columns[1], frame.f[frame.f != "b"] == "a")
    ordered = pl.DataFrame({"y": [1, 2], "f": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"]))})
    assert build("y ~ f", ordered)[0].design.names == ("Intercept", "f[T.a]")


def test_labels_that_look_missing_are_labels(build):
    labels = ["NA", "Nan", "None", "null", "undefined"]
    encoder, rows = build("y ~ g | g", {"y": range(5), "g": labels})
    assert rows.used is None
    assert encoder.design.factors[0].labels.tolist() == labels


@pytest.mark.parametrize(
    "ids", [[5, -3, 5, 9], [2**62, -(2**62), 2**62, 2**62 + 1], [0.5, -1.5, 0.5, 9.0]]
)
def test_group_ids_of_any_range(build, ids):
    encoder, rows = build("y ~ 1 | g", {"y": range(4), "g": ids})
    assert encoder.design.factors[0].labels.tolist() == sorted(set(ids))
    assert rows.codes[0].tolist() == [1, 0, 1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: without(d, "g", [0], "5"), "g mixes numbers and text"),
        (lambda d: pd.concat([d, d.x], axis=1), "several columns named 'x'"),
        (lambda d: d[:0], "no rows"),
        (lambda d: pd.DataFrame(), "no rows"),
        (lambda d: d.assign(x=None), "No row is left.*'x' is missing in 60 rows"),
        (lambda d: d.assign(w=0), "No row is left.*zero"),
        (lambda d: d.assign(w=d.w.mask(d.k == 1, -1)), "negative in 15 rows"),
        (lambda d: d.drop(columns="w"), "weights='w' is not a column"),
        (lambda d: d.assign(y=d.f), "response y must be numeric"),
        (lambda d: d.assign(x=d.x * 1j), "complex"),
        (lambda d: d.assign(x=[[1]] * 60), "'x' holds lists"),
        (lambda d: {**d, "x": [1, 2]}, "'x' has 2 values"),
        (lambda d: d.to_numpy(), "data must be"),
    ],
)
def test_unusable_data_name_the_cause(build, frame, change, message):
    with pytest.raises(DataError, match=message):
        build("y ~ x | g", change(frame), weights="w")


def test_unknown_missing_policy(build, frame):
    with pytest.raises(OptionError, match="'drop', 'raise'"):
        build("y ~ x", frame, missing="none")


def test_series_are_aligned_by_index_or_refused(build, frame):
    shuffled = frame.sample(frac=1, random_state=0)
    _, rows = build("y ~ 0 + v", shuffled[:50], {"v": shuffled.x[:50][::-1]}, weights=frame.w)
    assert_array_equal([rows.columns[0], rows.weights], shuffled[["x", "w"]][:50].T)
    with pytest.raises(DataError, match="weights has another index"):
        build("y ~ x", frame, weights=frame.w[1:])
    repeated = frame.set_index("k")
    assert_array_equal(build("y ~ x", repeated, offset=repeated.w)[1].offset, frame.w)
    with pytest.raises(DataError, match="offset has another index"):
        build("y ~ x", repeated, offset=repeated.w[::-1])


def test_rows_and_frame_are_independent(build, frame):
    def spoil(values):
        values *= 0
        return values

    before = frame.copy()
    _, rows = build("y ~ x + spoil(z) | k", frame, {"spoil": spoil}, weights="w")
    pd.testing.assert_frame_equal(frame, before)
    assert rows.columns.flags.c_contiguous
    for array in (rows.columns, rows.endog, rows.weights, rows.codes[0]):
        assert not array.flags.writeable
        assert not any(np.shares_memory(array, frame[name].to_numpy()) for name in "yxwk")


def test_row_labels_follow_the_mask(build, frame):
    frame.loc[0, ["y", "f"]] = None
    expected = pd.factorize(frame.f[1:], sort=True)[0]
    _, rows = build("y ~ x", frame)
    given = ["f", frame.f[::-1], frame.f.to_numpy()]
    del frame["f"]
    for values in given:
        codes, labels = row_labels(rows, values, "groups")
        assert_array_equal(codes, expected)
        assert labels.tolist() == ["a", "b", "c"]
    with pytest.raises(DataError, match="folds is missing in 1 row"):
        row_labels(rows, [1] * 59 + [None], "folds")
    with pytest.raises(DataError, match="folds has 59 values"):
        row_labels(rows, [1] * 59, "folds")
