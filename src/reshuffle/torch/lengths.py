"""This module makes batches of samples of like length, which need little padding."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from reshuffle import _checks
from reshuffle._types import Indices
from reshuffle.orders import Permutation
from reshuffle.orders.hashing import digest, hashes
from reshuffle.torch import arguments
from reshuffle.torch.epochs import Epochs
from reshuffle.torch.passes import END, Cursor, Reading
from reshuffle.torch.ranks import Place

#: Before each epoch's sort, a length is raised at random by up to this share.
_NOISE = 0.025
#: Samples whose sorting keys are made at a time, so that the temporaries stay in the CPU's cache.
_PIECE = 2**15
_BATCHES_IN_A_PIECE = 16


class LengthSampler(Epochs[list[int]]):
    """This batch sampler puts samples of like length together, and shuffles the batches.

    Each epoch sorts the samples by their lengths times a little noise, and so makes new batches.
    Their number is the same in every epoch. To give the ranks equally many, a few are halved; none
    is repeated unless there are too few samples to halve. Passes and states work as in
    `ShuffleSampler`, and count batches.

    Parameters
    ----------
    lengths : array of int
        The length of each sample.
    max_tokens : int, optional
        The most that a batch's count times its longest length may be.
    batch_size : int, optional
        The most samples in a batch. Give this, `max_tokens` or both.
    seed, num_replicas, rank
        As in `ShuffleSampler`.

    Examples
    --------
    >>> sorted(map(sorted, LengthSampler([5, 2, 2, 5, 2, 9], max_tokens=10)))
    [[0, 3], [1, 2, 4], [5]]
    """

    by_design = ("grouping",)

    def __init__(
        self,
        lengths: ArrayLike,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        *,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        if max_tokens is None and batch_size is None:
            raise ValueError("give max_tokens, batch_size or both")
        whole = _whole_lengths(lengths)
        self._given = lengths
        longest = int(whole.max())
        # Accelerate would drop every batch that differs from an attribute named `batch_size`.
        most = len(whole) if batch_size is None else _checks.whole("batch_size", batch_size)
        budget = 2**62 if max_tokens is None else _checks.whole("max_tokens", max_tokens)
        if longest > budget:
            raise ValueError(
                f"sample {whole.argmax()} has length {longest}, more than max_tokens={budget}: "
                "cut it short, leave it out or raise max_tokens"
            )
        self._lengths = np.maximum(whole, 1).astype(np.float32)
        self._cuts = _cuts(whole, min(budget, 2**62), most)
        settings = {"lengths": arguments.checksum(whole), "batches": arguments.checksum(self._cuts)}
        super().__init__(len(self._cuts) - 1, settings, seed, num_replicas, rank, "pad")

    def _laid_out(self, start: Cursor, reading: Reading) -> Cursor:
        return start.read_by([reading.place.ranks])

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        """`ranks` lists the ranks and the position at each stop, and then the present ranks."""
        ranks = [*chain(*cursor.stops), *cursor.readers] if cursor.position != END else []
        return super()._write(cursor) | {"ranks": ranks}

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        cursor, ranks = super()._read(state), arguments.numbers("ranks", state.get("ranks"))
        stops = [ranks[first : first + 2] for first in range(0, len(ranks) - 1, 2)]
        return cursor._replace(readers=ranks[-1:], stops=stops)

    def _pieces(self, start: Cursor, place: Place) -> Iterator[list[list[int]]]:
        if not start.position and arguments.length("lengths", self._given) != len(self._lengths):
            raise ValueError("the number of lengths has changed: make a new LengthSampler for them")
        samples = self._sorted(start.epoch)
        order = Permutation(self._length, arguments.key(self.seed, "batches", start.epoch))[:]
        spans = np.c_[self._cuts[order], self._cuts[order + 1]]
        for ranks, position in start.all_stops():
            spans = _evened(spans, ranks)[position:]
        own = spans[place.rank :: place.ranks]
        for first in range(0, len(own), _BATCHES_IN_A_PIECE):
            piece = own[first : first + _BATCHES_IN_A_PIECE].tolist()
            yield [samples[low:high].tolist() for low, high in piece]

    def _sorted(self, epoch: int) -> np.ndarray[Any, Any]:
        """Sort one word for each sample, its noisy length and its index: `argsort` is slower."""
        key = digest(arguments.key(self.seed, "noise", epoch))
        words = np.empty(len(self._lengths), "<u8")
        for first in range(0, len(words), _PIECE):
            piece = range(first, min(first + _PIECE, len(words)))
            noise = (hashes(key, piece)[0] >> 40).astype(np.float32) * np.float32(_NOISE * 2**-24)
            noisy = self._lengths[first : piece.stop] * (1 + noise)
            indices = np.arange(first, piece.stop, dtype=np.uint64)
            words[first : piece.stop] = noisy.view(np.uint32).astype(np.uint64) << 32 | indices
        words.sort()
        return words.view("<u4")[::2]


def _whole_lengths(lengths: ArrayLike) -> Indices:
    array = np.asarray(lengths.cpu() if isinstance(lengths, Tensor) else lengths)
    if array.ndim != 1 or array.dtype.kind not in "iuf" or not 0 < len(array) < 2**32:
        raise ValueError("lengths must be a list with a number for each sample, and not be empty")
    valid = (array >= 0) & (array < 2**31)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if not valid.all():
        first = valid.argmin()
        raise ValueError(f"lengths[{first}] is {array[first]}, not a whole number below 2**31")
    return array.astype(np.int64, copy=False)


def _cuts(lengths: Indices, max_tokens: int, batch_size: int) -> Indices:
    """Return where every epoch cuts its sorted samples into batches, from the longest down.

    Whatever the noise, the k-th of them is no longer than the k-th length raised by all of it.
    """
    ascending = np.sort(lengths.astype(np.uint32))
    longest = max(int(ascending[-1]), 1)
    cuts = [len(ascending)]
    while stop := cuts[-1]:
        bound = min(int(max(int(ascending[stop - 1]), 1) * (1 + _NOISE + 1e-6)), longest)
        count = min(max_tokens // bound, batch_size)
        equal = 0 if count == batch_size else int(ascending.searchsorted(ascending[stop - 1]))
        cuts += range(stop - count, equal, -count)  # all these batches have the same count
        cuts.append(max(cuts[-1] - count, 0))
    return np.array(cuts[::-1])


def _evened(spans: Indices, ranks: int) -> Indices:
    """Halve the largest batches, each a span of the sorted samples, to share them evenly."""
    missing = -len(spans) % ranks
    candidates = np.argsort(spans[:, 0] - spans[:, 1], kind="stable")[:missing]
    spans = np.pad(spans, ((0, missing), (0, 0)))
    for new in range(len(spans) - missing, len(spans)):
        largest = candidates[np.diff(spans[candidates]).argmax()]
        candidates = np.union1d(candidates, new)
        low, high = spans[largest]
        if high - low > 1:
            spans[largest, 1] = spans[new, 0] = (low + high) // 2
            spans[new, 1] = high
        else:  # there are too few samples, so a batch comes twice
            spans[new] = spans[new + missing - len(spans)]
    return spans
