"""The search treats a criterion by what it declares, whatever its class."""

import pytest

import hierreg
from hierreg.linear import driver
from hierreg.optimize.methods import minimise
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
