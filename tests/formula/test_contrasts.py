"""A Categorical's declared categories keep their meaning in contrasts and on new rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hierreg
from hierreg.errors import DataError

RANKS = ["low", "mid", "high"]


@pytest.fixture
def ranked(frame):
    labels = frame.f.map(dict(zip("abc", RANKS, strict=True)))
    return frame.assign(o=pd.Categorical(labels, RANKS, ordered=True))


@pytest.mark.parametrize(
    "term",
    ["I(o > 'low')", "o.between('low', 'mid')", "o.cat.codes", "above(o)", "I(o.cat.codes > 0)"],
)
@pytest.mark.parametrize(
    "labels", [["Low", "mid"], pd.Categorical(["none", "mid"], ["none", *RANKS], ordered=True)]
)
def test_an_unseen_label_has_no_rank(ranked, term, labels):
    def above(o):
        return o >= "mid"

    model, new = hierreg.ridge(f"y ~ {term}", ranked), ranked[:2].assign(o=labels)
    for call in (model.fit().predict, model.update):
        with pytest.raises(DataError, match="order of the categories of 'o'"):
            call(new)


def test_a_category_declared_without_rows_has_its_rank(build, ranked):
    ranked["o"] = ranked.o.cat.set_categories(["none", *RANKS])
    encoder, _ = build("y ~ I(o > 'low')", ranked)
    backwards = pd.Categorical(["none", "high"], ["top", "high", "none"], ordered=True)
    for labels in (["none", "high"], backwards):
        assert_array_equal(encoder.encode({"o": labels}).columns[1], [0, 1])


@pytest.mark.parametrize("term", ["I(o == 'mid')", "o.isin(['mid'])", "o.str.startswith('m')"])
def test_an_unseen_label_needs_no_rank_to_be_told_apart(build, ranked, term):
    encoder, _ = build(f"y ~ {term}", ranked)
    assert_array_equal(encoder.encode({"o": ["none", "mid"]}).columns[1], [0, 1])


@pytest.mark.parametrize("categories", ["qabc", "aqbc", "abcq"])
@pytest.mark.parametrize(
    "contrast",
    ["Treatment(2)", "Treatment(-2)", "Treatment('b')", "Poly", "Poly([1, 2, 4, 8])", "M"],
)
def test_contrasts_count_unused_categories_as_patsy_does(build, frame, categories, contrast):
    frame["f"] = pd.Categorical(frame.f, list(categories))
    names = {"M": np.array([[1.0], [2.0], [4.0], [8.0]])}
    env = patsy.EvalEnvironment([names])
    expected = patsy.dmatrix(f"C(f, {contrast})", frame, env, return_type="dataframe")
    expected = expected.loc[:, expected.any()]
    encoder, rows = build(f"y ~ C(f, {contrast})", frame, names)
    assert list(encoder.design.names) == list(expected)
    assert_allclose(rows.columns.T, expected, atol=1e-14)


@pytest.mark.parametrize(
    ("contrast", "meant"),
    [
        ("Sum(1)", "Sum('a')"),
        ("Sum", "Sum"),
        ("Helmert", "Helmert"),
        ("Poly([1, 2, 4])", "Poly([1, 2, 4])"),
    ],
)
def test_contrasts_of_the_used_levels(build, frame, contrast, meant):
    expected = patsy.dmatrix(f"C(f, {meant})", frame)
    frame["f"] = pd.Categorical(frame.f, list("pabcq"))
    assert_allclose(build(f"y ~ C(f, {contrast})", frame)[1].columns.T, expected, atol=1e-14)


def test_a_reference_without_rows_is_refused(frame):
    frame["f"] = pd.Categorical(frame.f, list("aqbc"))
    with pytest.raises(DataError, match=r"reference level .* is 'q'.*Treatment\('a'\)"):
        hierreg.ridge("y ~ C(f, Treatment(1))", frame)


@pytest.mark.parametrize(
    "term",
    [
        "C(C(f, Sum), levels=['c', 'a', 'b'])",
        "C(C(f, levels=['c', 'a', 'b']), Sum)",
        "C(C(f, Sum), Helmert)",
        "C(C(f, Treatment(2)))",
    ],
)
def test_nested_calls_of_c(frame, term):
    expected = patsy.dmatrix(term, frame, return_type="dataframe")
    for data in (frame, dd.from_pandas(frame, 2)):
        params = hierreg.ridge(f"y ~ {term}", data).fit().params
        assert list(params.index) == list(expected)
        assert_allclose(params, np.linalg.lstsq(expected, frame.y, rcond=None)[0])


def test_the_advice_for_an_unseen_year_works(frame):
    frame["year"] = 2000 + frame.k
    past, future = frame[frame.year < 2004], frame[frame.year == 2004]
    model = hierreg.ridge("y ~ x + C(year)", past)
    with pytest.raises(DataError, match=r"as in \(1 \| year\), or as a number"):
        model.fit().predict(future)
    for term in ("(1 | year)", "year"):
        assert hierreg.ridge(f"y ~ x + {term}", past).fit().predict(future).notna().all()

    with pytest.raises(DataError, match=r"C\(..., levels=\[...\]\)"):
        model.update(future)
    listed = hierreg.ridge("y ~ x + C(year, levels=range(2001, 2005))", past).update(future)
    assert_allclose(listed.fit().params, hierreg.ridge("y ~ x + C(year)", frame).fit().params)


def test_a_polynomial_keeps_the_spacing_of_an_unused_dose(frame):
    frame["dose"] = pd.Categorical(frame.f.map({"a": 1, "b": 2, "c": 4}), [1, 2, 3, 4])
    design = patsy.dmatrix("C(dose, Poly)", frame)
    expected = np.linalg.lstsq(design[:, :3], frame.y, rcond=None)[0]
    for data in (frame, dd.from_pandas(frame, 2)):
        res = hierreg.ridge("y ~ C(dose, Poly)", data).fit()
        assert_allclose(res.params, [*expected, np.nan])
        means = frame.y.groupby(frame.dose, observed=False).mean()
        assert_allclose(res.predict({"dose": [1, 2, 3, 4]}), means)
