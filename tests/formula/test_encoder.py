"""New rows are read as the training rows were, for prediction and as further batches."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hierreg.data.labels import unite_labels
from hierreg.errors import DataError, OptionError


def test_categories_may_be_reordered_or_absent(build, frame):
    data = frame.assign(f=pd.Categorical(frame.f, ["c", "b", "a"], ordered=True))
    encoder, rows = build("y ~ f + f.cat.codes + I(f > 'b') | h/g", data)
    assert_array_equal(rows.columns[-1], data.f.cat.codes)
    chosen = (frame.f != "b").to_numpy()
    for dtype in (object, pd.CategoricalDtype(["a", "q", "c"])):
        new = frame[chosen].astype({"f": dtype, "h": pd.CategoricalDtype(["v", "u"])})
        predicted = encoder.encode(new)
        assert_array_equal(predicted.columns, rows.columns[:, chosen])
        assert_array_equal(predicted.codes, np.array(rows.codes)[:, chosen])
        assert predicted.endog is None


def test_one_row_in_any_form(build, frame):
    encoder, rows = build("y ~ x + f | g", frame)
    for row in (frame.iloc[7], frame.iloc[7].to_dict(), frame[7:8]):
        predicted = encoder.encode(row)
        assert_array_equal(predicted.columns, rows.columns[:, 7:8])
        assert_array_equal(predicted.codes[0], rows.codes[0][7:8])


def test_new_groups(build):
    data = {"y": range(3), "a": list("ppq"), "b": [1, 2, 1]}
    encoder, _ = build("y ~ 1 | a/b", data)
    new = {"a": list("qqrpq"), "b": [1.0, 2.0, 1.0, 2.0, 9.0]}
    assert_array_equal(encoder.encode(new).codes, [[1, 1, -1, 0, 1], [2, -1, -1, 1, -1]])
    with pytest.raises(DataError, match="not seen in 1 row, such as 'r'"):
        encoder.encode(new, new_groups="raise")
    with pytest.raises(DataError, match=r"no column 'b'.*population=True"):
        encoder.encode({"a": ["p"]})
    population = encoder.encode(pd.DataFrame(index=[4, 5]), population=True)
    assert_array_equal(population.codes, -np.ones((2, 2)))
    with pytest.raises(OptionError, match="new_groups"):
        encoder.encode(new, new_groups="zero")
    with pytest.raises(OptionError, match="made from arrays"):
        encoder.encode(new, groups=[1] * 5)


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (7, "7"),
        ("7", 7),
        (1, True),
        (pd.Timestamp("2020-01-01"), "2020-01-01"),
        (pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01", tz="UTC")),
        (pd.Period("2020-01", "M"), pd.Period("2020-01-01", "D")),
    ],
)
def test_labels_of_another_type_are_not_new_groups(build, trained, new):
    encoder, _ = build("y ~ 1 | g", {"y": [1], "g": [trained]})
    with pytest.raises(DataError, match=r"g holds .* but the model knows"):
        encoder.encode({"g": [new]})


@pytest.mark.parametrize("term", ["I(k == 2)", "I(k != 2)", "k.isin([1, 2])", "I(t == '2')"])
def test_a_condition_is_not_tested_on_another_type(build, reload, frame, term):
    encoder, _ = build(f"y ~ {term}", frame.assign(t=frame.k.astype(str)))
    for each in (encoder, reload(encoder)):
        with pytest.raises(DataError, match="never equals it"):
            each.encode({"k": ["2"], "t": [2]})


@pytest.mark.parametrize(("known", "new"), [("007", "7"), ("7", "7.0"), ("0", "00")])
def test_a_number_written_otherwise_is_not_a_new_group(build, known, new):
    encoder, _ = build("y ~ 1 | g", {"y": [1, 2], "g": [known, "70"]})
    assert encoder.encode({"g": ["70", "700", "7.5"]}).codes[0].tolist() == [1, -1, -1]
    with pytest.raises(DataError, match="one label spelled in two ways"):
        encoder.encode({"g": [new]})


@pytest.mark.parametrize(("known", "new"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_a_fraction_in_another_precision_is_not_a_new_group(build, known, new):
    encoder, _ = build("y ~ 1 | g", {"y": [1, 2], "g": np.array([0.1, 0.5], known)})
    assert encoder.encode({"g": np.array([0.5, 0.3], new)}).codes[0].tolist() == [1, -1]
    with pytest.raises(DataError, match="float32 does from float64"):
        encoder.encode({"g": np.array([0.1], new)})


def test_the_same_instant_is_the_same_group(build):
    days = pd.date_range("2020-01-01", periods=3, tz="UTC").as_unit("s")
    encoder, _ = build("y ~ 1 | g", {"y": range(3), "g": days})
    elsewhere = days[1:].tz_convert("Asia/Tokyo").as_unit("ns")
    assert encoder.encode({"g": elsewhere}).codes[0].tolist() == [1, 2]
    assert unite_labels([days, elsewhere])[1][1].tolist() == [1, 2]


def test_incomplete_rows_keep_their_place(build, frame):
    encoder, rows = build("y ~ center(x) + f | g", frame)
    new = frame[:5].set_axis(list("vwwyz")).astype(object)
    new.iloc[0, 1], new.iloc[2, 5], new.iloc[3, 7] = np.nan, None, pd.NA
    predicted = encoder.encode(new)
    assert predicted.index.equals(new.index)
    assert predicted.used.tolist() == [False, True, False, False, True]
    assert_array_equal(predicted.columns, rows.columns[:, [1, 4]])
    for empty in (new.assign(f=None), frame[:0]):
        predicted = encoder.encode(empty)
        assert (predicted.columns.shape, predicted.codes[0].shape) == ((4, 0), (0,))


def test_what_new_rows_cannot_hold(build, frame):
    encoder, _ = build("y ~ bs(x, df=4) + f + z + np.log(w)", frame, {"z": frame.z.to_numpy()})
    for new, message in [
        (frame.assign(f="q"), "f has values .* such as 'q'"),
        (frame.drop(columns="z"), "no column 'z'"),
        (frame.assign(z="1.5"), "z holds numbers stored as text"),
        (frame.assign(x=9), r"bs\(x, df=4\).*leaves out 60 rows"),
        (frame.assign(w=-1), r"np.log\(w\) is infinite or undefined"),
    ]:
        with pytest.raises(DataError, match=message):
            encoder.encode(new)


def test_a_callers_column_must_come_with_the_new_rows(build, frame):
    encoder, _ = build("y ~ 0 + np.exp(v)", frame, {"v": frame.z.to_numpy()})
    with pytest.raises(DataError, match="no column 'v'"):
        encoder.encode(frame)
    assert_array_equal(encoder.encode({"v": [0]}).columns, [[1]])


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / x.max())",
        "I(x > np.median(x))",
        "x.clip(upper=x.quantile(0.98))",
        "np.minimum(x, 10 * x.mean())",
        "x.rank()",
        "x.cumsum()",
        "x.shift()",
        "x.rolling(3).mean()",
        "x.groupby(g).transform('mean')",
        "pd.qcut(x, 3)",
        "pd.cut(x, 3, labels=False)",
        "demean(x)",
    ],
)
def test_row_dependent_terms_fit_but_refuse_new_rows(build, frame, term):
    names = {"demean": lambda v: v - np.mean(v), "np": np, "pd": pd}
    expected = patsy.dmatrix(term, frame, eval_env=patsy.EvalEnvironment([names]))
    encoder, rows = build(f"y ~ {term}", frame, names)
    assert_allclose(rows.columns.T, expected)
    with pytest.raises(DataError, match=r"depends on other rows.*center\(x\)"):
        encoder.encode(frame)


def test_a_lag_reaches_rows_that_are_left_out(build, frame):
    frame.loc[10, "y"] = np.nan
    _, rows = build("y ~ 0 + x.shift() + w.rolling(3, center=True).mean() + center(z)", frame)
    rest = frame.assign(lag=frame.x.shift(), smooth=frame.w.rolling(3, center=True).mean()).dropna()
    assert_allclose(rows.columns, [rest.lag, rest.smooth, rest.z - rest.z.mean()])


def test_deliberate_gaps_are_missing_rows(build, frame):
    formula = "y ~ pd.cut(x, [1, 2, 2.5]) + f.map({'a': 1, 'b': 2})"
    encoder, rows = build(formula, frame)
    complete = (frame.x <= 2.5) & (frame.f != "c")
    assert_array_equal(rows.used, complete)
    assert_array_equal(rows.columns[1:], [frame.x[complete] > 2, 1 + (frame.f[complete] == "b")])
    assert_array_equal(encoder.encode(frame).used, complete)
    assert_array_equal(encoder.encode(frame).columns, rows.columns)
    assert encoder.encode(frame[~complete]).columns.shape == (3, 0)


def test_transforms_remember_however_they_are_spelled(build, frame):
    formula = "I(y - y.mean()) ~ 0 + patsy.center(x) + mid(x=x) + center(x).abs()"
    encoder, rows = build(formula, frame, {"mid": patsy.center})
    centred = frame.x[3] - frame.x.mean()
    assert_allclose(encoder.encode(frame[3:4]).columns[:, 0], [centred, centred, abs(centred)])
    assert_allclose(rows.endog, frame.y - frame.y.mean())
    with pytest.raises(DataError, match="depends on other rows"):
        encoder.encode_batch(frame)


def test_offsets_and_weights_of_new_rows(build, frame):
    named, _ = build("y ~ x", frame, weights="w", offset="z")
    assert_array_equal(named.encode(frame).offset, frame.z)
    assert_array_equal(named.encode(frame.assign(w=0)).weights, np.zeros(60))
    assert_array_equal(named.encode(frame, offset=0).offset, np.zeros(60))
    assert named.encode(frame.drop(columns="w")).weights is None
    with pytest.raises(DataError, match="offset='z'"):
        named.encode(frame.drop(columns="z"))
    unnamed, _ = build("y ~ x", frame, weights=frame.w, offset=frame.z)
    assert_array_equal(unnamed.encode(frame, offset=frame.k).offset, frame.k)
    with pytest.raises(DataError, match="need offset="):
        unnamed.encode(frame)
    with pytest.raises(DataError, match="need weights="):
        unnamed.encode_batch(frame, offset=0)


def test_batches_add_up_to_the_whole(build, frame):
    frame.loc[[2, 30], "w"] = 0, np.nan
    frame = frame.sort_values("g")
    encoder, whole = build("np.exp(y) ~ center(x) + f | h/g", frame, weights="w")
    assert encoder.data_columns == ("y", "x", "f", "h", "g", "w")
    pieces = [frame[45:].astype({"g": float}), frame[:0], frame[:45]]
    batches, labels = zip(*map(encoder.encode_batch, pieces), strict=True)
    for name in ("columns", "endog", "weights"):
        joined = np.concatenate([getattr(rows, name) for rows in batches[::-1]], axis=-1)
        assert_array_equal(joined, getattr(whole, name))
    for j, factor in enumerate(encoder.design.factors):
        union, positions = unite_labels([own[j] for own in labels])
        assert union.tolist() == factor.labels.tolist()
        assert union.names == factor.labels.names
        codes = [at[rows.codes[j]] for at, rows in zip(positions, batches, strict=True)]
        assert_array_equal(np.concatenate(codes[::-1]), whole.codes[j])


def test_an_encoder_takes_in_new_groups(build, frame):
    encoder, _ = build("y ~ x | g", frame, missing="raise")
    new = frame[:2].assign(g=[99, 0])
    assert encoder.encode(new).codes[0].tolist() == [-1, -1]
    union, _ = unite_labels([encoder.design.factors[0].labels, *encoder.encode_batch(new)[1]])
    assert encoder.with_labels([union]).encode(new).codes[0].tolist() == [7, 0]
    with pytest.raises(DataError, match="'x' is missing"):
        encoder.encode_batch(new.assign(x=np.nan))
    with pytest.raises(DataError, match="mixes numbers and text"):
        unite_labels([union, pd.Index(["5"])])


def test_terms_see_timestamps_by_the_clock_of_the_fit(build, reload, frame):
    data = frame.assign(t=pd.date_range("2020", periods=60, freq="D", tz="UTC", unit="ms"))
    encoder, rows = build("y ~ t.astype('int64') + t.dt.day", data)
    for each in (encoder, reload(encoder)):
        assert_array_equal(each.encode(data.assign(t=data.t.dt.as_unit("s"))).columns, rows.columns)
        with pytest.raises(DataError, match="time zone America/Lima, but had UTC"):
            each.encode(data.assign(t=data.t.dt.tz_convert("America/Lima")))
