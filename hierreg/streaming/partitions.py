"""The interface to rows that are read one partition at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class Partition(NamedTuple):
    """One partition's rows, with its values of `ModelCall.extras`."""

    data: Any
    extras: dict[str, Any]


class Partitions(Protocol):
    """Rows that can be read any number of times, but only one partition at a time."""

    @property
    def template(self) -> Partition:
        """A partition without rows. A Categorical has no categories if they are not known."""

    def fold(
        self,
        columns: Sequence[Hashable],
        task: Callable[[Partition], T],
        merge: Callable[[Sequence[T]], T],
        purpose: str,
    ) -> T:
        """Run `task` on the `columns` of every partition, and merge the results in their order."""
