"""How often each sample comes in a weighted epoch."""

from collections.abc import Callable

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.orders import Permutation
from reshuffle.torch.arguments import key

#: An epoch of up to so many slots for each sample is tabulated, which is faster than searching.
_TABLE_SLOTS = 8

#: Turns slots of an epoch, numbered from 0 to `num_samples - 1`, into the samples that fill them.
Filling = Callable[[Indices], Indices]


class EqualCounts:
    """Every sample is due equally often. It takes constant memory.

    It fills the slots in a new random order each epoch, which would undo any order but `Reshuffle`.
    """

    def __init__(self, n: int) -> None:
        self._n = n

    def filling(self, seed: int, epoch: int) -> Filling:
        turns = Permutation(self._n, key(seed, "rounding", epoch))
        return lambda slots: turns[slots % self._n]


class WeightedCounts:
    """Rounds what each sample is due up or down, so that the total and every mean are exact.

    This is Madow's systematic sampling (1949). The fractional parts are laid end to end in a random
    order, and a sample is rounded up if one of the points u, u + 1, ... falls on its part. They are
    counted in whole ticks, so that no rounding error can change the total.
    """

    def __init__(self, weights: Floats, num_samples: int) -> None:
        self._total = num_samples
        self._bits = 62 - len(weights).bit_length()
        one = 1 << self._bits
        fractions, floors = np.modf(weights * (num_samples / weights.sum()))
        self._floors = floors.astype(np.int64)
        ticks = np.ceil(fractions * one).astype(np.int64)
        missing = (num_samples - int(self._floors.sum())) * one - int(ticks.sum())
        # Rounding has left the total some ticks off. The first samples that have room make it up.
        room = ticks if missing < 0 else np.where(ticks > 0, one - ticks, 0)
        moved = np.diff(np.minimum(room.cumsum(), abs(missing)), prepend=0)
        self._ticks = ticks + np.sign(missing) * moved

    def counts(self, seed: int, epoch: int) -> Indices:
        turns = Permutation(len(self._ticks), key(seed, "rounding", epoch))[:]
        ends = self._ticks[turns].cumsum()
        ends += Permutation(1 << self._bits, key(seed, "offset", epoch))[0]
        ends >>= self._bits
        counts: Indices = self._floors.copy()
        counts[turns[np.diff(ends, prepend=0) > 0]] += 1
        return counts

    def filling(self, seed: int, epoch: int) -> Filling:
        counts = self.counts(seed, epoch)
        if self._total <= _TABLE_SLOTS * len(counts):
            return np.repeat(np.arange(len(counts)), counts).take
        ends = counts.cumsum()
        return lambda slots: ends.searchsorted(slots, side="right")
