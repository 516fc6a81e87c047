"""Merge lazy results in a tree on whichever scheduler is in use, showing progress."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tqdm.auto import tqdm
from tqdm.dask import TqdmCallback

from hierreg.errors import OptionError
from hierreg.extras import require

T = TypeVar("T")

dask = require("dask", "dask")

# How many results one task merges. More would need more memory, and fewer more tasks.
_FAN_IN = 4
_QUIET_SECONDS = 2.0


def merge_tree(leaves: Sequence[Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
    """The delayed result of merging neighbours among delayed `leaves` until one is left."""
    level = list(leaves)
    step = dask.delayed(merge, name=f"hierreg-merge-{level[0].key[0]}", traverse=False)
    while len(level) > 1:
        level = [step(level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
    return level[0]


def compute_tree(leaves: Sequence[Any], merge: Callable[[Sequence[T]], T], purpose: str) -> T:
    """Compute `merge_tree`, under a progress bar that is labelled with `purpose`."""
    merged, bar = merge_tree(leaves, merge), _bar_options(purpose)
    result: T
    if (client := _client()) is not None:
        result = _compute_on_cluster(client, merged, leaves, bar)
    else:
        with TqdmCallback(tqdm_class=tqdm, unit="task", **bar):
            result = merged.compute()
    return result


def _client() -> Any:
    """The client that Dask's setting `scheduler` selects, if any. A default client sets that."""
    scheduler = dask.config.get("scheduler", None)
    if isinstance(scheduler, str) and scheduler.lower() in ("dask.distributed", "distributed"):
        return require("distributed", "dask").get_client()
    return scheduler if hasattr(scheduler, "compute") else None


def _bar_options(purpose: str) -> dict[str, Any]:
    """The arguments of tqdm, from Dask's setting ``hierreg.progress``."""
    delay = dask.config.get("hierreg.progress", True)
    if not isinstance(delay, int | float):
        raise OptionError(
            "The Dask setting hierreg.progress must be True, False or the seconds before a "
            f"progress bar appears, not {delay!r}."
        )
    quiet = _QUIET_SECONDS if delay is True else delay
    return {"desc": purpose, "delay": quiet, "disable": delay is False}


def _compute_on_cluster(
    client: Any, merged: Any, leaves: Sequence[Any], bar: dict[str, Any]
) -> Any:
    """Compute `merged` on a distributed client, advancing the bar as partitions finish."""
    as_completed = require("distributed", "dask").as_completed
    # Futures of the leaves themselves would keep every partial result in the workers' memory.
    total, *signals = client.compute([merged, *map(dask.delayed(_signal), leaves)])
    try:
        with tqdm(total=len(signals), unit="partition", **bar) as progress:
            for done in as_completed([total, *signals], loop=client.loop):
                if done is total:
                    break
                progress.update()
                done.release()
            result = total.result()
            progress.update(len(signals) - progress.n)
        return result
    finally:
        client.cancel([total, *signals])


def _signal(leaf: object) -> None:
    """A task that finishes once `leaf` is computed, and holds no result."""
