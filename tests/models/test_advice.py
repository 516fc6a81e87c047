"""Refusals whose advice is followed."""

import numpy as np
import pandas as pd
import pytest

import hierreg
from tests.families.outcomes import outcomes

DATA = outcomes()
FORMULA = "visits ~ x + (1 | g)"


@pytest.mark.parametrize(
    "options",
    [
        {"absorb": "t"},
        {"family": "poisson"},
        {"noise_by": "kind"},
        {"noise": "ar1", "panel": ("g", "t")},
    ],
)
def test_the_lasso_refuses_the_options_of_ridge(options):
    with pytest.raises(hierreg.OptionError, match="cannot be combined with the lasso"):
        hierreg.lasso(FORMULA, DATA, **options)


def test_paths_and_the_lasso_refuse_bounds():
    lasso = hierreg.lasso(FORMULA, DATA)
    for call in (lasso.fit, lasso.path, hierreg.ridge(FORMULA, DATA).path):
        with pytest.raises(hierreg.OptionError, match="bounds= cannot be combined"):
            call(bounds={"x": (0, None)})


def test_the_lasso_takes_the_panel_that_a_lag_asks_for():
    with pytest.raises(hierreg.HierregError, match="panel="):
        hierreg.lasso("cost ~ lag(x) + (1 | g)", DATA)
    model = hierreg.lasso("cost ~ lag(x) + (1 | g)", DATA, panel=("g", "t"))
    assert model.fit(lambda_beta=1, lambda_delta=1).nobs == len(DATA) - 20


def test_r_squared_with_absorbed_and_shrunken_effects():
    res = hierreg.ridge(FORMULA, DATA, absorb="t").fit()
    with pytest.raises(hierreg.OptionError, match="See rsquared_within"):
        _ = res.rsquared
    assert 0 < res.rsquared_within < 1


def test_too_many_dummies_can_be_absorbed():
    x = np.random.default_rng(0).normal(size=(2, 4200))
    data = pd.DataFrame({"x": x[0], "y": x.sum(axis=0), "f": np.arange(4200) // 2})
    with pytest.raises(hierreg.HierregError, match="absorb='f'"):
        hierreg.ridge("y ~ x + C(f)", data)
    assert hierreg.ridge("y ~ x", data, absorb="f").fit().params["x"] == pytest.approx(1, abs=0.1)


def test_an_updated_lasso_takes_the_penalties_of_an_earlier_fit():
    first = hierreg.lasso(FORMULA, DATA[:120])
    penalties, updated = first.fit().penalties, first.update(DATA[120:])
    with pytest.raises(hierreg.OptionError, match="Give lambda_beta and lambda_delta"):
        updated.fit()
    whole = hierreg.lasso(FORMULA, DATA).fit(**penalties)
    np.testing.assert_allclose(updated.fit(**penalties).params, whole.params, rtol=1e-5)
