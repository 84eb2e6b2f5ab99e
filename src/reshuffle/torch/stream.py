"""A stream over shards, which resumes on any number of ranks and workers."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset

from reshuffle import _checks
from reshuffle.torch import arguments
from reshuffle.torch.passes import END, Cursor, Reading, T
from reshuffle.torch.ranks import Place
from reshuffle.torch.shards import ShardOrder
from reshuffle.torch.workers import WorkerEpochs

_READERS = ("ranks", "workers", "batch_size")
#: How shards are mixed: not known before one is read, a few whole ones at a time, many lazy ones at
#: a time, or whole ones for the rest of a run that began with a state of version 1.
_UNKNOWN, _WHOLE, _LAZY, _ALWAYS_WHOLE = range(4)


class _Span(NamedTuple):
    """A `part` of what the first reader of the positions `own` would deliver."""

    own: range
    part: range


class ShardStream(WorkerEpochs[T], IterableDataset[T]):
    """An `IterableDataset` over shards, of which each rank and worker reads only its own.

    Each epoch permutes the shards, lays them end to end, and cuts that into equal runs for the
    ranks, and those into whole batches for their workers. Only a shard that is cut is read twice.
    Passes, `set_epoch` and states work as in `ShuffleSampler`, with or without workers. On other
    ranks or workers, a state deals out what is left of its epoch anew. Shards that were finished
    are not read again.

    Parameters
    ----------
    sizes : list of int
        The number of samples in each shard.
    read : callable
        `read(k)` returns the samples of shard k, the same each time. If it yields them lazily, as
        a generator does, many shards are open at once, which mixes them far better.
    buffer_shards : int
        A worker holds, and shuffles together, at most the samples of so many shards. It keeps up
        to 16 times as many lazy shards open, but no more than 128 for that reason.
    seed, num_replicas, rank, uneven
        As in `ShuffleSampler`, except that `"pad"` repeats a sample of another rank's run.

    Examples
    --------
    >>> shards = ["abc", "de", "fgh", "ij"]
    >>> stream = ShardStream([3, 2, 3, 2], read=shards.__getitem__, buffer_shards=2)
    >>> "".join(sorted(stream))
    'abcdefghij'
    """

    def __init__(
        self,
        sizes: Iterable[Sized | int] | ArrayLike,
        read: Callable[[int], Iterable[T]],
        buffer_shards: int = 8,
        *,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
        uneven: str = "pad",
    ) -> None:
        self._sizes = arguments.lengths(sizes)
        if not callable(read):
            raise ValueError(f"read must be a function of a shard's number, not {read!r}")
        self.read = read
        self.buffer_shards = _checks.whole("buffer_shards", buffer_shards)
        total = int(self._sizes.sum())
        settings = {"shards": arguments.checksum(self._sizes), "buffer_shards": self.buffer_shards}
        super().__init__(total, settings, seed, num_replicas, rank, uneven)
        if self._world.known:
            self._check_readers(self.num_replicas, 1)

    def _check_readers(self, ranks: int, workers: int) -> None:
        shards = np.count_nonzero(self._sizes)
        if shards < ranks * workers:
            raise ValueError(
                f"there are fewer shards than readers: {shards} shards with samples, for {ranks} "
                f"ranks times {workers} workers. Use fewer workers, or smaller shards"
            )

    def _laid_out(self, start: Cursor, place: Place, reading: Reading) -> Cursor:
        """The layout is the mixing, the readers and position at each earlier stop, and the readers.

        The position counts from the last of those stops.
        """
        workers = max(reading.workers, 1)
        self._check_readers(place.ranks, workers)
        readers = [place.ranks, workers, reading.batch if workers > 1 else 1]
        mixing, *history = start.layout or [_UNKNOWN]
        if start.position == END or not (start.position or history[3:]):
            return start._replace(layout=[self._known_mixing(), *readers])
        if history[-3:] != readers:
            return Cursor(start.epoch, 0, [mixing, *history, start.position, *readers])
        if start.position % (readers[0] * readers[2]):
            raise ValueError(
                f"the state is not at the end of a batch of {readers[2]}: give "
                "state_dict(consumed=...) the batches finished times the batch size"
            )
        return start

    def _next_round(self, start: Cursor, epoch: int) -> Cursor:
        return Cursor(epoch, 0, [start.layout[0], *start.layout[-3:]])

    def _total(self, cursor: Cursor) -> int:
        total = self._length
        for ranks, _, _, position in _stops(cursor)[:-1]:
            total = self._rounded(total, ranks) - position
        return total

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        mixing, *history = cursor.layout or [_UNKNOWN, 0, 0, 0]
        state = super()._write(cursor) | dict(zip(_READERS, history[-3:], strict=True))
        mixing = mixing or self._known_mixing()
        return state | {"version": 2, "mixing": mixing, "stops": history[:-3]}

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        cursor = super()._read(state)
        released = state["version"] == 1
        mixing = _ALWAYS_WHOLE if released else state.get("mixing")
        stops = [] if released else state.get("stops")
        readers = [state.get(key) for key in _READERS]
        layout = arguments.numbers("layout", [mixing, *arguments.numbers("stops", stops), *readers])
        if mixing == _ALWAYS_WHOLE:
            self._mixing = _ALWAYS_WHOLE
        return cursor._replace(layout=layout)

    def _pieces(
        self, start: Cursor, place: Place, worker: int = 0, taken: int = 0
    ) -> Iterator[list[T]]:
        if start.position == END:
            return
        *earlier, stop = _stops(start)
        left = None
        for before in earlier:
            readers = [(rank, turn) for rank in range(before[0]) for turn in range(before[1])]
            left = [span for spans in self._unread(left, before, readers) for span in spans]
        ranks, workers, batch, position = stop
        # A loader asks its workers for a batch in turn, and after a resume starts with the first.
        turn = (worker + position // ranks // batch) % workers
        (spans,) = self._unread(left, stop, [(place.rank, turn)], taken)
        order = ShardOrder(self._sizes, self.read, self.buffer_shards, self.seed, start.epoch)
        for own, part in spans:
            mixing = start.layout[0] or self._mixing
            if mixing == _UNKNOWN:
                mixing = _LAZY if order.reads_lazily(part.start) else _WHOLE
                self._set_mixing(mixing)
            yield from order.buffers(own, part, mixing == _LAZY)

    def _unread(
        self,
        left: list[_Span] | None,
        stop: list[int],
        readers: list[tuple[int, int]],
        taken: int = 0,
    ) -> Iterator[list[_Span]]:
        """What some readers, each a rank and a turn, have yet to deliver at a stop.

        They share what was `left` at the stop before, or else the whole epoch.
        """
        ranks, workers, batch, position = stop
        edges = [0, *accumulate(len(span.part) for span in left)] if left else [0, self._length]
        total = edges[-1]
        each, extra = divmod(total, ranks)
        for rank, turn in readers:
            count = len(range(rank, self._rounded(total, ranks), ranks))
            lengths = _dealt(count, workers, batch)
            first = min(rank * each + min(rank, extra), total - count) + sum(lengths[:turn])
            own = range(first, first + lengths[turn])
            part = own[_dealt(position // ranks, workers, batch)[turn] + taken :]
            if not (part and left):
                yield [_Span(own, part)] if part else []
                continue
            touched = range(bisect_right(edges, part[0]) - 1, bisect_right(edges, part[-1]))
            cuts = ((left[k], max(part.start - edges[k], 0), part.stop - edges[k]) for k in touched)
            yield [_Span(span.own, span.part[low:high]) for span, low, high in cuts]


def _stops(cursor: Cursor) -> list[list[int]]:
    """The ranks, workers, batch size and position at each stop in the epoch, up to the cursor."""
    history = [*(cursor.layout or [])[1:], cursor.position]
    return [history[first : first + 4] for first in range(0, len(history), 4)]


def _dealt(samples: int, workers: int, batch: int) -> list[int]:
    """How many of so many samples each worker makes, if they make one batch each in turn."""
    rounds, rest = divmod(samples, workers * batch)
    return [rounds * batch + min(max(rest - turn * batch, 0), batch) for turn in range(workers)]
