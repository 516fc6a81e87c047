"""Time fits with a family on Dask's local scheduler against the same fits in memory.

Run ``python -m tests.benchmarks.dask_families [WORKLOAD ...]``. The frame is held in memory in
both, so the ratio is the cost of encoding each partition again at every pass.
"""

import argparse
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.callbacks import Callback

import hierreg

WORKLOADS = {
    "intercepts": ("bought ~ x1 + x2 + (1 | store)", "binomial", 1),
    "quadrature": ("bought ~ x1 + x2 + (1 | store)", "binomial", "auto"),
    "slopes": ("units ~ x1 + x2 + (x1 | store)", "poisson", 1),
    "nested": ("units ~ x1 + x2 + (1 | region/store)", "poisson", 1),
}


def simulate(n, n_groups):
    """Groups in random order, so that every partition has all of them."""
    rng = np.random.default_rng(0)
    store, (x1, x2) = rng.integers(n_groups, size=n), rng.normal(size=(2, n))
    level, slope, regional = rng.normal(size=(3, n_groups))
    eta = 0.6 * level[store] + 0.4 * regional[store % 50] + (0.3 + 0.2 * slope[store]) * x1 - x2 / 5
    outcomes = {"bought": rng.logistic(size=n) < eta, "units": rng.poisson(np.exp(eta))}
    return pd.DataFrame({"x1": x1, "x2": x2, "store": store, "region": store % 50, **outcomes})


def timed(data, formula, family, quadrature):
    """The fit, its seconds by the clock and of CPU, and its passes over a Dask frame."""
    passes, start = [], np.array([time.perf_counter(), time.process_time()])
    with Callback(start=lambda graph: passes.append(1)):
        res = hierreg.ridge(formula, data, family=family).fit(quadrature=quadrature)
    return res, np.array([time.perf_counter(), time.process_time()]) - start, len(passes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=str(list(WORKLOADS)))
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--groups", type=int, default=5_000)
    parser.add_argument("--partitions", type=int, default=4)
    arguments = parser.parse_args()
    data = simulate(arguments.rows, arguments.groups)
    frame = dd.from_pandas(data, npartitions=arguments.partitions)
    dask.config.set({"hierreg.progress": False})
    timed(data[:2000], *WORKLOADS["nested"])
    print("workload    passes  memory s  Dask s  ratio  CPU ratio  |Δβ|/se  Δse/se")
    for name in arguments.workloads:
        expected, in_memory, _ = timed(data, *WORKLOADS[name])
        res, on_dask, n_passes = timed(frame, *WORKLOADS[name])
        gaps = (res.params - expected.params, res.bse - expected.bse)
        beta, error = ((gap / expected.bse).abs().max() for gap in gaps)
        ratio, cpu_ratio = on_dask / in_memory
        print(
            f"{name:11} {n_passes:6} {in_memory[0]:9.2f} {on_dask[0]:7.2f} {ratio:6.1f} "
            f"{cpu_ratio:10.1f} {beta:8.0e} {error:7.0e}"
        )


if __name__ == "__main__":
    main()
