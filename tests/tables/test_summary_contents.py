import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hierreg
from hierreg.tables.cells import evenly, number
from hierreg.tables.shown import extremes
from tests.reference.cases import load_dataset
from tests.tables.fits import fit, lasso_fit, numbers, panel


def facts(summary):
    return {str(name): str(value) for name, value in summary.facts}


def shown_groups(summary):
    return [row[0] for row in summary.tables[-1].rows]


def test_sleepstudy_shows_the_numbers_that_lme4_publishes():
    res = hierreg.ridge("Reaction ~ Days | Subject", load_dataset("lme4/sleepstudy")).fit()
    summary = res.summary()
    beta, priors, correlations, deltas = summary.tables
    assert numbers(beta.rows[1])[:4] == [10.47, 1.546, 17.0, 6.77]
    assert [numbers(row)[1:3] for row in priors.rows[1:]] == [[612.1, 24.74], [35.07, 5.922]]
    assert numbers(correlations.rows[0]) == [0.066]
    assert deltas.rows[0][0] == "308"
    assert numbers(deltas.rows[0])[1::2] == [2.26, 9.199]
    assert facts(summary)["Log-Likelihood (REML)"] == "-871.81"
    assert facts(summary)["Residual SD (sigma)"] == "25.59"


@given(st.floats(1e-300, 1e300), st.sampled_from([-1, 1]), st.integers(1, 15))
def test_numbers_keep_their_digits_at_any_scale(size, sign, digits):
    text = number(sign * size, digits).text
    assert float(text) == pytest.approx(sign * size, rel=5.001 * 10.0**-digits, abs=0)
    assert len(text) <= max(8, digits + 7)


@given(st.lists(st.floats(-1e12, 1e12, allow_subnormal=False), max_size=6), st.integers(1, 9))
def test_shared_decimals_lose_no_digits(values, digits):
    shown = [float(cell.text) for cell in evenly(values, digits)]
    assert shown == pytest.approx(values, rel=5.001 * 10.0**-digits, abs=0)


def test_a_column_shares_its_decimals_and_rounds_nothing_to_zero():
    def texts(*arguments):
        return [cell.text for cell in evenly(*arguments)]

    assert texts([2.3456, -0.5, 0, np.inf], 3) == ["2.346", "-0.500", "0", "inf"]
    assert texts([0.13017843, 0.0002], 4) == ["0.1302", "0.0002000"]
    assert texts([123456, 0.5], 3) == ["123456", "0.500"]
    assert texts([1.5, 0.0123, 2e-9], 3, 0.4) == ["1.500", "0.012", "2.00e-09"]
    assert texts([0.00123, 0.00456], 3, 50) == ["0.00123", "0.00456"]


def test_an_underflowed_p_value_is_a_bound():
    summary = fit("I(y + 1e9 * x) ~ x").summary()
    assert "<1e-300" in str(summary)
    assert "&lt;1e-300" in summary.as_html()
    assert "{<}10^{-300}" in summary.as_latex()


@pytest.mark.parametrize("make", [lambda: fit(lambda_beta=2), lasso_fit])
def test_terms_choose_the_global_coefficients(make):
    res = make()
    beta, priors, *_ = res.summary(terms=["z", "Intercept"], digits=10).tables
    assert_allclose([numbers(row)[0] for row in beta.rows], res.params[["z", "Intercept"]])
    assert beta.note == "Not shown: 1 of 3 terms."
    assert [row[0].strip() for row in priors.rows] == ["z", "Intercept", "Intercept", "x"]
    with pytest.raises(hierreg.OptionError, match="terms must be one of"):
        res.summary(terms=["w"])


def test_a_table_can_be_had_alone():
    alone = fit().summary().only("Deviations")
    assert shown_groups(alone) == list("01234567")
    assert alone.as_latex().count(r"\begin{tabular}") == 1
    with pytest.raises(hierreg.OptionError, match="'Global coefficients'"):
        fit().summary().only("Groups")


def test_a_huge_intercept_still_resolves_its_interval():
    res = hierreg.ridge("I(y + 1e8) ~ x | g", panel()).fit()
    coef, *_, low, high = numbers(res.summary().tables[0].rows[0])
    expected = [res.params.iloc[0], *res.conf_int().iloc[0]]
    assert_allclose([coef, low, high], expected, rtol=0, atol=res.bse.iloc[0] / 10)


@pytest.mark.parametrize("total", [False, True])
@pytest.mark.parametrize("formula", ["y ~ x | a/g", "y ~ x + (x | g) + (1 | c)"])
def test_every_factor_has_its_table(formula, total):
    res = fit(formula)
    tables = res.summary(total=total, digits=12).tables[-2:]
    for table, factor in zip(tables, res.factors.values(), strict=True):
        shown = np.array([numbers(row) for row in table.rows])
        assert_allclose(shown[:, 0], factor.group_sizes)
        assert_allclose(shown[:, 1::2], factor.group_params if total else factor.deltas)
        assert_allclose(shown[:, 2::2], factor.group_bse if total else factor.deltas_bse)


def test_many_groups_show_the_extremes_and_the_way_to_the_rest():
    res = fit(n_groups=200, rows=4)
    ranked = res.deltas["Intercept"].sort_values().index.astype(str).tolist()
    assert shown_groups(res.summary()) == ranked[:5] + ranked[-5:]
    assert "groups='all'" in str(res.summary())
    assert len(shown_groups(res.summary(groups="all"))) == 200
    ranked = res.deltas["x"].sort_values(ascending=False).index.astype(str).tolist()
    summary = res.summary(groups=3, sort_by="x", ascending=False)
    assert shown_groups(summary) == ranked[:2] + ranked[-1:]


def test_groups_are_chosen_by_label():
    assert shown_groups(fit().summary(groups=[5, 0, 2])) == ["5", "0", "2"]
    assert len(fit().summary(groups=0).tables) == len(fit().summary().tables) - 1
    summary = fit("y ~ x | a/g").summary(groups={"a": 0, "a:g": [(3, 7), (0, 1)]})
    assert shown_groups(summary) == ["3:7", "0:1"]


def test_names_and_level():
    summary = fit().summary("Sales", {"x": "Price", "g": "Store"}, "Demand", 0.1, digits=10)
    assert [row[0] for row in summary.tables[0].rows] == ["Intercept", "Price", "z"]
    assert_allclose(numbers(summary.tables[0].rows[1])[-2:], fit().conf_int(0.1).loc["x"])
    assert all(word in str(summary) for word in ("Sales", "Demand", "by Store", "[0.05", "0.95]"))
    assert facts(fit().summary(xname={"y": "Sales"}))["Dep. Variable"] == "Sales"
    assert fit().summary(xname=["a", "b", "c"]).tables[-1].spans[2:] == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    "xname",
    [
        pd.Series({"z": "Z", "Intercept": "INTERCEPT", "x": "X"}),
        pd.Series(["INTERCEPT", "X", "Z"]),
        dict.fromkeys(["INTERCEPT", "X", "Z"]).keys(),
    ],
)
def test_new_names_reach_their_own_terms(xname):
    rows = fit().summary(xname=xname).tables[0].rows
    assert [row[0] for row in rows] == ["INTERCEPT", "X", "Z"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": ["3"]}, "no group '3'"),
        ({"groups": "some"}, "list of labels"),
        ({"groups": -1}, "list of labels"),
        ({"groups": {"h": 2}}, "one of 'g'"),
        ({"sort_by": "z"}, "sort_by must be"),
        ({"xname": {"w": "W"}}, "renames 'w'"),
        ({"xname": ["a"]}, "a name for each"),
        ({"xname": {"a", "b", "c"}}, "a name for each"),
        ({"yname": 0.1}, "by keyword"),
        ({"digits": 0}, "digits"),
        ({"alpha": 95}, "alpha"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(hierreg.OptionError, match=message):
        fit().summary(**options)


def test_labels_need_their_factor():
    with pytest.raises(hierreg.OptionError, match="whose labels"):
        fit("y ~ x | a/g").summary(groups=[(0, 1), 2])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ x + z", {"lambda_beta": "auto"}),
        ("y ~ 0 + (1 | g)", {}),
        ("y ~ x | g", {"lambda_delta": 0}),
        ("y ~ x | g", {"lambda_delta": np.inf, "lambda_beta": np.inf}),
        ("y ~ x | g", {"method": "gcv"}),
        ("y ~ x + a | g", {"method": "ml", "cov_type": "CR1"}),
        ("I(2 * x) ~ x | g", {"lambda_delta": 1}),
    ],
)
def test_every_kind_of_fit_ends_with_its_notes(formula, options):
    res = fit(formula, **options)
    summary = res.summary()
    text = " ".join(str(summary).split())
    assert max(map(len, str(summary).splitlines())) == 80
    assert all(note in text for note in res.notes)
    assert ("nan" in text) == (res.bse == 0).any()
    for written in summary.as_latex(), summary.as_html(), summary.as_markdown(), summary.as_csv():
        assert f"{res.edf:.2f}" in written


def test_the_header_counts_rows_and_the_priors_say_what_was_given():
    data = panel().assign(w=1.0)
    data.loc[:2, "x"], data.loc[5, "w"] = np.nan, 0
    model = hierreg.ridge("y ~ x || g", data, weights="w")
    res = model.fit(lambda_beta=2, lambda_delta={"x": 4}, prior_mean={"x": -1.5})
    summary = res.summary(digits=10)
    assert [facts(summary)[key] for key in ("No. Observations", "Rows dropped")] == ["92", "4"]
    assert facts(summary)["Weights"] == "w"
    rows = summary.tables[1].rows
    assert [row[-1] for row in rows] == ["flat", "given", "estimated", "given"]
    assert_allclose(numbers(rows[1])[:3], [2, -1.5, res.scale / 2])


def test_a_lassos_header_names_its_weights_and_offset():
    model = hierreg.lasso("y ~ x | g", panel().assign(w=2.0), weights="w", offset="z")
    shown = facts(model.fit(lambda_beta=1, lambda_delta=1).summary())
    assert (shown["Weights"], shown["Offset"]) == ("w", "z")


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=12), st.data())
def test_extremes_are_the_ends_of_a_stable_sort(values, data):
    n = data.draw(st.integers(0, len(values) - 1))
    order = sorted(range(len(values)), key=values.__getitem__)
    del order[n // 2 : n // 2 + len(values) - n]
    assert extremes(np.array(values), n).tolist() == order


def test_a_stored_fit_prints_the_same(tmp_path):
    res = fit("y ~ x | a/g")
    res.save(tmp_path / "fit")
    for copy in hierreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res)):
        assert str(copy.summary()) == str(res.summary())
        pd.testing.assert_frame_equal(copy.glance(), res.glance())
        pd.testing.assert_frame_equal(copy.tidy("deltas"), res.tidy("deltas"))


def test_a_summary_imports_no_heavy_package():
    code = (
        "import sys, hierreg\n"
        "assert 'hierreg.report' not in sys.modules\n"
        "data = {'y': [1, 3, 2, 6, 9, 7], 'g': [0, 0, 0, 1, 1, 1]}\n"
        "str(hierreg.ridge('y ~ 1 | g', data).fit().summary())\n"
        "print({'statsmodels', 'matplotlib', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
