"""Time tuning by leave-one-out error against scikit-learn's RidgeCV on the stacked design.

    python -m tests.benchmarks.leave_one_out

Both go from a frame of 20,000 rows, 300 groups and 4 terms to one λ_δ and the coefficients under
it. The target is ten times the speed at an error that is no higher. The other ways of choosing
penalties are timed after that, on the medium workload.
"""

import timeit

import numpy as np
from scipy import sparse
from sklearn.linear_model import RidgeCV

import hierreg
from tests.benchmarks.workloads import WORKLOADS, _one_factor

ALPHAS = np.geomspace(1e-2, 1e4, 25)
# RidgeCV has one penalty for all columns. Stretching those of β this far takes it off them.
STRETCH = 100


def by_hierreg(workload, frame):
    res = hierreg.ridge(workload.formula, frame).fit(method="loo", structure="scalar")
    return res.prior_variances["lambda"].iloc[-1], res.loo


def by_ridge_cv(workload, frame):
    x = frame[workload.slopes["g"]].to_numpy()
    members = sparse.csr_array((np.ones(len(x)), (np.arange(len(x)), frame["g"])))
    blocks = [sparse.csr_array(STRETCH * x), members, *(members * c[:, None] for c in x.T)]
    # RidgeCV is several times slower on the same matrix made dense.
    stacked = sparse.hstack(blocks, format="csr")
    search = RidgeCV(ALPHAS).fit(stacked, frame["y"])
    return search.alpha_, -search.best_score_


def best_time(call, repeat):
    results = []
    return min(timeit.repeat(lambda: results.append(call()), number=1, repeat=repeat)), results[-1]


def main():
    workload = _one_factor(20_000, 300, 4)
    frame = workload.load()
    runs = {
        "hierreg": best_time(lambda: by_hierreg(workload, frame), 5),
        "RidgeCV": best_time(lambda: by_ridge_cv(workload, frame), 2),
    }
    print(f"{'':16}{'seconds':>9}{'ratio':>8}{'lambda':>9}{'LOO error':>12}")
    for name, (seconds, (penalty, error)) in runs.items():
        ratio = seconds / runs["hierreg"][0]
        print(f"{name:16}{seconds:9.3f}{ratio:8.1f}{penalty:9.3f}{error:12.7f}")

    medium = WORKLOADS["medium"]
    model = hierreg.ridge(medium.formula, medium.load())
    print(f"\n{'medium, seconds':16}{'scalar':>9}{'full':>9}")
    for method in ("reml", "gcv", "loo", "logo", "cv"):
        seconds = [
            best_time(lambda m=method, s=structure: model.fit(method=m, structure=s), 1)[0]
            for structure in ("scalar", "full")
        ]
        print(f"{method:16}{seconds[0]:9.3f}{seconds[1]:9.3f}", flush=True)
    print(f"{'path':16}{best_time(model.path, 1)[0]:9.3f}")


if __name__ == "__main__":
    main()
