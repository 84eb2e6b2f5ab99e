"""This module holds the stream over shards, which resumes on any ranks and workers."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, get_worker_info

from reshuffle import _checks
from reshuffle.torch import arguments, callers
from reshuffle.torch.passes import END, Cursor, Pass, Reading, T
from reshuffle.torch.ranks import Place
from reshuffle.torch.shards import ShardOrder
from reshuffle.torch.workers import SharedEpochs

_READERS = ("ranks", "workers", "batch_size")
#: Shards are mixed as a few whole ones at a time, or as many lazy ones at a time. A run that began
#: with a state of version 1 keeps to whole ones.
_WHOLE, _LAZY, _ALWAYS_WHOLE = 1, 2, 3


class _Portion(NamedTuple):
    """A portion is a `part` of what the first reader of the positions `own` would deliver."""

    own: range
    part: range


class ShardStream(SharedEpochs[T], IterableDataset[T]):
    """This `IterableDataset` is stored in shards, and each rank and worker reads only its own.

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

    # A worker's copy keeps its own pass, and what it has been asked to do in the next.
    _own: Pass | None = None
    _fetcher: object = None
    _chosen_epoch: int | None = None
    _restored: Mapping[str, int] | None = None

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
        """Return the state, as a sampler does. In a worker, it is that worker's, for torchdata."""
        if get_worker_info() is None:
            return super().state_dict(consumed)
        if self._restored or not self._own:
            return dict(self._restored or {"epoch": -1, "taken": 0})
        return {"epoch": self._own.start.epoch, "taken": self._own.drawn()}

    def _load(self, state: Mapping[str, Any]) -> None:
        if get_worker_info() is None:
            super()._load(state)
        else:
            self._restored = state

    def _in_worker(self, worker: int, workers: int, previous: Pass | None) -> Iterator[Iterator[T]]:
        if self._mailbox is not None:
            start, place = self._posted()
        elif self._bookmark.cause is not None:
            place = self._world.place()
            start = self._laid_out(self._bookmark.upcoming(), Reading(place, workers=workers))
        else:
            raise RuntimeError(
                "this ShardStream cannot count its epochs: make it an attribute of the loader's "
                "IterableDataset, or call its set_epoch before each pass"
            )
        fetcher, restored = callers.fetcher(), self._restored or {"epoch": -1}
        # A data set that wraps the stream may go through it again and again, or set its epoch.
        epoch = max(start.epoch, restored["epoch"])
        if previous and fetcher is self._fetcher:
            epoch = previous.start.epoch + 1
        if self._chosen_epoch is not None:
            epoch = self._chosen_epoch
        if epoch != start.epoch:
            start = start._replace(epoch=epoch, position=0, stops=())
        self._fetcher, self._restored, self._chosen_epoch = fetcher, None, None
        self._own = Pass(start, Reading(place))
        self._own.handed = taken = restored["taken"] if restored["epoch"] == epoch else 0
        yield from map(self._own.hand, self._pieces(start, place, worker, taken))

    def _check_readers(self, ranks: int, workers: int) -> None:
        shards = np.count_nonzero(self._sizes)
        if shards < ranks * workers:
            raise ValueError(
                f"there are fewer shards than readers: {shards} shards with samples, for {ranks} "
                f"ranks times {workers} workers. Use fewer workers, or smaller shards"
            )

    def _laid_out(self, start: Cursor, reading: Reading) -> Cursor:
        """The layout is the mixing. The readers are the ranks, the workers and the batch size."""
        ranks, workers = reading.place.ranks, max(reading.workers, 1)
        batch = reading.batch if workers > 1 else 1
        self._check_readers(ranks, workers)
        start = start.read_by([ranks, workers, batch])
        if not start.is_inside_epoch():
            return start._replace(layout=self._mixing)
        if start.position % (ranks * batch):
            raise ValueError(
                f"the state is not at the end of a batch of {batch}: give "
                "state_dict(consumed=...) the batches finished times the batch size"
            )
        return start

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        readers = dict(zip(_READERS, cursor.readers or (0, 0, 0), strict=True))
        order = {"mixing": cursor.layout or self._mixing, "stops": list(chain(*cursor.stops))}
        return super()._write(cursor) | readers | order | {"version": 2}

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        cursor = super()._read(state)
        if state["version"] == 1:
            state = {**state, "mixing": _ALWAYS_WHOLE, "stops": []}
        mixing, *readers = arguments.numbers("layout", [*map(state.get, ("mixing", *_READERS))])
        history = arguments.numbers("stops", state.get("stops"))
        stops = [history[first : first + 4] for first in range(0, len(history), 4)]
        if mixing == _ALWAYS_WHOLE:
            self._mixing = mixing
        return cursor._replace(layout=mixing, readers=readers, stops=stops)

    def _pieces(
        self, start: Cursor, place: Place, worker: int = 0, taken: int = 0
    ) -> Iterator[list[T]]:
        """Yield one worker's samples from `start` on, without the first `taken` of them."""
        if start.position == END:
            return
        left = None
        for stop in start.stops:
            readers = [(rank, turn) for rank in range(stop[0]) for turn in range(stop[1])]
            left = list(chain(*self._unread(left, stop, readers)))
        ranks, workers, batch = start.readers
        # A loader asks its workers for a batch in turn, and after a resume starts with the first.
        turn = (worker + start.position // ranks // batch) % workers
        (portions,) = self._unread(left, start.all_stops()[-1], [(place.rank, turn)], taken)
        order = ShardOrder(self._sizes, self.read, self.buffer_shards, self.seed, start.epoch)
        for own, part in portions:
            if not (start.layout or self._mixing):
                self._mixing = _LAZY if order.reads_lazily(part.start) else _WHOLE
            yield from order.buffers(own, part, (start.layout or self._mixing) == _LAZY)

    def _unread(
        self,
        left: list[_Portion] | None,
        stop: Sequence[int],
        readers: list[tuple[int, int]],
        taken: int = 0,
    ) -> Iterator[list[_Portion]]:
        """Yield what some readers, each a rank and a turn, have yet to deliver at a stop.

        They share what was `left` at the stop before, or else the whole epoch.
        """
        ranks, workers, batch, position = stop
        edges = (
            [0, *accumulate(len(portion.part) for portion in left)] if left else [0, self._length]
        )
        total = edges[-1]
        each, extra = divmod(total, ranks)
        for rank, turn in readers:
            count = len(range(rank, self._rounded(total, ranks), ranks))
            lengths = _dealt(count, workers, batch)
            first = min(rank * each + min(rank, extra), total - count) + sum(lengths[:turn])
            own = range(first, first + lengths[turn])
            part = own[_dealt(position // ranks, workers, batch)[turn] + taken :]
            if not (part and left):
                yield [_Portion(own, part)] if part else []
                continue
            touched = range(bisect_right(edges, part[0]) - 1, bisect_right(edges, part[-1]))
            cuts = ((left[k], max(part.start - edges[k], 0), part.stop - edges[k]) for k in touched)
            yield [_Portion(portion.own, portion.part[low:high]) for portion, low, high in cuts]


def _dealt(samples: int, workers: int, batch: int) -> list[int]:
    """Return how many of the samples each worker makes, if they make one batch each in turn."""
    rounds, rest = divmod(samples, workers * batch)
    return [rounds * batch + min(max(rest - turn * batch, 0), batch) for turn in range(workers)]
