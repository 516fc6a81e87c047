"""The coverage study for two priors: the Wishart beside REML, and bounds beside none.

    python -m tests.benchmarks.prior_coverage [--draws 400] [wishart] [bounds]

The Wishart prior meets the data of `coverage`. For bounds, groups of 6 rows have slopes that are
normal with the mean -0.5 and the standard deviation 0.5, truncated to be negative.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.stats import truncnorm

import hierreg
from tests.benchmarks.coverage import BETA, SCENARIOS, simulate

SLOPES = truncnorm(-np.inf, 1, loc=-0.5, scale=0.5)


def covered(truth, bounds):
    lower, upper = np.asarray(bounds).T
    return 100 * np.mean((lower <= truth) & (truth <= upper))


def wishart_draw(rng, scenario, n_groups):
    frame, _, own = simulate(rng, SCENARIOS[scenario], n_groups)
    model, deltas = hierreg.ridge("y ~ x + w + (x | g)", frame), own - BETA[:2]
    for name, prior in [("REML", None), ("Wishart", "wishart")]:
        res = model.fit(covariance_prior=prior)
        of_delta = res.group_intervals(total=False)[["lower", "upper"]]
        yield {
            "design": f"{scenario}, {n_groups} groups",
            "fit": name,
            "singular %": 100 * res.singular,
            "squared error": np.mean((res.deltas.to_numpy() - deltas) ** 2),
            "β %": covered(BETA, res.conf_int()),
            "δ %": covered(deltas.ravel(), of_delta),
            "β + δ %": covered(own.ravel(), res.group_intervals()[["lower", "upper"]]),
        }


def bounds_draw(rng, n_groups):
    g, slopes = np.arange(n_groups).repeat(6), SLOPES.rvs(n_groups, random_state=rng)
    x, noise = rng.normal(size=(2, len(g)))
    y = rng.normal(size=n_groups)[g] + slopes[g] * x + noise
    model = hierreg.ridge("y ~ x | g", pd.DataFrame({"y": y, "x": x, "g": g}))
    bounded = model.fit(bounds={"x": (None, 0)})
    for name, res in [("free", bounded.unbounded), ("bounded", bounded)]:
        table = res.group_intervals().xs("x", level="term")
        yield {
            "design": f"{n_groups} groups",
            "fit": name,
            "squared error": np.mean((table["estimate"] - slopes) ** 2),
            "mean slope %": covered(SLOPES.mean(), res.conf_int().loc[["x"]]),
            "groups' slopes %": covered(slopes, table[["lower", "upper"]]),
        }


STUDIES = {
    "wishart": (wishart_draw, [("faint", 8), ("clear", 8), ("faint", 20)]),
    "bounds": (bounds_draw, [(10,), (30,), (100,), (1000,)]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--draws", type=int, default=400)
    options = parser.parse_args()
    for draw, designs in map(STUDIES.get, options.studies):
        rng = np.random.default_rng(0)
        rows = [row for d in designs for _ in range(options.draws) for row in draw(rng, *d)]
        table = pd.DataFrame(rows).groupby(["design", "fit"], sort=False).mean()
        table.insert(0, "RMSE", table.pop("squared error") ** 0.5)
        print(table.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
