"""The degrees of freedom that default fits in files of format version 1 were saved with.

Those files lack what Kenward and Roger's method needs, so they keep their own tests. This rule is
not a published one, and no new fit uses it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hierreg.arrays import Floats
from hierreg.inference.df.satterthwaite import Satterthwaite, rayleigh_quotients


@dataclass(frozen=True)
class LoweredSatterthwaite(Satterthwaite):
    """Satterthwaite's degrees of freedom, lowered where the plug-in variance is over 4% too small.

    Attributes
    ----------
    kackar_harville : (k, k) array
        Kackar and Harville's term, over σ². It measures by how much the variance is too small.
    """

    df_method: ClassVar[str] = "Satterthwaite, lowered"

    kackar_harville: Floats

    def df(self, weights: Floats) -> Floats:
        """(n,): the degrees of freedom of (n, K) contrasts."""
        df = super().df(weights)
        share = np.maximum(rayleigh_quotients(self.kackar_harville[None], weights)[0], 0)
        lowered = df / (1 + 0.8 * df * np.clip(3 * (share - 0.04), 0, share))
        return np.asarray(np.maximum(lowered, np.minimum(df, 1)))
