"""covariance_prior="wishart", against blme and against the dense penalised likelihood."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import hierreg
from tests.reference.cases import load_dataset

BLME = json.loads((Path(__file__).parents[1] / "reference" / "blme.json").read_text())
SLOPES = "Reaction ~ Days | Subject"


def sleep(n_subjects=18):
    data = load_dataset("lme4/sleepstudy").head(10 * n_subjects)
    return data.assign(w=1 + data["Days"] % 3)


def faint(seed=0, n_groups=8):
    rng = np.random.default_rng(seed)
    n = 8 * n_groups
    data = pd.DataFrame({"x": rng.normal(size=n), "g": np.arange(n) // 8, "t": np.arange(n) % 8})
    return data.assign(y=data["x"] + rng.normal(size=n))


MODELS = {
    "zero_variance": lambda: hierreg.ridge("Yield ~ 1 | Batch", load_dataset("lme4/Dyestuff2")),
    "slopes": lambda: hierreg.ridge(SLOPES, sleep(5)),
    "ml": lambda: hierreg.ridge(SLOPES, sleep(5)),
    "diagonal": lambda: hierreg.ridge("Reaction ~ Days || Subject", sleep(5)),
    "weights": lambda: hierreg.ridge(SLOPES, sleep(), weights="w"),
    "nested": lambda: hierreg.ridge("strength ~ 1 + (1 | batch/cask)", load_dataset("lme4/Pastes")),
    "crossed": lambda: hierreg.ridge(
        "diameter ~ 1 + (1 | plate) + (1 | sample)", load_dataset("lme4/Penicillin")
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_equals_blmer(name):
    res = MODELS[name]().fit(covariance_prior="wishart", method="ml" if name == "ml" else "reml")
    variances = [res.scale, *res.prior_variances["variance"].iloc[len(res.params) :]]
    assert res.converged and not res.singular
    assert_allclose(np.sort(np.sqrt(variances)), BLME[name]["sds"], rtol=1e-5)
    assert_allclose(res.params, BLME[name]["beta"], rtol=1e-6)
    for expected in BLME[name]["correlations"]:
        covariance = res.cov_delta.to_numpy()
        assert_allclose(
            covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), expected, atol=2e-5
        )


def test_equals_bglmer():
    formula = "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)"
    model = hierreg.ridge(formula, load_dataset("lme4/cbpp"), family="binomial")
    res = model.fit(covariance_prior="wishart", quadrature=1)
    assert_allclose(res.tidy("variances")["estimate"], BLME["binomial"]["sds"], rtol=1e-4)
    assert_allclose(res.params, BLME["binomial"]["beta"], rtol=1e-4)


def dense_deviance(data, psi, rho=0.0):
    """REML's profiled deviance with the prior, for `y ~ x | g` and AR(1) noise."""
    x, y = np.c_[np.ones(len(data)), data["x"]], data["y"].to_numpy()
    g, t = data["g"].to_numpy(), data["t"].to_numpy()
    v = (g[:, None] == g) * (x @ psi @ x.T + rho ** np.abs(t[:, None] - t))
    information = x.T @ np.linalg.solve(v, x)
    residual = y - x @ np.linalg.solve(information, x.T @ np.linalg.solve(v, y))
    logdets = [np.linalg.slogdet(matrix)[1] for matrix in (v, information, psi)]
    misfit = (len(y) - 2) * np.log(residual @ np.linalg.solve(v, residual))
    return misfit + logdets[0] + logdets[1] - 1.5 * logdets[2]


def test_maximises_the_penalised_likelihood_beside_ar1_noise():
    data = faint()
    model = hierreg.ridge("y ~ x | g", data, panel=("g", "t"), noise="ar1")
    res = model.fit(covariance_prior="wishart")

    def psi(p):
        factor = np.array([[p[0], 0], [p[1], p[2]]])
        return factor @ factor.T

    best = minimize(lambda p: dense_deviance(data, psi(p), np.tanh(p[3])), [0.3, 0, 0.3, 0.1])
    assert_allclose(res.cov_delta / res.scale, psi(best.x), atol=1e-4)


def test_a_shared_variance_counts_once_for_each_term():
    data = faint()
    res = hierreg.ridge("y ~ x | g", data).fit(structure="scalar", covariance_prior="wishart")
    best = minimize(lambda p: dense_deviance(data, np.exp(p[0]) * np.eye(2)), [0.0])
    assert_allclose(res.cov_delta.iloc[0, 0] / res.scale, np.exp(best.x[0]), rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_leaves_the_boundary_whatever_the_units(seed):
    data = faint(seed)
    assert hierreg.ridge("y ~ x | g", data).fit().singular
    res = hierreg.ridge("y ~ x | g", data).fit(covariance_prior="wishart")
    moved = data.assign(x=1e4 * data["x"] + 3e5, y=data["y"] / 1e3)
    other = hierreg.ridge("y ~ x | g", moved).fit(covariance_prior="wishart")
    assert not res.singular
    assert_allclose(1e3 * other.fittedvalues, res.fittedvalues, atol=1e-6)


def test_refits_keep_the_prior_and_likelihood_ratios_leave_it_out(tmp_path):
    model = hierreg.ridge("y ~ x | g", faint())
    plain, res = model.fit(), model.fit(covariance_prior="wishart")
    assert "covariance_prior='wishart'" in " ".join(plain.notes)
    assert (res.bootstrap(8, seed=0).variances > 1e-3).all().all()
    assert res.llf < plain.llf
    assert res.slopes_test(n_boot=0).statistic == pytest.approx(
        plain.slopes_test(n_boot=0).statistic
    )
    assert_allclose(res.variances_conf_int(), plain.variances_conf_int(), atol=1e-6)
    res.save(tmp_path / "fit")
    assert str(hierreg.load(tmp_path / "fit").summary()) == str(res.summary())
    assert "Wishart" in str(res.summary())


def test_a_given_variance_at_its_estimate_changes_no_variance_much():
    model = hierreg.ridge("y ~ x || g", faint())
    res = model.fit(covariance_prior="wishart", variance_delta={"x": 1e-12})
    alone = hierreg.ridge("y ~ x + (1 | g)", faint()).fit(covariance_prior="wishart")
    assert_allclose(
        [res.scale, res.cov_delta.iloc[0, 0]], [alone.scale, alone.cov_delta.iloc[0, 0]]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance_prior": "lkj"}, "wishart"),
        ({"covariance_prior": "wishart", "lambda_delta": 1.0}, "no effect"),
        ({"covariance_prior": "wishart", "method": "gcv"}, "method='reml'"),
    ],
)
def test_refuses_options_that_would_ignore_it(options, message):
    with pytest.raises(hierreg.OptionError, match=message):
        hierreg.ridge("y ~ x | g", faint()).fit(**options)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ x + (1 | g)", faint(n_groups=2)),
        ("y ~ x | g", faint(n_groups=2)),
        ("y ~ x | g", faint().query("t < 2")),
        ("y ~ g + (1 | g)", faint(n_groups=3)),
        ("y ~ x + (1 | g) + (1 | t)", faint(n_groups=2)),
    ],
)
def test_refuses_a_prior_that_outweighs_the_data(formula, data):
    with pytest.raises(hierreg.DataError, match="without bound"):
        hierreg.ridge(formula, data).fit(covariance_prior="wishart")
