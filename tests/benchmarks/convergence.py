"""Does hierreg reach the REML optimum on hard problems?

    python -m tests.benchmarks.convergence [--seeds 0-99,250] [--cached-only]

The reference optima are slow, so they are kept in the system's temporary folder.
The exit status is 1 if any fit crashes or falls short.
"""

import argparse
import json
import math
import sys
import tempfile
import time
import warnings
from pathlib import Path

from threadpoolctl import threadpool_limits

import hierreg
from tests.benchmarks.hard_problems import Problem, problem
from tests.benchmarks.reml_reference import Likelihood, best_log_likelihood

TOLERANCE = 1e-4
CACHE = Path(tempfile.gettempdir()) / "hierreg-convergence-optima.jsonl"


class Optima:
    """The reference log-likelihoods by seed, one JSON line each, so a run can be interrupted."""

    def __init__(self):
        lines = CACHE.read_text().splitlines() if CACHE.exists() else []
        self.records = {record["seed"]: record for record in map(json.loads, lines)}

    def has(self, seed: int, case: Problem) -> bool:
        # The checksum retires an entry once the generator gives other data for its seed.
        stored = self.records.get(seed, {}).get("checksum", math.nan)
        return math.isclose(stored, _checksum(case), rel_tol=1e-12)

    def get(self, seed: int, case: Problem) -> float:
        if not self.has(seed, case):
            frame = case.frame
            columns = frame["y"], frame[_slopes(case)], frame.filter(["w"]), frame["g"]
            likelihood = Likelihood(*(column.to_numpy() for column in columns))
            llf = best_log_likelihood(likelihood, case.structure)
            self.records[seed] = {"seed": seed, "checksum": _checksum(case), "llf": llf}
            with CACHE.open("a") as file:
                print(json.dumps(self.records[seed]), file=file)
        return self.records[seed]["llf"]


def _slopes(case):
    return [name for name in case.frame if name.startswith("x")]


def _checksum(case):
    return float(case.frame.abs().sum().sum())


def fit(case: Problem):
    # The table reports what the warnings would: singular fits are the point of the study.
    with warnings.catch_warnings(action="ignore"):
        results = hierreg.ridge(case.formula, case.frame).fit(structure=case.structure)
        return results.llf, results.converged


def study(cases: dict[int, Problem], optima: Optima) -> bool:
    """Print each failure as it happens, then the counts. True if nothing failed."""
    crashes = short = short_but_converged = unconverged = better = 0
    seconds = {}
    for seed, case in cases.items():
        reference = optima.get(seed, case)
        label = (
            f"seed {seed:4} {case.structure:8} {1 + len(_slopes(case))} terms "
            f"{case.frame['g'].nunique():3} groups:"
        )
        start = time.perf_counter()
        try:
            llf, converged = fit(case)
        except Exception as error:
            crashes += 1
            print(f"{label} CRASH {type(error).__name__}: {error}", flush=True)
            continue
        seconds[seed] = time.perf_counter() - start
        shortfall = reference - llf
        if not (math.isfinite(llf) and shortfall <= TOLERANCE):
            short += 1
            short_but_converged += converged
            print(f"{label} SHORT by {shortfall:.3g}, converged={converged}", flush=True)
            continue
        if shortfall < -TOLERANCE:
            # Listed, since a wrong likelihood would look the same as a better optimum.
            better += 1
            print(f"{label} beats the reference by {-shortfall:.3g}", flush=True)
        if not converged:
            unconverged += 1
            print(f"{label} at the optimum, but converged=False", flush=True)

    print(f"\nproblems: {len(cases)}\ncrashes: {crashes}")
    print(f"more than {TOLERANCE:g} short: {short} ({short_but_converged} claimed convergence)")
    print(f"beat the reference: {better}\nat the optimum without claiming it: {unconverged}")
    if seconds:
        slowest = max(seconds, key=seconds.get)
        print(f"time: {sum(seconds.values()):.1f} s, most {seconds[slowest]:.2f} (seed {slowest})")
    return not (crashes or short)


def seed_list(text: str) -> list[int]:
    ranges = (part.split("-") for part in text.split(","))
    return [seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=seed_list, default="0-999", help="inclusive ranges")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--cached-only", action="store_true", help="skip seeds not yet cached")
    mode.add_argument("--reference-only", action="store_true", help="only fill the cache")
    options = parser.parse_args()

    optima = Optima()
    cases = {seed: problem(seed) for seed in options.seeds}
    if options.cached_only:
        cases = {seed: case for seed, case in cases.items() if optima.has(seed, case)}
    # Threads only slow down matrices this small.
    with threadpool_limits(1):
        if options.reference_only:
            for seed, case in cases.items():
                optima.get(seed, case)
            return 0
        return 0 if study(cases, optima) else 1


if __name__ == "__main__":
    sys.exit(main())
