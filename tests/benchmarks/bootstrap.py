"""Time the bootstraps against lme4's bootMer, each on one core.

python -m tests.benchmarks.bootstrap [WORKLOAD ...]
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

import hierreg
from tests.benchmarks.workloads import WORKLOADS

TARGET = 20
SECONDS = 4


def bootmer_seconds(frame, formula):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "frame.csv"), index=False)
        command = ["Rscript", Path(__file__).with_name("bootmer.R"), path, formula, str(SECONDS)]
        env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return float(subprocess.run(command, capture_output=True, check=True, env=env).stdout)


def own_seconds(res, kind):
    def timed(size):
        start = time.perf_counter()
        res.bootstrap(size, kind=kind, seed=0, progress=False)
        return (time.perf_counter() - start) / size

    timed(2)  # imports
    return timed(max(10, min(500, int(SECONDS / timed(4)))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = ["sleepstudy", "Exam", "Hsb82", "Chem97", "medium"]
    parser.add_argument("workloads", nargs="*", default=default)
    rows = {}
    for name in parser.parse_args().workloads:
        frame, formula = WORKLOADS[name].load(), WORKLOADS[name].formula
        res = hierreg.ridge(formula, frame).fit()
        peer, own = bootmer_seconds(frame, formula), own_seconds(res, "parametric")
        try:
            cluster = own_seconds(res, "cluster")
        except hierreg.DataError:  # crossed factors
            cluster = float("nan")
        rows[name] = [1e3 * peer, 1e3 * own, 1e3 * cluster, peer / own]
    table = pd.DataFrame(rows, ["bootMer ms", "parametric ms", "cluster ms", "speed-up"]).T
    print(table.assign(met=table["speed-up"] >= TARGET).to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
