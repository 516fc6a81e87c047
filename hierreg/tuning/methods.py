"""The criteria by the names that `fit` takes."""

from __future__ import annotations

from hierreg.errors import OptionError, listing
from hierreg.tuning.criterion import Criterion
from hierreg.tuning.likelihood import Likelihood

_CRITERIA = {"reml": Likelihood(restricted=True), "ml": Likelihood(restricted=False)}


def criterion_for(method: str) -> Criterion:
    """Look up a criterion."""
    if not isinstance(method, str) or method not in _CRITERIA:
        raise OptionError(f"method must be one of {listing(list(_CRITERIA))}, not {method!r}.")
    return _CRITERIA[method]
