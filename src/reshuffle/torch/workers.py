"""This module keeps the main process in charge of a stream while a loader's workers read it.

A loader hands its workers copies of an iterable data set and never calls the original, which could
then neither count epochs nor save a state. So the original notices when workers are started, begins
each pass itself, and posts it in shared memory.
"""

import json
import multiprocessing
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any
from weakref import WeakSet

from torch.utils.data import IterableDataset

from reshuffle.torch import callers
from reshuffle.torch.epochs import Epochs
from reshuffle.torch.passes import Cursor, T
from reshuffle.torch.ranks import Place

#: So many items of a wrapper's list are looked at for streams.
_ITEMS_SEARCHED = 10_000
_MAILBOX_BYTES = 2**16


class SharedEpochs(Epochs[T]):
    """These epochs are posted to the copies that a loader's workers hold."""

    #: This holds the cursor and place of the latest pass, and `_mixing` in its last byte.
    _mailbox: Any = None
    _found_mixing = 0

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        stream = super().__new__(cls)
        _STREAMS.add(stream)
        return stream

    def __getstate__(self) -> dict[str, Any]:
        iterator = callers.starting_workers()  # spawned workers get a pickle
        mailbox = _mailbox(self, iterator) if iterator else None
        return vars(self) | {"_found_mixing": self._mixing, "_mailbox": mailbox}

    @property
    def _mixing(self) -> int:
        """This says how the shards are mixed. It is 0 until one is read, perhaps by a worker."""
        if not self._found_mixing and self._mailbox is not None:
            self._found_mixing = ord(self._mailbox[-1])
        return self._found_mixing

    @_mixing.setter
    def _mixing(self, mixing: int) -> None:
        self._found_mixing = mixing
        if self._mailbox is not None:
            self._mailbox[-1] = mixing

    def _posted(self) -> tuple[Cursor, Place]:
        start, place = json.loads(self._mailbox.value)
        return Cursor(*start), Place(*place)


class _Announcer:
    """This stands in for the index sampler of a loader's iterator, to begin and post each pass.

    `StatefulDataLoader` saves and restores this object's state with those of its workers.
    """

    def __init__(self, iterator: dict[str, Any], stream: SharedEpochs[Any]) -> None:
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
        """An error waits for the first batch, for only then can the loader stop its workers."""
        batches = self._announced()
        next(batches)
        return batches

    def _announced(self) -> Iterator[object]:
        bookmark = self.stream._bookmark
        try:
            begun = bookmark.begin(self)
            saved, self._saved = self._saved, None
            if saved and any(saved.readers) and saved.readers != begun.start.readers:
                raise ValueError(
                    "this loader's own state resumes only with the ranks, workers and batch size "
                    f"{saved.readers}. That of a reshuffle.torch.ResumableLoader takes any"
                )
        except (RuntimeError, ValueError):
            yield None
            raise
        begun.handed = None
        self._start = begun.start
        self.stream._mailbox = self.mailbox
        self.mailbox.value = json.dumps([begun.start, begun.reading.place]).encode()
        batches = iter(self.inner)
        yield None
        for number, batch in enumerate(batches):
            if number == self._read_ahead:  # the loop is asking for its first batch
                callers.Callers().refuse_a_lightning_resume()
            if number:  # before the first, the loader has yet to reset its counts
                bookmark.compare(begun)
            yield batch

    def state_dict(self) -> dict[str, Any]:
        inner = self.inner.state_dict() if isinstance(self.inner, _Announcer) else None
        return self.stream._write(self._start or self.stream._bookmark.next) | {"inner": inner}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._saved = self.stream._read(state)
        self.stream._bookmark.load(self._saved, by_loader=True)
        if isinstance(self.inner, _Announcer):
            self.inner.load_state_dict(state["inner"])


def _mailbox(stream: SharedEpochs[Any], iterator: dict[str, Any]) -> Any:
    """Return the shared memory for `stream` and the workers of one iterator, made on first use."""
    announcer = iterator["_index_sampler"]
    while isinstance(announcer, _Announcer):  # one for each stream in the data set
        if announcer.stream is stream:
            return announcer.mailbox
        announcer = announcer.inner
    return _Announcer(iterator, stream).mailbox


def streams_in(dataset: object) -> list[SharedEpochs[Any]]:
    """Return the streams in a data set, which may wrap them or hold them in lists and dicts."""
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
    return [part for part in found if isinstance(part, SharedEpochs)]


def _before_fork() -> None:
    if _STREAMS and (iterator := callers.starting_workers()):
        for stream in _STREAMS:
            stream._found_mixing, stream._mailbox = stream._mixing, None
        for stream in streams_in(iterator["_dataset"]):
            stream._mailbox = _mailbox(stream, iterator)


_STREAMS: WeakSet[SharedEpochs[Any]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
