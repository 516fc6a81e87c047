"""Run many replicates in parallel, with numbers that do not depend on the number of jobs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from hierreg.arrays import Floats
from hierreg.errors import OptionError, is_integer
from hierreg.pls.threads import one_blas_thread

# The tasks that each worker gets between two updates of the progress bar.
_TASKS_PER_ROUND = 8


def check_count(value: Any, name: str, least: int) -> int:
    """Refuse anything but a whole number of at least `least`."""
    if not is_integer(value) or value < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def generator_for(seed: Any) -> np.random.Generator:
    """Turn a user's `seed` argument into a generator."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"seed must be None, a whole number that is not negative, or a NumPy Generator, not "
            f"{seed!r}."
        ) from error


@dataclass(frozen=True)
class Runner:
    """Runs replicates with joblib, and shows their progress.

    Attributes
    ----------
    n_jobs : int or None
        The number of workers, as joblib reads it.
    progress : bool or None
        Whether to show a bar. None shows one only if the run takes long.
    """

    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.n_jobs, Integral | None) or self.n_jobs == 0:
            raise OptionError(
                f"n_jobs must be a number of processes, or -1 for all cores, not {self.n_jobs!r}."
            )
        if self.progress not in (None, True, False):
            raise OptionError(f"progress must be True, False or None, not {self.progress!r}.")

    def seeded(
        self, work: Callable[[np.random.Generator, int], Floats], size: int, chunk: int, seed: Any
    ) -> Floats:
        """Run `size` replicates in chunks, and stack the rows of each `work(generator, m)`.

        Each chunk of m ≤ `chunk` replicates has its own random stream, whichever worker runs it.
        """
        sizes = [min(chunk, size - start) for start in range(0, size, chunk)]
        streams = np.random.default_rng(generator_for(seed).integers(2**63)).spawn(len(sizes))
        return self.map(work, list(zip(streams, sizes, strict=True)), size)

    def map(self, work: Callable[..., Floats], tasks: list[tuple[Any, ...]], size: int) -> Floats:
        """Run `work(*task)` for each task, and stack the results, which have `size` rows in all."""
        from joblib import Parallel, delayed, effective_n_jobs
        from tqdm.auto import tqdm

        # For tqdm, None means that the bar shows only in a terminal or notebook.
        hidden, delay = (None, 2) if self.progress is None else (not self.progress, 0)
        parts: list[Floats] = []
        with (
            one_blas_thread(),
            tqdm(total=size, unit="fit", disable=hidden, delay=delay) as bar,
            Parallel(self.n_jobs) as run,
        ):
            # Not every backend can hand back results one by one, so the bar moves by rounds.
            step = _TASKS_PER_ROUND * effective_n_jobs(self.n_jobs)
            for start in range(0, len(tasks), step):
                done = run(delayed(_on_one_thread)(work, *t) for t in tasks[start : start + step])
                parts += done
                bar.update(sum(map(len, done)))
        return np.concatenate(parts)


def _on_one_thread(work: Callable[..., Floats], *task: Any) -> Floats:
    with one_blas_thread():
        return work(*task)
