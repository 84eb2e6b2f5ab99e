"""This module spreads work over cores. Kernels and BLAS release the GIL, so threads suffice.

Nothing here uses `multiprocessing`, whose pools fix the program's start method and need semaphores
that some hosts lack. The threads are daemons, so one that is compiling does not hold up the exit.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from reshuffle._engine.jit import thread_limit

T = TypeVar("T")
R = TypeVar("R")

#: How long cancelled runs get to write checkpoints. One that is compiling must not delay Ctrl-C.
_SECONDS_TO_SAVE = 0.5
#: A helper of `ordered_map` ends when it has had nothing to do for so long.
_IDLE_SECONDS = 1.0
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
_is_shared_out: ContextVar[bool] = ContextVar("is_shared_out", default=False)


class _Process:
    """This is what all threads of a process share. A forked child starts with a new one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        #: The callers that hold BLAS to one thread, and the limits that it had before.
        self.borrowers: set[object] = set()
        self.blas_limits: list[int] = []
        self.helpers: list[threading.Thread] = []
        self.requests: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def restore_blas(self) -> None:
        for library, limit in zip(_blas(), self.blas_limits, strict=False):
            if limit > 1:
                library.set_num_threads(limit)
        self.blas_limits = []


def _after_fork() -> None:
    global _process
    parent, _process = _process, _Process()
    if parent.blas_limits:
        parent.restore_blas()


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed() -> int:
    """Return the threads that one fit may use: just one inside work that is already shared out.

    joblib lowers both Numba's limit and that of BLAS in its workers.
    """
    if _is_shared_out.get():
        return 1
    with _process.lock:
        return min([thread_limit(), *(_process.blas_limits or _blas_limits())])


@cache
def _blas() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _blas_limits() -> list[int]:
    return [library.num_threads or 1 for library in _blas()]


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """The limit belongs to the whole process, so only the last caller to leave restores it."""
    process, caller = _process, object()
    try:
        with process.lock:
            process.borrowers.add(caller)
            if not process.blas_limits:
                process.blas_limits = _blas_limits()
                for library, limit in zip(_blas(), process.blas_limits, strict=True):
                    if limit > 1:
                        library.set_num_threads(1)
        yield
    finally:
        with process.lock:
            process.borrowers.discard(caller)
            if not process.borrowers:
                process.restore_blas()


class _Work(Generic[T, R]):
    """Each thread that calls `take_part` does the next item, until none is left or one fails."""

    def __init__(self, job: Callable[[T], R], items: Sequence[T]) -> None:
        self._job = job
        self._waiting = list(enumerate(items))[::-1]
        self._results: dict[int, R] = {}
        self.errors: list[BaseException] = []

    def take_part(self) -> None:
        _is_shared_out.set(True)
        try:
            while True:
                try:
                    place, item = self._waiting.pop()
                except IndexError:
                    return
                self._results[place] = self._job(item)
        except BaseException as error:
            self.stop()
            self.errors.append(error)

    def stop(self) -> None:
        self._waiting.clear()

    def results(self) -> list[R]:
        if self.errors:
            raise self.errors[0]
        return [self._results[place] for place in range(len(self._results))]


def ordered_map(job: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `job` of each item, in order, on the `allowed` threads and with BLAS held to one.

    It is for short jobs, such as the slabs of one pass. The caller works too, and the helpers stay
    for the next call, which therefore costs only microseconds. No job is running once it returns.
    """
    if len(items) < 2 or _is_shared_out.get():
        return [job(item) for item in items]
    work = _Work(job, items)
    seats = [threading.Lock() for _ in range(min(allowed(), len(items)) - 1)]

    def help_from(seat: threading.Lock) -> None:
        if seat.acquire(blocking=False):  # or else the caller has finished alone
            work.take_part()
            seat.release()

    with single_blas_thread():
        try:
            _ask_helpers([partial(copy_context().run, help_from, seat) for seat in seats])
            copy_context().run(work.take_part)
        finally:
            work.stop()
            for seat in seats:
                seat.acquire()
    return work.results()


def _ask_helpers(requests: Sequence[Callable[[], None]]) -> None:
    process = _process
    with process.lock, suppress(RuntimeError):  # no thread can start, so the caller works alone
        for count, request in enumerate(requests):
            if count == len(process.helpers):
                helper = threading.Thread(target=_help, args=[process], daemon=True)
                helper.start()
                process.helpers.append(helper)
            process.requests.put(request)


def _help(process: _Process) -> None:
    while True:
        try:
            process.requests.get(timeout=_IDLE_SECONDS)()
        except Empty:
            with process.lock:
                if process.requests.empty():
                    with suppress(ValueError):  # Ctrl-C came before it was listed
                        process.helpers.remove(threading.current_thread())
                    return


def on_threads(job: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Return `job` of each item, in order, with BLAS held to one thread. It is for whole runs.

    Ctrl-C, or a job that raises, stops all runs at the end of their current chunk. A job's runs
    report divergence by their status alone, since warning filters are not safe among threads.
    """
    work = _Work(job, items)
    cancelled = threading.Event()
    ended: SimpleQueue[None] = SimpleQueue()

    def take_part() -> None:
        _cancelled.set(cancelled)
        work.take_part()
        ended.put(None)

    count = min(max(threads, 1), len(items))
    workers = [threading.Thread(target=take_part, daemon=True) for _ in range(count)]
    with single_blas_thread():
        try:
            for worker in workers:
                worker.start()
            while count and not work.errors:
                with suppress(Empty):  # a wait without a limit can sleep through a signal
                    ended.get(timeout=0.1)
                    count -= 1
        finally:
            work.stop()
            cancelled.set()
            deadline = time.monotonic() + _SECONDS_TO_SAVE
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(max(deadline - time.monotonic(), 0))
    return work.results()


class Cancelled(Exception):
    """This ends a job whose result nobody waits for any more."""


def in_job() -> bool:
    return _cancelled.get() is not None


def stop_if_cancelled() -> None:
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise Cancelled
