"""Type II and III tests against least squares, and where they are shown."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import hierreg


@pytest.mark.parametrize("typ", [2, 3])
def test_without_groups_it_is_the_classical_table(data, typ):
    formula = "y ~ C(a, Sum) * C(b, Sum) * C(k, Sum) + x"
    reference = smf.wls(formula, data, weights=data["weight"]).fit()
    expected = anova_lm(reference, typ=typ).drop(["Intercept", "Residual"], errors="ignore")
    table = hierreg.ridge("y ~ a * b * C(k) + x", data, "weight").fit().anova(typ).tidy()
    assert_allclose(table[["statistic", "df_num", "p_value"]], expected[["F", "df", "PR(>F)"]])


@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize("rows", ["x > 0", "(a != 'p' or k != 1) and (a != 'r' or b != 'v')"])
@pytest.mark.parametrize("terms", ["{a} * {b} * {k}", "{a} / {k} + {b}", "{a} * {k} * x"])
def test_any_coding_gives_the_same_table(data, terms, rows, typ):
    def table(coding, start=""):
        formula = terms.format(**{name: f"C({name}, {coding})" for name in "abk"})
        res = hierreg.ridge(f"y ~ {start}{formula} + (1 | g)", data.query(rows)).fit()
        return res.anova(typ).tidy()[["statistic", "df_num", "df_denom"]]

    expected = table("Treatment")
    assert expected.notna().all(axis=None)
    for other in (table("Helmert"), table("Treatment(-1)", "0 + ")):
        assert_allclose(other, expected, rtol=1e-5)


def test_a_term_that_others_span_has_no_test(data):
    res = hierreg.ridge("y ~ a * I(g > 9)", data, absorb="g").fit()
    assert res.anova().tidy()["df_num"].tolist() == [2, 0, 2]
    assert "cannot tell it from other terms" in str(res.anova())


def test_the_summary_has_the_table_when_a_term_has_several_columns(data):
    res = hierreg.ridge("y ~ a * b + a * x + (1 | g)", data).fit()
    [table] = res.summary(xname={"a": "arm"}).only("Analysis of variance").tables
    assert table.column(0) == ["arm", "b", "arm × b", "x", "arm × x"]
    assert_allclose([cell.value for cell in table.column(4)], res.anova().tidy()["p_value"])
    assert table.column(5) == ["x = 0", "", "", "", ""]
    assert "Analysis of variance" not in str(res.summary(terms=["x"]))
    assert "Analysis of variance" not in str(hierreg.ridge("y ~ b * x", data).fit().summary())


def test_the_summary_leaves_a_large_term_to_anova(data):
    res = hierreg.ridge("y ~ C(many)", data.assign(many=np.arange(240) % 80)).fit()
    assert "call anova()" in str(res.summary())
    assert res.anova().tidy()["p_value"].notna().all()


def test_wald_test_terms_labels_its_simple_effects(data):
    formula = "y ~ C(a, Treatment('q')) * b + C(k, Sum) * x"
    tests = hierreg.ridge(formula, data).fit().wald_test_terms()
    labels = tests.table["simple_effect_at"]
    assert labels[labels != ""].to_dict() == {
        "C(a, Treatment('q'))": "b = u",
        "b": "a = q",
        "C(k, Sum)": "x = 0",
    }
    assert "b = u" in str(tests)
    assert hierreg.ridge("y ~ a + x", data).fit().wald_test_terms().table.shape[1] == 4


def test_mundlaks_columns_are_tested_one_by_one(data):
    res = hierreg.ridge("y ~ a + x + (x | g)", data).fit().mundlak()
    table = res.anova().tidy().set_index("term").filter(like="mean(", axis=0)
    assert len(table) > 2
    assert_allclose(table["p_value"], res.pvalues[table.index])
