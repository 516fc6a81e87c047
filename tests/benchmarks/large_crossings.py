"""Time large crossed models against their peers, and at ten times the size.

    python -m tests.benchmarks.large_crossings [workload ...] [--no-peers] [--cpu]

Needs glmm and gpboost, and R with lme4. Each fit runs in a process of its own, from the data frame
to estimates and standard errors. The peak memory is that of the whole process.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

from tests.benchmarks.workloads import movers, ratings

# Each workload's data and peers, and the workload that it is ten times the size of.
WORKLOADS = {
    "movers": (movers, ["glmm", "lme4"], None),
    "ratings": (ratings, ["gpboost"], None),
    "movers-10x": (partial(movers, 1_000_000, 200_000), [], "movers"),
    "ratings-10x": (partial(ratings, 10_000_000, 500_000, 150_000), [], "ratings"),
    "movers-anywhere": (partial(movers, nearby=20_000), ["glmm", "gpboost"], None),
    "movers-often": (partial(movers, moving=0.3), ["glmm", "gpboost"], None),
    "ratings-few": (partial(ratings, 150_000), ["gpboost"], None),
}
TIME_LIMIT = 40
LME4 = """
arguments <- commandArgs(TRUE)
suppressMessages(library(lme4))
frame <- read.csv(arguments[1])
times <- system.time(vcov(fit <- lmer(as.formula(arguments[2]), frame,
                                      control = lmerControl(calc.derivs = FALSE))))
cat(sprintf('{"wall": %f, "cpu": %f, "x1": %f}', times[3], times[1] + times[2], fixef(fit)[2]))
"""


def formula_of(frame):
    return "y ~ x1 + x2 + " + " + ".join(f"(1 | {name})" for name in frame.columns[3:])


def fit_hierreg(frame):
    import hierreg

    result = hierreg.ridge(formula_of(frame), frame).fit()
    assert result.converged
    assert np.isfinite(result.bse).all()
    return result.params["x1"], result.summary


def fit_glmm(frame):
    import glmm

    return glmm.fit(frame, formula_of(frame), "gaussian", anova_test="Wald").beta[1], None


def fit_gpboost(frame):
    import gpboost

    model = gpboost.GPModel(group_data=frame.iloc[:, 3:])
    model.fit(frame["y"], np.column_stack([np.ones(len(frame)), frame["x1"], frame["x2"]]))
    return np.asarray(model.get_coef(std_err=True))[0, 1], None


def measure(name, package):
    """Fit in this process, and print the measurements."""
    frame = WORKLOADS[name][0]()
    if package == "lme4":
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            frame.to_csv(file.name, index=False)
            command = ["Rscript", "-e", LME4, file.name, formula_of(frame)]
            subprocess.run(command, check=True, timeout=TIME_LIMIT)
        return
    fit = {"hierreg": fit_hierreg, "glmm": fit_glmm, "gpboost": fit_gpboost}[package]
    small = movers(3_000, 600)
    if package == "glmm":
        frame, small = (f.astype(dict.fromkeys(f.columns[3:], "category")) for f in (frame, small))
    # A first small fit pays for the imports.
    fit(small)
    wall, cpu = time.perf_counter(), time.process_time()
    slope, summary = fit(frame)
    found = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "x1": slope}
    if summary:
        cpu = time.process_time()
        str(summary())
        found["summary"] = (time.process_time() - cpu) / found["cpu"]
    print(json.dumps(found | {"MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}))


def run(name, package):
    """The measurements from another process, or None if it ran out of time."""
    command = [sys.executable, "-m", __spec__.name, name, "--package", package]
    limit = None if package in ("hierreg", "lme4") else TIME_LIMIT
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        return None
    if "TimeoutExpired" in done.stderr:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=["movers", "ratings"], help=str([*WORKLOADS])
    )
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="compare CPU time, on a busy machine")
    parser.add_argument("--package", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.package:
        measure(options.workloads[0], options.package)
        return
    clock, seconds = "cpu" if options.cpu else "wall", {}
    for name in options.workloads:
        own, (_, peers, smaller) = run(name, "hierreg"), WORKLOADS[name]
        seconds[name] = own[clock]
        print(
            f"{name}: {own[clock]:.2f} s, {own['MiB']} MiB, x1 = {own['x1']:.5f}; "
            f"summary() takes {own['summary']:.2f} of the fit"
        )
        if smaller in seconds:
            print(f"  {own[clock] / seconds[smaller]:.1f} times as long as {smaller}")
        for peer in () if options.no_peers else peers:
            if (theirs := run(name, peer)) is None:
                print(f"  {peer}: stopped after {TIME_LIMIT} s")
            else:
                ratio = theirs[clock] / own[clock]
                print(f"  {peer}: {theirs[clock]:.2f} s, {ratio:.1f}x, x1 = {theirs['x1']:.5f}")


if __name__ == "__main__":
    main()
