"""Tell whether the rows of a Dask frame are still those that a model was built on."""

from __future__ import annotations

import zlib

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import DataError
from hierreg.pls.merging import pool, recentre
from hierreg.pls.reduction import Reduced
from hierreg.streaming.batches import ReducedBatch

# Relative to the columns' norms. Another order or split of the rows changes only the rounding.
_TOLERANCE = 1e-11


class Checksum:
    """A few sums that change with any cross-product that a fit uses.

    They are small enough to send to a worker. One is the cross-product matrix of all rows. The
    other is a randomly weighted sum of each cell's cross-products with its random-effects columns,
    which reveals rows that have moved between groups.
    """

    def __init__(self, batch: ReducedBatch) -> None:
        assert batch.reduced is not None
        self._base, self._counts = batch.reduced.base, _counts(batch)
        self._products = self._cross_products(batch.reduced)
        # A centred constant column has norm zero, so allow for the rounding of its mean.
        norms = batch.reduced.norms
        lengths = norms + 1e-12 * norms[0] * np.abs(np.append(0, self._base.centres))
        self._slack = _TOLERANCE * np.outer(lengths, lengths)

    def require_same(self, batch: ReducedBatch) -> None:
        """Raise a `DataError` unless `batch` reduces the same rows."""
        if (
            batch.reduced is None
            or _counts(batch) != self._counts
            or (np.abs(self._cross_products(batch.reduced) - self._products) > self._slack).any()
        ):
            raise DataError(
                "The data have changed since the model was built. Build it again, or call predict "
                "on the new data."
            )

    def _cross_products(self, reduced: Reduced) -> Floats:
        """(2, c, c): the plain sum and the weighted one, about the first batch's centres."""
        n_varying = self._base.n_varying
        reduced = pool(reduced, n_varying)
        cells = reduced.cells.copy()
        recentre(cells, reduced.base.centres, self._base.centres)
        weights = np.random.default_rng(0).random(len(reduced.counts))
        rows = cells.reshape(len(cells), -1)
        products = np.zeros((2, len(cells), len(cells)))
        products[0] = rows @ rows.T + reduced.remainder.T @ reduced.remainder
        products[1, :n_varying] = (cells[:n_varying] * weights).reshape(n_varying, -1) @ rows.T
        return products


def _counts(batch: ReducedBatch) -> tuple[int, int]:
    """The number of dropped rows, and a hash of each cell's groups and size."""
    assert batch.reduced is not None
    table = np.array([*batch.reduced.codes, batch.reduced.counts], dtype=np.int64)
    return batch.n_dropped, zlib.crc32(table.tobytes())
