"""Time every public operation, and how its time and memory grow with rows and with groups.

    python -m tests.benchmarks.operations [--shapes one nested] [--operations predict save]

Each operation gets a new fit, so nothing is cached, and the best of three runs counts. Memory is
the peak that tracemalloc sees in a further run.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import cached_property
from pathlib import Path

import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import hierreg

SHAPES = {"one": "y ~ x1 + x2 | g", "nested": "y ~ x1 + x2 + (x1 | h / g)"}
# Rows and groups: small, the base, ten times its rows, and ten times the groups of that.
SIZES = [(200, 20), (100_000, 2_000), (1_000_000, 2_000), (1_000_000, 20_000)]


class Case:
    def __init__(self, formula, n_rows, n_groups, folder):
        rng = np.random.default_rng(n_rows + n_groups)
        g = rng.permutation(np.arange(n_rows) % n_groups)
        x1, x2, noise = rng.normal(size=(3, n_rows))
        effects = (
            rng.normal(size=(3, n_groups))
            + rng.normal(size=(3, n_groups)).repeat(4, 1)[:, :n_groups]
        )
        y = x1 + (effects[:, g] * [np.ones(n_rows), x1 / 2, x2 / 3]).sum(axis=0) + noise
        self.data = pd.DataFrame({"y": y, "x1": x1, "x2": x2, "g": g, "h": g // 4})
        self.formula, self.path = formula, folder / "fit"
        self.factor = "g" if "h" not in formula else "h:g"
        self.row = self.data.iloc[:1]

    def fit(self, **options):
        res = hierreg.ridge(self.formula, self.data).fit(**options)
        res.bse  # noqa: B018
        return res

    def lasso(self):
        return hierreg.lasso(self.formula, self.data)

    @cached_property
    def partitioned(self):
        return dd.from_pandas(self.data, npartitions=4)

    @cached_property
    def exog(self):
        return np.column_stack([np.ones(len(self.data)), self.data[["x1", "x2"]]])


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


OPERATIONS = {
    "build": lambda c, res: hierreg.ridge(c.formula, c.data),
    "fit": lambda c, res: c.fit(),
    "fit, arrays": lambda c, res: hierreg.HierarchicalRidge(c.data.y, c.exog, c.data.g).fit(),
    "fit, scikit-learn": lambda c, res: hierreg.HierarchicalRidgeRegressor("g").fit(
        c.data[["x1", "x2", "g"]], c.data.y
    ),
    "fit, Dask": lambda c, res: hierreg.ridge(c.formula, c.partitioned).fit(),
    "update": lambda c, res: res.model.update(c.data).fit(),
    "fit, given λ": lambda c, res: c.fit(lambda_delta=2),
    "fit, ML": lambda c, res: c.fit(method="ml"),
    "fit, GCV": lambda c, res: c.fit(method="gcv"),
    "fit, LOO": lambda c, res: c.fit(method="loo"),
    "fit, LOGO": lambda c, res: c.fit(method="logo", structure="scalar"),
    "fit, 5 folds": lambda c, res: c.fit(cv=5),
    "fit, CR2": lambda c, res: c.fit(cov_type="cluster").pvalues,
    "fit, Kenward-Roger": lambda c, res: c.fit(df_method="kenward-roger").pvalues,
    "summary": lambda c, res: str(res.summary()),
    "δ errors": lambda c, res: res.factors[c.factor].deltas_bse,
    "group intervals": lambda c, res: res.group_intervals(c.factor),
    "predict, one row": lambda c, res: res.predict(c.row),
    "predict, all rows": lambda c, res: res.predict(c.data),
    "predict, Dask": lambda c, res: res.predict(c.partitioned).compute(),
    "intervals, one row": lambda c, res: res.get_prediction(c.row).summary_frame(),
    "intervals, all rows": lambda c, res: res.get_prediction(c.data).summary_frame(),
    "Cook's distance": lambda c, res: res.cooks_distance,
    "groups' Cook's distance": lambda c, res: res.group_cooks_distance(c.factor),
    "variance intervals": lambda c, res: res.variances_conf_int(),
    "Mundlak test": lambda c, res: res.mundlak_test(c.factor),
    "path": lambda c, res: res.model.path(criteria=["reml", "gcv"]),
    "lasso, given λ": lambda c, res: c.lasso().fit(lambda_beta=5, lambda_delta=5),
    "lasso, auto": lambda c, res: c.lasso().fit(),
    "bootstrap, 20": lambda c, res: res.bootstrap(20, seed=0, progress=False),
    "caterpillar": lambda c, res: drawn(res.plot_caterpillar(factor=c.factor)),
    "save": lambda c, res: res.save(c.path),
    "load": lambda c, res: hierreg.load(c.path),
}


def measure(operation, case, with_memory):
    """Milliseconds and peak bytes."""
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 2:
        res, start = case.fit(), time.perf_counter()
        operation(case, res)
        seconds.append(time.perf_counter() - start)
    if not with_memory:
        return 1000 * min(seconds), np.nan
    res = case.fit()
    tracemalloc.start()
    operation(case, res)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1000 * min(seconds), peak


def import_milliseconds():
    script = (
        "import time, numpy, scipy.linalg, pandas, patsy; start = time.perf_counter();"
        "import hierreg; print(1000 * (time.perf_counter() - start))"
    )
    # As installed, with bytecode; the first run writes it.
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", script]
        return min(float(subprocess.check_output(command, env=env)) for _ in range(4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--operations", nargs="*", default=[""], help="parts of their names")
    parser.add_argument("--no-memory", action="store_true")
    options = parser.parse_args()
    matplotlib.use("Agg")
    print(f"import: {import_milliseconds():.0f} ms")
    for shape in options.shapes:
        print(f"\n`{SHAPES[shape]}`: milliseconds by rows × groups, then growth (time, memory)\n")
        sizes = " | ".join(f"{n:,} × {groups:,}" for n, groups in SIZES)
        print(f"| Operation | {sizes} | 10× rows | 10× groups |\n|---|{'--:|' * 6}")
        with tempfile.TemporaryDirectory() as folder:
            cases = [Case(SHAPES[shape], *size, Path(folder)) for size in SIZES]
            for name, operation in OPERATIONS.items():
                if not any(part in name for part in options.operations):
                    continue
                figures = []
                for case in cases:
                    if name == "load":
                        case.fit().save(case.path)
                    figures.append(measure(operation, case, not options.no_memory))
                cells = [f"{ms:,.{int(ms < 10)}f}" for ms, _ in figures]
                growth = np.divide(figures[2:], figures[1:-1])
                cells += [f"{slower:.1f}, {larger:.1f}" for slower, larger in growth]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
