"""How often 95% intervals cover under a known scale and under unstructured noise, and for ρ.

python -m tests.benchmarks.noise_coverage [--size N] [meta] [areas] [mmrm] [rho]
"""

import argparse

import numpy as np
import pandas as pd

import hierreg


def covers(bounds, truth):
    lower, upper = np.asarray(bounds, dtype=float).T
    return np.mean((lower <= truth) & (truth <= upper))


def studies(rng, n, tau):
    v, truth = rng.uniform(0.2, 2, n), tau * rng.normal(size=n)
    data = pd.DataFrame({"y": truth + np.sqrt(v) * rng.normal(size=n), "v": v, "study": range(n)})
    return hierreg.ridge("y ~ 1 + (1 | study)", data, "1 / v").fit(scale=1), truth


def meta(rng, n, tau):
    return covers(studies(rng, n, tau)[0].conf_int(), 0)


def areas(rng, n, tau):
    res, truth = studies(rng, n, tau)
    return covers(res.group_intervals()[["lower", "upper"]], truth)


def panel(rng, n_units, n_times, rho, sd):
    unit, time = np.divmod(np.arange(n_units * n_times), n_times)
    root = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(range(n_times), range(n_times))))
    y = (rng.normal(size=(n_units, n_times)) @ root.T + sd * rng.normal(size=(n_units, 1))).ravel()
    return pd.DataFrame({"y": y, "unit": unit, "time": time, "arm": unit % 2})


def mmrm(rng, n_units, dropout):
    data = panel(rng, n_units, 4, 0.6, 1)
    data = data[data["time"] < rng.geometric(dropout, n_units)[data["unit"]]]
    model = hierreg.ridge(
        "y ~ 0 + C(time) + C(time):arm", data, panel=("unit", "time"), noise="unstructured"
    )
    return covers(model.fit().conf_int().iloc[-1:], 0)


def rho(rng, n_times, truth):
    data = panel(rng, 30, n_times, truth, 1)
    res = hierreg.ridge("y ~ arm + (1 | unit)", data, panel=("unit", "time"), noise="ar1").fit()
    return covers(res.noise_conf_int(), truth)


STUDIES = {
    "meta": (meta, "studies, τ", [(5, 1), (15, 1), (40, 0.5)]),
    "areas": (areas, "areas, τ", [(15, 1), (40, 0.5)]),
    "mmrm": (mmrm, "patients, dropout at each visit", [(40, 0.1)]),
    "rho": (rho, "times, ρ", [(6, 0.3), (10, 0.9)]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--size", type=int, default=400)
    options = parser.parse_args()
    for name in options.studies:
        trial, meaning, settings = STUDIES[name]
        for setting in settings:
            rng = np.random.default_rng(0)
            share = np.mean([trial(rng, *setting) for _ in range(options.size)])
            print(f"{name} ({meaning} = {setting}): {share:.1%}")
