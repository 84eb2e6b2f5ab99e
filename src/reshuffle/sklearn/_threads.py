"""Independent fits side by side. Compiled loops and BLAS release the GIL, so threads suffice."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from reshuffle._engine.jit import thread_limit

T = TypeVar("T")
#: BLAS's limit belongs to the whole process, so one fit at a time may lower and restore it.
_borrowing = threading.Lock()


@cache
def _pools() -> Any:
    return ThreadpoolController()


def side_by_side(task: Callable[[int, Callable[[Any], bool] | None], T], count: int) -> list[T]:
    """`task(k, callback)` for each k, on as many threads as both Numba and threadpoolctl allow.

    joblib lowers those limits in its workers. Only the main thread sees Ctrl-C, so the callback
    tells the others to stop.
    """
    workers = min(count, thread_limit(), *(pool["num_threads"] for pool in _pools().info()))
    if workers < 2 or not _borrowing.acquire(blocking=False):
        return [task(k, None) for k in range(count)]
    over = threading.Event()
    try:
        with _pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(workers) as pool:
            try:
                return list(pool.map(lambda k: task(k, lambda _: over.is_set()), range(count)))
            finally:
                over.set()
    finally:
        _borrowing.release()
