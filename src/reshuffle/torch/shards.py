"""The order in which one reader goes through its part of the shards, and the reading itself."""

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
#: The share of a reader's lazy shards that are open halfway through its epoch.
_OPEN_SHARE = 0.45
_GOLDEN = (math.sqrt(5) - 1) / 2

#: The shards of one buffer, and the fractions of each that are read before it and after it.
_Slices = tuple[Indices, Floats | float, Floats | float]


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
        """Rows that come after all those taken so far. The `last` ones check the shard's size."""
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
    """One epoch's shards, permuted and laid end to end. A reader owns a range of those positions.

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

    def reads_lazily(self, position: int) -> bool:
        return self._shard(int(self._edges.searchsorted(position, side="right")) - 1).lazy

    def buffers(self, own: range, part: range, lazy: bool) -> Iterator[list[T]]:
        """The `part` of what the owner of these positions delivers, numbered as they are."""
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
            size = int((stops - starts).sum())
            low, high = max(part.start - first, 0), min(part.stop - first, size)
            if low < high:
                order = Permutation(size, key(*self._key, first))[low:high]
                yield self._buffer(group, starts, stops, ends, order)
            first += size
        self._open.clear()

    def _grouped(self, slots: Indices) -> Iterator[_Slices]:
        for group in np.array_split(slots, math.ceil(len(slots) / self._buffer_shards)):
            yield group, 0.0, 1.0

    def _staggered(self, slots: Indices) -> Iterator[_Slices]:
        """Shards are opened one after another, so that the open ones are read to all depths.

        Many open shards mix data that is sorted across shards. But while their number grows, first
        rows come more often than last ones, which harms data that is sorted inside each shard. So
        the number rises and falls along half an ellipse. The shards take turns by the golden ratio,
        which spreads those that are open together evenly over the stored order.
        """
        count, held = len(slots), self._buffer_shards
        stored = slots[self._shards[slots].argsort()]
        slots = stored[((np.arange(count) * _GOLDEN + self._rotation) % 1).argsort()]
        # A buffer keeps room for each open shard's slice to be rounded up.
        room = np.clip(_OPEN_FOR_EACH / np.diff(self._edges).max(), 0.1, 0.5)
        done = np.linspace(0, count, math.ceil(count / (held * (1 - room))) + 1)
        most = min(_OPEN_SHARE * count, min(_OPEN_FOR_EACH * held, _MOST_OPEN) - held - 2)
        ellipse = 2 * most / count * np.sqrt(done * (count - done))
        # A width that changed faster than twice `done` would take a shard backwards.
        widths = np.minimum(ellipse, 1.9 * np.minimum(done, count - done)).clip(1)
        for (was, narrow), (now, wide) in pairwise(zip(done, widths, strict=True)):
            turns = np.arange(max(int(was - narrow / 2), 0), min(math.ceil(now + wide / 2), count))
            before = np.clip(0.5 + (was - turns - 0.5) / narrow, 0, 1)
            after = np.clip(0.5 + (now - turns - 0.5) / wide, 0, 1)
            yield slots[turns], before, after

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
            if stop == end:
                del self._open[slot]
        places = order - np.where(needed, 0, counts).cumsum()[owners]
        return [samples[place] for place in places.tolist()]

    def _shard(self, slot: int) -> OpenShard[T]:
        if slot not in self._open:
            size = int(self._edges[slot + 1] - self._edges[slot])
            self._open[slot] = OpenShard(self._read, int(self._shards[slot]), size)
        return self._open[slot]
