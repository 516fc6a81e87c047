"""Time fits with absorbed factors and clustered errors, against pyfixest and fereg.

    python -m tests.benchmarks.absorbed [movers ratings stores gravity panel]

All factors are absorbed, and the errors are clustered by the first: CR2 in hierreg, and CR1 in the
peers. A time is the best of three runs from the DataFrame to the standard errors, in CPU seconds.
The memory is the most that hierreg allocates at once.
"""

import sys
import time
import tracemalloc
import warnings
from importlib import import_module

import numpy as np
import pandas as pd

import hierreg
from tests.benchmarks import workloads


def with_response(groups):
    rng = np.random.default_rng(0)
    x1, x2, noise = rng.normal(size=(3, len(next(iter(groups.values())))))
    effects = sum(rng.normal(size=codes.max() + 1)[codes] for codes in groups.values())
    return pd.DataFrame(groups | {"x1": x1 + effects, "x2": x2, "y": x1 - x2 + effects + noise})


def gravity(n_countries=200, n_years=30):
    i, j, t = np.indices((n_countries, n_countries, n_years)).reshape(3, -1)
    kept = (i != j) & (np.random.default_rng(1).random(len(i)) < 0.6)
    groups = {"pair": i * n_countries + j, "origin": i * n_years + t, "target": j * n_years + t}
    return with_response({name: codes[kept] for name, codes in groups.items()})


def panel(n_firms=5_000, n_years=20):
    firm, year = np.indices((n_firms, n_years)).reshape(2, -1)
    return with_response({"firm": firm, "year": year})


WORKLOADS = {
    "movers": (workloads.movers, ["worker", "firm"]),
    "ratings": (workloads.ratings, ["user", "item"]),
    "stores": (workloads.stores, ["store", "week"]),
    "gravity": (gravity, ["pair", "origin", "target"]),
    "panel": (panel, ["firm", "year"]),
}


def fit_own(data, factors):
    model = hierreg.ridge("y ~ x1 + x2", data, absorb=factors)
    res = model.fit(cov_type="cluster", cov_kwds={"groups": factors[0]})
    return res.params, res.bse


def fit_peer(package, data, factors):
    res = package.feols(f"y ~ x1 + x2 | {' + '.join(factors)}", data, vcov={"CRV1": factors[0]})
    return res.coef(), res.se()


def best_time(fit, *arguments):
    times = []
    while len(times) < 4 and sum(times[1:]) < 3:
        start = time.process_time()
        estimates = fit(*arguments)
        times.append(time.process_time() - start)
    return min(times), *map(np.asarray, estimates)


def main(names):
    warnings.simplefilter("ignore")
    peers = {name: import_module(name) for name in ("fereg", "pyfixest")}
    for name in names:
        make, factors = WORKLOADS[name]
        data = make()
        seconds, params, errors = best_time(fit_own, data, factors)
        tracemalloc.start()
        fit_own(data, factors)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name}: hierreg {seconds:.3f} s, {peak / 1e6:.0f} MB")
        for peer, package in peers.items():
            try:
                theirs, their_params, their_errors = best_time(fit_peer, package, data, factors)
            except ValueError as error:
                print(f"  {peer} fails: {error}")
                continue
            print(
                f"  {peer} {theirs:.3f} s, {theirs / seconds:.2f} times ours; estimates differ by "
                f"{np.abs((their_params - params) / errors).max():.0e} standard errors, and the "
                f"errors by {np.abs(their_errors / errors - 1).max():.2%}"
            )


if __name__ == "__main__":
    main(sys.argv[1:] or ["movers", "ratings", "stores"])
