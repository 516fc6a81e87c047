"""The search treats a criterion by what it declares, whatever its class."""

import pytest

import hierreg
from hierreg.criteria.likelihood import KnownScale
from hierreg.linear import driver
from hierreg.linear.criteria import CRITERIA, Method
from hierreg.optimize.methods import minimise
from hierreg.plots.penalties import plot_criterion
from tests.benchmarks.crossed_problems import saturated_problem
from tests.linear.test_hard_data import panel


class Forwarding:
    """A criterion of another class, with the members of the protocol and no others."""

    def __init__(self, inner):
        self.likelihood, self.prediction_error = inner.likelihood, inner.prediction_error
        self.value, self.derivatives = inner.value, inner.derivatives


def wrap_criteria(monkeypatch):
    monkeypatch.setattr(driver, "minimise", lambda space, inner: minimise(space, Forwarding(inner)))


def test_a_wrapper_of_reml_refuses_what_reml_refuses(monkeypatch):
    wrap_criteria(monkeypatch)
    with pytest.raises(hierreg.DataError, match="cannot be told from the noise"):
        hierreg.ridge("y ~ t + (t | g)", panel(48, 2)).fit()
    with pytest.raises(hierreg.DataError, match="fit is exact"):
        saturated_problem(53).model().fit()


@pytest.mark.parametrize("method", ["reml", "gcv", "loo"])
def test_a_wrapper_takes_the_same_steps(method, monkeypatch):
    model = hierreg.ridge("y ~ x | g", panel(4))
    expected = model.fit(method=method).search
    wrap_criteria(monkeypatch)
    assert len(expected.optima) > 1 and model.fit(method=method).search == expected


def test_a_new_criterion_takes_one_line_in_the_table(monkeypatch):
    model = hierreg.ridge("y ~ x | g", panel(4))
    reml = model.fit()
    # With σ² fixed at its REML estimate, the variances' optimum is REML's.
    monkeypatch.setitem(CRITERIA, "known", Method(lambda _: KnownScale(reml.scale)))
    res = model.fit(method="known")
    assert res.method == "known" and "known" in str(res.summary()).lower()
    assert "chosen by 'known'" in " ".join(res.notes)
    figure = plot_criterion(model.path(lambdas=[1, 2, 4], criteria="known"))
    assert figure.axes[0].get_ylabel() == "known"
    assert res.edf == pytest.approx(reml.edf, rel=1e-4)
