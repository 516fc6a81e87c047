"""Hierarchical ridge regression as a scikit-learn regressor, and as a classifier."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import DataError, names_option
from hierreg.extras import require
from hierreg.integrations.sklearn_base import HierarchicalEstimator, base, validation

multiclass = require("sklearn.utils.multiclass", "sklearn")


class HierarchicalRidgeRegressor(base.RegressorMixin, HierarchicalEstimator):  # type: ignore[misc, name-defined]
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
        Whether to add an intercept, which varies by group. A formula says so itself. Without it a
        column of ones is a predictor like any other, and is penalised.
    lambda_beta, lambda_delta, structure, prior_mean, penalize_intercept, method
        As in `HierarchicalRidge.fit`.
    bounds, group_prior_mean, covariance_prior
        Likewise. Terms have the names of X's columns.
    scale, quadrature
        Likewise.
    family, noise
        As in `hierreg.ridge`. With a family, `predict` gives the mean, and `coef_` is on the scale
        of the link.
    offset, absorb, panel, noise_by : optional
        As in `hierreg.ridge`, as columns of X by name or position, which are then no predictors.
        Beside a `formula`, text may be an expression, such as ``"np.log(exposure)"``.
    new_groups : {"prior", "raise"}
        Whether `predict` gives δ = 0 or an error for a group that `fit` has not seen.

    Attributes
    ----------
    results_ : HierarchicalRidgeResults
        The whole fit, with its deviations, standard errors and summary.
    coef_ : ndarray
        β without the intercept. As scikit-learn expects, entry j is the slope of column j of X, so
        there is none unless the grouping columns come last and each other column has one slope
        that can be estimated. ``results_.params`` always has β.
    intercept_ : float
        Zero if absorbed effects take its place.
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
        bounds: Any = None,
        group_prior_mean: Any = None,
        covariance_prior: str | None = None,
        method: str | None = None,
        scale: float | None = None,
        family: Any = "gaussian",
        quadrature: int | str = "auto",
        offset: Any = None,
        absorb: Any = None,
        panel: Any = None,
        noise: str = "independent",
        noise_by: Any = None,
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
        self.bounds = bounds
        self.group_prior_mean = group_prior_mean
        self.covariance_prior = covariance_prior
        self.method = method
        self.scale = scale
        self.family = family
        self.quadrature = quadrature
        self.offset = offset
        self.absorb = absorb
        self.panel = panel
        self.noise = noise
        self.noise_by = noise_by
        self.new_groups = new_groups

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Tags are read before any parameter is checked, so this must not fail on a wrong one.
        name = getattr(self.family, "__name__", type(self.family).__name__)
        is_normal = names_option(self.family, "gaussian") or name == "Gaussian"
        tags.target_tags.positive_only = not is_normal
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Rows are matched by position, and missing values are refused.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, features)
        y : array_like of shape (n,)
        sample_weight : array_like of shape (n,), optional
            Precision weights: row j has the noise variance σ²/sample_weight[j]. For counts
            they multiply a row's log-likelihood, and for the binomial they are its trials.
        """
        columns = self._columns(X, reset=True)
        y = validation.column_or_1d(y, warn=True)
        y = validation.check_array(y, ensure_2d=False, dtype=float, input_name="y")
        of_model = ("family", "offset", "absorb", "panel", "noise", "noise_by")
        of_fit = ("bounds", "group_prior_mean", "covariance_prior", "method", "scale", "quadrature")
        model_options = {name: getattr(self, name) for name in of_model}
        fit_options = {name: getattr(self, name) for name in of_fit}
        self._fit(columns, y, sample_weight, model_options, **fit_options)
        self.intercept_ = self._intercept
        return self

    @property
    def coef_(self) -> Floats:
        """The slope of each column of X before the grouping columns."""
        return self._slopes()

    def predict(self, X: Any) -> Floats:
        """Predict, with the deviations of the groups that `fit` has seen.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, features)
        """
        return self._predict_mean(X)


class HierarchicalRidgeClassifier(base.ClassifierMixin, HierarchicalEstimator):  # type: ignore[misc, name-defined]
    """Logistic regression for two classes, whose coefficients deviate by group.

    Parameters
    ----------
    groups, varying, formula, fit_intercept, new_groups
        As in `HierarchicalRidgeRegressor`.
    lambda_beta : float, "auto", mapping or matrix
        By default 1, the penalty of scikit-learn's `LogisticRegression`, so that separated classes
        can be fitted. With 0 it is the maximum likelihood fit of ``family="binomial"``.
    lambda_delta, structure, prior_mean, penalize_intercept, quadrature
        As in `HierarchicalRidge.fit`.

    Attributes
    ----------
    results_ : HierarchicalRidgeResults
        The whole fit, of the chance of ``classes_[1]``.
    classes_ : ndarray of shape (2,)
    coef_ : ndarray of shape (1, slopes)
        Under the same conditions as the regressor's.
    intercept_ : ndarray of shape (1,)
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
        lambda_beta: Any = 1.0,
        lambda_delta: Any = "auto",
        structure: Any = None,
        prior_mean: Any = None,
        penalize_intercept: bool = False,
        quadrature: int | str = "auto",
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
        self.quadrature = quadrature
        self.new_groups = new_groups

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Rows are matched by position, and missing values are refused.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, features)
        y : array_like of shape (n,)
            Two distinct labels.
        sample_weight : array_like of shape (n,), optional
            How many times each row counts.
        """
        columns = self._columns(X, reset=True)
        y = validation.column_or_1d(y, warn=True)
        y = validation.check_array(y, ensure_2d=False, dtype=None, input_name="y")
        multiclass.check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) > 2:
            raise DataError(
                f"Only binary classification is supported, and y has {len(classes)} classes. Wrap "
                "the estimator in sklearn.multiclass.OneVsRestClassifier."
            )
        weights = np.asarray(sample_weight)
        counted = y[weights != 0] if weights.shape == y.shape else y
        if len(present := np.unique(counted)) == 1:
            raise DataError(f"y has only one class, {present[0]!r}, and a classifier needs two.")
        self._fit(
            columns, 1.0 * codes, sample_weight, {"family": "binomial"}, quadrature=self.quadrature
        )
        self.classes_, self.intercept_ = classes, np.array([self._intercept])
        return self

    @property
    def coef_(self) -> Floats:
        """The slope of each column of X before the grouping columns, as one row."""
        return self._slopes()[None]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability. That of a new group averages over its deviations."""
        chance = self._predict_mean(X)
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any) -> Any:
        """Return the more probable class of each row."""
        is_second = self._predict_mean(X) > 0.5
        return self.classes_[is_second.astype(np.intp)]
