"""The public lasso model."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from patsy import EvalEnvironment

from hierreg.errors import ConvergenceWarning, OptionError
from hierreg.fitting.fit import drop_constant_columns
from hierreg.fitting.folds import make_folds
from hierreg.fitting.lasso_fit import LassoProblem, fit_statistics, specify_lasso
from hierreg.fitting.lasso_tuning import Folds, Path, cross_validate
from hierreg.fitting.path import check_over, read_lambdas
from hierreg.grouped import GroupedModel
from hierreg.results.lasso import HierarchicalLassoResults
from hierreg.results.path import PenaltyPath
from hierreg.tuning.space import BETA

N_FOLDS = 5


class HierarchicalLasso(GroupedModel):
    """Linear regression whose coefficients deviate by group, with L1 penalties that set some to 0.

    Use `hierreg.lasso` to build one from a formula. The constructor takes the arrays that
    `HierarchicalRidge` does.
    """

    def fit(
        self,
        *,
        lambda_beta: Any = "auto",
        lambda_delta: Any = "auto",
        sparse: str = "both",
        prior_mean: Any = None,
        penalize_intercept: bool = False,
        cv: Any = N_FOLDS,
        seed: int = 0,
    ) -> HierarchicalLassoResults:
        """Choose the penalties that are "auto" by cross-validation, and minimise under them.

        An L1 penalty multiplies the absolute coefficients, in the user's own units, beside the
        plain weighted sum of squared residuals. It is 2n times scikit-learn's `alpha`.

        Parameters
        ----------
        lambda_beta : float, "auto" or mapping
            The penalty on β - `prior_mean`. A mapping gives terms a number or "auto" each, and
            leaves the others unpenalised. The "auto" terms share one strength, which is scaled to
            each column so that its units do not matter.
        lambda_delta : float, "auto" or mapping
            The penalty on the deviations, by term or by factor as in `HierarchicalRidge.fit`.
            Each factor's "auto" terms share one strength.
        sparse : {"both", "beta", "delta"}
            The blocks that take the L1 penalty. The other has a ridge penalty, which may also be
            a matrix or come from a ridge fit's `penalties`.
        prior_mean : mapping or array_like of shape (p,), optional
            β₀, at which β stays unless the data say otherwise. Zero by default.
        penalize_intercept : bool
            Whether a single `lambda_beta` reaches the global intercept.
        cv : int, str, array_like, iterable of pairs, or splitter
            A number of random folds, over which each group's rows are spread; a column or a label
            per row; (train, test) positions; or a scikit-learn splitter.
        seed : int
            For the random folds.

        Returns
        -------
        HierarchicalLassoResults
        """
        design, reduced = self.sample.encoder.design, self.sample.reduced
        specification = specify_lasso(
            design, lambda_beta, lambda_delta, sparse, prior_mean, penalize_intercept
        )
        design, specification = drop_constant_columns(design, reduced, specification)
        problem = LassoProblem(design, reduced, specification, sparse)
        priors, record, folds = list(specification.given), None, None
        if specification.components:
            folds = self._folds(cv, seed)
            priors, record = cross_validate(problem, folds)
            # Where the optimum is not unique, this finds the one that given penalties would.
            problem.start = None
        fit = problem.fit(priors, record)
        warn_unless(fit.converged and (folds is None or folds.converged))
        return HierarchicalLassoResults(self, fit)

    def path(
        self,
        over: str | None = None,
        lambdas: Any = None,
        *,
        lambda_beta: Any = "auto",
        lambda_delta: Any = "auto",
        sparse: str = "both",
        prior_mean: Any = None,
        penalize_intercept: bool = False,
        standardize: bool = False,
        cv: Any = None,
        seed: int = 0,
    ) -> PenaltyPath:
        """Fit along a range of one penalty, each fit starting from the last.

        Parameters
        ----------
        over : {"lambda_delta", "lambda_beta"}, optional
            The penalty that changes; by default `lambda_delta`, if that is an L1 penalty. Its
            terms that are "auto", by default all, share each λ.
        lambdas : array_like, optional
            Its values. By default 50, falling from the least that keeps its whole block at zero.
        lambda_beta, lambda_delta, sparse, prior_mean, penalize_intercept, seed
            As in `fit`. What is "auto" in the other penalty is held at what `fit` chooses.
        standardize : bool
            Scale the changing penalty to each column, as "auto" does.
        cv : optional
            Folds, as in `fit`. They add the criterion `cv`.

        Returns
        -------
        PenaltyPath
            Its criteria are `edf`, `edf_beta`, `edf_delta`, `n_nonzero`, `ssr`, `gcv` and
            `duality_gap`.
        """
        design = self.sample.encoder.design
        if over is None:
            over = "lambda_delta" if design.factors and sparse != "beta" else "lambda_beta"
        check_over(design, over)
        values = None if lambdas is None else read_lambdas(lambdas)
        reduced, converged = self.sample.reduced, True
        specification = specify_lasso(
            design, lambda_beta, lambda_delta, sparse, prior_mean, penalize_intercept
        )
        tuned_design, tuned = drop_constant_columns(design, reduced, specification)
        if over == "lambda_beta":
            design, specification = tuned_design, tuned
        folds = None if cv is None else self._folds(cv, seed)
        if any((part.block == BETA) != (over == "lambda_beta") for part in tuned.components):
            tuning, given = folds or self._folds(N_FOLDS, seed), list(specification.given)
            chosen, _ = cross_validate(LassoProblem(tuned_design, reduced, tuned, sparse), tuning)
            held = slice(BETA) if over == "lambda_beta" else slice(BETA, None)
            given[held], converged = chosen[held], tuning.converged
            specification = replace(specification, given=tuple(given))
        path = Path(design, reduced, specification, sparse, over, standardize)
        values = path.default_lambdas() if values is None else values

        fits, criteria = {}, {}
        for j, part, solution, error in path.solutions(reduced, values, folds):
            fits[j], rss, edf = part.coefficients(solution), part.rss(solution), solution.freedom()
            criteria[j] = {
                "edf": sum(edf),
                "edf_beta": edf[0],
                "edf_delta": edf[1],
                "n_nonzero": int(np.count_nonzero(solution.optimum.x[solution.lambdas > 0])),
                "ssr": rss,
                "gcv": fit_statistics(fits[j].nobs, rss, sum(edf))[1],
                **({"cv": error} if folds else {}),
                "duality_gap": solution.optimum.gap,
            }
            converged &= solution.optimum.converged
        warn_unless(converged and (folds is None or folds.converged))
        order = range(len(values))
        return PenaltyPath.from_fits(
            over, values, [fits[j] for j in order], [criteria[j] for j in order]
        )

    def _folds(self, cv: Any, seed: int) -> Folds:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise OptionError(f"seed must be a whole number, zero or positive, not {seed!r}.")
        rows = self.sample.rows("Cross-validation")
        folds = make_folds(cv, rows, seed)
        return Folds(self.sample.encoder.design, rows, folds, self.sample.reduced)


def warn_unless(converged: bool) -> None:
    """Warn the caller of a public function that some solution lacks its certificate."""
    if not converged:
        warnings.warn(
            "The duality gap of a lasso solution did not close, so it may be short of the optimum. "
            "Centring the predictors and giving them similar units may help.",
            ConvergenceWarning,
            stacklevel=3,
        )


def lasso(
    formula: str,
    data: Any,
    weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    eval_env: int | EvalEnvironment = 0,
) -> HierarchicalLasso:
    """Build a hierarchical lasso model from a formula.

    Parameters
    ----------
    formula, data, weights, offset, missing, eval_env
        As in `hierreg.ridge`. Under an L1 penalty, `|` and `||` mean the same.

    Returns
    -------
    HierarchicalLasso
        Call its `fit` or `path`.

    Examples
    --------
    >>> import hierreg
    >>> from statsmodels.datasets import grunfeld
    >>> model = hierreg.lasso("invest ~ center(value) | firm", grunfeld.load_pandas().data)
    >>> model.fit(lambda_beta=0, lambda_delta=1e5).deltas.shape
    (11, 2)
    """
    env = EvalEnvironment.capture(eval_env, reference=1)
    return HierarchicalLasso.from_formula(formula, data, weights, offset, missing, env)
