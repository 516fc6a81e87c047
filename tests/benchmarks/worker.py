"""Fits one workload with one Python package, on the commands that `measure.py` sends."""

import gc
import os
import sys
import time
import warnings

import pandas as pd

from tests.benchmarks.adapters import ADAPTERS, Unsupported
from tests.benchmarks.workloads import WARM_UP, WORKLOADS


def main(package: str, workload: str, frame_file: str) -> None:
    # Whatever a package prints goes to stderr, leaving stdout to the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")

    try:
        fit = ADAPTERS[package](WORKLOADS[workload], pd.read_pickle(frame_file))
    except Unsupported:
        print("unsupported", file=replies)
        return
    ADAPTERS[package](WARM_UP, WARM_UP.load())()
    gc.collect()
    print("ready", file=replies)

    log_likelihood = None
    for command in sys.stdin:
        if command == "llf\n":
            print(float(log_likelihood()), file=replies)
            continue
        # Free the last fit before the clock starts.
        log_likelihood = None
        start = time.perf_counter()
        log_likelihood = fit()[1]
        print(time.perf_counter() - start, file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
