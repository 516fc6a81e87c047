"""Fits and models that between them use every part of the file format.

`python -m tests.storage.examples` writes them as the fixtures of a new format version. Those of a
released version are never written again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import hierreg
from hierreg.storage.archive import FORMAT_VERSION
from tests.pls.test_large_crossings import eliminating


def shops():
    """Made without a random generator, whose stream may change between NumPy releases."""
    row = np.arange(144)
    x, z, noise = (np.sin((row**2 + 1) * step) for step in (0.37, 0.91, 1.63))
    shop, week = row % 12, row // 12 % 6
    return pd.DataFrame(
        {
            "y": x * (1 + np.cos(shop)) + np.sin(3 * shop) + np.cos(shop // 3) + week / 3 + noise,
            "x": x,
            "z": z,
            "w": 1 + row % 5 / 2,
            "kind": np.array(["new", "old", "used"])[row // 7 % 3],
            "shop": [f"Café {j}" for j in shop],
            "region": shop // 3,
            "week": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(7 * week, unit="D"),
        }
    )


def as_if_large(data, method):
    with eliminating(method):
        return hierreg.ridge("y ~ x + (x | shop) + (1 | week)", data).fit()


EXAMPLES = {
    "splines": lambda d: hierreg.ridge(
        "y ~ bs(z, df=4) + C(kind, Sum) + center(x) + (center(x) | shop)", d, weights="w"
    ).fit(),
    "nested": lambda d: hierreg.ridge("y ~ x + region | region / shop", d).fit(method="ml"),
    "crossed": lambda d: hierreg.ridge("y ~ x + (x | shop) + (1 | week)", d, offset="z").fit(),
    "sparse": lambda d: as_if_large(d, "sparse"),
    "iterative": lambda d: as_if_large(d, "iterative"),
    "within": lambda d: hierreg.ridge("y ~ np.exp(x) + (1 | shop)", d).fit(lambda_delta=0),
    "no_groups": lambda d: hierreg.ridge("y ~ x + z", d).fit(
        lambda_beta="auto", prior_mean={"x": 3}
    ),
    "clustered": lambda d: hierreg.ridge("y ~ x | shop", d).fit(cov_type="cluster"),
    "hc3": lambda d: hierreg.ridge("y ~ x + z", d, weights="w").fit(cov_type="HC3"),
    "two_way": lambda d: hierreg.ridge("y ~ x + (1 | shop) + (1 | week)", d).fit(
        cov_type="cluster", cov_kwds={"groups": ["shop", "week"]}
    ),
    "driscoll_kraay": lambda d: hierreg.ridge("y ~ x", d[:72], panel=("shop", "week")).fit(
        cov_type="driscoll-kraay", cov_kwds={"lags": 1}
    ),
    "kenward_roger": lambda d: hierreg.ridge("y ~ x || shop", d).fit(df_method="kenward-roger"),
    "logged": lambda d: hierreg.ridge("np.log(y + 6) ~ x + (1 | shop)", d).fit(),
    "ar1": lambda d: hierreg.ridge(
        "y ~ x + (1 | shop)", d[:72], panel=("shop", "week"), noise="ar1", noise_by="kind"
    ).fit(),
    "known_scale": lambda d: hierreg.ridge("y ~ x + (1 | shop)", d, weights="w").fit(scale=0.5),
    "absorbed": lambda d: hierreg.ridge(
        "y ~ x + region + (0 + x | shop)", d, absorb="shop + week"
    ).fit(cov_type="cluster"),
    "lags": lambda d: hierreg.ridge(
        "y ~ diff(x).fillna(0) + initial(z) + (1 | shop)", d[:72], panel=("shop", "week")
    ).fit(),
    "factorial": lambda d: hierreg.ridge("y ~ kind * C(region) + np.exp(x) + (1 | shop)", d).fit(),
    "priors": lambda d: hierreg.ridge("y ~ x | shop", d).fit(
        bounds={"x": (0.5, None)},
        group_prior_mean=pd.DataFrame({"x": [0.4, -0.3]}, ["Café 1", "elsewhere"]),
        covariance_prior="wishart",
    ),
    "counts": lambda d: hierreg.ridge(
        "I(np.floor(np.exp(y / 2))) ~ x + (1 | shop)", d, family="negative_binomial"
    ).fit(),
    "binary": lambda d: hierreg.ridge("I(y > 1) ~ x + (1 | shop)", d, family="binomial").fit(
        cov_type="cluster"
    ),
    "lasso": lambda d: hierreg.lasso("y ~ x + z | shop", d).fit(),
}

MODELS = {
    "ridge_model": lambda d: hierreg.ridge(
        "y ~ center(x) + C(kind, Sum) + (center(x) | shop) + (1 | week)", d[:100], "w", "z"
    ).update(d[100:]),
    "nested_model": lambda d: hierreg.ridge("y ~ x + z + (1 | region / shop)", d),
    "lasso_model": lambda d: hierreg.lasso("y ~ x + z | shop", d[:100]).update(d[100:]),
}


def snapshot(saved):
    """The summary, and every kind of number that a loaded fit or model must reproduce."""
    if not hasattr(saved, "update"):
        return fit_snapshot(saved)
    model = saved.update(shops()[:20].assign(shop="Café 12", region=0))
    options = {"lambda_beta": 0.3, "lambda_delta": 2}
    if "region" in model.formula:
        options["cov_type"] = "CR1"
    return fit_snapshot(model.fit(**options))


def fit_snapshot(res):
    new = shops().iloc[:9].assign(shop=["Café 0", "Café 1", "elsewhere"] * 3)
    tables = {"params": res.params, "predict": res.predict(new)}
    tables |= {f"group_params {name}": f.group_params for name, f in res.factors.items()}
    if isinstance(res, hierreg.HierarchicalRidgeResults):
        tables |= {
            "conf_int": res.conf_int(),
            "prior_variances": res.prior_variances,
            "statistics": [
                res.llf,
                res.aic,
                res.edf,
                res.scale,
                getattr(res, "gcv", 0),
                res.singular,
                res.nobs,
            ],
            "f_test": res.f_test(np.eye(len(res.params))).pvalue
            if res.cov_type == "nonrobust" and "bounds" not in res.penalties
            else 0,
        }
        if res.df_absorbed:
            tables |= res.absorbed_effects | {"within": res.rsquared_within}
        else:
            tables["intervals"] = res.get_prediction(new).summary_frame()
        if "kind * " in res.model.formula:
            tables["type_2"] = res.anova(2).tidy()["p_value"]
            tables["means"] = res.marginal_means("kind").tidy()[["estimate", "std_error", "df"]]
        if res.model.endog_names.startswith("np.log"):
            tables["retransformed"] = res.get_prediction(new, retransform=True).summary_frame()
        tables |= {f"group_bse {name}": f.group_bse for name, f in res.factors.items()}
    numbers = {key: np.asarray(table, dtype=float).tolist() for key, table in tables.items()}
    return {"summary": str(res.summary()), **numbers}


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"version_{FORMAT_VERSION}")
    folder.mkdir()
    expected = {}
    for name, make in (EXAMPLES | MODELS).items():
        example = make(shops())
        example.save(folder / f"{name}.hierreg")
        expected[name] = {
            key: value for key, value in snapshot(example).items() if key != "summary"
        }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
