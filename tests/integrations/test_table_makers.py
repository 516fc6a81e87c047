import maketables
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col

import hierreg
from hierreg.integrations.maketables import ETable
from hierreg.integrations.stargazer import Stargazer
from tests.tables.fits import fit, lasso_fit, panel


def fits():
    return [smf.ols("y ~ x", panel()).fit(), fit(), fit("y ~ x | a/g"), fit("y ~ x")]


def shows_the_slopes(text):
    return all(f"{f.params['x']:.3f}" in text and f"({f.bse['x']:.3f})" in text for f in fits())


def test_summary_col():
    table = summary_col(fits(), "%.3f", stars=True, info_dict={"N": lambda f: f"{f.nobs:.0f}"})
    assert shows_the_slopes(table.as_text())
    assert table.tables[0].loc["N"].tolist() == ["96"] * 4


def test_stargazer():
    table = Stargazer([*fits(), lasso_fit()])
    for text in table.render_latex(), table.render_html():
        assert shows_the_slopes(text)
        assert f"{lasso_fit().params['x']:.3f}" in text
        assert "4 / 8" in text
        assert "nan" not in text
    assert "{*" not in Stargazer([lasso_fit()]).render_latex().partition("Note")[0]
    table.show_confidence_intervals(True)
    low, high = fit().conf_int().loc["x"]
    assert f"({low:.3f} , {high:.3f})" in table.render_latex()


def test_maketables():
    table = maketables.ETable([*fits(), lasso_fit()], coef_fmt="b:.3f \n (se:.3f)")
    for text in table.make(type="tex"), table.make(type="gt").as_raw_html():
        assert shows_the_slopes(text)
        assert f"{lasso_fit().params['x']:.3f}" in text
    assert fit().params.index.name is None


def test_maketables_shows_absorbed_effects():
    absorbed = hierreg.ridge("y ~ x", panel(), absorb="g").fit()
    table = ETable([absorbed, fits()[0]], model_stats=["N", "r2_within"]).df.droplevel(0)
    assert table.loc["g"].tolist() == ["x", "-"]
    assert f"{absorbed.rsquared_within:.3f}".rstrip("0") in table.iloc[-1, 0]
