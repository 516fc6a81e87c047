"""Times one package on one workload in a process of its own. Memory is read from Linux's /proc.

A worker loads its data and replies "ready" or "unsupported". It then answers each line "fit" with
the seconds that a fit took, and "llf" with the last fit's log-likelihood.
"""

import math
import re
import resource
import select
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tests.benchmarks.workloads import WORKLOADS

N_RUNS = 7
# A shared machine has slow spells, which can outlast a few runs of a small fit.
LEAST_SECONDS = 1
UNTIMED_STEP_SECONDS = 120
HERE = Path(__file__).parent


@dataclass(frozen=True)
class Measurement:
    seconds: float = math.nan
    peak_mb: float = math.nan
    llf: float = math.nan
    failure: str = ""  # what the table shows in place of the numbers
    detail: str = ""


def store(frame: pd.DataFrame, folder: Path) -> None:
    """Write the frame once for all workers: pickled, and as raw columns, which R reads quickly."""
    frame.to_pickle(folder / "frame.pickle")
    (folder / "columns").mkdir()
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            dtype = "int32" if pd.api.types.is_integer_dtype(column) else "float64"
            column.to_numpy(dtype).tofile(folder / "columns" / f"{name}.{dtype}")
        else:
            (folder / "columns" / f"{name}.txt").write_text("\n".join(column) + "\n")


def measure(
    package: str, workload: str, folder: Path, *, timeout: float, budget: float, memory_gb: float
) -> Measurement:
    """The best of some runs within `budget` seconds, and the first run's peak memory."""
    with tempfile.TemporaryFile("w+") as errors:
        try:
            worker = subprocess.Popen(
                _command(package, workload, folder),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                cwd=HERE.parents[1],
            )
        except FileNotFoundError as error:
            return Measurement(failure="error", detail=str(error))
        with worker:
            # A peer that asks for a huge dense matrix should fail alone, not with the machine.
            resource.prlimit(worker.pid, resource.RLIMIT_DATA, (int(memory_gb * 2**30),) * 2)
            try:
                return _drive(worker, timeout, budget)
            except TimeoutError as error:
                return Measurement(failure=str(error))
            except EOFError:
                errors.seek(0)
                return Measurement(failure="error", detail=" ".join(errors.readlines()[-2:]))
            finally:
                worker.kill()


def _command(package, name, folder):
    if package != "lme4":
        module = "tests.benchmarks.worker"
        return [sys.executable, "-m", module, package, name, folder / "frame.pickle"]
    workload = WORKLOADS[name]
    model = [workload.formula, str(workload.reml).upper(), *filter(None, [workload.weights])]
    return ["Rscript", HERE / "worker.R", folder / "columns", *model]


def _drive(worker, timeout, budget):
    if _ask(worker, None, UNTIMED_STEP_SECONDS) == "unsupported":
        return Measurement(failure="n/a")
    process = Path("/proc", str(worker.pid))
    (process / "clear_refs").write_text("5")  # resets the peak, VmHWM, to the present size
    loaded_mb = _peak_mb(process)
    seconds = [float(_ask(worker, "fit", timeout))]
    peak_mb = _peak_mb(process) - loaded_mb
    while len(seconds) < N_RUNS or sum(seconds) < LEAST_SECONDS:
        if sum(seconds) + min(seconds) > budget:
            break
        seconds.append(float(_ask(worker, "fit", UNTIMED_STEP_SECONDS)))
    return Measurement(min(seconds), peak_mb, float(_ask(worker, "llf", UNTIMED_STEP_SECONDS)))


def _ask(worker, command, timeout):
    if command:
        print(command, file=worker.stdin, flush=True)
    if not select.select([worker.stdout], [], [], timeout)[0]:
        raise TimeoutError(f">{timeout:.3g}")
    if not (reply := worker.stdout.readline()):
        raise EOFError
    return reply.strip()


def _peak_mb(process):
    return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) / 1024
