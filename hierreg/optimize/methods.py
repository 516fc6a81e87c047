"""Choose the search that suits a criterion."""

from __future__ import annotations

from hierreg.criteria.likelihood import Likelihood
from hierreg.criteria.protocol import Criterion
from hierreg.errors import OptionError, read_option
from hierreg.optimize.newton import Iterate
from hierreg.optimize.objective import FixedRows
from hierreg.optimize.parameters import ParameterSpace
from hierreg.optimize.regularised_cv import search_regularised
from hierreg.optimize.search import SearchRecord, search

LIKELIHOODS = ("reml", "ml")
# These are built from the rows, by `hierreg.linear.criteria`.
ROW_METHODS = ("loo", "logo", "cv")
METHODS = (*LIKELIHOODS, "gcv", *ROW_METHODS)


def criterion_for(method: str) -> Criterion:
    """Look up a criterion for which the reduced rows are enough."""
    method = read_option("method", method, METHODS)
    if method in ROW_METHODS:
        raise OptionError(
            f"method={method!r} needs the rows themselves, which are not at hand here. Use 'gcv', "
            "which estimates the leave-one-out error without them, or 'reml'."
        )
    if method in LIKELIHOODS:
        return Likelihood(restricted=method == "reml")
    from hierreg.criteria.leave_one_out import Generalised

    return Generalised()


def minimise(space: ParameterSpace, criterion: Criterion) -> tuple[Iterate, SearchRecord]:
    """Estimate the variance components by any criterion, on the space's own rows."""
    if (error := criterion.prediction_error) is not None:
        return search_regularised(space, criterion, error)
    return search(FixedRows(space, criterion))
