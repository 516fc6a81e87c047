"""How often the specification tests reject a true null, and the variance intervals cover.

python -m tests.benchmarks.panel_tests [--draws 200]
"""

import argparse

import numpy as np
import pandas as pd

import hierreg

LEVEL = 0.05
SLOPE_VARIANCE = 0.25


def one_draw(rng, n_groups):
    """Groups of 4 to 12 rows, whose effects have nothing to do with the predictors."""
    g = np.repeat(np.arange(n_groups), rng.integers(4, 13, n_groups))
    x1, x2 = rng.normal(size=(2, len(g))) + rng.normal(size=(2, n_groups))[:, g]
    y = x1 + x2 + rng.normal(size=n_groups)[g] + rng.normal(size=len(g))
    sloped = y + x1 * rng.normal(0, np.sqrt(SLOPE_VARIANCE), n_groups)[g]
    frame = pd.DataFrame({"y": y, "sloped": sloped, "x1": x1, "x2": x2, "g": g})

    def fit(formula):
        return hierreg.ridge(formula, frame).fit()

    intercepts, one, two = (fit(f"y ~ x1 + x2 + ({z} | g)") for z in ("1", "x1", "x1 + x2"))
    tests = {
        "one slope, simulated": one.slopes_test(n_boot=99, seed=rng),
        "one slope, mixture": one.slopes_test(n_boot=0),
        "two slopes, simulated": two.slopes_test(n_boot=99, seed=rng),
        "two slopes, mixture": two.slopes_test(n_boot=0),
        "Hausman": intercepts.hausman_test(),
        "Mundlak, CR2": intercepts.mundlak_test(),
    }
    low, high = fit("sloped ~ x1 + x2 + (x1 | g)").variances_conf_int(LEVEL).loc["g", "x1"]
    missed = {name: test.pvalue <= LEVEL for name, test in tests.items()}
    return missed | {"interval for the slope's variance": not low <= SLOPE_VARIANCE <= high}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    draws, rates = parser.parse_args().draws, {}
    for n_groups in (10, 40):
        rng = np.random.default_rng(n_groups)
        rates[f"{n_groups} groups"] = pd.DataFrame(
            one_draw(rng, n_groups) for _ in range(draws)
        ).mean()
    error = np.sqrt(LEVEL * (1 - LEVEL) / draws)
    print(f"Percent of {draws} draws that reject or miss; {LEVEL:.0%} ± {error:.1%} is right.")
    print((100 * pd.DataFrame(rates)).round(1))


if __name__ == "__main__":
    main()
