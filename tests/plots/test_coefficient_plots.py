"""The forest plot and the quantile plot of the deviations draw the right numbers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import hierreg
from hierreg.plots import plot_coefficients


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(400), [1, 20] * 200)
    x, t = rng.normal(size=len(g)), rng.integers(-2, 3, len(g))
    y = x + (t >= 0) * (g % 4 == 1) + 0.4 * rng.normal(size=400)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "t": t, "d": g % 4 == 1, "y": y})


def test_forest_plot_of_several_fits(data):
    fits = {
        "_mixed": hierreg.ridge("y ~ t + x + (1 | g)", data).fit(),
        "ols": smf.ols("y ~ x", data).fit(),
    }
    (axes,) = plot_coefficients(fits, alpha=0.1, xname={"x": "$x$"}).axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["t", r"\$x\$"]
    assert [entry.get_text() for entry in axes.get_legend().get_texts()] == list(fits)
    for res, lines in zip(fits.values(), axes.collections, strict=True):
        segments = np.array(lines.get_segments())
        assert_allclose(segments[:, :, 0], res.conf_int(0.1).iloc[1:])
        assert segments[-1, 0, 1].round() == 1


def test_event_study_has_its_reference_at_zero(data):
    res = hierreg.ridge("y ~ d * C(t, Treatment(-1)) + x + (1 | g)", data).fit()
    (axes,) = res.plot_coefficients(over="d:C(t, Treatment(-1))").axes
    effects = res.params.filter(like=":").to_numpy()
    assert_allclose(axes.lines[0].get_xydata().T, [range(-2, 3), np.insert(effects, 1, np.nan)])
    assert_allclose(axes.lines[1].get_xydata(), [[-1, 0]])
    assert axes.get_xlabel() == "t"
    with pytest.raises(hierreg.OptionError, match="terms="):
        res.plot_coefficients(over="x")


@pytest.mark.parametrize("build", [hierreg.ridge, hierreg.lasso])
def test_standardised_deviations_have_unit_variance(data, build):
    (axes,) = build("y ~ x + (1 | g)", data).fit().plot_deltas_qq().axes
    assert axes.lines[0].get_ydata().std() == pytest.approx(1, abs=0.08)


def test_unequal_groups_do_not_bend_the_quantile_plot(data):
    res = hierreg.ridge("y ~ x + (1 | g)", data).fit()
    tau, sizes = res.cov_delta.iloc[0, 0], res.factors["g"].group_sizes
    expected = res.deltas["Intercept"] * np.sqrt(tau + res.scale / sizes) / tau
    assert_allclose(res.plot_deltas_qq().axes[0].lines[0].get_ydata(), np.sort(expected), rtol=0.01)
