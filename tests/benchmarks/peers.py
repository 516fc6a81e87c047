"""Time hierreg and its peers from a DataFrame and a formula to β and its standard errors.

    python -m tests.benchmarks.peers [--workloads medium wide] [--packages hierreg lme4]

`--against mixedlm` gives the speed-up over that peer too, beside that over the fastest.
Prints Markdown, and progress to stderr. Needs Linux, the `benchmark` extra, and R with lme4.
"""

import argparse
import math
import os
import platform
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from tests.benchmarks.adapters import ADAPTERS
from tests.benchmarks.measure import Measurement, measure, store
from tests.benchmarks.workloads import WORKLOADS

PACKAGES = [*ADAPTERS, "lme4"]
# Generous to the peers, whose stopping rules leave them this far short on large data.
LLF_TOLERANCE = 0.01
SHORTEST_CUTOFF_SECONDS = 1.5

Row = dict[str, Measurement]


def run_workload(name: str, options: argparse.Namespace) -> Row:
    row = {}
    with tempfile.TemporaryDirectory() as folder:
        store(WORKLOADS[name].load(), Path(folder))
        for package in options.packages:
            leader = fastest_peer(mark_misses(row))
            hopeless = options.cutoff * row[leader].seconds if leader else math.inf
            row[package] = result = measure(
                package,
                name,
                Path(folder),
                timeout=min(options.timeout, max(hopeless, SHORTEST_CUTOFF_SECONDS)),
                budget=options.budget,
                memory_gb=options.memory_gb,
            )
            outcome = result.failure or f"{result.seconds:.3g} s, llf {result.llf:.4f}"
            print(f"{name}, {package}: {outcome}", file=sys.stderr)
    return mark_misses(row)


def mark_misses(row: Row) -> Row:
    best = max((m.llf for m in row.values() if math.isfinite(m.llf)), default=math.nan)
    return {
        package: m
        if m.failure or best - m.llf <= LLF_TOLERANCE
        else replace(m, failure=f"{m.seconds:.3g}, missed", detail=f"{best - m.llf:.3g} short")
        for package, m in row.items()
    }


def fastest_peer(row: Row) -> str | None:
    valid = [package for package, m in row.items() if package != "hierreg" and not m.failure]
    return min(valid, key=lambda package: row[package].seconds, default=None)


def speedup(row: Row, peer: str | None) -> str:
    ours = row.get("hierreg")
    if peer not in row or row[peer].failure or not ours or ours.failure:
        return "–"
    return f"{row[peer].seconds / ours.seconds:.2f}x {peer}"


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def version(package: str) -> str:
    try:
        if package != "lme4":
            return metadata.version(package)
        command = ["Rscript", "-e", 'cat(format(packageVersion("lme4")))']
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (metadata.PackageNotFoundError, OSError, subprocess.CalledProcessError):
        return "not installed"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    threads = [f"{k}={v}" for k, v in os.environ.items() if k.endswith("_NUM_THREADS")]
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory_gb:.0f} GB; {', '.join(threads) or 'default threads'}"
    )


def report(rows: dict[str, Row], packages: list[str], against: list[str]) -> str:
    ratios = ["Speed-up over the fastest valid peer", *(f"Over {peer}" for peer in against)]
    seconds = [
        [
            name,
            *(m.failure or f"{m.seconds:.3g}" for m in row.values()),
            *(speedup(row, peer) for peer in [fastest_peer(row), *against]),
        ]
        for name, row in rows.items()
    ]
    memory = [
        [name, *("–" if math.isnan(m.peak_mb) else f"{m.peak_mb:.0f}" for m in row.values())]
        for name, row in rows.items()
    ]
    notes = [
        f"- {name}, {package}: {' '.join(m.detail.split())[-200:]}"
        for name, row in rows.items()
        for package, m in row.items()
        if m.detail
    ]
    versions = [f"{name} {version(name)}" for name in [*packages, "numpy", "scipy", "pandas"]]
    paragraphs = [
        "Seconds, of the best run. `>t`: stopped after t seconds. `missed`: more than "
        f"{LLF_TOLERANCE} below the best log-likelihood. `n/a`: not run on this model.",
        table(["Workload", *packages, *ratios], seconds),
        "Peak resident memory above the loaded data, in MB.",
        table(["Workload", *packages], memory),
        "\n".join(notes),
        f"Python {platform.python_version()}, {', '.join(versions)}.\n{hardware()}.",
    ]
    return "\n\n".join(filter(None, paragraphs))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for flag, names in [("--workloads", list(WORKLOADS)), ("--packages", PACKAGES)]:
        parser.add_argument(
            flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
        )
    parser.add_argument("--against", nargs="+", choices=PACKAGES, default=[], metavar="NAME")
    for flag, default, meaning in [
        ("--timeout", 60, "seconds after which a fit is stopped"),
        ("--cutoff", 3, "stop a fit at this multiple of the fastest valid peer's time; inf: never"),
        ("--budget", 2, "seconds to spend on repeating a fit"),
        ("--memory-gb", 8, "memory that a package may allocate"),
    ]:
        parser.add_argument(flag, type=float, default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()
    # hierreg goes first: the cutoff needs to know which peers reach the optimum.
    options.packages = [package for package in PACKAGES if package in options.packages]
    rows = {name: run_workload(name, options) for name in options.workloads}
    print(report(rows, options.packages, options.against))


if __name__ == "__main__":
    main()
