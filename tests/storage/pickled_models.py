"""Updated models, of which `pickles/` has what the release without `model.save` wrote.

With that release (commit d6c74de) first on the path, `python pickled_models.py NAME` writes them
to pickles/NAME with their results. None is ever written again. All are from Python 3.11.

- `pandas_2`: the lowest versions of the dependencies.
- `pandas_3`: NumPy 2.4 and pandas 3.1.
- `joblib_1.3`: as `pandas_2`, but without cloudpickle, so with the copy that joblib bundled.
- `several.pkl`: a dict with a list of two models of `pandas_2`, in protocol 0.
"""

import json
import pickle
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
from scipy.special import expit  # noqa: F401

import hierreg
from tests.storage.examples import shops

KNOTS = np.array([-0.3, 0.4])
RATES = {"new": 1.0, "old": 0.5, "used": 0.25}
CUTOFF = pd.Timestamp("2024-01-20", tz="UTC")


def squash(values):
    return np.tanh(values)


def batches():
    """The first rows, those of the update before pickling, and those of the one after."""
    data = shops()
    day = data["week"].dt.tz_localize(None)
    data = data.assign(
        x=data["x"].mask(data.index % 50 == 7),
        size=pd.Categorical.from_codes(data.index // 5 % 3, ["S", "M", "L"], ordered=True),
        count=data.index % 7,
        sale=data["z"] > 0,
        local=data["week"].dt.tz_convert("Europe/Berlin"),
        date=day.dt.date,
        year=pd.PeriodIndex([str(2010 + j % 5) for j in data.index], freq="Y"),
        band=pd.cut(data["z"], [-1, -0.5, 0, 0.5, 1]),
    )
    part = np.where(data["shop"] == "Café 11", 2, data.index // 48)
    part[data["shop"] == "Café 10"] = 1
    return [data[part == j] for j in range(3)]


def columns(rows):
    return rows[["z", "count"]].assign(const=1.0)


def update(model, rows):
    if model.formula is not None:
        return model.update(rows)
    arrays = {"endog": rows["y"], "groups": rows["shop"], "weights": rows["w"].to_numpy()}
    return model.update(columns(rows), exog_group=rows[["x"]], **arrays)


def from_arrays(rows):
    return hierreg.HierarchicalRidge(
        rows["y"], columns(rows), rows["shop"], rows[["x"]], weights=rows["w"].to_numpy()
    )


def on_dask(rows):
    import dask.dataframe as dd

    frame = dd.from_pandas(rows[["y", "x", "z", "kind", "shop"]], npartitions=2)
    return hierreg.ridge("y ~ center(x) + kind + (center(x) | shop)", frame)


def local_code():
    """Names that a pickle holds as bytecode."""

    class Shift:
        def memorize_chunk(self, x):
            self.low = defaultdict(float, lowest=float(x.min()))

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x - self.low["lowest"] + self.low["no such key"]

    power = 3
    names = {"cube": lambda x: x**power, "shift": patsy.stateful_transform(Shift)}
    return patsy.EvalEnvironment([names])


MODELS = {
    "weights": lambda d: hierreg.ridge("y ~ x + sale + (x | shop)", d, weights="w", offset="z"),
    "nested": lambda d: hierreg.ridge("y ~ x || region / shop", d),
    "crossed": lambda d: hierreg.ridge("y ~ x + (x | shop) + (1 | local)", d),
    "no_groups": lambda d: hierreg.ridge("np.exp(y / 4) ~ x * kind + I(count // 2)", d),
    "splines": lambda d: hierreg.ridge(
        "y ~ bs(z, knots=KNOTS, lower_bound=-1, upper_bound=1) + cr(x, df=3, constraints='center')"
        " + (standardize(count) | region)",
        d,
    ),
    "contrasts": lambda d: hierreg.ridge(
        "y ~ C(kind, Sum) + C(size, Poly) + I(size > 'S'):x + (1 | band)", d
    ),
    "dates": lambda d: hierreg.ridge("y ~ x + I(week > CUTOFF) + (1 | date) + (1 | year)", d),
    "functions": lambda d: hierreg.ridge(
        "y ~ squash(x) + expit(z) + I(kind.map(RATES)) + (1 | shop)", d
    ),
    "local_code": lambda d: hierreg.ridge(
        "y ~ cube(x) + shift(z) + (1 | shop)", d, eval_env=local_code()
    ),
    "arrays": from_arrays,
    "lasso": lambda d: hierreg.lasso("y ~ x + z | shop", d),
    "dask": on_dask,
}


def results(model):
    """Numbers that rest on every part of a model, before and after a further update."""
    first, _, last = batches()
    numbers = {}
    for stage, each in {"kept": model, "updated": update(model, last)}.items():
        grouped = each.formula is None or "|" in each.formula
        penalties = {"lambda_beta": 0.3} | ({"lambda_delta": 2} if grouped else {})
        res = each.fit(**penalties)
        new = first[8:14]
        arrays = {"groups": new["shop"], "exog_group": new[["x"]]}
        tables = {
            "params": res.params,
            "statistics": [res.nobs, res.n_dropped, res.ssr, res.edf],
            "predict": res.predict(new) if each.formula else res.predict(columns(new), **arrays),
        }
        for name, factor in res.factors.items():
            tables[f"deltas {name}"] = factor.deltas
            numbers[f"{stage} labels {name}"] = [str(label) for label in factor.deltas.index]
        if isinstance(each, hierreg.HierarchicalRidge):
            tables["llf"] = res.llf
            if list(res.factors) == ["shop"] and "center" not in (each.formula or ""):
                tables["clustered"] = each.fit(**penalties, cov_type="CR0").bse
        numbers[f"{stage} terms"] = list(res.params.index)
        numbers |= {f"{stage} {key}": np.asarray(t, float).tolist() for key, t in tables.items()}
    return numbers


if __name__ == "__main__":
    folder = Path(__file__).with_name("pickles") / sys.argv[1]
    folder.mkdir(parents=True)
    expected = {}
    for name, make in MODELS.items():
        first, second, _ = batches()
        updated = update(make(first), second)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(updated))
        expected[name] = results(updated)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
