"""The factorial data behind margins.json. Run as a module, it writes them for margins.R."""

import sys
from functools import cache
from pathlib import Path

import numpy as np

from tests.reference.cases import load_dataset


@cache
def factorial_data():
    cake = load_dataset("lme4/cake")
    cake["heat"] = "t" + cake["temp"].astype(str)
    oats = load_dataset("nlme/Oats")
    wide = load_dataset("HSAUR/BtheB").rename(columns={"rownames": "subject", "bdi.pre": "pre"})
    visits = [name for name in wide if name.startswith("bdi.")]
    btheb = wide.melt(wide.columns.difference(visits), visits, "visit", "bdi").dropna()
    btheb["visit"] = btheb["visit"].str.removeprefix("bdi.")
    unbalanced = cake[np.arange(len(cake)) ** 2 % 11 % 4 != 0]
    return {
        "cake": cake,
        "cake_unbalanced": unbalanced,
        "cake_empty": unbalanced.query("not (recipe == 'B' and temp == 195)"),
        "oats": oats,
        "oats_unbalanced": oats[np.arange(len(oats)) % 7 != 2],
        "btheb": btheb,
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name, data in factorial_data().items():
        data.to_csv(folder / f"{name}.csv", index=False)
