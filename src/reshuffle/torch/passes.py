"""A pass is one loop over a sampler or stream. This module says where it starts and who reads."""

from collections.abc import Iterator, Sequence
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

from reshuffle.torch.ranks import Place

T = TypeVar("T")

#: This position stands for the end of any epoch.
END = 2**62


class Cursor(NamedTuple):
    """A cursor is a place in an epoch. Its position counts the samples of all ranks together."""

    epoch: int
    position: int = 0
    #: What else fixes the epoch's order: a sampler's weights, or how a stream mixes its shards.
    layout: Any = None
    #: Where the order depends on who reads it, this holds the number of ranks, and perhaps more.
    readers: Sequence[int] = ()
    #: Each stop holds earlier readers and their position. `position` counts from the last stop.
    stops: Sequence[Sequence[int]] = ()

    def onward(self) -> "Cursor":
        """Return the start of the next epoch if this one has ended, or else the cursor itself."""
        return Cursor(self.epoch + 1) if self.position == END else self

    def is_inside_epoch(self) -> bool:
        return self.position != END and bool(self.position or self.stops)

    def read_by(self, readers: list[int]) -> "Cursor":
        """Return the same place for these readers, who share anew what others have left."""
        if not self.is_inside_epoch():
            return self._replace(readers=readers, stops=())
        if readers == self.readers:
            return self
        return self._replace(position=0, readers=readers, stops=self.all_stops())

    def all_stops(self) -> list[Sequence[int]]:
        return [*self.stops, [*self.readers, self.position]]


class Reading(NamedTuple):
    """A reading says how one rank's samples reach its training loop."""

    place: Place
    #: So many samples are drawn for each batch. If `direct`, that batch holds just those.
    batch: int = 1
    direct: bool = True
    drop_last: bool = False
    workers: int = 0
    in_order: bool = True

    def through(self, source: object, indices: Any, dataset: object) -> "Reading":
        """Return the reading of `source` by a loader with this index sampler and data set."""
        batch, drop_last = 1, False
        kind = type(indices)  # a subclass may do anything, but torchdata's only adds a state
        if kind.__name__ == "BatchSampler" and kind.__module__.startswith("torch"):
            batch, drop_last, indices = indices.batch_size, indices.drop_last, indices.sampler
        direct = indices is source or dataset is source
        return self._replace(batch=batch, direct=direct, drop_last=drop_last)


class Pass:
    """A pass hands out its samples by the piece, so that no Python runs for each of them."""

    #: The loop has received so many samples, or END, or None if there is no telling.
    count: int | None = 0
    closed = False
    #: So many samples have been handed out, or None if they are drawn in other processes.
    handed: int | None = 0
    exhausted = False
    #: This is set until the epoch has been compared with the other ranks'.
    unchecked = False
    #: Accelerate's loader, if that stands between a `DataLoader` and the loop.
    prepared: Any = None
    #: The attributes of the `DataLoader`'s iterator, if one is known to read this pass.
    loader: Any = None
    _piece: Iterator[Any] = iter(())

    def __init__(self, start: Cursor, reading: Reading) -> None:
        self.start, self.reading = start, reading

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds neither a loader nor samples."""
        count = self.received() if self.prepared is None or self.received() == END else None
        return Pass, (self.start, self.reading), {"count": count, "closed": True}

    def hand(self, piece: list[T]) -> Iterator[T]:
        self.handed = (self.handed or 0) + len(piece)
        self._piece = iter(piece)
        return self._piece

    def drawn(self) -> int:
        return (self.handed or 0) - length_hint(self._piece)

    def received(self) -> int | None:
        return self.count

    def is_open(self) -> bool:
        return not self.closed

    def is_glance(self) -> bool:
        """Say whether the loop has had one batch at most. Accelerate fetches a second for that."""
        received = self.received()
        most = self.reading.batch * (1 if self.prepared is None else 2)
        return received is not None and received <= most and self.start.position != END
