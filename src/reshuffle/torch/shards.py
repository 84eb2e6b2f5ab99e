"""The order in which one reader goes through its part of the shards, and the reading itself."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Generic

import numpy as np

from reshuffle._types import Indices
from reshuffle.orders import Permutation
from reshuffle.torch.arguments import key
from reshuffle.torch.passes import T

#: So many lazy shards are open for each one that fits in memory, up to a safe number of files.
_OPEN_FOR_EACH = 16
_MOST_OPEN = 128


class OpenShard(Generic[T]):
    """A shard that is read from front to back, and must have its declared size."""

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

    def rows(self, start: int, stop: int, last: bool) -> list[T]:
        """Rows that come after all those taken so far. After the `last`, the shard is let go."""
        self._row += sum(1 for _ in islice(self._samples, start - self._row))
        samples = list(islice(self._samples, stop - start))
        self._row += len(samples)
        if last and (stop == self._size or not self.lazy):  # one more, as it may never end
            self._row += sum(1 for _ in islice(self._samples, self._size - stop + 1))
            stop = self._size
        if self._row != stop:
            found = "more samples than" if self._row > stop else f"{self._row} samples, not"
            raise ValueError(f"shard {self._number} has {found} its declared size of {self._size}")
        if last:
            self._samples = iter(())
        return samples


class ShardOrder(Generic[T]):
    """One epoch's shards, permuted and laid end to end. A reader owns a range of those positions.

    It takes its shards in groups, and shuffles one buffer at a time. A buffer is a whole group of
    `buffer_shards`. If shards are read lazily, a group is far larger, and each of its buffers holds
    the same fraction of every shard in it.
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
        self._open: dict[int, OpenShard[T]] = {}

    def reads_lazily(self, position: int) -> bool:
        return self._shard(int(self._edges.searchsorted(position, side="right")) - 1).lazy

    def buffers(self, own: range, part: range, lazy: bool) -> Iterator[list[T]]:
        """The `part` of what the owner of these positions delivers, numbered as they are."""
        edges, held = self._edges, self._buffer_shards
        slots = np.flatnonzero((edges[1:] > own.start) & (edges[:-1] < own.stop))
        width = max(min(_OPEN_FOR_EACH * held, _MOST_OPEN), held) if lazy else held
        first = own.start
        for group in np.array_split(slots, math.ceil(len(slots) / width)):
            starts = np.maximum(edges[group], own.start) - edges[group]
            counts = np.minimum(edges[group + 1], own.stop) - edges[group] - starts
            buffers = math.ceil(len(group) / held) + (len(group) > held)
            phases = np.arange(len(group)) % buffers  # so that the shards round up in turn
            cuts = starts + (counts * np.arange(buffers + 1)[:, None] + phases) // buffers
            for number in range(buffers):
                size = int((cuts[number + 1] - cuts[number]).sum())
                low, high = max(part.start - first, 0), min(part.stop - first, size)
                if low < high:
                    order = Permutation(size, key(*self._key, first))[low:high]
                    yield self._buffer(group, cuts[number], cuts[number + 1], cuts[-1], order)
                first += size
            if first > part.start:
                self._open.clear()

    def _buffer(
        self, group: Indices, starts: Indices, stops: Indices, ends: Indices, order: Indices
    ) -> list[T]:
        """Some samples of a buffer. A shard that has none of them is not read."""
        counts = stops - starts
        needed = np.zeros(len(group), bool)
        owners = np.repeat(np.arange(len(group)), counts)[order]
        needed[owners] = True
        samples: list[T] = []
        for slot, start, stop, end in np.c_[group, starts, stops, ends][needed].tolist():
            samples += self._shard(slot).rows(start, stop, last=stop == end)
        places = order - np.where(needed, 0, counts).cumsum()[owners]
        return [samples[place] for place in places.tolist()]

    def _shard(self, slot: int) -> OpenShard[T]:
        if slot not in self._open:
            size = int(self._edges[slot + 1] - self._edges[slot])
            self._open[slot] = OpenShard(self._read, int(self._shards[slot]), size)
        return self._open[slot]
