"""What Satterthwaite's degrees of freedom and CR2 cost beside the fit: at most twice as much.

    python -m tests.benchmarks.inference_cost [workload ...]

The fit runs from the frame and formula to β and its standard errors. Each other figure is the time
from a finished fit to standard errors and degrees of freedom, over the fit's.
"""

import argparse
from time import perf_counter

import numpy as np
import pandas as pd

import hierreg
from hierreg.inference.uncertainty import Uncertainty
from tests.benchmarks.workloads import WORKLOADS

TARGET = 2
OPTIONS = {
    "Satterthwaite": {},
    "CR2": {"cov_type": "CR2"},
    "Kenward-Roger": {"df_method": "kenward-roger"},
}


def one_run(workload, frame):
    """The seconds for the fit, then for each of the options."""
    clock = [perf_counter()]
    results = hierreg.ridge(workload.formula, frame, workload.weights).fit()
    assert results.bse.gt(0).all()
    clock.append(perf_counter())
    for options in OPTIONS.values():
        uncertainty = Uncertainty.from_options(results._fit, results.model.sample, **options)
        assert np.isfinite(uncertainty.covariance @ uncertainty.df_params).all()
        clock.append(perf_counter())
    return np.diff(clock)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["medium", "many"])
    parser.add_argument("--runs", type=int, default=5)
    options, rows = parser.parse_args(), {}
    for name in options.workloads:
        frame = WORKLOADS[name].load()
        best = np.min([one_run(WORKLOADS[name], frame) for _ in range(options.runs)], axis=0)
        rows[name] = [best[0], *best[1:] / best[0]]
    table = pd.DataFrame(rows, ["fit (s)", *OPTIONS]).T
    table["on target"] = (table[["Satterthwaite", "CR2"]] <= TARGET).all(axis=1)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
