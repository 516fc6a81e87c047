"""Time summaries, tables and plots beside the fit: ``python -m tests.benchmarks.reports``.

A summary, in any format, should cost no more than the fit or 20 ms, whichever is more.
"""

import argparse
import io
import time

import matplotlib
import pandas as pd
from matplotlib import pyplot as plt

import hierreg
from tests.benchmarks.workloads import WARM_UP, WORKLOADS

DEFAULT = ["sleepstudy", "Hsb82", "medium", "many", "wide", "Chem97", "categorical", "InstEval"]
FORMATS = ["text", "latex", "html", "markdown", "csv"]
PLOTS = ["caterpillar", "shrinkage", "fitted_lines", "residuals"]


def milliseconds(call, *arguments):
    start = time.perf_counter()
    result = call(*arguments)
    return 1000 * (time.perf_counter() - start), result


def draw(res, kind):
    options = {} if kind == "residuals" else {"factor": next(iter(res.factors))}
    figure = getattr(res, f"plot_{kind}")(**options)
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def measure(workload, with_plots):
    """The best of three runs, each on a new fit so that nothing is cached."""
    data = workload.load()
    runs = []
    for _ in range(3):
        fitting, res = milliseconds(
            lambda: hierreg.ridge(workload.formula, data, workload.weights).fit()
        )
        describing, summary = milliseconds(res.summary)
        writing = {name: milliseconds(getattr(summary, f"as_{name}"))[0] for name in FORMATS}
        runs.append({"fit": fitting} | {name: describing + ms for name, ms in writing.items()})
    best = pd.DataFrame(runs).min().to_dict()
    best["met"] = max(best[name] for name in FORMATS) <= max(20, best["fit"])
    return best | {kind: milliseconds(draw, res, kind)[0] for kind in PLOTS if with_plots}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=DEFAULT)
    parser.add_argument("--no-plots", action="store_true")
    options = parser.parse_args()
    matplotlib.use("Agg")
    measure(WARM_UP, not options.no_plots)
    rows = {name: measure(WORKLOADS[name], not options.no_plots) for name in options.workloads}
    print("Milliseconds; each format includes summary().")
    print(pd.DataFrame.from_dict(rows, orient="index").round(1).to_string())


if __name__ == "__main__":
    main()
