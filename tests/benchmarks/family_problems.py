"""Seeded hard problems for the families, against a search from many starts.

    python -m tests.benchmarks.family_problems [N_PROBLEMS] [FIRST_SEED]

Each problem has few or tiny groups, rare events, huge counts, zero or huge variances, correlations
of ±1, or predictors in wild units. The reference is the best of Newton's method from random
starts, in the same Laplace objective or quadrature rule. tests/families checks those objectives
against brute force and R.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import statsmodels.api as sm

import hierreg
from hierreg.families import driver
from hierreg.optimize.newton import descend
from tests.families.oracle import MEANS

N_STARTS = 4
KINDS = [("binomial", "logit")] * 4 + [("binomial", "probit"), ("binomial", "cloglog")]
KINDS += [("poisson", "log")] * 3 + [("negative_binomial", "log")] * 2 + [("gamma", "log")]
LINKS = {"probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}
BARS = ["(1 | g)"] * 3 + ["(x | g)"] * 3 + ["(x || g)", "(x + w | g)"]
BARS += ["(1 | g) + (1 | h)", "(x | g) + (1 | h)", "(1 | outer) + (1 | g)"]


def problem(seed):
    """A model, and the options of its fit."""
    rng = np.random.default_rng(seed)
    (family, link), bars = KINDS[rng.integers(len(KINDS))], rng.choice(BARS)
    n_groups = rng.choice([4, 6, 10, 20, 50])
    sizes = np.ceil(rng.choice([2, 5, 20]) * rng.lognormal(0, rng.choice([0.1, 1]), n_groups))
    g = np.arange(n_groups).repeat(1 + sizes.astype(int))
    x, w = rng.normal(size=(2, len(g)))
    x += rng.choice([0, 2]) * rng.normal(size=n_groups)[g]
    x /= x.std()
    h = rng.integers(rng.choice([3, 8]), size=len(g))
    sds = rng.choice([0, 0.1, 0.5, 1, 3], 4) * [1, 0.5, 0.3, 0.5] * (0.6 if link == "log" else 1)
    u = rng.normal(size=(3, n_groups))
    rho = rng.choice([-1, 0, 0.7, 1])
    eta = sds[0] * u[0, g] + 0.5 * x - 0.3 * w
    eta += ("(x" in bars) * sds[1] * (rho * u[0] + np.sqrt(1 - rho**2) * u[1])[g] * x
    eta += ("w |" in bars) * sds[2] * u[2, g] * w
    eta += sds[3] * rng.normal(size=50)[h if "| h" in bars else g // 2] * (" + (" in bars)
    trials = None
    if family == "binomial":
        trials = rng.choice([1, 1, 5, 1000])
        y = rng.binomial(trials, MEANS[link](eta + rng.choice([0, -2.5]))) / trials
    else:
        mean = np.exp(eta + rng.choice([-2, 0, 3, 15]))
        if family != "poisson":
            shape = rng.choice([0.5, 5, 1000])
            mean = mean * rng.gamma(shape, 1 / shape, len(g))
        y = mean if family == "gamma" else rng.poisson(mean)
    # Under `||` the origin of x is part of the model, so it stays.
    x = (x + rng.choice([0, 0, 1000]) * ("||" not in bars)) * rng.choice([1, 1e-6, 1e6])
    data = pd.DataFrame({"y": y, "x": x, "w": w, "g": g, "h": h, "outer": g // 2})
    family = sm.families.Binomial(LINKS[link]()) if link in LINKS else family
    weights = None if trials in (None, 1) else trials
    model = hierreg.ridge(f"y ~ x + w + {bars}", data, weights, family=family)
    return model, {"quadrature": rng.choice(np.array([1, 1, "auto", 0], dtype=object))}


def fit_with_optimum(model, options):
    """The results, and the end of the search behind them."""
    found, make_fit = [], driver.make_fit
    driver.make_fit = lambda *arguments: found.append(arguments[-1]) or make_fit(*arguments)
    try:
        return model.fit(**options), found[-1].end
    finally:
        driver.make_fit = make_fit


def best_of_random_starts(end, rng):
    best = end.value
    for _ in range(N_STARTS):
        scales = (
            np.linalg.norm(t) * rng.choice([0.1, 1, 3]) + rng.choice([0.1, 3]) for t in end.theta
        )
        theta = [s * rng.normal(size=t.shape) for s, t in zip(scales, end.theta, strict=True)]
        scalars = end.scalars.copy()
        if end.evaluation.family.estimates_dispersion:
            scalars[-1] += rng.normal()
        if (start := end.try_theta(theta, scalars)) is not None:
            best = min(best, descend(start, max_steps=40).end.value)
    return best


def judge(seed):
    """What became of one problem, and the details if that is a fault."""
    model, options = problem(seed)
    try:
        res, end = fit_with_optimum(model, options)
    except hierreg.DataError as error:
        return "refused", " ".join(str(error).split()[:4])
    described = f"{model.formula}, {res._fit.design.family}, {options}, llf {res.llf:.4f}"
    if not res.converged:
        return "not converged", described
    gap = (end.value - best_of_random_starts(end, np.random.default_rng(seed))) / 2
    if gap > 1e-3:
        return "SHORT", f"by {gap:.4f}: {described}"
    return ("optimal", "") if np.isfinite(res.bse).all() else ("NO ERRORS", described)


def main(n_problems=500, first=0):
    warnings.simplefilter("ignore", hierreg.ConvergenceWarning)
    outcomes = Counter()
    for seed in range(first, first + n_problems):
        outcome, details = judge(seed)
        outcomes[outcome] += 1
        if details:
            print(seed, outcome, details, flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
