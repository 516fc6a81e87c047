"""Peak memory of a fit with two crossed factors, by the size of the dense block.

Run ``python -m tests.benchmarks.crossed_memory [SIZE ...]`` on Linux.
"""

import resource
import sys

import numpy as np
import pandas as pd

import hierreg


def peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(size):
    rng, n = np.random.default_rng(0), 20 * size
    a, b, x = rng.integers(2 * size, size=n), rng.integers(size, size=n), rng.normal(size=n)
    y = x + rng.normal(size=2 * size)[a] + rng.normal(size=size)[b] + rng.normal(size=n)
    data = pd.DataFrame({"y": y, "x": x, "a": a, "b": b})
    str(hierreg.ridge("y ~ x + (1 | a) + (1 | b)", data).fit().summary())
    return peak_gib()


if __name__ == "__main__":
    # Ascending, because the peak of a process never falls.
    for size in sorted(map(int, sys.argv[1:])) or [2000, 4000]:
        print(f"{size:,} coefficients: {measure(size):.2f} GiB", flush=True)
