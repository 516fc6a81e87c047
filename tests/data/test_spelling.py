"""Labels as people type and save them give the clean result, or an error that names the cause."""

import io
import pickle
import string

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hierreg
from hierreg import DataError

NAMES = ["East", "Café Nord", "O'Neil", "Acme Inc", "West", "South"]
SLIPS = [
    *("east", "EAST", "East ", " East", "East\u200b", "\uff25ast", "Acme Inc."),
    *("Cafe\u0301 Nord", "Café\xa0Nord", "Café  Nord", "O\u2019Neil"),
    *("East\0", "\x1b[31mEast\x1b[0m"),
]
GIVEN = {"lambda_delta": 2.0}


@pytest.fixture
def clean(frame):
    return frame.assign(g=NAMES * 10)


def with_last(data, label):
    return data.assign(g=[*data["g"][:-1], label])


def on_arrays(data):
    return hierreg.HierarchicalRidge(data["y"], data[["x"]], data["g"])


def on_dask(formula, data):
    # The last row is alone, so that no partition holds both spellings.
    return hierreg.ridge(formula, dd.from_pandas(data, chunksize=len(data) - 1))


WAYS_IN = {
    "group": lambda d: hierreg.ridge("y ~ x | g", d),
    "nested": lambda d: hierreg.ridge("y ~ x | h/g", d),
    "predictor": lambda d: hierreg.ridge("y ~ g", d),
    "C": lambda d: hierreg.ridge("y ~ C(g)", d),
    "arrays": on_arrays,
    "update": lambda d: hierreg.ridge("y ~ x | g", d[:-1]).update(d[-1:]),
    "dask group": lambda d: on_dask("y ~ x | g", d),
    "dask predictor": lambda d: on_dask("y ~ g", d),
    "clusters": lambda d: hierreg.ridge("y ~ x", d).fit(cov_type="CR1", cov_kwds={"groups": "g"}),
    "predict": lambda d: hierreg.ridge("y ~ x | g", d[:-1]).fit(**GIVEN).predict(d[-1:]),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_every_kind_of_slip_is_refused(clean, slip):
    with pytest.raises(DataError, match=r"grouping column g: .* spelled in two ways"):
        hierreg.ridge("y ~ x | g", with_last(clean, slip))


@pytest.mark.parametrize("way", WAYS_IN.values(), ids=WAYS_IN)
def test_every_way_in_refuses_text_and_trusts_a_categorical(clean, way):
    for slip, words in [("east ", "'east ' and 'East'|'East' and 'east '"), ("", "blank label")]:
        data = with_last(clean, slip)
        with pytest.raises(DataError, match=words):
            way(data)
        way(data.astype({"g": "category"}))


def test_labels_that_are_meant_stay_apart_through_saving_and_updating(clean, tmp_path):
    meant = clean.assign(g=pd.Categorical(["AA", "Aa", "aa"] * 20))
    expected = hierreg.ridge("y ~ x | g", meant.assign(g=meant["g"].cat.codes)).fit(**GIVEN)
    first = pickle.loads(pickle.dumps(hierreg.ridge("y ~ x | g", meant[:30])))
    first.update(meant[30:]).fit(**GIVEN).save(tmp_path / "fit")
    predicted = hierreg.load(tmp_path / "fit").predict(meant.astype({"g": str}))
    assert_allclose(predicted, expected.fittedvalues)


def test_case_counts_in_single_letters_and_generated_ids():
    letters = np.random.default_rng(0).choice(list(string.ascii_letters + string.digits), (500, 4))
    for ids in (list("aAbB"), [*map("".join, letters), "abcd", "Abcd"]):
        res = hierreg.ridge("y ~ 1 | g", {"y": np.arange(len(ids)), "g": ids}).fit(**GIVEN)
        assert res.deltas.index.tolist() == sorted(set(ids))
        with pytest.raises(DataError, match="two ways"):
            res.predict({"g": [ids[0] + " "]})


def test_cleaning_in_the_formula_gives_the_clean_fit(clean):
    dirty = clean.assign(g=[g.upper() + " " if i % 7 else g for i, g in enumerate(clean["g"])])
    res = hierreg.ridge("y ~ x | g.str.strip().str.lower()", dirty).fit(**GIVEN)
    assert_allclose(res.predict(dirty), hierreg.ridge("y ~ x | g", clean).fit(**GIVEN).fittedvalues)


def test_a_missing_label_from_stata_is_not_a_group(clean, tmp_path):
    with_last(clean, None).to_stata(tmp_path / "data.dta", version=118)
    data = pd.read_stata(tmp_path / "data.dta")
    with pytest.raises(DataError, match="blank label"):
        hierreg.ridge("y ~ x | g", data)
    assert hierreg.ridge("y ~ x | g", data.replace("", None)).fit(**GIVEN).nobs == 59


def test_long_ids_that_floats_have_merged_are_refused(frame):
    text = "y,g\n1,\n" + "".join(f"{i % 5},{10**17 + i}\n" for i in range(8))
    single = frame.assign(g=(frame["k"] + 10**8).astype(np.float32))
    for data in (pd.read_csv(io.StringIO(text)), single):
        with pytest.raises(DataError, match="too coarse"):
            hierreg.ridge("y ~ 1 | g", data)
    exact = pd.read_csv(io.StringIO(text), dtype={"g": "Int64"})
    assert len(hierreg.ridge("y ~ 1 | g", exact).fit(**GIVEN).deltas) == 8


@pytest.mark.parametrize("form", ["%d %b %Y", "%B %d, %Y", "%d%b%Y", "%b-%y", "%Y-%m", "%H:%M"])
def test_dates_in_any_spelling_do_not_become_dummies(frame, form):
    dates = pd.date_range("2020-01-01", periods=60, freq="301h").strftime(form)
    with pytest.raises(DataError, match="dates or times"):
        hierreg.ridge("y ~ t", frame.assign(t=dates))


@pytest.mark.parametrize(
    "form", ["{:.2f} kg", "{}kg", " {} months", "{} m2", "<{:.2f}", "${:.1f}M", "USD {}"]
)
def test_measurements_with_a_unit_or_a_bound_are_refused(frame, form):
    with pytest.raises(DataError, match="numbers stored as text"):
        hierreg.ridge("y ~ t", frame.assign(t=[form.format(j) for j in range(60)]))


@pytest.mark.parametrize(
    "levels",
    [
        ["10 mg", "20 mg", "40 mg"],
        ["Jan", "May", "March"],
        [f"{year}{stream}" for year in range(15) for stream in "AB"],
        [f"{age}-{age + 2}" for age in range(0, 90, 3)],
    ],
)
def test_doses_months_codes_and_bins_are_levels(frame, levels):
    model = hierreg.ridge("y ~ t", frame.assign(t=levels * (60 // len(levels))))
    assert len(model.exog_names) == len(levels)


def test_integers_become_text_without_a_decimal_point(frame):
    data = frame.assign(k=range(95, 155))
    res = hierreg.ridge("y ~ k.astype(str).str.len()", data).fit()
    expected = hierreg.ridge("y ~ d", data.assign(d=2 + (data.k > 99))).fit()
    assert res.params.tolist() == pytest.approx(expected.params.tolist())
    assert res.predict(data[:9]).tolist() == pytest.approx(expected.fittedvalues[:9].tolist())


def test_categories_that_are_numbers_are_not_compared_with_text(frame):
    with pytest.raises(DataError, match="holds numbers"):
        hierreg.ridge("y ~ I(k == '1')", frame.assign(k=pd.Categorical([1, 2] * 30)))
