"""Shards that are read whole, shuffled a few at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset

from reshuffle import _checks
from reshuffle._types import Indices
from reshuffle.orders import Permutation
from reshuffle.torch import arguments
from reshuffle.torch.passes import END, Cursor, Reading, T
from reshuffle.torch.ranks import Place
from reshuffle.torch.workers import WorkerEpochs

_LAYOUT = ("ranks", "workers", "batch_size")


class ShardStream(WorkerEpochs[T], IterableDataset[T]):
    """An `IterableDataset` over shards, of which each rank and worker reads only its own.

    Each epoch permutes the shards, lays them end to end, and cuts that into equal runs for the
    ranks, and those into whole batches for their workers. Only a shard that is cut is read twice.
    Passes, `set_epoch` and states work as in `ShuffleSampler`, with or without workers. A state
    from the middle of an epoch needs the same number of ranks and of workers, and with several
    workers the same batch size. Shards that were finished are not read again.

    Parameters
    ----------
    sizes : list of int
        The number of samples in each shard.
    read : callable
        `read(k)` returns the samples of shard k: a list or any other iterable, the same each time.
    buffer_shards : int
        The most shards that a worker holds, and shuffles together, at a time.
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
        ranks, workers, batch = place.ranks, max(reading.workers, 1), reading.batch
        self._check_readers(ranks, workers)
        layout = (ranks, workers, batch if workers > 1 else 1)
        if (
            start.position < END
            and start.layout
            and any(start.layout)
            and tuple(start.layout) != layout
        ):
            changes = (
                f"{name}={saved}, not {now}"
                for name, saved, now in zip(_LAYOUT, start.layout, layout, strict=True)
                if saved != now
            )
            raise ValueError(
                f"the state was saved in the middle of an epoch with {' and '.join(changes)}: "
                f"resume with the same, or call set_epoch({start.epoch + 1}) to skip the rest"
            )
        if workers > 1 and start.position < self._length and start.position % (ranks * batch):
            raise ValueError(
                f"the state is not at the end of a batch of {batch}: give state_dict(consumed=...) "
                "the batches finished times the batch size"
            )
        return start._replace(layout=layout)

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        layout = cursor.layout or (0, 0, 0)
        return super()._write(cursor) | dict(zip(_LAYOUT, layout, strict=True))

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        return super()._read(state)._replace(layout=[state[key] for key in _LAYOUT])

    def _run(self, place: Place) -> range:
        """A rank's positions in the shards laid end to end."""
        count = len(self._share(Cursor(0), place))
        each, extra = divmod(self._length, place.ranks)
        first = min(place.rank * each + min(place.rank, extra), self._length - count)
        return range(first, first + count)

    def _pieces(
        self, start: Cursor, place: Place, worker: int = 0, taken: int = 0
    ) -> Iterator[list[T]]:
        if start.position >= self._length:
            return
        ranks, workers, batch = start.layout
        run = self._run(place)
        delivered = start.position // ranks
        # A loader asks its workers for a batch in turn, and after a resume starts with the first.
        turn = (worker + delivered // batch) % workers
        lengths = _dealt(len(run), workers, batch)
        own = run[sum(lengths[:turn]) :][: lengths[turn]]
        done = own.start + _dealt(delivered, workers, batch)[turn] + taken
        if done >= own.stop:
            return

        filled = np.flatnonzero(self._sizes)
        shuffle = Permutation(len(filled), arguments.key(self.seed, "shards", start.epoch))
        shards = filled[shuffle[:]]
        edges = np.append(0, self._sizes[shards].cumsum())
        slots = np.flatnonzero((edges[1:] > own.start) & (edges[:-1] < own.stop))
        buffers = math.ceil(len(slots) / self.buffer_shards)
        for buffer in np.array_split(slots, buffers):
            first = max(int(edges[buffer[0]]), own.start)
            stop = min(int(edges[buffer[-1] + 1]), own.stop)
            if stop > done:
                key = arguments.key(self.seed, "buffer", start.epoch, first)
                positions = first + Permutation(stop - first, key)[max(done - first, 0) :]
                yield self._samples(positions, shards, edges)

    def _samples(self, positions: Indices, shards: Indices, edges: Indices) -> list[T]:
        slots = edges.searchsorted(positions, side="right") - 1
        rows = positions - edges[slots]
        held = {slot: self._shard(int(shards[slot])) for slot in np.unique(slots).tolist()}
        return [held[slot][row] for slot, row in zip(slots.tolist(), rows.tolist(), strict=True)]

    def _shard(self, number: int) -> list[T]:
        returned = self.read(number)
        if isinstance(returned, Mapping) or hasattr(returned, "columns"):
            raise ValueError(
                f"read({number}) must return the shard's samples one by one, but a "
                f"{type(returned).__name__} gives its keys or columns: return a list of its rows"
            )
        try:
            iterator = iter(returned)
        except TypeError:
            raise ValueError(
                f"read({number}) must return the shard's samples, not {type(returned).__name__}"
            ) from None
        size = int(self._sizes[number])
        samples = list(islice(iterator, size + 1))  # it may never end
        if len(samples) > size:
            raise ValueError(f"shard {number} has more samples than its declared size of {size}")
        if len(samples) < size:
            raise ValueError(
                f"shard {number} has {len(samples)} samples, but its declared size is {size}"
            )
        return samples


def _dealt(samples: int, workers: int, batch: int) -> list[int]:
    """How many of so many samples each worker makes, if they make one batch each in turn."""
    rounds, rest = divmod(samples, workers * batch)
    return [rounds * batch + min(max(rest - turn * batch, 0), batch) for turn in range(workers)]
