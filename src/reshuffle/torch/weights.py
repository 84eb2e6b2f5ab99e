"""This module decides how often each sample comes in an epoch of `num_samples` slots."""

from collections.abc import Callable
from functools import partial

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.orders import Order, Permutation, Reshuffle
from reshuffle.torch.arguments import key

#: An epoch of up to so many slots for each sample is tabulated, which is faster than searching.
_TABLE_SLOTS = 8

#: Given a seed and an epoch, a filling gives a function from slots to the samples that fill them.
Filling = Callable[[int, int], Callable[[Indices], Indices]]


def filling_of(n: int, num_samples: int, weights: Floats | None, order: Order) -> Filling | None:
    """Return None if each of the n samples has one slot."""
    if weights is None and num_samples == n:
        return None
    if weights is None and isinstance(order, Reshuffle):
        return partial(_equal_filling, n)
    return WeightedCounts(np.ones(n) if weights is None else weights, num_samples).filling


def _equal_filling(n: int, seed: int, epoch: int) -> Callable[[Indices], Indices]:
    """This takes constant memory, but its random order would undo any order but `Reshuffle`."""
    turns = Permutation(n, key(seed, "rounding", epoch))
    return lambda slots: turns[slots % n]


class WeightedCounts:
    """This rounds each sample's due up or down, so that the total and every mean are exact.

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

    def filling(self, seed: int, epoch: int) -> Callable[[Indices], Indices]:
        turns = Permutation(len(self._ticks), key(seed, "rounding", epoch))[:]
        ends = self._ticks[turns].cumsum()
        ends += Permutation(1 << self._bits, key(seed, "offset", epoch))[0]
        ends >>= self._bits
        counts = self._floors.copy()
        counts[turns[np.diff(ends, prepend=0) > 0]] += 1
        if self._total <= _TABLE_SLOTS * len(counts):
            return np.repeat(np.arange(len(counts)), counts).take
        ends = counts.cumsum()
        return lambda slots: ends.searchsorted(slots, side="right")
