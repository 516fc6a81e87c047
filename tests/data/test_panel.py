"""`panel=`: units and times become codes and consecutive periods."""

import numpy as np
import pandas as pd
import pytest

import hierreg
from hierreg.errors import DataError, OptionError

STEPS = np.array([0, 1, 2, 3, 4, 5, 7, 8, 11, 12, 13, 14])


def dates(frequency, start="2021-01-01", **options):
    return pd.date_range(start, periods=15, freq=frequency, **options)


CLOCKS = {
    "integers": np.arange(15) - 3,
    "five years": 1950 + 5 * np.arange(15),
    "floats": 1950.0 + np.arange(15),
    "decimal years": np.round(2000 + np.arange(15) / 12, 3),
    "yyyymm": dates("MS").strftime("%Y%m").astype(int),
    "yyyymmdd": dates("D", "2021-01-25").strftime("%Y%m%d").astype(int),
    "days": dates("D"),
    "weeks": dates("W"),
    "four weeks": dates("28D"),
    "business days": dates("B"),
    "month starts": dates("MS"),
    "month ends": dates(pd.offsets.MonthEnd()),
    "last trading days": dates(pd.offsets.BMonthEnd()),
    "quarters": dates("QS"),
    "years": dates("YS"),
    "days over a clock change": dates("D", "2021-03-22", tz="Europe/Paris"),
    "hours over a clock change": dates(pd.offsets.Hour(), "2021-10-30 22:00", tz="Europe/Paris"),
    "date objects": dates("MS").date,
    "ISO text": dates("MS").strftime("%Y-%m-%d"),
    "digits as text": (np.arange(15) + 1).astype(str),
    "quarters as text": dates("QS").to_period("Q").astype(str),
    "periods": dates("MS").to_period("M"),
    "durations": pd.to_timedelta(np.arange(15) * 6, unit="h"),
    "ordered": pd.Categorical(list("onmlkjihgfedcba"), list("onmlkjihgfedcba"), ordered=True),
}


def frame(clock=CLOCKS["integers"]):
    rng = np.random.default_rng(0)
    step = np.tile(STEPS, 3)
    data = pd.DataFrame({"unit": np.repeat(list("abc"), 12), "time": clock[step], "step": step})
    return data.assign(x=rng.normal(size=36), y=rng.normal(size=36)).sample(frac=1, random_state=1)


def index_of(model):
    return model.sample.rows("").panel


@pytest.mark.parametrize("clock", CLOCKS)
def test_times_become_consecutive_periods_also_after_loading(clock, tmp_path):
    data = frame(CLOCKS[clock])
    early = data[data["step"] < 13]
    model = hierreg.ridge("y ~ x", early, panel=("unit", "time"))
    assert index_of(model).periods.tolist() == early["step"].tolist()
    model.fit().save(tmp_path / "fit")
    encoder = hierreg.load(tmp_path / "fit").model.sample.encoder
    new = encoder.encode(data.replace({"unit": {"a": "z"}}), timed=True).panel
    assert new.periods.tolist() == data["step"].tolist()
    assert new.units.tolist() == data["unit"].map({"a": 3, "b": 1, "c": 2}).tolist()


def test_index_levels_and_arrays_give_the_same_codes():
    data = frame()
    levels = hierreg.ridge("y ~ x", data.set_index(["unit", "time"]), panel=("unit", "time"))
    arrays = hierreg.HierarchicalRidge(data["y"], data["x"], panel=(data["unit"], data["time"]))
    for index in map(index_of, (levels, arrays)):
        assert index.periods.tolist() == data["step"].tolist()
        assert index.periods[index.order].tolist() == np.tile(STEPS, 3).tolist()


def test_a_period_counts_even_if_none_of_its_rows_is_fitted():
    data = frame()
    data.loc[data["step"] % 2 == 1, "y"] = np.nan
    data.loc[0, "unit"] = None
    model = hierreg.ridge("y ~ x", data, panel=("unit", "time"))
    assert index_of(model).periods.tolist() == data.dropna()["step"].tolist()


def test_the_dot_leaves_out_the_panel():
    model = hierreg.ridge("y ~ .", frame().drop(columns="step"), panel=("unit", "time"))
    assert model.exog_names == ["Intercept", "x"]


def test_repeated_rows_are_shown():
    data = frame()
    data.loc[13, "time"] = -3
    with pytest.raises(DataError, match=r"'b' at -3, in the rows (12 and 13|13 and 12)"):
        hierreg.ridge("y ~ x", data, panel=("unit", "time"))


def test_a_year_and_week_in_one_number_is_refused():
    weeks = np.r_[202045:202053, 202101:202108]
    with pytest.raises(DataError, match="a year followed by"):
        hierreg.ridge("y ~ x", frame(weeks), panel=("unit", "time"))


@pytest.mark.parametrize("panel", ["unit", ("unit",), ("unit", "unit"), ("unit", None)])
def test_panel_is_a_pair(panel):
    with pytest.raises(OptionError, match="the unit and the time"):
        hierreg.ridge("y ~ x", frame(), panel=panel)
