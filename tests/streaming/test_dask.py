"""Fits on Dask's local scheduler against the same fits in memory."""

import pickle
import subprocess
import sys
from itertools import count, pairwise

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import hierreg
from hierreg import DataError, FormulaError, HierregError, OptionError
from tests.streamed import assert_same_fit, sales

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

DATA = sales()
SERIALS = count()
BOUNDS = (0, 0, 1, 50, 50, 120, 200, 201, 330, 450, 560, 600, 600)


class Source:
    """Partitions of a frame that note which columns are read from them."""

    def __init__(self, frame=DATA):
        self.reads = reads = []

        def read(bounds, serial, columns=None):
            reads.append(columns)
            return frame.iloc[slice(*bounds)][columns or list(frame)]

        with dask.config.set({"dataframe.convert-string": False}):
            # Without a serial number, Dask would hand out an earlier frame that looks the same.
            serial = [next(SERIALS)]
            self.frame = dd.from_map(read, list(pairwise(BOUNDS)), args=serial, meta=frame[:0])

    @property
    def passes(self):
        return len(self.reads) / (len(BOUNDS) - 1)


@pytest.fixture(scope="module")
def models():
    formula = "y ~ x + kind + (x | store) + (1 | region)"
    return [hierreg.ridge(formula, data, "w", "o") for data in (Source().frame, DATA)]


@pytest.mark.parametrize(
    ("formula", "passes"),
    [
        ("y ~ x + z", 1),
        ("y ~ x + np.log(z) | store", 1),
        ("y ~ x || region/store", 1),
        ("y ~ x + (x | store) + (1 | brand) + (1 | brand:region)", 1),
        ("y ~ kind * standardize(x) + bs(z, knots=[1.5]) + (center(x) | store)", 2),
    ],
)
def test_equal_to_memory_reading_little(formula, passes):
    source = Source()
    model = hierreg.ridge(formula, source.frame, weights="w", offset="o")
    expected = hierreg.ridge(formula, DATA, weights="w", offset="o")
    penalties = {"lambda_beta": 0.1} | ({"lambda_delta": 2} if "|" in formula else {})
    assert_same_fit(model.fit(**penalties), expected.fit(**penalties))
    assert source.passes == passes
    assert all(set(read) == set(expected.sample.encoder.data_columns) for read in source.reads)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "ml"},
        {"method": "gcv", "structure": "scalar"},
        {"df_method": "kenward-roger"},
        *({"cov_type": name} for name in ["CR0", "CR1", "CR2", "CR3"]),
        {"cov_type": "cluster", "cov_kwds": {"groups": "region"}},
    ],
    ids=str,
)
def test_estimated_penalties_and_errors(models, options):
    actual, expected = (model.fit(**options) for model in models)
    assert_same_fit(actual, expected, 1e-6)
    expected._uncertainty.autocorrelation = None  # Only a fit in memory reports it.
    assert str(actual.summary()) == str(expected.summary())


def test_robust_errors_read_again_once_and_only_if_they_must():
    for formula, passes in ("y ~ x | store", 1), ("y ~ x + (1 | store)", 2):
        source = Source()
        model = hierreg.ridge(formula, source.frame)
        for cov_type in "CR1", "CR2":
            assert model.fit(cov_type=cov_type).bse.notna().all()
        assert source.passes == passes


def test_saving_and_pickling(models, tmp_path):
    actual, expected = (model.fit(lambda_delta=2, cov_type="cluster") for model in models)
    actual.save(tmp_path / "fit")
    for copy in hierreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(actual)):
        assert_same_fit(copy, expected)
        assert_series_equal(copy.predict(DATA), expected.predict(DATA))


def test_paths(models):
    actual, expected = (model.path("lambda_delta", [0.1, 10]) for model in models)
    assert_frame_equal(actual.params, expected.params)


@pytest.mark.parametrize("formula", ["y ~ x + kind | region/store", "y ~ x"])
def test_rows_are_lazy(formula):
    source = Source()
    actual, expected = (
        hierreg.ridge(formula, data, 1 / data["z"], data["o"] * 2).fit(lambda_beta=1)
        for data in (source.frame, DATA)
    )
    source.reads.clear()
    pairs = [
        (actual.fittedvalues, expected.fittedvalues),
        (actual.resid, expected.resid),
        (actual.predict(population=True), expected.predict(population=True)),
        (actual.predict(source.frame, offset="o"), expected.predict(DATA, offset="o")),
        (expected.predict(source.frame, offset=0), expected.predict(DATA, offset=0)),
    ]
    assert not source.reads
    for lazy, values in pairs:
        assert isinstance(lazy, dd.Series)
        assert_series_equal(lazy.compute(), values, rtol=1e-6)


def test_predictions_join_their_frame(models):
    actual, expected = (model.fit(lambda_delta=2) for model in models)
    new = DATA.drop(columns=["y", "w"]).replace({"store": {"s3": "new"}})
    lazy = dd.from_pandas(new, npartitions=3)
    joined = lazy.assign(predicted=actual.predict(lazy)).compute()
    assert_series_equal(joined["predicted"], expected.predict(new), check_names=False)
    with pytest.raises(DataError, match="groups that the model has not seen"):
        actual.predict(lazy, new_groups="raise").compute()
    with pytest.raises(DataError, match="no column 'x'"):
        actual.predict(lazy.drop(columns="x"))


def test_group_means_predict_known_groups_only():
    res = hierreg.ridge("y ~ x + (1 | store)", DATA).fit().mundlak()
    frame = Source().frame
    assert_series_equal(res.predict(frame, new_groups="raise").compute(), res.predict(DATA))
    with pytest.raises(OptionError, match="differ between partitions"):
        res.predict(frame)
    for data in DATA, frame:
        with pytest.raises(OptionError, match="cannot take further rows"):
            res.model.update(data)


def test_data_that_changed_since_the_fit():
    data = DATA.copy()
    res = hierreg.ridge("y ~ x + (1 | region)", Source(data).frame).fit(lambda_delta=1)
    data["region"] = data["region"] // 2 + 10
    with pytest.raises(DataError, match="data have changed"):
        res.model.fit(cov_type="cluster")
    with pytest.raises(DataError, match="data have changed"):
        res.resid.compute()


def test_later_assignments_do_not_reach_the_model():
    formula, frame = "y ~ x + z + (1 | store)", dd.from_pandas(DATA, npartitions=3)
    model, expected = hierreg.ridge(formula, frame), hierreg.ridge(formula, DATA)
    res = model.fit()
    frame["y"] = frame["y"] * 10
    del frame["z"]
    assert_same_fit(model.fit(cov_type="cluster"), expected.fit(cov_type="cluster"), 1e-6)
    assert_series_equal(res.resid.compute(), expected.fit().resid, rtol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(y=d["y"] * 10),
        lambda d: d.assign(z=d["z"].mask(d.index == 77, d["z"] + 1e-4)),
        lambda d: d.assign(w=d["w"] * 2),
        lambda d: d.assign(region=d["region"].to_numpy()[::-1]),
        lambda d: d.assign(y=np.roll(d["y"], 1)),
    ],
)
def test_rewritten_files_are_an_error(change, tmp_path):
    data = DATA.dropna().query("w > 0")
    data.to_parquet(tmp_path / "rows.parquet")
    frame = dd.from_map(pd.read_parquet, [tmp_path / "rows.parquet"])
    res = hierreg.ridge("y ~ x + z + (1 | region)", frame, "w").fit(lambda_delta=1)
    resid = res.resid
    change(data).to_parquet(tmp_path / "rows.parquet")
    for ask in resid.compute, res.fittedvalues.compute, lambda: res.model.fit(cov_type="CR1"):
        with pytest.raises(DataError, match="data have changed"):
            ask()


def test_rows_that_are_split_otherwise_have_not_changed(tmp_path):
    # Dask joins small files into one partition if it reads few of their columns.
    data = DATA.assign(x=DATA["x"] + 1e9, constant=0.1, **{f"pad{j}": DATA["o"] for j in range(30)})
    dd.from_pandas(data, npartitions=12).to_parquet(tmp_path)
    frame, formula = dd.read_parquet(tmp_path), "y ~ x + z + constant + (1 | region)"
    res, expected = (
        hierreg.ridge(formula, rows).fit(lambda_beta=1, lambda_delta=1) for rows in (frame, data)
    )
    joined = frame.assign(resid=res.resid).compute()
    assert_series_equal(joined["resid"].dropna(), expected.resid, check_names=False, atol=1e-5)


def test_a_saved_model_clusters_and_updates_without_its_frame(tmp_path):
    formula, data = "y ~ x + z + (1 | store)", DATA[:400].copy()
    model = hierreg.ridge(formula, dd.from_map(lambda _: data.copy(), [next(SERIALS)]))
    twin = hierreg.ridge(formula, dd.from_map(lambda _: data.copy(), [next(SERIALS)]))
    model.save(tmp_path / "model")
    data["y"] *= 10
    loaded = hierreg.load(tmp_path / "model")
    for actual, rows in (loaded, DATA[:400]), (loaded.update(DATA[400:]), DATA):
        expected = hierreg.ridge(formula, rows).fit(cov_type="cluster")
        assert_same_fit(actual.fit(cov_type="cluster"), expected, 1e-6)
    with pytest.warns(UserWarning, match="saved without.*data have changed"):
        twin.save(tmp_path / "twin")
    assert_same_fit(hierreg.load(tmp_path / "twin").fit(), loaded.fit(), 1e-6)


def test_updates_in_both_directions():
    formula = "y ~ x | store"
    expected = hierreg.ridge(formula, DATA, "w").fit(lambda_delta=2)
    first, second = (dd.from_pandas(part, npartitions=3) for part in (DATA[:200], DATA[200:]))
    for old, new in (first, DATA[200:]), (DATA[:200], second):
        assert_same_fit(hierreg.ridge(formula, old, "w").update(new).fit(lambda_delta=2), expected)


def test_parquet_with_categories_and_groups_in_the_index(tmp_path):
    order = pd.CategoricalDtype(["n", "never", "m", "a"], ordered=True)
    data = DATA.astype({"kind": order, "brand": "Int8", "z": "float32"}).set_index("region")
    for number, (start, stop) in enumerate(pairwise([0, 100, 400, 600])):
        data[start:stop].to_parquet(tmp_path / f"{number}.parquet")
    formula = "y ~ kind + I(kind > 'n'):z + C(brand) + (1 | region)"
    actual, expected = (
        hierreg.ridge(formula, each).fit(lambda_beta=1, lambda_delta=1)
        for each in (dd.read_parquet(tmp_path), data)
    )
    assert_same_fit(actual, expected)


@pytest.mark.parametrize("row", [0, 300, 599])
@pytest.mark.parametrize(
    ("column", "dtype", "odd"),
    [
        ("region", object, "1"),
        ("z", object, "n/a"),
        ("z", float, 0.0),
        ("y", float, np.inf),
        ("y", float, np.nan),
        ("w", float, -1.0),
    ],
)
def test_same_error_in_any_partition(column, dtype, odd, row):
    data = DATA.astype({column: dtype}).assign(w=1.0)
    data.loc[row, column] = odd
    formula = "y ~ z + I(1 / z) | region" if dtype is float else "y ~ z | region"
    messages = []
    for each in data, Source(data).frame:
        with pytest.raises(DataError) as caught:
            hierreg.ridge(formula, each, weights="w", missing="raise")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_counts_say_which_partition_they_are_for():
    with pytest.raises(DataError, match="index runs from 330 to 449"):
        hierreg.ridge(
            "y ~ z", Source(DATA.assign(z=DATA["z"].mask(DATA.index == 400, np.inf))).frame
        )


def test_no_usable_row():
    frame = Source(DATA.assign(z=np.nan)).frame
    with pytest.raises(DataError, match="Column 'z' is missing in 600 rows"):
        hierreg.ridge("y ~ z | region", frame)
    with pytest.raises(DataError, match="The data have no rows"):
        hierreg.ridge("y ~ x | region", frame[frame["region"] < 0])


def test_refusals_read_nothing():
    source = Source()
    frame = source.frame
    model = hierreg.ridge("y ~ x | store", frame)
    res, series = model.fit(), frame["x"]
    arrays = hierreg.HierarchicalRidge(DATA["y"], DATA[["x"]])
    source.reads.clear()
    for call, error, message in [
        (lambda: model.fit(method="loo"), OptionError, "not offered on Dask"),
        (lambda: model.fit(method="logo"), OptionError, "not offered on Dask"),
        (lambda: res.leverage, OptionError, "not offered on Dask"),
        (lambda: model.fit(cov_type="CR1", cov_kwds={"groups": "brand"}), OptionError, "on Dask"),
        (lambda: res.get_prediction(frame), OptionError, "not offered for a Dask"),
        (lambda: res.predict(frame, new_groups="zero"), OptionError, "new_groups must be"),
        (lambda: hierreg.ridge("y ~ x", frame, DATA["w"]), OptionError, "or a Dask Series"),
        (lambda: hierreg.ridge("y ~ x", frame, "v"), DataError, "'v' is not a column"),
        (lambda: hierreg.ridge("y ~ x", DATA, series), DataError, "is a Dask collection"),
        (lambda: hierreg.ridge("y ~ x", series), DataError, "must be a Dask DataFrame"),
        (lambda: hierreg.ridge("y ~ series + z", frame) and series, FormulaError, "Dask collec"),
        (lambda: hierreg.ridge("y ~ bs(x, df=5)", frame), FormulaError, "inner knots"),
        (lambda: arrays.fit().predict(frame[["x"]]), OptionError, "takes no Dask frames"),
        (lambda: arrays.update(frame[["x"]]), OptionError, "takes no Dask frames"),
        (lambda: hierreg.HierarchicalRidge(frame["y"], frame[["x"]]), HierregError, "Dask"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not source.reads


def test_progress_appears_only_in_long_runs(capsys):
    for setting in 600, False:
        with dask.config.set({"hierreg.progress": setting}):
            hierreg.ridge("y ~ x | store", Source().frame)
    assert not capsys.readouterr().err
    with dask.config.set({"hierreg.progress": 0}):
        hierreg.ridge("y ~ x | store", Source().frame)
    assert "Reducing the rows: 100%" in capsys.readouterr().err


def test_other_inputs_do_not_import_dask():
    code = (
        "import sys, hierreg; data = {'y': [1, 3, 2, 5], 'g': [0, 0, 1, 1]};"
        "hierreg.ridge('y ~ 1 | g', data).update(data).fit().predict(data);"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
