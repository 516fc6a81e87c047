"""The cost of a fit with a tenth of the groups at a bound, beside the free fit's.

Run ``python -m tests.benchmarks.bounds [workload ...]``. Times are CPU seconds from frame to fit.
"""

import sys
import time

import hierreg
from tests.benchmarks.workloads import WORKLOADS


def best_time(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def compare(name):
    workload = WORKLOADS[name]
    data, (factor, (term, *_)) = workload.load(), next(iter(workload.slopes.items()))

    def fit(**options):
        return hierreg.ridge(workload.formula, data).fit(**options)

    limit = fit().factors[factor].group_params[term].quantile(0.9)
    bounds = {term: (None, limit)}
    share = (fit(bounds=bounds).factors[factor].group_params[term] > limit - 1e-12).mean()
    print(f"{name}: {share:.1%} of the groups at the bound")
    for label, use in [("fit", id), ("fit and summary", lambda res: str(res.summary()))]:
        free = best_time(lambda use=use: use(fit()))
        bounded = best_time(lambda use=use: use(fit(bounds=bounds)))
        print(
            f"  {label:16} free {free:.3f} s, bounded {bounded:.3f} s: {bounded / free:.1f} times"
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["medium", "many"]:
        compare(name)
