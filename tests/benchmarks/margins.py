"""What ANOVA, marginal means and effects cost: at most the fit or 20 ms, whichever is more.

    python -m tests.benchmarks.margins [workload ...]

The fit runs from the frame and formula to β and its standard errors. Each call is timed on a new
fit, so it pays for all that is computed on first use, and ends with its tidy table. The 1,225 Tukey
pairs of "fifty" have a second.
"""

import argparse
from time import perf_counter, process_time

import numpy as np
import pandas as pd

import hierreg
from tests.reference.margins_cases import factorial_data


def simulated(n_rows, n_groups, n_levels):
    rng = np.random.default_rng(0)
    g, a = rng.integers(n_groups, size=n_rows), rng.integers(n_levels, size=n_rows)
    x, z = rng.lognormal(0, 0.5, n_rows), rng.normal(size=n_rows)
    intercepts, slopes, w = rng.normal(size=(3, n_groups))[:, g]
    y = intercepts + a / n_levels + (1 + w + slopes / 2) * x + z + rng.normal(size=n_rows)
    labels = {"a": np.char.add("a", a.astype(str)), "b": np.where(w > 0, "u", "v")}
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": w, "g": g, **labels})


def btheb():
    names = {"bdi": "y", "visit": "a", "treatment": "b", "pre": "x", "subject": "g"}
    return factorial_data()["btheb"].rename(columns=names)


WORKLOADS = {
    "btheb": (btheb, "y ~ a * b + x + (1 | g)"),
    "fifty": (lambda: simulated(3000, 100, 50), "y ~ a + x + (1 | g)"),
    "million": (lambda: simulated(10**6, 10**4, 4), "y ~ a * b + a * x + x * w + (x | g)"),
    "logs": (lambda: simulated(10**6, 10**4, 4), "y ~ a + x + np.log(x) * z + (1 | g)"),
    "splines": (lambda: simulated(10**6, 10**4, 4), "y ~ a + bs(x, df=5) + (1 | g)"),
}
CALLS = {
    "anova(3)": lambda res: res.anova(3),
    "anova(2)": lambda res: res.anova(2),
    "means": lambda res: res.marginal_means("a"),
    "Tukey": lambda res: res.marginal_means("a").pairs(),
    "Dunnett": lambda res: res.marginal_means("a").contrast("control"),
    "slope": lambda res: res.marginal_effects("x"),
    "slope by a": lambda res: res.marginal_effects("x", by="a"),
    "slope by group": lambda res: res.marginal_effects("x", by="g"),
    "differences": lambda res: res.marginal_effects("a"),
    "delta method": lambda res: res.delta_method("Intercept / (5 - Intercept)"),
}


def measure(name, runs, clock):
    """The best seconds of the fit, and of each call."""
    load, formula = WORKLOADS[name]
    data, seconds = load(), {key: [] for key in ("fit", *CALLS)}
    for key, call in [*CALLS.items()] * (runs if len(data) < 10**5 else 1):
        start = clock()
        res = hierreg.ridge(formula, data).fit()
        assert res.bse.gt(0).all()
        fitted = clock()
        assert call(res).tidy()["p_value"].notna().all()
        seconds[key].append(clock() - fitted)
        seconds["fit"].append(fitted - start)
    return pd.Series({key: min(each) for key, each in seconds.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--runs", type=int, default=3, help="for the small workloads")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    clock = process_time if options.cpu else perf_counter
    measure("btheb", 1, clock)  # Imports are not timed.
    seconds = pd.DataFrame({name: measure(name, options.runs, clock) for name in options.workloads})
    allowed = pd.DataFrame(dict.fromkeys(CALLS, seconds.loc["fit"].clip(lower=0.02))).T
    if "fifty" in allowed:
        allowed.loc["Tukey", "fifty"] = 1
    print("Milliseconds", (1000 * seconds).round(1).to_string(), sep="\n")
    ratios = seconds.drop("fit") / allowed
    print("\nOver what is allowed; the target is 1 or less", ratios.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
