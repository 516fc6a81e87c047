"""Choose the search that suits a criterion."""

from __future__ import annotations

from hierreg.criteria.protocol import Criterion
from hierreg.optimize.iterate import Iterate
from hierreg.optimize.objective import FixedRows
from hierreg.optimize.parameters import ParameterSpace
from hierreg.optimize.regularised_cv import search_regularised
from hierreg.optimize.search import SearchRecord, search


def minimise(space: ParameterSpace, criterion: Criterion) -> tuple[Iterate, SearchRecord]:
    """Estimate the variance components by any criterion, on the space's own rows."""
    if (error := criterion.prediction_error) is not None:
        return search_regularised(space, criterion, error)
    return search(FixedRows(space, criterion))
