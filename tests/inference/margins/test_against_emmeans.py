"""ANOVA tables against lmerTest; means, contrasts and slopes against emmeans."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hierreg
from tests.reference import margins_cases

R = json.loads(Path(margins_cases.__file__).with_name("margins.json").read_text())
CAKE = "angle ~ {recipe} * {heat} + (1 | recipe:replicate)"
# The data, the formula with its factors in braces, `of`, `by`, and the variable of the slopes.
CASES = {
    "cake": ("cake", CAKE, "heat", "recipe", None),
    "cake_unbalanced": ("cake_unbalanced", CAKE, "heat", None, None),
    "cake_empty": ("cake_empty", CAKE, "heat", None, None),
    "oats": (
        "oats",
        "Q('yield') ~ {Variety} * C(nitro) + (1 | Block / Variety)",
        "nitro",
        None,
        None,
    ),
    "oats_slopes": (
        "oats_unbalanced",
        "Q('yield') ~ {Variety} * nitro + (1 | Block / Variety)",
        "Variety",
        None,
        "nitro",
    ),
    "btheb": (
        "btheb",
        "bdi ~ pre + {treatment} * {visit} + (1 | subject)",
        "visit",
        "treatment",
        None,
    ),
    "btheb_three_way": (
        "btheb",
        "bdi ~ np.log(pre) + {drug} * {treatment} * {visit} + length + (1 | subject)",
        "visit",
        None,
        None,
    ),
    "btheb_slopes": (
        "btheb",
        "bdi ~ pre * {treatment} * {visit} + (1 | subject)",
        "visit",
        "treatment",
        "pre",
    ),
}
FACTORS = "recipe", "heat", "Variety", "treatment", "visit", "drug"
CODINGS = {"text": "{}", "ordered": "{}", "sum": "C({}, Sum)", "poly": "C({}, Poly)"}


@cache
def fit(case, coding):
    name, formula, *_ = CASES[case]
    data = margins_cases.factorial_data()[name]
    if coding in ("ordered", "reversed"):
        levels = {
            f: sorted(set(data[f]), reverse=coding == "reversed") for f in FACTORS if f in data
        }
        data = data.assign(**{f: pd.Categorical(data[f], each, True) for f, each in levels.items()})
    formula = formula.format(**{f: CODINGS.get(coding, "{}").format(f) for f in FACTORS})
    return hierreg.ridge(formula, data).fit(df_method="satterthwaite")


@cache
def tukey_pairs(case):
    pairs = R[case]["tukey"]
    if None not in pairs["df"]:
        return pairs
    # With pairs that are not estimable, emmeans' p-values are not those of its own t and df.
    t, df = (np.array(pairs[key], dtype=float) for key in ("statistic", "df"))
    return pairs | {"p_value": stats.studentized_range.sf(np.abs(t) * np.sqrt(2), 6, df)}


def assert_agrees(ours, theirs, **looser):
    for column, expected in theirs.items():
        if column != "term":
            # A small p-value moves by many times the relative change in its statistic.
            tolerance = {"rtol": 1e-4, "atol": 1e-9 if column == "p_value" else 1e-6}
            expected = np.array(expected, dtype=float)
            np.testing.assert_allclose(
                ours[column], expected, **looser.get(column, tolerance), err_msg=column
            )


@pytest.mark.parametrize("coding", [*CODINGS, "reversed"])
@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize("case", CASES)
def test_anova_is_lmertests_under_any_coding(case, typ, coding):
    def plain(term):
        for wrapper in ("C(", "factor(", "np.", ", Sum", ", Poly", ")"):
            term = term.replace(wrapper, "")
        return term

    ours, theirs = fit(case, coding).anova(typ).tidy(), R[case][f"type_{typ}"]
    assert_agrees(
        ours.set_index(ours["term"].map(plain)).loc[[*map(plain, theirs["term"])]], theirs
    )


@pytest.mark.parametrize("coding", ["text", "ordered", "sum"])
@pytest.mark.parametrize("case", CASES)
def test_means_and_their_contrasts(case, coding):
    means = fit(case, coding).marginal_means(*CASES[case][2:4])
    assert_agrees(means.tidy(), R[case]["means"])
    assert_agrees(means.pairs().tidy(), tukey_pairs(case))
    assert_agrees(means.contrast("poly").tidy(), R[case]["poly"])


@pytest.mark.parametrize("adjust", ["holm", "bonferroni", "sidak", "fdr", "none"])
@pytest.mark.parametrize("case", ["cake_unbalanced", "cake_empty", "btheb"])
def test_adjustments(case, adjust):
    means = fit(case, "text").marginal_means(*CASES[case][2:4])
    assert_agrees(means.contrast("consecutive", adjust).tidy(), R[case][adjust])


@pytest.mark.parametrize("case", ["cake", "cake_unbalanced", "btheb"])
def test_dunnett_is_within_the_error_of_rs_simulation(case):
    ours = fit(case, "text").marginal_means(*CASES[case][2:4]).contrast("control").tidy()
    bounds = {"atol": 0.01 * ours["std_error"].max()}
    assert_agrees(
        ours, R[case]["dunnett"], p_value={"atol": 1e-3}, conf_low=bounds, conf_high=bounds
    )


@pytest.mark.parametrize("coding", ["text", "sum"])
@pytest.mark.parametrize("case", ["oats_slopes", "btheb_slopes"])
def test_slopes_and_their_pairs(case, coding):
    *_, of, by, slope = CASES[case]
    slopes = fit(case, coding).marginal_effects(slope, by=[of, by] if by else of)
    assert_agrees(slopes.tidy(), R[case]["slopes"])
    assert_agrees(slopes.pairs().tidy(), R[case]["slope_pairs"])
