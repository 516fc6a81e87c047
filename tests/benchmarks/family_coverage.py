"""How often the default 95% intervals for β cover, in simulated generalised models.

    python -m tests.benchmarks.family_coverage [N_SAMPLES] [DESIGN ...]

"within" is a predictor that varies within groups, and "between" one that does not. The last column
is the worst coverage of normal intervals with the same errors, which glmer and glmmTMB report.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import hierreg

BETA = np.array([-0.3, 0.5, 0.4])
# The family, the groups, the rows in each, and the standard deviations of intercepts and slopes.
DESIGNS = {
    "binary": ("binomial", 20, 20, 1.0, 0),
    "binary-short": ("binomial", 100, 3, 1.5, 0),
    "poisson": ("poisson", 20, 10, 0.7, 0),
    "poisson-slopes": ("poisson", 20, 20, 0.7, 0.4),
    "negative-binomial": ("negative_binomial", 20, 15, 0.7, 0),
    "gamma": ("gamma", 20, 8, 0.5, 0),
}


def fit_one(rng, family, n_groups, size, intercepts, slopes):
    g = np.arange(n_groups).repeat(size)
    within, between = rng.normal(size=len(g)), rng.normal(size=n_groups)[g]
    a, b = rng.normal(size=(2, n_groups))[:, g]
    eta = BETA[0] + intercepts * a + (BETA[1] + slopes * b) * within + BETA[2] * between
    mean = np.exp(eta) * (1 if family == "poisson" else rng.gamma(2, 0.5, len(g)))
    y = {"binomial": rng.logistic(eta) > 0, "gamma": mean}.get(family, rng.poisson(mean))
    data = pd.DataFrame({"y": y, "within": within, "between": between, "g": g})
    formula = f"y ~ within + between + ({'within' if slopes else 1} | g)"
    return hierreg.ridge(formula, data, family=family).fit()


def main(n_samples=1000, *names):
    warnings.simplefilter("ignore", hierreg.ConvergenceWarning)
    print(f"{'':20}{'intercept':>10}{'within':>10}{'between':>10}{'normal':>10}{'converged':>11}")
    for name in names or DESIGNS:
        rng, found = np.random.default_rng(0), []
        for _ in range(int(n_samples)):
            res = fit_one(rng, *DESIGNS[name])
            low, high = res.conf_int().to_numpy().T
            normal = np.abs(res.params - BETA) < 1.96 * res.bse
            found.append([*(low < BETA) & (high > BETA), *normal, res.converged])
        rates = np.mean(found, axis=0)
        shown = "".join(f"{rate:10.1%}" for rate in (*rates[:3], rates[3:6].min()))
        print(f"{name:20}{shown}{rates[6]:11.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
