"""Named options are read in any capitalisation."""

import matplotlib.pyplot as plt
import pytest

import hierreg
from tests.inference.dense_inference import panel

FORMULA = "y ~ x1 | g"


def fit(**options):
    return hierreg.ridge(FORMULA, panel()).fit(**options)


def path(**options):
    return hierreg.ridge(FORMULA, panel()).path(lambdas=[1, 2], **options)


def lasso(**options):
    return hierreg.lasso(FORMULA, panel()).fit(lambda_beta=1, lambda_delta=2, **options)


def axis_labels(figure):
    labels = [axes.get_ylabel() + axes.get_title() for axes in figure.axes]
    plt.close(figure)
    return labels


CALLS = [
    ("ML", lambda value: fit(method=value).summary()),
    ("Kenward-Roger", lambda value: fit(df_method=value).summary()),
    ("Cluster", lambda value: fit(cov_type=value).summary()),
    ("Diagonal", lambda value: fit(structure=value).summary()),
    ("Scalar", lambda value: fit(structure={"g": value}).summary()),
    ("Auto", lambda value: fit(lambda_beta=value, lambda_delta={"x1": value}).summary()),
    ("NonRobust", lambda value: fit(cov_type="CR1").mundlak_test(cov_type=value)),
    ("Group_Params", lambda value: fit().tidy(value)),
    ("ML", lambda value: path(method=value, lambda_beta="auto", criteria="gcv").criteria),
    ("GCV", lambda value: path(criteria=value).criteria),
    ("GCV", lambda value: axis_labels(hierreg.plots.plot_criterion(path(), criterion=value))),
    ("QQ", lambda value: axis_labels(fit().plot_residuals(value))),
    ("Lambda_Beta", lambda value: path(over=value, criteria="gcv").criteria),
    ("Delta", lambda value: lasso(sparse=value).summary()),
    ("Cluster", lambda value: fit().bootstrap(3, kind=value, seed=0).params),
    ("All", lambda value: fit().summary(groups=value)),
]


@pytest.mark.parametrize(("value", "call"), CALLS, ids=[value for value, _ in CALLS])
def test_capitals_change_nothing(value, call):
    assert str(call(value)) == str(call(value.lower()))


def test_the_results_spell_options_as_the_documentation_does():
    assert fit(cov_type="cr1").cov_type == "CR1"
    assert fit(method="REML").method == "reml"
    for spelling in ("Kenward–Roger", "kenward_roger"):
        assert fit(df_method=spelling).df_method == "Kenward-Roger"


def test_raise_in_capitals_raises():
    with pytest.raises(hierreg.DataError, match="missing"):
        hierreg.ridge(FORMULA, panel().assign(x1=lambda d: d.x1.shift()), missing="Raise")
    with pytest.raises(hierreg.DataError, match="99"):
        fit().predict(panel().assign(g=99), new_groups="RAISE")
