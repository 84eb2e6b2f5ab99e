"""Keeps the main process in charge of a stream's passes while a loader's workers read them.

A loader hands its workers copies of an iterable data set and never calls the original, which could
then neither count epochs nor save a state. So the original notices when workers are started, begins
each pass itself, and posts it in shared memory.
"""

import json
import multiprocessing
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any
from weakref import WeakSet

from torch.utils.data import IterableDataset, get_worker_info

from reshuffle.torch import callers
from reshuffle.torch.epochs import Epochs
from reshuffle.torch.passes import Cursor, Pass, Reading, T
from reshuffle.torch.ranks import Place

#: How many items of a wrapper's list are looked at for streams.
_ITEMS_SEARCHED = 10_000
_MAILBOX_BYTES = 2**16


class WorkerEpochs(Epochs[T]):
    """Epochs that run in a loader's workers, if it has any.

    In a worker, a state says only how far that worker has come; `StatefulDataLoader` saves those.
    """

    #: Holds the cursor and rank of the latest pass, and in its last byte the workers' `_mixing`.
    _mailbox: Any = None
    #: How the shards are mixed, or 0 until the first is read, perhaps by a worker.
    _mixing = 0
    # These are used in workers only.
    _own: Pass | None = None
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

    @abstractmethod
    def _next_round(self, start: Cursor, epoch: int) -> Cursor:
        """The start of another epoch, for the same readers."""

    def _set_mixing(self, mixing: int) -> None:
        self._mixing = mixing
        if self._mailbox is not None:
            self._mailbox[-1] = mixing

    def _known_mixing(self) -> int:
        if not self._mixing and self._mailbox is not None:
            self._mixing = ord(self._mailbox[-1])
        return self._mixing

    def __getstate__(self) -> dict[str, Any]:
        iterator = callers.starting_workers()  # spawned workers get a pickle
        self._known_mixing()
        return vars(self) | {"_mailbox": _mailbox(self, iterator) if iterator else None}

    def __iter__(self) -> Iterator[T]:
        worker = get_worker_info()
        if worker is None:
            return super().__iter__()
        previous, self._own = self._own, None
        return chain.from_iterable(self._in_worker(worker.id, worker.num_workers, previous))

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if get_worker_info() is not None:
            self._chosen_epoch = epoch

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        if get_worker_info() is None:
            return super().state_dict(consumed)
        own = self._own or Pass(Cursor(-1), Place(1, 0))
        return dict(self._restored or {"epoch": own.start.epoch, "taken": own.drawn()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if get_worker_info() is None:
            super().load_state_dict(state)
        else:
            self._restored = state

    def _posted(self, workers: int) -> tuple[Cursor, Place]:
        if self._mailbox is not None:
            start, place = json.loads(self._mailbox.value)
            return Cursor(*start), Place(*place)
        if self._bookmark.cause is None:
            raise RuntimeError(
                f"this {type(self).__name__} cannot count its epochs: make it an attribute of the "
                "loader's IterableDataset, or call its set_epoch before each pass"
            )
        place = self._world.place()
        return self._laid_out(self._bookmark.upcoming(), place, Reading(workers=workers)), place

    def _in_worker(self, worker: int, workers: int, previous: Pass | None) -> Iterator[Iterator[T]]:
        start, place = self._posted(workers)
        fetcher = callers.fetcher()
        restored = self._restored or {"epoch": -1}
        # A data set that wraps the stream may go through it again and again, or set its epoch.
        epoch = max(start.epoch, restored["epoch"])
        if previous and fetcher is self._fetcher:
            epoch = previous.start.epoch + 1
        if self._chosen_epoch is not None:
            epoch = self._chosen_epoch
        if epoch != start.epoch:
            start = self._next_round(start, epoch)
        taken = restored["taken"] if restored["epoch"] == epoch else 0
        self._fetcher = fetcher
        self._restored = self._chosen_epoch = None
        self._own = Pass(start, place, handed=taken)
        yield from map(self._own.hand, self._pieces(start, place, worker, taken))


class _Announcer:
    """Stands in for the index sampler of a loader's iterator, to begin and post each of its passes.

    `StatefulDataLoader` saves and restores this object's state with those of its workers.
    """

    def __init__(self, iterator: dict[str, Any], stream: WorkerEpochs[Any]) -> None:
        self.inner = iterator["_index_sampler"]
        self.wrapped: Any = getattr(self.inner, "wrapped", self.inner)
        self.stream = stream
        self.mailbox = multiprocessing.RawArray("c", _MAILBOX_BYTES)
        self._read_ahead = iterator["_num_workers"] * iterator["_prefetch_factor"]
        self._start: Cursor | None = None
        self._saved: Cursor | None = None
        iterator["_index_sampler"] = self

    def __len__(self) -> int:
        return len(self.inner)

    def __iter__(self) -> Iterator[object]:
        try:
            begun = self.stream._bookmark.begin(self)
            saved, self._saved = self._saved, None
            if saved and saved.layout[-3] and saved.layout[-3:] != begun.start.layout[-3:]:
                raise ValueError(
                    "this loader's own state resumes only with the ranks, workers and batch size "
                    f"{saved.layout[-3:]}. That of a reshuffle.torch.ResumableLoader takes any"
                )
        except (RuntimeError, ValueError) as error:
            return _failing(error)  # only by then can the loader stop its workers cleanly
        begun.handed = None
        self._start = begun.start
        self.stream._mailbox = self.mailbox
        self.mailbox.value = json.dumps([begun.start, begun.place]).encode()
        return self._compared(iter(self.inner), begun)

    def _compared(self, batches: Iterator[object], begun: Pass) -> Iterator[object]:
        for number, batch in enumerate(batches):
            if number == self._read_ahead:  # the loop is asking for its first batch
                callers.epoch_under_lightning(loaded=False, callers=callers.objects())
            if number:  # before the first, the loader has yet to reset its counts
                self.stream._bookmark.compare(begun)
            yield batch

    def state_dict(self) -> dict[str, Any]:
        inner = self.inner.state_dict() if isinstance(self.inner, _Announcer) else None
        return self.stream._write(self._start or self.stream._bookmark.next) | {"inner": inner}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._saved = self.stream._read(state)
        self.stream._load(self._saved, by_loader=True)
        if isinstance(self.inner, _Announcer):
            self.inner.load_state_dict(state["inner"])


def _failing(error: Exception) -> Iterator[object]:
    try:
        raise error
        yield
    finally:
        del error  # a cycle through its traceback would keep the workers until a collection


def _mailbox(stream: WorkerEpochs[Any], iterator: dict[str, Any]) -> Any:
    """The shared memory for `stream` and the workers of one iterator, made on first use."""
    announcer = iterator["_index_sampler"]
    while isinstance(announcer, _Announcer):  # one for each stream in the data set
        if announcer.stream is stream:
            return announcer.mailbox
        announcer = announcer.inner
    return _Announcer(iterator, stream).mailbox


def streams_in(dataset: object) -> list[WorkerEpochs[Any]]:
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
    if _STREAMS and (iterator := callers.starting_workers()):
        for stream in _STREAMS:
            stream._known_mixing()
            stream._mailbox = None
        for stream in streams_in(iterator["_dataset"]):
            stream._mailbox = _mailbox(stream, iterator)


_STREAMS: WeakSet[WorkerEpochs[Any]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
