import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import hierreg
from tests.tables.fits import fit, lasso_fit, numbers, panel


def read(comparison):
    """The rows of the CSV by their label; a later row replaces an earlier one."""
    return {row[0].strip(): row[1:] for row in csv.reader(io.StringIO(comparison.as_csv()))}


def floats(cells):
    return [float(cell or "nan") for cell in cells]


def test_ols_ridge_and_lasso_side_by_side():
    ols, ridge, lasso = smf.ols("y ~ x", panel()).fit(), fit(), lasso_fit()
    rows = read(hierreg.compare({"OLS": ols, "ridge": ridge, "lasso": lasso}, digits=12))
    assert rows["y"] == ["OLS", "ridge", "lasso"]
    assert_allclose(floats(rows["x std err"]), [ols.bse["x"], ridge.bse["x"], np.nan])
    assert_allclose(floats(rows["Intercept"]), [f.params["Intercept"] for f in (ols, ridge, lasso)])
    assert rows["z std err"][0] == ""
    assert_allclose(floats(rows["Effective df"]), [2, ridge.edf, lasso.edf], atol=0.005)
    variances = [np.nan, ridge.cov_delta.loc["x", "x"], 8 * lasso.scale**2 / 8**2]
    assert_allclose(floats(rows["x | g"]), variances)
    assert not [name for name in rows if name.startswith("Log-likelihood (")]
    assert rows["Observations"] == ["96"] * 3
    assert rows["Groups (g)"] == ["", "8", "8"]


def test_penalties_have_rows_of_their_own():
    (table,) = hierreg.compare([fit(lambda_beta=2, lambda_delta=5)]).tables
    start, end = (i for i, heading in table.sections.items() if heading)
    penalties = {row[0].strip(): numbers(row) for row in table.rows[start:end]}
    assert penalties == {"x": [2], "z": [2], "Intercept | g": [5], "x | g": [5]}


def test_stars_follow_the_p_values():
    p = fit().pvalues["x"]
    assert "*" not in str(hierreg.compare([fit()]))
    for levels, expected in ([2 * p, 1.1 * p, p / 2], "**"), ([p / 2], None):
        rows = read(hierreg.compare([fit()], stars=levels, terms=["x"]))
        assert [*rows["x"], None][1] == expected
        assert "z" not in rows


def test_renamed_terms_share_a_row():
    data = panel()
    ols = sm.OLS(data["y"].to_numpy(), sm.add_constant(data["x"].to_numpy())).fit(cov_type="HC1")
    rows = read(hierreg.compare([ols, fit()], xname={"const": "Intercept", "x1": "x"}, digits=12))
    assert_allclose(floats(rows["x"]), [ols.params[1], fit().params["x"]])
    assert rows["Covariance"] == ["HC1", "nonrobust"]
    with pytest.raises(hierreg.OptionError, match="Two terms"):
        hierreg.compare([fit()], xname={"x": "z"})


def test_mixedlm_shows_only_its_coefficients():
    mixed = smf.mixedlm("y ~ x", panel(), groups="g").fit()
    rows = read(hierreg.compare([mixed, fit("y ~ x + (1 | g)")]))
    assert not [name for name in rows if name.endswith("Var")]
    assert len(set(rows["Log-likelihood (REML)"])) == 1


def likelihood_rows(fits):
    lines = csv.reader(io.StringIO(hierreg.compare(fits).as_csv()))
    return [row[1:] for row in lines if row[0].startswith("Log-likelihood (")]


def test_only_likelihoods_that_can_be_compared_are_shown(tmp_path):
    data = panel()

    def ridge(formula="y ~ x + (1 | g)", data=data, weights=None, **options):
        return hierreg.ridge(formula, data, weights).fit(**options)

    reml, ml, ols = ridge(), ridge(method="ml"), smf.ols("y ~ 1", data).fit()
    reml.save(tmp_path / "fit")
    loaded, larger = hierreg.load(tmp_path / "fit"), ridge("y ~ x + z + (1 | g)")
    counts = data.assign(y=np.arange(96) % 5)
    for pair in [
        (reml, larger),
        (loaded, larger),
        (reml, ml),
        (reml, ols),
        (reml, ridge(data=data.assign(x=10 * data.x))),
        (reml, ridge(lambda_beta=1)),
        (ml, ridge(method="ml", lambda_delta=0)),
        (ml, ridge("np.exp(y / 9) ~ x + (1 | g)", method="ml")),
        (ml, ridge(weights=1 + data.x**2, method="ml")),
        (ridge(data=data[1:], method="ml"), ridge(data=data[:-1], method="ml")),
        (smf.ols("y ~ x", counts).fit(), smf.poisson("y ~ x", counts).fit(disp=0)),
    ]:
        assert likelihood_rows(pair) == []
        assert "can be compared" in " ".join(str(hierreg.compare(pair)).split())
    for pair in [
        (reml, ridge("y ~ x | g")),
        (loaded, ridge("y ~ x | g")),
        (reml, ridge(data=data[::-1].rename(columns={"x": "u"}), formula="y ~ u | g")),
        (ml, ols),
        (ml, smf.glm("y ~ z", data).fit()),
        (ml, ridge("y ~ x + z | g", method="ml")),
    ]:
        assert likelihood_rows(pair) == [[f"{res.llf:.2f}" for res in pair]]
    assert likelihood_rows([ols, larger, ml]) == [[f"{ols.llf:.2f}", "", f"{ml.llf:.2f}"]]


def test_fits_without_a_likelihood_or_residual_sd_show_none():
    others = [smf.rlm("y ~ x", panel()).fit(), smf.quantreg("y ~ x", panel()).fit()]
    rows = read(hierreg.compare(others, digits=12))
    assert_allclose(floats(rows["x"]), [res.params["x"] for res in others])
    assert not {"Residual SD", "Effective df", "Log-likelihood (ML)"} & set(rows)


def test_many_fits_continue_in_even_panels_unless_given_the_width():
    comparison = hierreg.compare([fit()] * 8, stars=True)
    lines = comparison.as_text(80).splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.count("96") for line in lines if line.startswith("Observations")] == [4, 4]
    assert comparison.as_text(160).count("Observations") == 1


def test_hidden_terms_take_their_penalties_along():
    rows = read(hierreg.compare([fit(lambda_beta=2, lambda_delta=5)], terms=["x"]))
    assert "z" not in rows
    assert "x | g" in rows


@pytest.mark.parametrize(
    ("fits", "options", "message"),
    [
        (list, {}, "at least one"),
        (lambda: [fit().model], {}, r"\.fit\(\)"),
        (lambda: [fit()], {"names": ["a", "b"]}, "each of the 1"),
        (lambda: [fit()], {"terms": ["w"]}, "'w'"),
        (lambda: [fit()], {"stars": [5]}, "stars must"),
    ],
)
def test_bad_comparisons_are_named(fits, options, message):
    with pytest.raises(hierreg.OptionError, match=message):
        hierreg.compare(fits(), **options)


def test_tidy_and_glance_of_a_plain_regression_are_those_of_ols():
    ols, res = smf.ols("y ~ x + z", panel()).fit(), fit("y ~ x + z", method="ml")
    tidy = fit("y ~ x + z").tidy(alpha=0.1).set_index("term")
    expected = np.c_[ols.params, ols.bse, [93] * 3, ols.tvalues, ols.pvalues, ols.conf_int(0.1)]
    assert_allclose(tidy, expected, rtol=1e-8)
    (row,) = res.glance().to_dict("records")
    assert_allclose([row["nobs"], row["edf"], row["llf"]], [96, 3, ols.llf])


@pytest.mark.parametrize("what", ["deltas", "group_params"])
def test_tidy_groups_cover_every_factor(what):
    res = fit("y ~ x | a/g")
    tidy = res.tidy(what, alpha=0.2)
    for name, factor in res.factors.items():
        own = tidy[tidy["factor"] == name]
        for row in own.itertuples():
            assert row.estimate == getattr(factor, what)[row.term][row.group]
        intervals = res.group_intervals(name, alpha=0.2, total=what != "deltas")
        own = own.sort_values(["group", "term"])[["std_error", "conf_low", "conf_high"]]
        assert_allclose(own, intervals[["se", "lower", "upper"]], atol=1e-12)


def test_a_lasso_is_tidy_without_inference():
    res = lasso_fit()
    assert_allclose(res.tidy()["estimate"], res.params)
    assert res.tidy()[["std_error", "p_value", "conf_low"]].isna().all(axis=None)
    assert res.tidy("deltas")["std_error"].isna().all()
    both = pd.concat([fit().glance(), res.glance()])
    assert both["method"].tolist() == ["REML", "lasso"]
    assert both["n_groups[g]"].tolist() == [8, 8]
