"""A term that deals with missing values is given the rows that have them."""

import dask.dataframe as dd
import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose

import hierreg


@pytest.fixture
def holed(frame):
    frame.loc[[3, 20, 41], "x"] = np.nan
    frame.loc[[3, 7], "z"] = np.nan
    frame.loc[[5, 9, 50], "f"] = None
    return frame


@pytest.mark.parametrize(
    ("side", "n_rows"),
    [
        ("x.fillna(0) + x.isna()", 60),
        ("np.nan_to_num(x) + np.isnan(x)", 60),
        ("np.where(x.isna(), 0, np.log(x))", 60),
        ("center(x.fillna(0))", 60),
        ("f.fillna('unknown')", 60),
        ("x.fillna(z)", 59),
        ("I(x.fillna(0) * z)", 58),
        ("x + z.fillna(0)", 57),
    ],
)
def test_rows_are_kept_as_patsy_keeps_them(holed, side, n_rows):
    y, design = patsy.dmatrices(f"y ~ {side}", holed, return_type="dataframe")
    expected = design @ np.linalg.lstsq(design, y.y, rcond=None)[0]
    for data in (holed, dd.from_pandas(holed, 3)):
        res = hierreg.ridge(f"y ~ {side}", data).fit()
        assert res.nobs == n_rows
        assert_allclose(res.predict(holed), expected.reindex(holed.index))
        assert_allclose(res.predict(holed[20:21]), expected.reindex([20]))


@pytest.mark.parametrize("term", ["x.fillna(x.mean())", "x.ffill()", "x.groupby(g).bfill()"])
def test_filling_from_other_rows_fits_but_does_not_predict(holed, term):
    res = hierreg.ridge(f"y ~ {term}", holed).fit()
    filled = holed.assign(x=eval(term, dict(holed)))
    assert_allclose(res.params, hierreg.ridge("y ~ x", filled).fit().params)
    with pytest.raises(hierreg.DataError, match="depends on other rows"):
        res.predict(holed)


def test_filled_groups(holed):
    res = hierreg.ridge("y ~ x.fillna(0) + (1 | f.fillna('unknown'))", holed).fit(lambda_delta=1)
    assert res.nobs == len(holed)
    assert_allclose(res.predict(holed), res.fittedvalues)
    means = hierreg.ridge("y ~ x.fillna(0) + (1 | g)", holed).fit(lambda_delta=1).mundlak()
    assert_allclose(means.predict(holed), means.fittedvalues)
