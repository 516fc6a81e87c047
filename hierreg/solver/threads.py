"""Keep BLAS to one thread for the small and thin matrices of most fits.

NumPy and SciPy each bring a pool of threads. On such matrices they gain nothing, and one pool
spins while the other works.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import Lock, local
from typing import Any

# The limit is the whole process's, so only one caller at a time may set and restore it.
_LIMIT_HELD = Lock()
_holder = local()


@cache
def _pools() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def _threads(counts: list[int]) -> Iterator[list[int]]:
    """Give each pool its count within the block, and yield those that they had."""
    # The controller's own `limit` also gathers a report, at a twentieth of a small fit's time.
    before = [pool.get_num_threads() for pool in _pools()]
    try:
        for pool, count in zip(_pools(), counts, strict=True):
            pool.set_num_threads(count)
        yield before
    finally:
        for pool, count in zip(_pools(), before, strict=True):
            pool.set_num_threads(count)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS within the block, unless another caller already has."""
    if not _LIMIT_HELD.acquire(blocking=False):
        yield
        return
    try:
        with _threads([1] * len(_pools())) as _holder.counts:
            yield
    finally:
        _holder.counts = None
        _LIMIT_HELD.release()


def blas_threads_for(order: int) -> AbstractContextManager[object]:
    """Lift this thread's limit for the factorisation of a matrix, if its `order` is large."""
    counts = getattr(_holder, "counts", None)
    return nullcontext() if order < 400 or counts is None else _threads(counts)
