"""Writes absorbed.json from pyfixest: `python -m tests.reference.absorbed`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

# The absorbed factors, the clusters, and the weights.
CASES = [
    ("exporter + year", "exporter", None),
    ("exporter + importer", "year", "w"),
    ("exporter:year + importer:year + exporter:importer", "importer", "w"),
]


def trade():
    """Made without a random generator, whose stream may change between NumPy releases."""
    i, j, t = np.indices((12, 12, 8)).reshape(3, -1)
    row = np.arange(len(i))
    x, z, noise, draw = (np.sin((row**2 + 1) * step) for step in (0.37, 0.91, 1.63, 2.11))
    y = x - z + np.cos(i * t) + np.cos(j + t) + np.sin(i * j) + noise * (1 + x)
    columns = {"y": y, "x": x + np.cos(i), "z": z, "w": 1 + row % 5 / 2}
    return pd.DataFrame(columns | {"exporter": i, "importer": j, "year": t})[
        (i != j) & (draw < 0.9)
    ]


if __name__ == "__main__":
    import pyfixest as pf

    found = {"pyfixest": pf.__version__}
    for absorb, groups, weights in CASES:
        formula = f"y ~ x + z | {absorb.replace(':', '^')}"
        options = {"weights": weights, "vcov": {"CRV1": groups}, "fixef_rm": "none"}
        fits = {
            "CR0": pf.feols(formula, trade(), ssc=pf.ssc(k_adj=False, G_adj=False), **options),
            "CR1": pf.feols(formula, trade(), ssc=pf.ssc(k_adj=False), **options),
            "default": pf.feols(formula, trade(), **options),
        }
        found[absorb] = {name: fit.se().tolist() for name, fit in fits.items()}
        found[absorb] |= {"params": fits["CR0"].coef().tolist(), "within": fits["CR0"]._r2_within}
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=1) + "\n")
