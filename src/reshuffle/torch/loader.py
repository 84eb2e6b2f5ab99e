"""This module counts a loader's batches where the loop receives them. The adapters build on it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count, islice
from typing import Any

from torch.utils.data import DataLoader

from reshuffle import _checks
from reshuffle.torch.callers import is_prepared
from reshuffle.torch.epochs import Epochs
from reshuffle.torch.passes import END, Cursor, Pass, Reading
from reshuffle.torch.workers import streams_in


def sources_of(loader: Any) -> list[Epochs[Any]]:
    """Return the sampler, or the streams, that a loader reads."""
    for part in (getattr(loader, name, None) for name in ("sampler", "batch_sampler")):
        for sampler in (part, getattr(part, "sampler", None)):
            if isinstance(sampler, Epochs):
                return [sampler]
    return list(streams_in(getattr(loader, "dataset", None)))


class Batches:
    """This reads a `DataLoader` from any place on, by way of `through` if that wraps it.

    Where a batch is no fixed number of samples, the place is an epoch and a number of batches,
    which are made again and thrown away.
    """

    def __init__(self, loader: DataLoader[Any], through: Iterable[Any] | None = None) -> None:
        self.loader = loader
        self._through = loader if through is None else through
        self.sources = sources_of(loader)
        if is_prepared(loader):
            raise ValueError("the loader must not go through `accelerator.prepare` as well")
        if not self.sources:
            raise ValueError("the loader must read a sampler or a ShardStream of reshuffle.torch")
        self.source = self.sources[0]
        for source in self.sources:
            source._bookmark.world = source._world
        #: The latest even and odd epoch's start, as given and as laid out when its pass began.
        self._begun: dict[int, tuple[Cursor, Cursor]] = {}

    def reading(self) -> Reading:
        loader = self.loader
        in_order = loader.num_workers < 2 or getattr(loader, "in_order", True)
        reading = Reading(self.source._world.place(), workers=loader.num_workers, in_order=in_order)
        indices = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        return reading.through(self.source, indices, loader.dataset)

    def read(self, start: Cursor, done: int) -> Iterator[Any]:
        """Yield the batches from `start` to the end of its epoch, without the first `done`."""
        while True:
            cursor, skipped = self.after(start, done)
            told = [chain([cursor], map(Cursor, count(cursor.epoch + 1))) for _ in self.sources]
            with self._telling(told):
                batches = islice(self._through, skipped, None)
            while True:
                with self._telling(told):
                    batch = next(batches, self)
                if batch is self:
                    return
                begun = self.source._bookmark.begun
                done += 1
                yield batch
                if self.loader.persistent_workers and begun != self.source._bookmark.begun:
                    break  # another pass has taken the workers

    def after(self, start: Cursor, done: int) -> tuple[Cursor, int]:
        """Return the place `done` batches after `start`: a cursor, and batches to throw away."""
        reading = self.reading()
        if not reading.direct:
            return start, done
        given, laid_out = self._begun.get(start.epoch % 2, (None, start))
        if not (done and given is start):  # else the weights may have changed since
            laid_out = self.source._laid_out(start, reading)
            self._begun[start.epoch % 2] = start, laid_out
        return self.source._after(laid_out, reading, done * reading.batch), 0

    def state(self, start: Cursor, done: int) -> dict[str, Any]:
        cursor, skipped = self.after(start, done) if done else (start, 0)
        if done and cursor.position != END and not self.reading().in_order:
            raise RuntimeError("behind in_order=False, no state can be saved in mid-epoch")
        return self.source._write(cursor) | {"skipped": skipped, "readers": self._readers()}

    def restore(self, state: Mapping[str, Any]) -> tuple[Cursor, int]:
        cursor = self.source._read(state)
        skipped = _checks.whole("the state's skipped", state.get("skipped", 0), 0)
        if skipped and list(state["readers"]) != self._readers():
            raise ValueError(
                "this loader's own code makes its batches, so in mid-epoch it resumes only with "
                f"the ranks, workers and batch size {state['readers']}, not {self._readers()}"
            )
        return cursor, skipped

    def _readers(self) -> list[int]:
        return [self.source.num_replicas, self.loader.num_workers, self.reading().batch]

    @contextmanager
    def _telling(self, told: Iterable[Iterator[Cursor]]) -> Iterator[None]:
        for source, starts in zip(self.sources, told, strict=True):
            source._bookmark.told = starts
        try:
            yield
        finally:
            for source in self.sources:
                source._bookmark.told = None


class ResumableLoader:
    """This wraps a `DataLoader` over our sampler or stream, and counts what the loop receives.

    Iterate over it, and save its state in place of the sampler's. A pass that is dropped after one
    batch is a look, and moves nothing. Nor does any pass over the `DataLoader` inside.

    Parameters
    ----------
    loader : DataLoader
    through : iterable, optional
        Something that yields the batches of `loader` in order, and may read ahead.

    Examples
    --------
    >>> from reshuffle.torch import ShuffleSampler
    >>> loader = ResumableLoader(DataLoader(range(10), 4, sampler=ShuffleSampler(10)))
    >>> look = next(iter(loader))
    >>> [loader.state_dict()["position"] for batch in loader]
    [4, 8, 10]
    """

    def __init__(self, loader: DataLoader[Any], through: Iterable[Any] | None = None) -> None:
        self._batches = Batches(loader, through)
        self._source = self._batches.source
        #: A loaded cursor, and the batches to throw away from there.
        self._loaded: tuple[Cursor, int] = Cursor(0), 0

    def __getattr__(self, name: str) -> Any:
        if name in ("next_epoch", "set_epoch", "keep_position"):
            return getattr(self._source, name)
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batches.loader, name)

    def __len__(self) -> int:
        return len(self._batches.loader)

    def __iter__(self) -> Iterator[Any]:
        bookmark = self._source._bookmark
        reading = self._batches.reading()
        start = bookmark.upcoming()
        begun = bookmark.open(Pass(start, reading))
        try:
            for done, batch in enumerate(self._batches.read(begun.start, self._skipped(start)), 1):
                begun.count = done * reading.batch
                bookmark.compare(begun)
                yield batch
            begun.count = END
            bookmark.compare(begun)
        finally:
            begun.closed = True

    def state_dict(self) -> dict[str, Any]:
        """Return where the loop stands. Save it on one rank, and load it on all."""
        bookmark = self._source._bookmark
        current = bookmark.current()
        if current and not current.reading.direct and current.count != END:
            done = (current.count or 0) // current.reading.batch
            return self._batches.state(current.start, self._skipped(current.start) + done)
        cursor = bookmark.reached(None)
        return self._batches.state(cursor, self._skipped(cursor))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state of this class, or from one of the sampler or stream."""
        self._loaded = self._batches.restore(state)
        self._source._bookmark.load(self._loaded[0])

    def _skipped(self, start: Cursor) -> int:
        cursor, skipped = self._loaded
        return skipped if self._source._bookmark.next is cursor and start[:2] == cursor[:2] else 0
