"""Time a fit from Parquet on a local cluster against Dask's own reading and summing by group.

Run ``python -m tests.benchmarks.large_data``. The data take 28 bytes a row in the system's
temporary folder, and are deleted afterwards. The faster of Dask's two ways to sum is the baseline.
"""

import argparse
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import hierreg

COLUMNS = ["y", "x1", "x2", "g"]
BYTES_PER_ROW = 28
TARGET_RATIO = 2


def write(folder, n_files, file_rows, n_groups):
    """Every file holds rows of all the groups, in random order: the worst case for merging."""
    slopes = np.random.default_rng(0).normal([1, 2, -1], [1, 0.5, 0.5], (n_groups, 3)).T

    def write_file(number):
        rng = np.random.default_rng([1, number])
        g = rng.integers(n_groups, size=file_rows)
        x1, x2, noise = rng.normal(size=(3, file_rows))
        y = slopes[0, g] + slopes[1, g] * x1 + slopes[2, g] * x2 + noise
        path = folder / f"{number:05d}.parquet"
        pd.DataFrame({"y": y, "x1": x1, "x2": x2, "g": g}).to_parquet(path, use_dictionary=False)
        return str(path)

    return [write_file(number) for number in range(n_files)]


def sum_by_group(files, formula):
    # With many files Dask would by default shuffle the partial sums; this merges them in a tree.
    dd.read_parquet(files, columns=COLUMNS).groupby("g").sum(split_out=1).compute()


def sum_by_group_as_dask_chooses(files, formula):
    dd.read_parquet(files, columns=COLUMNS).groupby("g").sum().compute()


def fit(files, formula):
    res = hierreg.ridge(formula, dd.read_parquet(files)).fit()
    assert res.converged and res.bse.notna().all()


@contextmanager
def peak_memory(pids):
    """Yield a list that ends up holding each process's largest resident size, in MB."""
    processes, peaks, done = [*map(psutil.Process, pids)], [0.0] * len(pids), threading.Event()

    def watch():
        while not done.wait(0.05):
            sizes = [process.memory_info().rss / 1e6 for process in processes]
            peaks[:] = map(max, peaks, sizes)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def measure(job, files, options):
    """The best time, and the peak memory of the client and of the largest worker."""
    with (
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit=options.memory,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster),
    ):
        job(files[: 2 * options.workers], options.formula)  # So that imports are not timed.
        seconds = []
        with peak_memory([None, *(worker.pid for worker in cluster.workers.values())]) as peaks:
            for _ in range(options.runs):
                start = time.perf_counter()
                job(files, options.formula)
                seconds.append(time.perf_counter() - start)
    return min(seconds), peaks[0], max(peaks[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, nargs="+", default=[1e7, 1e8])
    parser.add_argument("--groups", type=int, default=100_000)
    parser.add_argument("--file-rows", type=int, default=1_000_000)
    parser.add_argument("--formula", default="y ~ x1 + x2 | g")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="1.5GB", help="each worker's limit")
    parser.add_argument("--runs", type=int, default=1)
    options = parser.parse_args()

    counts = [max(1, round(rows / options.file_rows)) for rows in options.rows]
    needed = max(counts) * options.file_rows * BYTES_PER_ROW
    if 2 * needed > shutil.disk_usage(tempfile.gettempdir()).free:
        parser.error(f"{needed / 1e9:.1f} GB is more than half of the temporary folder's room.")
    print(
        f"{options.formula}, {options.groups:,} groups; target: a ratio of {TARGET_RATIO} or less"
    )
    print("| Rows | Read and sum (s) | Fit (s) | Ratio | Client (MB) | Largest worker (MB) |")
    print("|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"hierreg.progress": False}):
        files = write(Path(folder), max(counts), options.file_rows, options.groups)
        for count in counts:
            sums = sum_by_group, sum_by_group_as_dask_chooses
            baseline = min(measure(job, files[:count], options)[0] for job in sums)
            seconds, client, worker = measure(fit, files[:count], options)
            print(
                f"| {count * options.file_rows:,} | {baseline:.1f} | {seconds:.1f} | "
                f"{seconds / baseline:.2f} | {client:.0f} | {worker:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
