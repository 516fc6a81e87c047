"""Apply a contrast to a Categorical that has categories without rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import patsy
from patsy.contrasts import code_contrast_matrix

from hierreg.errors import DataError
from hierreg.formula.training import Learned

# The attribute that names a contrast's reference, by label or by position.
_REFERENCES = {patsy.Treatment: "reference", patsy.Sum: "omit"}
# These compare the levels that there are, whatever lies between them.
_SPACING_FREE = (patsy.Treatment, patsy.Sum, patsy.Helmert, patsy.Diff)


def with_unused_categories(learned: Learned) -> Learned:
    """Settle the levels and the contrast, so that this means what it does on all categories.

    Unused categories are left out where that changes no other coefficient's meaning. They stay
    for ``Poly``, a matrix or the caller's own contrast, in which each category has its place.
    """
    column, contrast = learned.column, learned.contrast
    if contrast is None or learned.levels is not None or not column.declared:
        return learned
    assert column.labels is not None
    declared, used = column.labels.tolist(), column.used_labels().tolist()
    kind = contrast if isinstance(contrast, type) else type(contrast)
    if kind not in _SPACING_FREE:
        stay = len(used) < len(declared) and _fits(contrast, declared)
        return replace(learned, levels=declared) if stay else learned
    reference = getattr(contrast, _REFERENCES.get(kind, ""), None)
    if reference not in declared:
        if not (isinstance(reference, int) and -len(declared) <= reference < len(declared)):
            return learned
        reference = declared[reference]
    if reference not in used:
        raise DataError(
            f"The reference level of {learned.expression.name} is {reference!r}, which no fitted "
            f"row has. Name another, as in {kind.__name__}({used[0]!r})."
        )
    return replace(learned, contrast=kind(reference))


def _fits(contrast: Any, levels: list[Any]) -> bool:
    """Whether a contrast has a row for each of some levels."""
    try:
        coded = code_contrast_matrix(False, tuple(levels), contrast)
    except Exception:  # The contrast is the caller's own object.
        return False
    return len(coded.matrix) == len(levels)
