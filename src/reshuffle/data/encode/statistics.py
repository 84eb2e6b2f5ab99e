"""These summaries of numbers grow batch by batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshuffle._types import Array, Floats


class RunningMoments(NamedTuple):
    """A checkpoint holds a digest of the encoded rows, so these sums must keep their order."""

    size: float = 0
    mean: float = 0.0
    squares: float = 0.0

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / self.size)

    def including(self, values: Floats, repeats: Array | None) -> "RunningMoments":
        """Add values by Chan, Golub and LeVeque's update, which a large mean does not spoil."""
        if not len(values):
            return self
        added = len(values) if repeats is None else float(repeats.sum())
        with np.errstate(all="ignore"):  # overflow is reported when the scale is needed
            mean = total(values, repeats) / added
            squares = added * (total(np.square(values - mean), repeats) / added)
        shift = mean - self.mean
        share = added / (self.size + added)
        squares = self.squares + (squares + shift * self.size * share * shift)
        return RunningMoments(self.size + added, self.mean + shift * share, squares)

    def times(self, factor: float) -> "RunningMoments":
        return RunningMoments(self.size, self.mean * factor, self.squares * factor**2)


class Histogram(NamedTuple):
    """A histogram holds distinct values in increasing order, and how often each occurs."""

    values: Floats = np.empty(0)
    counts: Floats = np.empty(0)

    def including(self, values: Floats, repeats: Array | None = None) -> "Histogram":
        values = np.concatenate([self.values, values])
        added = np.ones(len(values) - len(self.values)) if repeats is None else repeats
        distinct = np.unique(values)
        places = distinct.searchsorted(values)
        return Histogram(distinct, np.bincount(places, np.concatenate([self.counts, added])))

    def only(self, chosen: Array | slice) -> "Histogram":
        return Histogram(self.values[chosen], self.counts[chosen])

    def without(self, values: Sequence[float]) -> "Histogram":
        return self.only(~np.isin(self.values, values)) if values else self


def total(values: Floats, repeats: Array | None) -> float:
    return float((values if repeats is None else values * repeats).sum())
