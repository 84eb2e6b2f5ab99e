"""This module measures how well a sequence of samples is mixed.

For values v with mean 0 over n samples, and a window of w consecutive samples,

    mixing(w) = sum_j mean((window sum of v_j)^2) / (sum_j var(v_j) w (n - w) / (n - 1)).

The divisor is what a uniform permutation gives. Values too many to keep are folded into a count
sketch (Charikar, Chen and Farach-Colton, 2002), which keeps both sums right on average.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array, Floats, Indices
from reshuffle.orders.audit.fields import FieldPart

#: Values are folded to stay within so many bytes, but never to fewer than so many columns.
_MEMORY = 2**26
_FEWEST_COLUMNS = 16
#: So many numbers are worked on at a time.
_BLOCK = 2**19
#: Mixing is poor if it is above this, and more than so many standard deviations above chance.
_POOR = 2.0
_DEVIATIONS = 3.9
#: Each window that is judged is so many times the last, and fits at least so often.
_RATIO = 4


class ValueTable:
    """This gathers a row of numbers for each sample, in bounded memory.

    With `balance`, each field is scaled to the same share of the variance.
    """

    def __init__(self, balance: bool) -> None:
        self._balance = balance
        self._bytes = bytearray()
        self._width = 0
        #: Each part's first row, which is taken from all others to save their precision.
        self._origins: list[FieldPart] = []
        self._shares: list[float] = []
        #: The columns' scales and random signs, which the first folding fixes.
        self._factors: Floats | None = None

    def add(self, fields: list[list[FieldPart]]) -> None:
        parts = [part for field in fields for part in field]
        if not self._origins:
            for numbers, counts in parts:
                first = np.nan_to_num(numbers[0].astype(float), posinf=0, neginf=0)
                self._origins.append(FieldPart(first, counts))
            self._shares = [1 / len(field) for field in fields for _ in field]
            self._width = sum(len(origin.numbers) for origin in self._origins)
        edges = np.cumsum([0, *(len(origin.numbers) for origin in self._origins)])
        rows = np.empty((len(parts[0].numbers), edges[-1]), np.float32)
        for part, origin, (left, right) in zip(parts, self._origins, pairwise(edges), strict=True):
            with np.errstate(over="ignore", invalid="ignore"):
                np.subtract(part.numbers, origin.numbers, out=rows[:, left:right])
        if not _checks.all_finite(rows):
            rows[~np.isfinite(rows)] = 0
        if self._factors is not None:
            rows = _folded(rows * self._factors, self._width)
        self._bytes += rows.data
        if len(self._bytes) > _MEMORY and self._width > _FEWEST_COLUMNS:
            self._fold()

    def table(self) -> Floats:
        """Return all rows, less their mean. No more can be added."""
        table = self._rows()
        table -= table.mean(axis=0, dtype=np.float64).astype(np.float32)
        if self._factors is None:
            table *= self._scales(_squares(table) / len(table))
        return table

    def _rows(self) -> Floats:
        return np.frombuffer(self._bytes, np.float32).reshape(-1, self._width)

    def _fold(self) -> None:
        rows = self._rows()
        factors: Floats | float = 1.0
        if self._factors is None:
            variances = _squares(rows) / len(rows) - rows.mean(axis=0, dtype=np.float64) ** 2
            signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), self._width)
            factors = self._factors = signs * self._scales(variances)
        count = max(_BLOCK // self._width, 1)
        self._width = 1 << (self._width - 1).bit_length() - 1
        self._bytes = bytearray()
        for start in range(0, len(rows), count):
            self._bytes += _folded(rows[start : start + count] * factors, self._width).data

    def _scales(self, variances: Floats) -> Floats:
        if not self._balance:
            return np.ones(len(variances), np.float32)
        scales = []
        for origin, share in zip(self._origins, self._shares, strict=True):
            own, variances = np.split(variances, [len(origin.numbers)])
            if origin.counts:
                own = np.full(len(own), own.mean())
            # A column that has not varied yet may still do so, by about its own size.
            own = np.where(own > 0, own, np.maximum(origin.numbers**2, 1))
            scales.append(np.sqrt(share / len(own) / own))
        return np.concatenate(scales).astype(np.float32)


class Scale(NamedTuple):
    """A scale is a window, the mixing in disjoint windows of that size, and what chance allows."""

    window: int
    mixing: float
    allowed: float


class Mixing:
    """This measures a table with mean 0, whose rows are the samples of one rank after another."""

    def __init__(self, table: Floats, counts: list[int]) -> None:
        self._table = table
        self._ranks = [rows for rows in np.split(table, np.cumsum(counts)[:-1]) if len(rows)]
        self.variance = float(_squares(table).sum()) / len(table)
        #: The longest window that can be measured.
        self.longest = min(max(counts), len(table) - 1)

    def __call__(self, window: int) -> float:
        """Return the mixing over all windows of this size, from prefix sums."""
        squares = 0.0
        windows = 0
        for rows in self._ranks:
            windows += max(len(rows) - window + 1, 0)
            count = max(_BLOCK // len(rows), 1)
            for left in range(0, rows.shape[1], count):
                sums = rows[:, left : left + count].T.cumsum(axis=1, dtype=np.float64)
                differences = sums[:, window:] - sums[:, :-window]
                squares += np.vdot(differences, differences)
                squares += np.square(sums[:, window - 1 : window]).sum()
        return float(squares / windows / self._shuffled(window))

    def poor_scales(self) -> list[Scale]:
        """Return the scales at which the mixing is worse than chance can explain."""
        scales: list[Scale] = []
        window = 1
        ranks = self._ranks
        while True:
            ranks = [_block_sums(rows) for rows in ranks]
            window *= _RATIO
            windows = sum(map(len, ranks))
            if windows < _RATIO or not self.variance:
                return [scale for scale in scales if scale.mixing > scale.allowed]
            squares = sum(float(_squares(sums).sum()) for sums in ranks)
            mixing = squares / windows / self._shuffled(window)
            scales.append(Scale(window, mixing, max(_POOR, _by_chance(windows - 1))))

    def between_ranks(self, window: int) -> float:
        """Return the part of the mixing that comes from the ranks' having different means."""
        means = np.array([rows.mean(axis=0, dtype=np.float64) for rows in self._ranks])
        return float(window**2 * np.square(means).sum(axis=1).mean() / self._shuffled(window))

    def of_batches(self, sizes: list[Indices]) -> "Mixing":
        """Return the measure of the batches' means, given each rank's batch sizes."""
        joined = np.concatenate(sizes)
        means = np.add.reduceat(self._table, joined.cumsum() - joined)
        means /= joined[:, None]
        means -= means.mean(axis=0, dtype=np.float64)
        return Mixing(means, [len(own) for own in sizes])

    def _shuffled(self, window: int) -> float:
        n = len(self._table)
        return self.variance * window * (n - window) / (n - 1)


def _squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->j", rows, rows, dtype=np.float64)  # type: ignore[no-any-return]


def _block_sums(rows: Floats) -> Array:
    blocks = rows[: len(rows) // _RATIO * _RATIO].reshape(-1, _RATIO, rows.shape[1])
    return np.einsum("ikj->ij", blocks)  # type: ignore[no-any-return]


def _folded(rows: Floats, width: int) -> Floats:
    """Add each column j to the column `j % width`."""
    total = rows[:, :width].copy()
    for left in range(width, rows.shape[1], width):
        more = rows[:, left : left + width]
        total[:, : more.shape[1]] += more
    return total


def _by_chance(freedom: int) -> float:
    """Return a rare value of a chi-squared variable over its mean (Wilson and Hilferty, 1931).

    It is the limit for a single column. Several independent ones vary less.
    """
    variance = 2 / (9 * freedom)
    return (1 - variance + _DEVIATIONS * math.sqrt(variance)) ** 3
