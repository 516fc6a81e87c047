"""Turn the failures of the numerical code, which knows no names, into errors for the user."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hierreg.data.design import Design
from hierreg.errors import DataError, listing
from hierreg.linear.folds import outermost
from hierreg.linear.problem import Problem
from hierreg.optimize.iterate import ExactFitError
from hierreg.optimize.regularised_cv import UnpredictableError
from hierreg.optimize.search import UnidentifiedError
from hierreg.optimize.wishart import no_finite_optimum


@contextmanager
def explaining_failures(problem: Problem) -> Iterator[None]:
    """Raise a `DataError` with the cause and a remedy if the search or the solve fails."""
    try:
        yield
    except UnidentifiedError as error:
        raise _explain_unidentified(problem.design, error) from None
    except UnpredictableError as error:
        raise _explain_unpredictable(problem, error) from None
    except ExactFitError:
        if problem.specification.has_wishart_prior:
            raise no_finite_optimum() from None
        raise DataError(
            f"The fit is exact: the model leaves no noise in {problem.design.endog_name!r}, so "
            "there is none to estimate the penalties from. Check that the response is not constant "
            "or a function of the predictors and groups. With more coefficients than rows, those "
            "can also take up all the noise. Use fewer, or give the penalties as numbers."
        ) from None
    except np.linalg.LinAlgError as error:
        raise DataError(
            "With crossed factors, a penalty must be 0 or at least 1e-16 of a group's sum of "
            "squares in its column, and more if they have thousands of groups. Centre or rescale "
            "the varying predictors, or give a larger one."
        ) from error


def _explain_unpredictable(problem: Problem, error: UnpredictableError) -> DataError:
    """Name the rows or groups that have no prediction once they are left out."""
    method = problem.method
    rows = problem.sample.rows(f"method={method!r}")
    if method == "loo":
        kind, labels = "rows", rows.used_index
    else:
        factor = problem.design.factors[outermost(rows.codes)]
        kind, labels = f"groups of {factor.name!r}", factor.labels
    return DataError(
        f"method={method!r} cannot predict the {kind} "
        f"{listing(labels[error.positions].tolist())} from the others: each alone determines "
        "an unpenalised coefficient, as for a level of a categorical predictor that occurs "
        "nowhere else. Merge that level, penalise it with lambda_beta, or use method='gcv'."
    )


def _explain_unidentified(design: Design, error: UnidentifiedError) -> DataError:
    """Name the variance component on which the data have no information."""
    if error.component is None:
        return DataError(
            "The deviations cannot be told from the noise: every group has the same design, with "
            "no more rows than varying terms. Let fewer terms vary. For repeated measures with one "
            "row per subject and condition, write `y ~ condition + (1 | subject)`."
        )
    factor = design.factors[error.component.block]
    terms = [design.varying_names(factor)[term] for term in error.terms]
    return DataError(
        f"The variance of {listing(terms)} across {factor.name!r} cannot be estimated, because "
        "unpenalised coefficients already give each group its own value. That happens when the "
        "group is also a fixed factor, or a term differs from zero in one group only. Remove it "
        "from one of the two roles."
    )
