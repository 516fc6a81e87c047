import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hierreg
from tests.oracle import random_problem
from tests.reference.cases import fit_case, load_dataset
from tests.reference.panel_cases import PANEL

SLEEP = load_dataset("lme4/sleepstudy")


def sleep(formula, data=SLEEP, weights=None, offset=None, **options):
    return hierreg.ridge(f"Reaction ~ {formula}", data, weights, offset).fit(**options)


@pytest.mark.parametrize(
    ("case", "formula", "dataset"),
    [
        ("sleepstudy", "Reaction ~ Days | Subject", "sleepstudy"),
        ("dyestuff", "Yield ~ 1 | Batch", "Dyestuff"),
        ("dyestuff2", "Yield ~ 1 | Batch", "Dyestuff2"),
        ("penicillin", "diameter ~ 1 | plate + sample", "Penicillin"),
    ],
)
def test_profile_intervals_agree_with_lme4(case, formula, dataset):
    res = hierreg.ridge(formula, load_dataset(f"lme4/{dataset}")).fit(method="ml")
    # lme4 reads its bounds off a spline through a few points of the profile.
    assert_allclose(res.variances_conf_int(), PANEL["profiles"][case], rtol=1e-3)


def test_the_reml_profile_of_a_balanced_design_is_that_of_its_mean_squares():
    groups = load_dataset("lme4/Dyestuff").groupby("Batch").Yield
    squares, df = np.array([5 * groups.mean().var(), groups.var().mean()]), np.array([5, 24])

    def rise(variance):
        def deviance(scale):
            ratios = squares / [scale + 5 * variance, scale]
            return df @ (ratios - 1 - np.log(ratios))

        return optimize.minimize_scalar(deviance, bounds=(100, 1e5)).fun

    bounds = fit_case("dyestuff").variances_conf_int(0.1).loc["Batch", "Intercept"]
    assert_allclose([rise(bound) for bound in bounds], stats.chi2.ppf(0.9, 1), rtol=1e-5)


@pytest.mark.parametrize("seed", [2, 7])
def test_reml_bounds_of_correlated_terms_lie_on_the_dense_profile(seed):
    problem = random_problem(np.random.default_rng(seed), "one", n=35, max_terms=2)
    res, z, cutoff = problem.model().fit(), problem.z("a"), stats.chi2.ppf(0.95, 1)

    def deviance(free, term, variance):
        root = np.array([[np.sqrt(variance), 0], free[:2]])[[term, 1 - term]]
        spread = z @ np.kron(np.eye(z.shape[1] // 2), root)
        lower = np.linalg.cholesky(np.diag(np.exp(free[2]) / problem.w) + spread @ spread.T)
        rows = np.linalg.solve(lower, np.column_stack([problem.x, problem.y]))
        *pivots, last = np.abs(np.linalg.qr(rows, mode="r").diagonal())
        logdet = 2 * np.log([*lower.diagonal(), *pivots]).sum()
        return logdet + last**2 + (35 - len(pivots)) * np.log(2 * np.pi)

    bounds = res.variances_conf_int().to_numpy()[:2]
    assert (bounds == 0).sum() == 1
    for (term, _), bound in np.ndenumerate(bounds):
        ends = [optimize.minimize(deviance, [sign, 0.5, 0], (term, bound)) for sign in (-1, 1)]
        rise = min(end.fun for end in ends) + 2 * res.llf
        assert rise < cutoff if bound == 0 else rise == pytest.approx(cutoff, abs=1e-4)


def test_profile_intervals_follow_the_units_and_cover_shared_variances():
    base = fit_case("sleepstudy").variances_conf_int()
    data = SLEEP.assign(Days=SLEEP.Days * 1e6, Reaction=SLEEP.Reaction + 1e8)
    assert_allclose(
        sleep("Days | Subject", data).variances_conf_int().T * [1, 1e12, 1], base.T, rtol=1e-5
    )
    res = sleep("Days | Subject", lambda_beta="auto", structure="scalar")
    bounds = res.variances_conf_int()
    assert bounds.index.tolist()[:3] == [
        ("beta", "Days"),
        ("Subject", "Intercept"),
        ("Subject", "Days"),
    ]
    estimates = pd.concat(
        [res.prior_variances.variance, pd.Series({("noise", "scale"): res.scale})]
    )
    assert estimates[bounds.index].between(bounds[0], bounds[1], inclusive="neither").all()
    with pytest.raises(hierreg.OptionError, match="bootstrap"):
        sleep("Days | Subject", method="gcv").variances_conf_int()
