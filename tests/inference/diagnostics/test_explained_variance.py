from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hierreg
from tests.oracle import random_problem
from tests.reference.cases import fit_case, load_dataset
from tests.reference.panel_cases import PANEL

SLEEP = load_dataset("lme4/sleepstudy")


def sleep(formula, data=SLEEP, weights=None, offset=None, **options):
    return hierreg.ridge(f"Reaction ~ {formula}", data, weights, offset).fit(**options)


def test_shares_of_variance_agree_with_lme4():
    res, (beta, groups, noise) = fit_case("sleepstudy"), PANEL["sleepstudy"]["shares"]
    assert_allclose(res.variance_shares, [beta, groups, noise], rtol=1e-5)
    expected = [beta, beta + groups, groups / (groups + noise)]
    assert_allclose([res.rsquared_marginal, res.rsquared_conditional, res.icc], expected, rtol=1e-5)


def test_shares_of_variance_are_weighted_and_cover_all_factors():
    problem = replace(random_problem(np.random.default_rng(4), "mixed", n=90), weights="w")
    res, w, n = problem.model().fit(lambda_delta=2), problem.w, 90
    parts = [np.cov(problem.x @ res.params, aweights=w, ddof=0) * n / (n - 1)]
    for terms in problem.varying.values():
        parts.append(np.average((problem.columns(terms) ** 2).sum(1), weights=w) * res.scale / 2)
    parts.append(res.scale / w.mean())
    assert_allclose(res.variance_shares, np.array(parts) / sum(parts), atol=1e-12)
    with pytest.raises(hierreg.OptionError, match="finite variance"):
        sleep("Days | Subject", lambda_delta=0).icc  # noqa: B018


@pytest.mark.parametrize(
    ("layout", "options"),
    [("one", {}), ("one", {"method": "ml"}), ("one", {"lambda_delta": 2}), ("nested", {}),
     ("none", {"lambda_beta": "auto", "penalize_intercept": True})],
)  # fmt: skip
def test_the_conditional_aic_counts_the_trace_of_the_whole_procedure(layout, options):
    problem = random_problem(np.random.default_rng(2), layout, n=18, max_terms=2)
    res, trace = problem.model().fit(**options), 0
    for j, unit in enumerate(1e-3 * np.eye(18)):
        frames = (problem.frame.assign(y=problem.frame.y + sign * unit) for sign in (1, -1))
        up, down = (replace(problem, frame=frame).model().fit(**options) for frame in frames)
        trace += (up.fittedvalues[j] - down.fittedvalues[j]) / 2e-3
    llf = stats.norm.logpdf(res.resid, scale=np.sqrt(res.scale / problem.w)).sum()
    assert_allclose(res.caic, -2 * llf + 2 * (trace + 1), atol=2e-3)
