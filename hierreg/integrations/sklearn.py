"""Hierarchical ridge regression as a scikit-learn regressor."""

from __future__ import annotations

import re
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from hierreg.arrays import Floats
from hierreg.errors import DataError, OptionError, listing
from hierreg.extras import require
from hierreg.model import HierarchicalRidge

base = require("sklearn.base", "sklearn")
validation = require("sklearn.utils.validation", "sklearn")


class HierarchicalRidgeRegressor(base.RegressorMixin, base.BaseEstimator):  # type: ignore[misc, name-defined]
    """Linear regression whose coefficients deviate by group, with the group as a column of X.

    Parameters
    ----------
    groups : str, int or list of these, optional
        The columns of X that hold group labels, by name or position. The others are predictors.
    varying : str, int or list of these, optional
        The predictors whose slopes vary by group: by default all, with ``[]`` none.
    formula : str, optional
        In the place of `groups` and `varying`, a formula's right-hand side over the columns of X,
        such as ``"np.log(price) + C(season) | store"``. The columns of an array are x0, x1, ...
    fit_intercept : bool
        Whether to add an intercept, which varies by group. A formula says so itself.
    lambda_beta, lambda_delta, structure, prior_mean, penalize_intercept, method
        As in `HierarchicalRidge.fit`.
    new_groups : {"prior", "raise"}
        Whether `predict` gives δ = 0 or an error for a group that `fit` has not seen.

    Attributes
    ----------
    results_ : HierarchicalRidgeResults
        The whole fit, with its deviations, standard errors and summary.
    coef_ : ndarray
        β without the intercept.
    intercept_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray
        Only if X had column names.
    """

    def __init__(
        self,
        groups: Any = None,
        *,
        varying: Any = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        lambda_beta: Any = 0.0,
        lambda_delta: Any = "auto",
        structure: Any = None,
        prior_mean: Any = None,
        penalize_intercept: bool = False,
        method: str = "reml",
        new_groups: str = "prior",
    ) -> None:
        self.groups = groups
        self.varying = varying
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.lambda_beta = lambda_beta
        self.lambda_delta = lambda_delta
        self.structure = structure
        self.prior_mean = prior_mean
        self.penalize_intercept = penalize_intercept
        self.method = method
        self.new_groups = new_groups

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Rows are matched by position, and missing values are refused.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, features)
        y : array_like of shape (n,)
        sample_weight : array_like of shape (n,), optional
            Precision weights: row j has the noise variance σ²/sample_weight[j].
        """
        columns = self._columns(X, reset=True)
        y = validation.column_or_1d(y, warn=True)
        y = validation.check_array(y, ensure_2d=False, dtype=float, input_name="y")
        validation.check_consistent_length(columns, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if self.formula is None:
            arrays = self._arrays(columns)
            model = HierarchicalRidge(y, *arrays, weights=weights, missing="raise")
        else:
            model = self._formula_model(self.formula, columns, y, weights)
        self.results_ = model.fit(
            lambda_beta=self.lambda_beta,
            lambda_delta=self.lambda_delta,
            structure=self.structure,
            prior_mean=self.prior_mean,
            penalize_intercept=self.penalize_intercept,
            method=self.method,
        )
        beta = self.results_.params.to_numpy()
        constant = np.arange(len(beta)) == model.sample.encoder.design.intercept
        constant &= self.fit_intercept
        self.coef_, self.intercept_ = beta[~constant], float(beta[constant].sum())
        return self

    def predict(self, X: Any) -> Floats:
        """Predict, with the deviations of the groups that `fit` has seen.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, features)
        """
        validation.check_is_fitted(self, "results_")
        columns = self._columns(X, reset=False)
        data, groups, varying = (columns, None, None) if self.formula else self._arrays(columns)
        predicted = self.results_.predict(
            data, groups=groups, exog_group=varying, new_groups=self.new_groups
        )
        if n_missing := predicted.isna().sum():
            raise DataError(f"X has missing values in {n_missing:,} rows. Impute or drop them.")
        return np.array(predicted)

    def _columns(self, X: Any, reset: bool) -> pd.DataFrame:
        """X as a frame with named columns and no index of its own."""
        if not hasattr(X, "columns"):
            numeric = self.groups is None and self.formula is None
            # NumPy would turn a list's numbers into text, to match the labels beside them.
            dtype = float if numeric else None if hasattr(X, "dtype") else object
            X = validation.check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
        validation.validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        if not isinstance(X, pd.DataFrame | np.ndarray):
            X = {name: X[name].to_numpy() for name in X.columns}
        return pd.DataFrame(X).set_axis(list(names), axis=1).reset_index(drop=True)

    def _arrays(self, columns: pd.DataFrame) -> tuple[Any, Any, Any]:
        """The `exog`, `groups` and `exog_group` of a model."""
        groups = _chosen(self.groups, list(columns), "groups")
        exog = columns.drop(columns=groups)
        if text := [name for name in exog if not _is_numeric(exog[name])]:
            raise DataError(
                f"The predictors {listing(text)} are not numbers. Name them in groups=, encode "
                "them, or give a formula."
            )
        if exog.shape[1]:
            exog = pd.DataFrame(validation.check_array(exog, dtype=float), columns=exog.columns)
        intercept = ["Intercept"] * self.fit_intercept
        if intercept and "Intercept" in exog:
            raise DataError("X has a column 'Intercept'. Drop it, or set fit_intercept=False.")
        if intercept:
            exog.insert(0, "Intercept", 1.0)
        varying = _chosen(self.varying, list(columns), "varying")
        if set(varying) & set(groups):
            raise OptionError("varying must name predictors, not the columns in groups.")
        exog_group = None if self.varying is None else exog[intercept + varying]
        return exog, columns[groups] if groups else None, exog_group

    def _formula_model(
        self, formula: str, columns: pd.DataFrame, y: Floats, weights: Any
    ) -> HierarchicalRidge:
        if self.groups is not None or self.varying is not None or not self.fit_intercept:
            raise OptionError("With a formula, leave groups, varying and fit_intercept to it.")
        if not isinstance(formula, str):
            raise OptionError(f"formula must be a string, not {formula!r}.")
        response = "y"
        while response in columns:
            response += "_"
        right_side = re.sub(r"^\s*\w*\s*~", "", formula).strip()
        if re.match(r"[^~'\"]*\)\s*~", right_side):
            raise OptionError(
                "formula takes the right-hand side only. To transform y, use "
                "sklearn.compose.TransformedTargetRegressor."
            )
        # The caller is a pipeline or a worker process, whose names mean nothing to the formula.
        env = EvalEnvironment([{"np": np, "pd": pd}])
        data = columns.assign(**{response: y})
        return HierarchicalRidge.from_formula(
            f"{response} ~ {right_side}", data, weights, missing="raise", eval_env=env
        )


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) not in ("string", "categorical", "datetime64")


def _chosen(choice: Any, names: list[str], argument: str) -> list[str]:
    """The names of the columns that an `argument` gives by name or position."""
    keys = [] if choice is None else choice if pd.api.types.is_list_like(choice) else [choice]
    chosen = []
    for key in keys:
        if isinstance(key, Integral) and not isinstance(key, bool):
            key = names[int(key)] if -len(names) <= int(key) < len(names) else key
        if key not in names:
            raise OptionError(
                f"{argument} names {key!r}, but X has the {len(names)} columns {listing(names)}. "
                "After a step that returns an array, give a position, or keep the names with "
                "set_output(transform='pandas')."
            )
        chosen.append(key)
    return chosen
