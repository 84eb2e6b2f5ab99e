"""Many runs at once. The kernels release the GIL, so threads suffice and the data are shared."""

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

#: How long cancelled runs get to write checkpoints. One that is compiling must not delay Ctrl-C.
_SECONDS_TO_SAVE = 0.5
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(job: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`job` of each item, in order, with BLAS held to one thread.

    Ctrl-C, or a job that raises, stops all runs at the end of their current chunk. A job's runs
    report divergence by their status alone, since warning filters are not safe among threads.
    """
    cancelled, results = threading.Event(), {}

    def work(place: int) -> None:
        _cancelled.set(cancelled)
        stop_if_cancelled()
        results[place] = job(items[place])

    # Unlike an executor's, this pool's threads do not hold up the exit while one is compiling.
    with threadpool_limits(1), ThreadPool(max(min(threads, len(items)), 1)) as pool:
        try:
            for _ in pool.imap_unordered(work, range(len(items))):
                pass
        finally:
            cancelled.set()
            pool.close()
            joining = threading.Thread(target=pool.join, daemon=True)
            joining.start()
            joining.join(_SECONDS_TO_SAVE)
    return [results[place] for place in range(len(items))]


class Cancelled(Exception):
    """Ends a job whose result nobody waits for any more."""


def in_job() -> bool:
    return _cancelled.get() is not None


def stop_if_cancelled() -> None:
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise Cancelled
