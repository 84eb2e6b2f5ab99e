"""Keeps the main process in charge of a stream's passes while a loader's workers read them.

A loader hands its workers copies of an iterable data set and never calls the original, which could
then neither count epochs nor save a state. So the original notices when workers are started, begins
each pass itself, and posts it in shared memory.
"""

import multiprocessing
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any
from weakref import WeakSet

from torch.utils.data import IterableDataset, get_worker_info

from reshuffle.torch import loaders
from reshuffle.torch.epochs import Epochs
from reshuffle.torch.progress import Cursor, Progress, T
from reshuffle.torch.ranks import Place

#: How many items of a wrapper's list are looked at for streams.
_ITEMS_SEARCHED = 10_000


class WorkerEpochs(Epochs[T]):
    """Epochs that run in a loader's workers, if it has any.

    In a worker, a state says only how far that worker has come; `StatefulDataLoader` saves those.
    """

    # These are used in workers only.
    _shared_cursor: Any = None  # with the rank, of the pass that the main process has begun
    _fetcher: object = None
    _chosen_epoch: int | None = None
    _restored: Mapping[str, int] | None = None

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        stream = super().__new__(cls)
        _STREAMS.add(stream)
        return stream

    @abstractmethod
    def _pieces(
        self, start: Cursor, place: Place, worker: int = 0, taken: int = 0
    ) -> Iterator[list[T]]:
        """One worker's samples from `start` on, without the first `taken` of them."""

    def __getstate__(self) -> dict[str, Any]:
        iterator = loaders.starting_workers()  # spawned workers get a pickle
        shared_cursor = _shared_cursor(self, iterator) if iterator else None
        return super().__getstate__() | {"_shared_cursor": shared_cursor}

    def __iter__(self) -> Iterator[T]:
        worker = get_worker_info()
        if worker is None:
            return super().__iter__()
        previous = self._latest.start
        self._latest = Progress()
        return chain.from_iterable(self._in_worker(worker.id, worker.num_workers, previous))

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if get_worker_info() is not None:
            self._chosen_epoch = epoch

    def state_dict(self, consumed: int | None = None) -> dict[str, int]:
        if get_worker_info() is None:
            return super().state_dict(consumed)
        latest = self._latest
        epoch = latest.start.epoch if latest.start else -1
        return dict(self._restored or {"epoch": epoch, "taken": latest.drawn})

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if get_worker_info() is None:
            super().load_state_dict(state)
        else:
            self._restored = state

    def _posted(self, workers: int) -> tuple[Cursor, Place]:
        if self._shared_cursor is not None:
            ranks, rank, epoch, position, *layout = self._shared_cursor
            return Cursor(epoch, position, tuple(layout)), Place(ranks, rank)
        if not (self._chosen or self._loaded):
            raise RuntimeError(
                f"this {type(self).__name__} cannot count its epochs: make it an attribute of the "
                "loader's IterableDataset, or call its set_epoch before each pass"
            )
        place = self._world.place()
        return self._laid_out(self._next, place.ranks, workers, 1), place

    def _in_worker(
        self, worker: int, workers: int, previous: Cursor | None
    ) -> Iterator[Iterator[T]]:
        start, place = self._posted(workers)
        fetcher = loaders.fetcher()
        restored = self._restored or {"epoch": -1}
        # A data set that wraps the stream may go through it again and again, or set its epoch.
        epoch = max(start.epoch, restored["epoch"])
        if previous and fetcher is self._fetcher:
            epoch = previous.epoch + 1
        if self._chosen_epoch is not None:
            epoch = self._chosen_epoch
        if epoch != start.epoch:
            start = Cursor(epoch, 0, start.layout)
        taken = restored["taken"] if restored["epoch"] == epoch else 0
        self._fetcher = fetcher
        self._restored = self._chosen_epoch = None
        self._latest = Progress(start, place, handed=taken)
        yield from map(self._latest.hand, self._pieces(start, place, worker, taken))


class _Announcer(loaders.Wrapper):
    """Begins and posts a pass whenever the loader starts one.

    `StatefulDataLoader` saves and restores this object's state with those of its workers.
    """

    def __init__(self, iterator: dict[str, Any], stream: WorkerEpochs[Any]) -> None:
        super().__init__(iterator)
        self.stream = stream
        self.shared_cursor = multiprocessing.RawArray("q", 4 + len(stream._layout_keys))
        self._progress = Progress()

    def __len__(self) -> int:
        return len(self.wrapped)

    def __iter__(self) -> Iterator[object]:
        progress = self._progress = Progress(remote=True)
        try:
            start = self.stream._begin(progress)
        except (RuntimeError, ValueError) as error:
            return _failing(error)  # only by then can the loader stop its workers cleanly
        self.shared_cursor[:] = [*progress.place, start.epoch, start.position, *start.layout]
        return self._checked(iter(self.wrapped), progress)

    def _checked(self, batches: Iterator[object], progress: Progress) -> Iterator[object]:
        for batch in batches:
            self.stream._check_epoch(progress)
            yield batch

    def state_dict(self) -> dict[str, Any]:
        inner = self.wrapped.state_dict() if isinstance(self.wrapped, _Announcer) else None
        return self.stream._write(self._progress.start or self.stream._next) | {"inner": inner}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stream._load(self.stream._read(state))
        if isinstance(self.wrapped, _Announcer):
            self.wrapped.load_state_dict(state["inner"])


def _failing(error: Exception) -> Iterator[object]:
    try:
        raise error
        yield
    finally:
        del error  # a cycle through its traceback would keep the workers until a collection


def _shared_cursor(stream: WorkerEpochs[Any], iterator: dict[str, Any]) -> Any:
    """The shared memory for `stream` and the workers of one iterator, made on first use."""
    announcer = iterator["_index_sampler"]
    while isinstance(announcer, _Announcer):  # one for each stream in the data set
        if announcer.stream is stream:
            return announcer.shared_cursor
        announcer = announcer.wrapped
    return _Announcer(iterator, stream).shared_cursor


def _streams_in(dataset: object) -> list[WorkerEpochs[Any]]:
    """The streams in a data set, which may wrap them or hold them in lists and dictionaries."""
    found = [dataset] if isinstance(dataset, IterableDataset) else []
    seen = {id(dataset)}
    for holder in found:
        for value in getattr(holder, "__dict__", {}).values():
            items = value.values() if isinstance(value, dict) else value
            parts = items if isinstance(value, dict | list | tuple) else [value]
            for part in islice(parts, _ITEMS_SEARCHED):
                if isinstance(part, IterableDataset) and id(part) not in seen:
                    seen.add(id(part))
                    found.append(part)
    return [part for part in found if isinstance(part, WorkerEpochs)]


def _before_fork() -> None:
    if _STREAMS and (iterator := loaders.starting_workers()):
        for stream in _STREAMS:
            stream._shared_cursor = None
        for stream in _streams_in(iterator["_dataset"]):
            stream._shared_cursor = _shared_cursor(stream, iterator)


_STREAMS: WeakSet[WorkerEpochs[Any]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
