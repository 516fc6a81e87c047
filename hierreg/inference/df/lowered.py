"""The degrees of freedom that default fits in files of format version 1 were saved with.

Those files lack what Kenward and Roger's method needs, so they keep their own tests. No new fit
uses this rule.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hierreg.arrays import Floats
from hierreg.inference.df.satterthwaite import Satterthwaite, relative_forms


@dataclass(frozen=True)
class Lowered(Satterthwaite):
    """Satterthwaite's, lowered by the share that the (k, k) Kackar-Harville term `shift` adds."""

    name: ClassVar[str] = "Satterthwaite, lowered"

    shift: Floats

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        df, share = super().df(weights), np.maximum(relative_forms(self.shift[None], weights)[0], 0)
        lowered = df / (1 + 0.8 * df * np.clip(3 * (share - 0.04), 0, share))
        return np.asarray(np.maximum(lowered, np.minimum(df, 1)))
