"""What the scikit-learn estimators share: reading X, fitting and predicting."""

from __future__ import annotations

import re
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from hierreg.arrays import Floats, Ints
from hierreg.data.columns import refuse_lazy, unwrap
from hierreg.errors import DataError, OptionError, listing
from hierreg.extras import require
from hierreg.formula.array_arguments import split
from hierreg.formula.encoder import Encoder, columns_of
from hierreg.models.ridge import HierarchicalRidge

base = require("sklearn.base", "sklearn")
validation = require("sklearn.utils.validation", "sklearn")

Columns = dict[str, Any]


class HierarchicalEstimator(base.BaseEstimator):  # type: ignore[misc, name-defined]
    """A subclass sets the parameters that `HierarchicalRidgeRegressor` describes, but `method`."""

    def _fit(
        self, columns: Columns, y: Floats, sample_weight: Any, family: Any, **options: Any
    ) -> None:
        """Fit to X's `columns`, with further `options` of the model's `fit`."""
        validation.check_consistent_length(next(iter(columns.values())), y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if self.formula is None:
            arrays = self._arrays(columns)
            model = HierarchicalRidge(y, *arrays, weights=weights, missing="raise", family=family)
        else:
            model = self._formula_model(self.formula, columns, y, weights, family)
        self.results_ = model.fit(
            lambda_beta=self.lambda_beta,
            lambda_delta=self.lambda_delta,
            structure=self.structure,
            prior_mean=self.prior_mean,
            penalize_intercept=self.penalize_intercept or not self.fit_intercept,
            bounds=self.bounds,
            group_prior_mean=self.group_prior_mean,
            covariance_prior=self.covariance_prior,
            **options,
        )
        beta = self.results_.params.to_numpy()
        encoder = model.sample.encoder
        constant = np.arange(len(beta)) == encoder.design.intercept
        constant &= self.fit_intercept
        self._intercept = float(beta[constant].sum())
        aligned = self._slopes_match_columns(encoder, np.flatnonzero(~constant), columns)
        # One NaN would make SelectFromModel's threshold NaN, so that it keeps every column.
        self._coef = beta[~constant] if aligned and not np.isnan(beta[~constant]).any() else None

    def _slopes(self) -> Floats:
        """The slope of each column of X before the grouping columns."""
        validation.check_is_fitted(self, "results_")
        if self._coef is None:
            raise AttributeError(
                "There is no coef_, because its entry j would not be the slope of column j of X, "
                "as scikit-learn's selectors assume. Read results_.params, or put the grouping "
                "columns last in X, give every other column one term in X's order, and drop or "
                "penalise collinear columns."
            )
        return np.asarray(self._coef)

    def _predict_mean(self, X: Any) -> Floats:
        """(n,): the expected responses."""
        validation.check_is_fitted(self, "results_")
        columns = self._columns(X, reset=False)
        data, groups, varying = (columns, None, None) if self.formula else self._arrays(columns)
        predicted = self.results_.predict(
            data, groups=groups, exog_group=varying, new_groups=self.new_groups
        )
        values = np.array(predicted.to_numpy())
        if n_missing := np.isnan(values).sum():
            if self.results_.params.isna().any() and not any(
                pd.isna(column).any() for column in columns.values()
            ):
                raise DataError(
                    f"{n_missing:,} rows of X cannot be predicted: they depend on coefficients "
                    "that the training rows did not determine, which are NaN in results_.params. "
                    "Give lambda_beta a positive value, and lambda_delta too if it is 0."
                )
            raise DataError(f"X has missing values in {n_missing:,} rows. Impute or drop them.")
        return values

    def _slopes_match_columns(self, encoder: Encoder, slopes: Ints, columns: Columns) -> bool:
        """Whether `coef_[j]` would be the slope of X's column j, as scikit-learn assumes.

        It is if the model-matrix columns `slopes` each use one column of X, in X's order, and all
        the remaining columns of X hold group labels.
        """
        names = list(columns)
        leading, trailing = names[: len(slopes)], set(names[len(slopes) :])
        if self.formula is None:
            return trailing == _chosen(self.groups, columns, "groups").keys()
        matrix_columns = [encoder.matrix_columns[j] for j in slopes]
        read = [columns_of(encoder.predictors[part.variable] for part in r) for r in matrix_columns]
        return read == [[name] for name in leading] and trailing <= {*columns_of(encoder.groupers)}

    def _columns(self, X: Any, reset: bool) -> Columns:
        """X's columns by name. A dict, because every step through a DataFrame would copy them."""
        refuse_lazy(X, "X")
        if not hasattr(X, "columns"):
            numeric = self.groups is None and self.formula is None
            # NumPy would turn a list's numbers into text, to match the labels beside them.
            dtype = float if numeric else None if hasattr(X, "dtype") else object
            X = validation.check_array(X, dtype=dtype, ensure_all_finite=numeric, input_name="X")
        validation.validate_data(self, X, reset=reset, skip_check_array=True)
        columns = [c if isinstance(c, pd.Series) else unwrap(c) for _, c in split(X, "X")]
        if not columns:
            raise DataError("X has no columns.")
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def _arrays(self, columns: Columns) -> tuple[Columns, Columns | None, Columns | None]:
        """The `exog`, `groups` and `exog_group` of a model."""
        groups = _chosen(self.groups, columns, "groups")
        exog = {name: _numbers(name, columns[name]) for name in columns if name not in groups}
        intercept = {}
        if self.fit_intercept:
            if "Intercept" in exog:
                raise DataError("X has a column 'Intercept'. Drop it, or set fit_intercept=False.")
            intercept["Intercept"] = np.ones(len(next(iter(columns.values()))))
        exog_group = None
        if self.varying is not None:
            varying = _chosen(self.varying, columns, "varying")
            if not groups:
                raise OptionError("varying needs groups to vary by.")
            if varying.keys() & groups.keys():
                raise OptionError("varying must name predictors, not the columns in groups.")
            exog_group = dict.fromkeys(groups, intercept | {name: exog[name] for name in varying})
        return intercept | exog, groups or None, exog_group

    def _formula_model(
        self, formula: str, columns: Columns, y: Floats, weights: Any, family: Any
    ) -> HierarchicalRidge:
        """Build the model from a right-hand side, with y under a name that X does not use."""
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
        # The caller may be a pipeline or a worker process, so its variables are not looked up.
        env = EvalEnvironment([{"np": np, "pd": pd}])
        data = columns | {response: y}
        return HierarchicalRidge.from_formula(
            f"{response} ~ {right_side}",
            data,
            weights,
            missing="raise",
            eval_env=env,
            family=family,
        )


def _numbers(name: str, column: Any) -> Any:
    """Check that a predictor is numeric. One from an array of objects is converted to floats."""
    kind = pd.api.types.infer_dtype(column, skipna=False)
    if kind in ("string", "categorical", "datetime64"):
        raise DataError(
            f"The values of the predictor {name!r} are not numbers. Name it in groups=, encode it, "
            "or give a formula."
        )
    is_boxed = column.dtype == object and kind in ("floating", "integer", "mixed-integer-float")
    return column.astype(float) if is_boxed else column


def _chosen(choice: Any, columns: Columns, argument: str) -> Columns:
    """The columns that an `argument` gives by name or position."""
    names = list(columns)
    keys = [] if choice is None else choice if pd.api.types.is_list_like(choice) else [choice]
    chosen = {}
    for key in keys:
        if isinstance(key, Integral) and not isinstance(key, bool):
            key = names[int(key)] if -len(names) <= int(key) < len(names) else key
        if key not in names:
            raise OptionError(
                f"{argument} names {key!r}, but X has the {len(names)} columns {listing(names)}. "
                "After a step that returns an array, give a position, or keep the names with "
                "set_output(transform='pandas')."
            )
        chosen[key] = columns[key]
    return chosen
