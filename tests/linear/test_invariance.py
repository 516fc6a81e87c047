"""What must not change the default fit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hierreg

FORMULAS = [
    "y ~ x + z | g",
    "y ~ x + z + (x | g)",
    "y ~ x + z + (x | h / g)",
    "y ~ x + (x | g) + (1 | t)",
]
formulas, seeds = st.sampled_from(FORMULAS), st.integers(0, 2**32 - 1)
quick = settings(max_examples=12)


def sample(rng):
    """Values are multiples of 1/64, so that every dtype and origin below holds them exactly."""
    n = 240
    g, t = rng.choice(24, n, p=rng.dirichlet([3] * 24)), rng.integers(6, size=n)
    x, z = rng.normal(size=(2, n))
    y = x + rng.normal(size=n) + rng.normal(size=6)[t] + rng.normal(size=6)[g // 4]
    y += rng.choice([0, 1]) * x * rng.normal(size=24)[g] + rng.normal(size=24)[g]
    values = pd.DataFrame({"y": y, "x": x, "z": z, "w": rng.uniform(0.5, 2, n)})
    return (values * 64).round().div(64).assign(g=g, h=g // 4, t=t)


def fit(formula, data):
    return hierreg.ridge(formula, data, weights="w").fit()


def assert_same(res, other, y_unit=1.0, x_unit=1.0, y_origin=0.0):
    assert (res.singular, res.converged) == (other.singular, other.converged)
    slope = y_unit / x_unit
    assert_allclose(
        [other.edf, other.params.x / slope, other.bse.x / abs(slope), other.df_params.x],
        [res.edf, res.params.x, res.bse.x, res.df_params.x],
        rtol=1e-6,
    )
    fitted = (other.fittedvalues.sort_index() - y_origin) / y_unit
    assert_allclose(fitted, res.fittedvalues, atol=1e-6)


@quick
@given(formulas, seeds)
def test_row_order_and_group_labels(formula, seed):
    rng = np.random.default_rng(seed)
    data = sample(rng)
    names = np.array([f"shop {j}" for j in rng.permutation(24)])
    changed = data.assign(g=names[data.g], t=pd.to_datetime(-data.t, unit="D"), h=data.h / -4)
    assert_same(fit(formula, data), fit(formula, changed.sample(frac=1, random_state=rng)))


@quick
@given(formulas, seeds, st.sampled_from(["float32", "Float64", "object", "double[pyarrow]"]))
def test_dtypes(formula, seed, dtype):
    data = sample(np.random.default_rng(seed))
    changed = data.astype({**dict.fromkeys("xyzw", dtype), "g": "category", "h": "Int8"})
    assert_same(fit(formula, data), fit(formula, changed))


@pytest.mark.parametrize(
    ("x_unit", "x_origin", "y_unit", "y_origin", "w_unit"),
    [
        (1e6, 0, 1, 1e8, 1),
        (1e-6, 0, 1e9, 0, 1e8),
        (1, 2000, 1e-9, 0, 1e-8),
        (3600, 1.7e9, -1, 0, 1),
    ],
)
@quick
@given(formulas, seeds)
def test_units_and_origins(x_unit, x_origin, y_unit, y_origin, w_unit, formula, seed):
    data = sample(np.random.default_rng(seed))
    changed = data.assign(
        x=data.x * x_unit + x_origin, y=data.y * y_unit + y_origin, w=data.w * w_unit
    )
    assert_same(fit(formula, data), fit(formula, changed), y_unit, x_unit, y_origin)


@quick
@given(formulas, seeds)
def test_predicting_training_rows_gives_their_fitted_values(formula, seed):
    rng = np.random.default_rng(seed)
    data = sample(rng)
    res = fit(formula.replace("+ z", "+ bs(z, df=4)") if "(" in formula else formula, data)
    for size in (1, 7, 240):
        rows = data.sample(size, random_state=rng)
        pd.testing.assert_series_equal(res.predict(rows), res.fittedvalues[rows.index], rtol=1e-12)


def test_arrays_give_the_formula_fit():
    data = sample(np.random.default_rng(0))
    res = fit("y ~ x + z + (x | g)", data)
    exog = np.c_[np.ones(240), data.x, data.z]
    arrays = hierreg.HierarchicalRidge(data.y, exog, data.g, exog[:, :2], data.w).fit()
    assert_allclose(arrays.group_bse, res.group_bse, rtol=1e-10)
    predicted = arrays.predict(exog[:5], groups=data.g[:5].to_numpy(), exog_group=exog[:5, :2])
    assert_allclose(predicted, res.fittedvalues[:5], rtol=1e-10)
