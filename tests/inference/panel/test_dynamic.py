"""A lagged response beside the units' intercepts: refusal, advice, and standard errors."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hierreg
from tests.benchmarks.panels import PANEL, dynamic_panel

SHORT = dynamic_panel(np.random.default_rng(0), 1000, 4, 0.5)
CORRECTED = "y ~ lag(y) + x + initial(y) + initial(x) + unit_mean(x) + (1 | unit)"


@pytest.mark.parametrize(
    ("terms", "absorb", "options"),
    [
        (" + (1 | unit)", None, {}),
        (" + (1 | unit)", None, {"lambda_delta": 0}),
        (" + (1 | unit)", None, {"lambda_beta": 1.0}),
        (" + C(t) + (x | unit)", None, {"method": "ml"}),
        ("", "unit + t", {}),
    ],
)
def test_a_short_panel_is_refused_with_advice_that_works(terms, absorb, options):
    with pytest.raises(hierreg.DataError, match="biased in a panel of 4 periods") as caught:
        hierreg.ridge(f"y ~ lag(y) + x{terms}", SHORT, panel=PANEL, absorb=absorb).fit(**options)
    added = re.search("add '(.*)' to the formula", str(caught.value))[1]
    res = hierreg.ridge(f"y ~ lag(y) + x + {added} + (1 | unit)", SHORT, panel=PANEL).fit()
    assert res.params["lag(y)"] == pytest.approx(0.5, abs=0.04)


def test_a_long_panel_is_fitted_and_a_small_bias_is_stated(tmp_path):
    data = dynamic_panel(np.random.default_rng(0), 60, 60, 0.5)
    model = hierreg.ridge("y ~ lag(y) + x + (1 | unit)", data, panel=PANEL)
    assert "biased" not in " ".join(model.fit().notes)
    model.fit(lambda_delta=0).save(tmp_path / "fit")
    assert "biased in a panel of 60" in " ".join(hierreg.load(tmp_path / "fit").notes)


def test_errors_come_from_the_whole_observed_information():
    model = hierreg.ridge(CORRECTED, SHORT, panel=PANEL)
    res = model.fit(method="ml")
    # The curvature of the profile likelihood, with the lag's coefficient held in an offset.
    rest, gamma = CORRECTED.replace("lag(y) + x", "x"), res.params["lag(y)"]
    held = [
        hierreg.ridge(rest, SHORT, offset=f"{gamma + h} * lag(y)", panel=PANEL).fit(method="ml").llf
        for h in (-0.005, 0.005)
    ]
    assert_allclose(res.bse["lag(y)"], 0.005 / np.sqrt(2 * res.llf - sum(held)), rtol=1e-4)


def test_correlated_noise_beside_a_lagged_response_is_refused():
    with pytest.raises(hierreg.OptionError, match="same persistence"):
        hierreg.ridge("y ~ lag(y) + x", SHORT, panel=PANEL, noise="ar1")


def test_the_within_estimate_is_not_taken_for_the_truth():
    data = dynamic_panel(np.random.default_rng(0), 20, 60, 0.5)
    res = hierreg.ridge("y ~ lag(y) + x + (1 | unit)", data, panel=PANEL).fit()
    for method in res.mundlak, res.mundlak_test, res.hausman_test:
        with pytest.raises(hierreg.OptionError, match="terms="):
            method()
    assert res.mundlak_test(terms="x").df == 1


def test_a_short_binary_panel_needs_the_correction_too():
    data = SHORT[SHORT["unit"] < 200].assign(y=lambda d: 1 * (d["y"] > 0))
    with pytest.raises(hierreg.DataError, match=r"add 'initial\(y\) \+ initial\(x\)"):
        hierreg.ridge("y ~ lag(y) + x + (1 | unit)", data, panel=PANEL, family="binomial").fit()
    assert hierreg.ridge(CORRECTED, data, panel=PANEL, family="binomial").fit().converged
