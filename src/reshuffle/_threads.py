"""Work on several cores. Kernels and BLAS release the GIL, so threads suffice."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from multiprocessing import TimeoutError
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from reshuffle._engine.jit import thread_limit

T = TypeVar("T")
R = TypeVar("R")

#: How long cancelled runs get to write checkpoints. One that is compiling must not delay Ctrl-C.
_SECONDS_TO_SAVE = 0.5
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
_borrowing, _borrowers, _loan = threading.Lock(), 0, ExitStack()


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed() -> int:
    """The threads that one fit may use. joblib lowers both of these limits in its workers."""
    return int(min([thread_limit(), *(pool["num_threads"] for pool in _blas().info())]))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """The limit belongs to the whole process, so only the last caller to leave restores it."""
    global _borrowers
    with _borrowing:
        if not _borrowers:
            _loan.enter_context(_blas().limit(limits=1))
        _borrowers += 1
    try:
        yield
    finally:
        with _borrowing:
            _borrowers -= 1
            if not _borrowers:
                _loan.close()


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
    with single_blas_thread(), ThreadPool(max(min(threads, len(items)), 1)) as pool:
        try:
            finished = pool.imap_unordered(work, range(len(items)))
            while len(results) < len(items):
                with suppress(TimeoutError):  # a wait without a limit can sleep through a signal
                    finished.next(timeout=0.1)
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
