"""One class and one line in the table make a new `cov_type`."""

import textwrap

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import hierreg
from hierreg.inference import cov_types
from hierreg.inference.cov_types.protocol import CovType
from hierreg.inference.cov_types.table import COV_TYPES
from hierreg.inference.df.estimate import FixedDf
from hierreg.inference.robust.score_rows import ScoreRows
from tests.storage.examples import shops


@pytest.fixture(autouse=True)
def white(monkeypatch):
    """The example in the package's docstring."""
    names = {"CovType": CovType, "FixedDf": FixedDf, "ScoreRows": ScoreRows}
    exec(textwrap.dedent(cov_types.__doc__.split("::")[1]), names)
    monkeypatch.setitem(COV_TYPES, "white", names["White"])


@pytest.mark.parametrize("saved", [False, True])
def test_it_gets_errors_tests_intervals_and_a_summary(saved, tmp_path):
    data = shops()
    res = hierreg.ridge("y ~ x + z", data).fit(cov_type="white")
    if saved:
        res.save(tmp_path / "fit")
        res = hierreg.load(tmp_path / "fit")
    expected = smf.ols("y ~ x + z", data).fit(cov_type="HC0", use_t=True)
    assert_allclose(res.cov_params(), expected.cov_params())
    assert_allclose(res.conf_int(), expected.conf_int())
    both = np.eye(3)[1:]
    assert_allclose(res.f_test(both).pvalue, expected.f_test(both).pvalue)
    bounds = ["mean_ci_lower", "mean_ci_upper"]
    ours, theirs = (each.get_prediction(data[:5]).summary_frame() for each in (res, expected))
    assert_allclose(ours[bounds], theirs[bounds])
    assert "white" in str(res.summary())


@pytest.mark.parametrize(
    "options", [{"cov_kwds": {"groups": "shop"}}, {"df_method": "satterthwaite"}]
)
def test_arguments_that_it_does_not_read_are_refused(options):
    with pytest.raises(hierreg.OptionError, match="cov_type='white'"):
        hierreg.ridge("y ~ x", shops()).fit(cov_type="white", **options)
