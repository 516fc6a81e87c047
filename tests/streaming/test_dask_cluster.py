"""Fits on a cluster of worker processes against the same fits in memory."""

import os
from itertools import pairwise

import numpy as np
import pytest
from pandas.testing import assert_series_equal

import hierreg
from tests.streamed import assert_same_family_fit, assert_same_fit, purchases, sales

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

DATA = sales()
FORMULA = "y ~ kind + standardize(x) + squash(z) + (x | region/store)"
PENALTIES = {"lambda_beta": 0.1, "lambda_delta": 2}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def fit(data):
    def squash(values):  # The workers cannot import this.
        return np.tanh(values)

    return hierreg.ridge(FORMULA, data, weights="w", offset="o").fit(**PENALTIES)


def partitioned(frame, bounds, on_read=lambda start: None):
    client_id = os.getpid()

    def read(start, stop):
        assert os.getpid() != client_id
        on_read(start)
        return frame.iloc[start:stop]

    return dd.from_map(read, *zip(*pairwise(bounds), strict=True), meta=frame[:0])


@pytest.mark.parametrize("order", [None, "store", "x"])
@pytest.mark.parametrize("n_partitions", [1, 11])
def test_any_partitioning(client, order, n_partitions):
    data = DATA if order is None else DATA.sort_values(order)
    cuts = np.random.default_rng(0).integers(len(data), size=n_partitions - 1)
    bounds = [0, *sorted([*cuts, *cuts[:1]]), len(data)]
    assert_same_fit(fit(partitioned(data, bounds)), fit(DATA))


def test_lazy_residuals_and_progress(client, capsys):
    with dask.config.set({"hierreg.progress": 0}):
        res = fit(partitioned(DATA, [0, 200, 400, 600]))
    assert "3/3" in capsys.readouterr().err
    assert_series_equal(res.resid.compute(), fit(DATA).resid)


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_the_scheduler_setting_chooses_where_rows_are_read(client, capsys):
    with dask.config.set({"scheduler": client, "hierreg.progress": 0}):
        fit(partitioned(DATA, [0, 300, 600]))
    assert "2/2" in capsys.readouterr().err
    with dask.config.set(scheduler="synchronous"), pytest.raises(AssertionError):
        fit(partitioned(DATA, [0, 300, 600]))


@pytest.mark.parametrize(("factors", "points"), [("store", 5), ("region/store", 1)])
def test_a_family(client, factors, points):
    data, formula = purchases(), f"units ~ x + (1 | {factors})"
    res, expected = (
        hierreg.ridge(formula, rows, offset="o", family="poisson").fit(
            lambda_delta=2, quadrature=points
        )
        for rows in (partitioned(data, [0, 300, 600]), data)
    )
    assert_same_family_fit(res, expected)


def test_errors_reach_the_caller(client):
    data = DATA.assign(z=DATA["z"].mask(DATA.index == 599, np.inf))
    with pytest.raises(hierreg.DataError, match="z is infinite or undefined in 1 row"):
        hierreg.ridge("y ~ z | region", partitioned(data, [0, 300, 600]))


def test_a_worker_is_killed_part_way(client, tmp_path):
    log, killed = tmp_path / "reads", tmp_path / "killed"

    def die_once(start):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        # By its third partition a worker holds partial results, which are lost with it.
        if log.read_text().split().count(str(os.getpid())) == 3:
            try:
                killed.touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)

    formula, frame = "y ~ x | region/store", partitioned(DATA, range(0, 601, 30), die_once)
    res = hierreg.ridge(formula, frame, weights="w").fit(**PENALTIES)
    assert killed.exists()
    assert len(log.read_text().split()) > frame.npartitions
    assert_same_fit(res, hierreg.ridge(formula, DATA, weights="w").fit(**PENALTIES))
