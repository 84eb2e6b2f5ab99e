"""These views of a problem's rows copy none of them, and let several fits share a pass."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from reshuffle._types import Indices
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.storage import Blocks, add

T = TypeVar("T")

#: How long a fit waits for the others to ask for a pass too.
_PATIENCE_SECONDS = 1.0


class View(Blocks):
    """It stands in for other rows in whole passes. Subclasses change what a pass does."""

    def __init__(self, source: Blocks) -> None:
        self.source = source
        self.n = source.n
        self.features = source.features
        self.entries = source.entries
        self.dense = source.dense
        self.memory = source.memory

    def select(self, indices: Indices) -> tuple[RowBlock, Indices]:
        raise TypeError("a view of rows serves whole passes only")

    def split(self, count: int) -> list[Blocks]:
        raise TypeError("a view of rows serves whole passes only")

    def sample(self, count: int) -> RowBlock:
        return self.source.sample(count)

    def identity(self) -> Iterable[object]:
        return self.source.identity()


class MappedBlocks(View):
    """Each block is changed as it is read."""

    def __init__(
        self, source: Blocks, change: Callable[[RowBlock], RowBlock], features: int | None = None
    ) -> None:
        super().__init__(source)
        self._change = change
        if features is not None:
            self.features = features
            self.entries = self.n * features
            self.dense = True

    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        change = self._change
        return self.source.reduce(lambda block: task(change(block)), combine)

    def sample(self, count: int) -> RowBlock:
        return self._change(self.source.sample(count))


class SharedReads(View):
    """It serves rows on disk or on a cluster to fits that run side by side, each on a thread.

    A fit that asks for a pass waits until all the others have, and one read then serves them all.
    Each sum is added up as it would be alone.
    """

    def __init__(self, source: Blocks, threads: int) -> None:
        super().__init__(source)
        self.threads = threads
        self._lock = threading.Lock()
        self._readers = 0
        self._waiting: list[tuple[Callable[[RowBlock], Any], Callable[..., Any], Future[Any]]] = []

    def __getstate__(self) -> dict[str, Any]:
        """A task that is sent to a cluster may refer to this object, but only for its sizes."""
        return {name: item for name, item in vars(self).items() if not name.startswith("_")}

    def expect(self, readers: int) -> None:
        """Wait for so many fits from now on. Each must run inside `reading`."""
        self._readers = readers

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                self._read_if_all_wait()

    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        result: Future[T] = Future()
        with self._lock:
            self._waiting.append((task, combine, result))
            self._read_if_all_wait()
        # Another fit may be held up by this one, as by the lock that `cached_property` takes.
        if not wait([result], _PATIENCE_SECONDS).done:
            with self._lock:
                if not result.done():
                    self._read()
        return result.result()

    def _read_if_all_wait(self) -> None:
        if self._waiting and len(self._waiting) >= self._readers:
            self._read()

    def _read(self) -> None:
        tasks, combines, results = zip(*self._waiting, strict=True)
        self._waiting.clear()
        try:
            sums = self.source.reduce(
                partial(_each, tasks, self.threads), partial(_combine_each, combines)
            )
        except BaseException as error:
            for result in results:
                result.set_exception(error)
        else:
            for result, total in zip(results, sums, strict=True):
                result.set_result(total)


def _each(tasks: tuple[Callable[[RowBlock], Any], ...], threads: int, block: RowBlock) -> list[Any]:
    if min(threads, len(tasks)) == 1:
        return [task(block) for task in tasks]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda task: task(block), tasks))


def _combine_each(combines: tuple[Any, ...], left: list[Any], right: list[Any]) -> list[Any]:
    return [combine(a, b) for combine, a, b in zip(combines, left, right, strict=True)]
