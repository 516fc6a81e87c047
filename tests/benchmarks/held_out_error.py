"""Held-out error on real panels, for least squares and for each way of choosing the penalty.

    python -m tests.benchmarks.held_out_error

Each unit's rows are dealt at random into five folds. Everything, the penalties too, is fitted on
four of them and predicts the fifth. The table is in docs/penalties.md.
"""

import warnings

import numpy as np
import pandas as pd
from patsy import dmatrices

import hierreg
from tests.reference.cases import load_dataset

N_FOLDS = 5
PANELS = {
    "plm/Grunfeld": ("inv ~ value + capital", "firm"),
    "plm/Gasoline": ("lgaspcar ~ lincomep + lrpmg + lcarpcap", "country"),
    "plm/Cigar": ("np.log(sales) ~ np.log(price / cpi) + np.log(ndi / cpi)", "state"),
    "plm/EmplUK": ("np.log(emp) ~ np.log(wage) + np.log(capital)", "firm"),
    "lme4/sleepstudy": ("Reaction ~ Days", "Subject"),
}
CHOICES = {
    "REML": {},
    "REML, diagonal": {"structure": "diagonal"},
    "REML, scalar": {"structure": "scalar"},
    "ML": {"method": "ml"},
    "GCV": {"method": "gcv"},
    "LOO": {"method": "loo"},
    "5-fold CV": {"cv": 5},
    "LOGO": {"method": "logo"},
}


def least_squares(y, x, groups, train, test):
    """Test errors of one fit per group; a group with too few rows gets the shortest solution."""
    errors = []
    for group in np.unique(groups[test]):
        own, held = train & (groups == group), test & (groups == group)
        errors.append(y[held] - x[held] @ np.linalg.lstsq(x[own], y[own], rcond=None)[0])
    return np.concatenate(errors)


def held_out_errors(dataset, formula, unit):
    frame = load_dataset(dataset).sample(frac=1, random_state=0).sort_values(unit, kind="stable")
    y, x = map(np.asarray, dmatrices(formula, frame))
    y, groups, folds = y[:, 0], frame[unit].to_numpy(), np.arange(len(frame)) % N_FOLDS
    squares = []
    for train, test in ((folds != k, folds == k) for k in range(N_FOLDS)):
        errors = {
            "Pooled OLS": least_squares(y, x, np.zeros(len(y)), train, test),
            "Per-group OLS": least_squares(y, x, groups, train, test),
        }
        model = hierreg.ridge(f"{formula} | {unit}", frame[train])
        for name, options in CHOICES.items():
            res = model.fit(**options)
            if not res.converged:
                print(f"{dataset}: {name} stopped short of an optimum in one fold")
            errors[name] = y[test] - res.predict(frame[test]).to_numpy()
        squares.append({name: part @ part for name, part in errors.items()})
    return np.sqrt(pd.DataFrame(squares).sum() / len(y))


def main():
    warnings.simplefilter("ignore", hierreg.ConvergenceWarning)
    table = pd.DataFrame({name: held_out_errors(name, *panel) for name, panel in PANELS.items()})
    relative = table / table.loc["REML"]
    print("| |", " | ".join(name.split("/")[1] for name in table), "|")
    print("|---|" + "---:|" * table.shape[1])
    for name, row in relative.iterrows():
        print(f"| {name} |", " | ".join(f"{value:.3f}" for value in row), "|")
    print("| RMSE of REML |", " | ".join(f"{value:.4g}" for value in table.loc["REML"]), "|")


if __name__ == "__main__":
    main()
