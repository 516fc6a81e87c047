"""How often 95% bootstrap intervals cover the truth with few groups.

    python -m tests.benchmarks.bootstrap_coverage [--draws 500] [--groups 8] [--n-boot 59]

The data are those of the "clear" scenario of `coverage`. Data sets for which the cluster bootstrap
is refused are left out of its figures.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import hierreg
from tests.benchmarks.coverage import BETA, SCENARIOS, simulate

SCENARIO = SCENARIOS["clear"]
VARIANCES = np.array([*SCENARIO.covariance.diagonal(), 1.0])


def one_draw(rng, n_groups, n_boot):
    """Whether each interval covers."""
    model = hierreg.ridge("y ~ x + w + (x | g)", simulate(rng, SCENARIO, n_groups)[0])
    covered = {}
    for kind, method in [("parametric", "reml"), ("parametric", "ml"), ("cluster", "reml")]:
        try:
            boot = model.fit(method=method).bootstrap(n_boot, kind=kind, seed=rng)
        except hierreg.DataError:
            continue
        percentiles = np.nanquantile(boot.params, [0.025, 0.975], axis=0, method="weibull").T
        for name, truth, bounds in [
            ("β, bootstrap-t", BETA, boot.conf_int().to_numpy()),
            ("β, percentile", BETA, percentiles),
            ("variances", VARIANCES, boot.variances_conf_int().to_numpy()),
        ]:
            for j, hit in enumerate((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])):
                covered[kind, method, name, j] = hit
    return covered


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--groups", type=int, default=8)
    parser.add_argument("--n-boot", type=int, default=59)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", hierreg.ConvergenceWarning)
    outcomes = [one_draw(rng, options.groups, options.n_boot) for _ in range(options.draws)]
    table = pd.DataFrame(outcomes, dtype=float)
    table.columns = pd.MultiIndex.from_tuples(table.columns)
    print((100 * table.mean()).unstack().round(1).assign(data_sets=table.count().unstack()[0]))


if __name__ == "__main__":
    main()
