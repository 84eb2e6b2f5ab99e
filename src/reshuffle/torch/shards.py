"""This module orders one reader's part of the shards, and reads it a buffer at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice, pairwise
from typing import Generic

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.orders import Permutation
from reshuffle.torch.arguments import key
from reshuffle.torch.passes import T

#: So many lazy shards are open for each one that fits in memory, up to a safe number of files.
_OPEN_FOR_EACH = 16
_MOST_OPEN = 128
#: Halfway through an epoch, this share of a reader's lazy shards is open beyond those at its ends.
_RISE = 0.22
_GOLDEN = (math.sqrt(5) - 1) / 2

#: The shards of one buffer, and the fractions of each that are read before it and after it.
_Slices = tuple[Indices, Floats | float, Floats | float]


class OpenShard(Generic[T]):
    """An open shard is read from front to back, and must have its declared size.

    Rows of its `head` are held when they are passed, so that they can be taken last.
    """

    def __init__(self, read: Callable[[int], Iterable[T]], number: int, size: int) -> None:
        returned = read(number)
        if isinstance(returned, Mapping) or hasattr(returned, "columns"):
            raise ValueError(
                f"read({number}) must return the shard's samples one by one, but a "
                f"{type(returned).__name__} gives its keys or columns: return a list of its rows"
            )
        try:
            self._samples = iter(returned)
        except TypeError:
            raise ValueError(
                f"read({number}) must return the shard's samples, not {type(returned).__name__}"
            ) from None
        self.lazy = not isinstance(returned, Sized)
        self._number, self._size, self._row = number, size, 0
        self._held: list[T] = []

    def rows(self, start: int, stop: int, last: bool, head: range) -> list[T]:
        """Return rows of the head, or rows that come after all those taken so far."""
        if head and not self._held:
            self._held = self._read(head.start, head.stop, last=False)
        if start in head:
            return self._held[start - head.start : stop - head.start]
        return self._read(start, stop, last)

    def _read(self, start: int, stop: int, last: bool) -> list[T]:
        """The `last` rows that a reader takes also check the shard's size."""
        self._row += sum(1 for _ in islice(self._samples, start - self._row))
        samples = list(islice(self._samples, stop - start))
        self._row += len(samples)
        if last and (stop == self._size or not self.lazy):  # one more, as it may never end
            self._row += sum(1 for _ in islice(self._samples, self._size - stop + 1))
            stop = self._size
        if self._row != stop:
            found = "more samples than" if self._row > stop else f"{self._row} samples, not"
            raise ValueError(f"shard {self._number} has {found} its declared size of {self._size}")
        return samples


class ShardOrder(Generic[T]):
    """This permutes an epoch's shards and lays them end to end. A reader owns a range of that.

    It shuffles one buffer at a time. A buffer is `buffer_shards` whole shards or, if shards are
    read lazily, the next slice of each of many.
    """

    def __init__(
        self,
        sizes: Indices,
        read: Callable[[int], Iterable[T]],
        buffer_shards: int,
        seed: int,
        epoch: int,
    ) -> None:
        filled = np.flatnonzero(sizes)
        self._shards = filled[Permutation(len(filled), key(seed, "shards", epoch))[:]]
        self._edges = np.append(0, sizes[self._shards].cumsum())
        self._read, self._buffer_shards, self._key = read, buffer_shards, (seed, "buffer", epoch)
        self._rotation = Permutation(2**32, key(seed, "turns", epoch))[0] / 2**32
        self._open: dict[int, OpenShard[T]] = {}
        self._heads: dict[int, range] = {}

    def reads_lazily(self, position: int) -> bool:
        return self._shard(int(self._edges.searchsorted(position, side="right")) - 1).lazy

    def buffers(self, own: range, part: range, lazy: bool) -> Iterator[list[T]]:
        """Yield the `part` of what the owner of these positions delivers, numbered as they are."""
        edges = self._edges
        slots = np.flatnonzero((edges[1:] > own.start) & (edges[:-1] < own.stop))
        plan = self._staggered if lazy and len(slots) > self._buffer_shards else self._grouped
        first = own.start
        for group, *shares in plan(slots):
            begins = np.maximum(edges[group], own.start) - edges[group]
            ends = np.minimum(edges[group + 1], own.stop) - edges[group]
            # The shards round up in turn, so that no buffer gets many samples more than its share.
            phases = group * _GOLDEN % 1
            starts, stops = (begins + ((ends - begins) * x + phases).astype(int) for x in shares)
            if first == own.start:  # what lies before the first slices comes in the last buffers
                heads = zip(group.tolist(), map(range, begins, starts), strict=True)
                self._heads |= {slot: head for slot, head in heads if head}
            size = int((stops - starts).sum())
            low, high = max(part.start - first, 0), min(part.stop - first, size)
            if low < high:
                order = Permutation(size, key(*self._key, first))[low:high]
                yield self._buffer(group, starts, stops, ends, order)
            first += size
        self._open, self._heads = {}, {}

    def _grouped(self, slots: Indices) -> Iterator[_Slices]:
        for group in np.array_split(slots, math.ceil(len(slots) / self._buffer_shards)):
            yield group, 0.0, 1.0

    def _staggered(self, slots: Indices) -> Iterator[_Slices]:
        """Shards take turns, so that many are open at any time, each read to another depth.

        Many open shards mix data that is sorted across shards, and even depths mix data that is
        sorted inside them. To have such depths from the start, the first shards' heads are held
        back to the end of the epoch, which takes most of the memory. More shards then open without
        that help, and close again, slowly enough to keep early and late rows nearly in balance.
        The turns follow the golden ratio, which spreads the open shards over the stored order.
        """
        count, memory = len(slots), self._buffer_shards
        stored = slots[self._shards[slots].argsort()]
        slots = stored[((np.arange(count) * _GOLDEN + self._rotation) % 1).argsort()]
        most_open = max(min(_OPEN_FOR_EACH * memory, _MOST_OPEN) - memory - 2, 1)
        # Some room is kept for each open shard's slice to be rounded up.
        usable = memory * (1 - np.clip(_OPEN_FOR_EACH / np.diff(self._edges).max(), 0.1, 0.5))
        held = max(min(int(usable) - 1, (most_open - 1) // 2, count // 2), 0)
        # Time is counted in shards delivered. A width is how many shards are open at that time.
        times = np.linspace(0, count, math.ceil(count / (usable - held)) + 1)
        rise = min(_RISE * count, most_open - 2 * held - 1)
        widths = 2 * held + 1 + 4 * rise * times * (count - times) / count**2
        for (was, width), (now, next_width) in pairwise(zip(times + held, widths, strict=True)):
            last = min(math.ceil(now + next_width / 2), count + 2 * held)
            turns = np.arange(max(int(was - width / 2), 0), last)
            before = np.clip(0.5 + (was - turns - 0.5) / width, 0, 1)
            after = np.clip(0.5 + (now - turns - 0.5) / next_width, 0, 1)
            yield slots[turns % count], before, after

    def _buffer(
        self, group: Indices, starts: Indices, stops: Indices, ends: Indices, order: Indices
    ) -> list[T]:
        """Return some samples of a buffer. A shard that has none of them is not read."""
        counts = stops - starts
        needed = np.zeros(len(group), bool)
        owners = np.repeat(np.arange(len(group)), counts)[order]
        needed[owners] = True
        samples: list[T] = []
        for slot, start, stop, end in np.c_[group, starts, stops, ends][needed].tolist():
            head = self._heads.get(slot, range(0))
            samples += self._shard(slot).rows(start, stop, stop == end, head)
            if stop == end and not head:
                del self._open[slot]
        places = order - np.where(needed, 0, counts).cumsum()[owners]
        return [samples[place] for place in places.tolist()]

    def _shard(self, slot: int) -> OpenShard[T]:
        if slot not in self._open:
            size = int(self._edges[slot + 1] - self._edges[slot])
            self._open[slot] = OpenShard(self._read, int(self._shards[slot]), size)
        return self._open[slot]
