"""maketables' regression table, taught hierreg's absorbed effects: import it from here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hierreg.extras import require
from hierreg.tables.readers import absorbed_factors
from hierreg.tables.records import fit_record, has_fit_record

if TYPE_CHECKING:
    import maketables
else:
    maketables = require("maketables", "tables")

# maketables' keys for our attributes.
_STATISTICS = {"r2": "rsquared", "r2_within": "rsquared_within", "se_type": "cov_type"}


class _Plugin:
    """A fit in maketables' plug-in format alone.

    maketables takes anything with `params` and `bse` for a statsmodels fit, which has no absorbed
    effects, and only then looks for plug-in members.
    """

    def __init__(self, res: Any) -> None:
        self._res = res
        self.__maketables_coef_table__ = res.__maketables_coef_table__
        self.__maketables_depvar__ = res.__maketables_depvar__
        self.__maketables_fixef_string__ = "+".join(absorbed_factors(fit_record(res))) or None

    def __maketables_stat__(self, key: str) -> Any:
        if key in _STATISTICS:
            return getattr(self._res, _STATISTICS[key], None)
        return self._res.__maketables_stat__(key)


class ETable(maketables.ETable):
    """`maketables.ETable`, with a row for each factor that a hierreg fit absorbs."""

    def __init__(self, models: Any, **options: Any) -> None:
        if has_fit_record(models):
            models = [models]
        if isinstance(models, list):
            models = [_Plugin(res) if has_fit_record(res) else res for res in models]
        super().__init__(models, **options)
