"""One pass over a sampler or stream: where it starts, how it is read, and how far it has come."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

from reshuffle.torch.ranks import Place

T = TypeVar("T")

#: The position at the end of any epoch.
END = 2**62


class Cursor(NamedTuple):
    """A place in an epoch. `position` counts the samples of all ranks together."""

    epoch: int
    position: int = 0
    #: What else the position depends on, such as how a stream's shards were dealt out.
    layout: Any = None

    def onward(self) -> "Cursor":
        """The end of an epoch leads on to the start of the next."""
        return Cursor(self.epoch + 1) if self.position == END else self


@dataclass
class Reading:
    """How a pass reaches the training loop."""

    #: The samples drawn for each batch, and whether all of them arrive in that batch.
    batch: int = 1
    direct: bool = True
    drop_last: bool = False
    workers: int = 0
    in_order: bool = True
    #: Among how many ranks Accelerate splits the pass, how many batches it reads for each step,
    #: and whether it fills up the last ones with the first samples.
    splits: int = 1
    step: int = 1
    pads: bool = False
    #: The samples that the loop has received, or None if there is no telling.
    count: int | None = 0
    closed: bool = False

    def follow(self, source: object, indices: Any, dataset: object) -> None:
        """Note how a loader with this sampler and data set makes batches of `source`."""
        kind = type(indices)  # a subclass may do anything, but torchdata's only adds a state
        if kind.__name__ == "BatchSampler" and kind.__module__.startswith("torch"):
            self.batch *= indices.batch_size
            self.drop_last = indices.drop_last
            indices = indices.sampler
        self.direct = indices is source or dataset is source

    def received(self, drawn: int | None, exhausted: bool) -> int | None:
        return self.count

    def is_open(self) -> bool:
        return not self.closed


@dataclass
class Pass:
    """The samples are handed out by the piece, so that no Python runs for each of them."""

    start: Cursor
    place: Place
    reading: Reading = field(default_factory=Reading)
    #: The samples handed out so far, or None if they are drawn in other processes.
    handed: int | None = 0
    piece: Iterator[Any] = field(default_factory=lambda: iter(()))
    exhausted: bool = False
    #: Whether its epoch has yet to be compared with the other ranks'.
    unchecked: bool = False

    def __reduce__(self) -> tuple[type["Pass"], tuple[Any, ...]]:
        """A copy holds neither a loader nor samples."""
        return Pass, (self.start, self.place, Reading(count=self.received(), closed=True))

    def hand(self, piece: list[T]) -> Iterator[T]:
        self.handed = (self.handed or 0) + len(piece)
        self.piece = iter(piece)
        return self.piece

    def drawn(self) -> int:
        return (self.handed or 0) - length_hint(self.piece)

    def received(self) -> int | None:
        return self.reading.received(None if self.handed is None else self.drawn(), self.exhausted)
