"""Time a 50-step lasso path on the medium workload against scikit-learn and glmnet.

    python -m tests.benchmarks.lasso_path [--accuracy 1e-6] [--timeout 30]

All solve the same problem: an L1 penalty on the deviations, and a free β. hierreg is timed from
the DataFrame and formula. The peers get the sparse stacked design ready made, and the loosest
tolerance at which their loss is within `accuracy` of the lowest at every λ. scikit-learn has no
penalty factors, so β's columns are scaled up until their penalty is negligible.
"""

import argparse
import multiprocessing
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import lasso_path

import hierreg
from tests.benchmarks.peers import hardware, table
from tests.benchmarks.workloads import WORKLOADS

TARGET = 2
FREE_SCALE = 1e6
TOLERANCES = {"glmnet": 10.0 ** -np.arange(7, 17), "scikit-learn": 10.0 ** -np.arange(3, 13)}


def stacked_design(frame):
    """β's columns, then the deviations' by term and then by group."""
    x = np.column_stack([np.ones(len(frame)), frame.filter(like="x")])
    rows, codes = np.arange(len(frame), dtype=np.int32), frame["g"].to_numpy(np.int32)
    deviations = [sparse.csc_matrix((column, (rows, codes))) for column in x.T]
    return sparse.hstack([sparse.csc_matrix(x), *deviations], format="csc"), x.shape[1]


def run_hierreg(formula, frame):
    start = time.perf_counter()
    path = hierreg.lasso(formula, frame).path(lambda_beta=0)
    seconds = time.perf_counter() - start
    deltas = [path.deltas["g"].loc[value].to_numpy().T.ravel() for value in path.lambdas]
    return seconds, np.column_stack([path.params, deltas]).T, path.lambdas


def _sklearn_path(design, y, lambdas, p, tolerance):
    scales = np.where(np.arange(design.shape[1]) < p, FREE_SCALE, 1)
    scaled = (design @ sparse.diags(scales)).tocsc()
    start = time.perf_counter()
    found = lasso_path(scaled, y, alphas=lambdas / (2 * len(y)), tol=tolerance, max_iter=10**6)
    return time.perf_counter() - start, found[1] * scales[:, None]


def run_sklearn(*arguments, timeout):
    with multiprocessing.Pool(1) as pool:
        return pool.apply_async(_sklearn_path, arguments).get(timeout)


def run_glmnet(design, y, lambdas, p, tolerance, timeout):
    slopes = design[:, 1:]
    parts = {name: getattr(slopes, name) for name in ("data", "indices", "indptr")}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (parts | {"y": y, "lambdas": lambdas}).items():
            values.tofile(Path(folder, name))
        script = Path(__file__).with_name("lasso_glmnet.R")
        command = ["Rscript", script, folder, str(p - 1), str(tolerance)]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=timeout)
        thetas = np.fromfile(Path(folder, "coefficients")).reshape(len(lambdas), -1).T
    return float(done.stdout), thetas


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--accuracy", type=float, default=1e-6, help="relative excess loss")
    parser.add_argument("--timeout", type=float, default=30, help="seconds for one peer's path")
    options = parser.parse_args()
    workload = WORKLOADS["medium"]
    frame = workload.load()
    (design, p), y = stacked_design(frame), frame["y"].to_numpy()
    runs = [run_hierreg(workload.formula, frame) for _ in range(3)]
    ours, thetas, lambdas = min(runs, key=lambda run: run[0])

    def losses(thetas):
        rss = np.square(y[:, None] - design @ thetas).sum(axis=0)
        return rss + lambdas * np.abs(thetas[p:]).sum(axis=0)

    lowest, best = losses(thetas), thetas
    rows, times = [["hierreg", "", f"{ours:.3g}", "0", "0"]], []
    for name, run in (("glmnet", run_glmnet), ("scikit-learn", run_sklearn)):
        for tolerance in TOLERANCES[name]:
            try:
                seconds, thetas = run(design, y, lambdas, p, tolerance, timeout=options.timeout)
            except (subprocess.TimeoutExpired, multiprocessing.TimeoutError):
                rows.append([name, f"{tolerance:.0e}", f">{options.timeout:g}", "", ""])
                times.append(options.timeout)
                break
            excess = losses(thetas) / lowest - 1
            assert excess.min() > -1e-9, f"{name} found a lower loss than hierreg"
            errors = (f"{error.max():.1e}" for error in (excess, np.abs(thetas - best)))
            rows.append([name, f"{tolerance:.0e}", f"{seconds:.3g}", *errors])
            if excess.max() <= options.accuracy:
                times.append(seconds)
                break
    print(table(["Package", "Tolerance", "Seconds", "Excess loss", "Coefficient error"], rows))
    print(f"\n{min(times) / ours:.1f}x the faster peer; the target is {TARGET}x.\n{hardware()}.")


if __name__ == "__main__":
    main()
