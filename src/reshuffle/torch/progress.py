"""A place in an epoch, and how far one pass has come from there."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

from reshuffle.torch.ranks import Place
from reshuffle.torch.reader import Reader

T = TypeVar("T")


class Cursor(NamedTuple):
    """A place in an epoch. `position` counts the samples of all ranks together."""

    epoch: int
    position: int = 0
    #: How the epoch was dealt out, where the position means nothing without that.
    layout: tuple[int, ...] = ()


@dataclass
class Progress:
    """How far one pass has come, counted by the piece so that no Python runs for each sample."""

    start: Cursor | None = None
    place: Place = field(default=Place(1, 0))
    reader: Reader = field(default_factory=Reader)
    #: Whether the samples are drawn in other processes.
    remote: bool = False
    handed: int = 0
    piece: Iterator[Any] = field(default_factory=lambda: iter(()))
    exhausted: bool = False

    @property
    def drawn(self) -> int:
        return self.handed - length_hint(self.piece)

    @property
    def abandoned(self) -> bool:
        """Whether Accelerate began the pass only to have a state to save, as its loaders may."""
        return self.reader.prepared is not None and self.reader.waiting()

    def delivered(self) -> int | None:
        return self.reader.delivered(None if self.remote else self.drawn, self.exhausted)

    def hand(self, piece: list[T]) -> Iterator[T]:
        self.handed += len(piece)
        self.piece = iter(piece)
        return self.piece

    def detached(self) -> "Progress":
        """A copy that holds neither a loader nor samples."""
        delivered = self.delivered()
        reader = Reader(processes=self.reader.processes, opaque=delivered is None)
        return Progress(self.start, self.place, reader, handed=delivered or 0)
