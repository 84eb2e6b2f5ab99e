"""This module holds rows out: by seeded hashes within each class, or forward in time.

Each row has a place on a line, from its class and the hash of its key, from the hash of its group,
or from its time. One pass tallies the places, the line is cut, and any later pass looks rows up.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reshuffle._split.copies import Draws, Variety, matrix_keys
from reshuffle._split.tally import Tally, in_order
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.orders.hashing import Words, digest, mixed

#: Up to so many distinct rows are dealt in exact shares. More are dealt in small bundles.
_BUNDLES = 2**13
#: The bits of a place that are the hash. Those above are the stratum.
_HASH_BITS = 40
#: A class with fewer distinct rows than this needs them all, rather than give up a share.
_RARE = 5
#: The share of the rows that comes before the earliest fold in time.
_PAST = 0.5


class Marks(NamedTuple):
    """Marks are all that a split knows of some rows. Those with a gap (NaN) are on neither side."""

    #: Equal for equal rows.
    keys: Words
    #: Each row's class, from 1, for the sides to share evenly. A row that weighs nothing has 0.
    strata: Array
    times: Floats | None = None
    #: A number that stands for each row's group.
    groups: Floats | None = None
    #: A hash of each row's weight and exposure.
    amounts: Words | None = None

    @property
    def usable(self) -> Array:
        usable = self.strata > 0
        for values in self.times, self.groups:
            if values is not None:
                usable &= ~np.isnan(values)
        return usable

    def take(self, rows: Array) -> "Marks":
        return Marks._make(None if values is None else values[rows] for values in self)


class Scan(NamedTuple):
    """A scan passes over all rows, and calls the function that it is given on piece after piece."""

    marks: Callable[[Callable[[Marks], object]], object]
    matrices: Callable[[Callable[[MatrixLike], object]], object]
    features: int

    @classmethod
    def of(cls, X: MatrixLike, marks: Marks) -> "Scan":
        """Return the scan of rows in memory."""
        return cls(lambda visit: visit(marks), lambda visit: visit(X), X.shape[1])


class Sides(NamedTuple):
    """These say for each code of a split whether its rows are trained on, and whether held out."""

    train: Array
    test: Array


class Split:
    """A split holds out a share of the rows if `held` is a float, and else makes so many folds.

    Rows with groups are dealt by group, and rows with times are held out from the latest. With
    both, a model of the earlier rows of some groups is scored on the later rows of the others.

    Attributes
    ----------
    sides : list of Sides
        One for each fold. There are fewer than were asked for if the rows, groups or times are few.
    """

    def __init__(self, scan: Scan, held: float | int, seed: int) -> None:
        folds = held if isinstance(held, int) else 1
        self._salt = digest(seed)
        self._draws = Draws(scan.features)
        self._times = Tally(_BUNDLES)
        self._hashes = Tally(max(_BUNDLES, 2 * folds))
        scan.marks(self._survey)
        by_time = len(self._times.words) > 0
        by_group = len(self._hashes.words) > 0
        if not (by_time or by_group):
            self._draws.judge(lambda: _entropy(scan), folds)
            keys_of = self._draws.keying()
            scan.marks(lambda marks: self._hashes.add(self._places(_usable(marks), keys_of)))

        strata = self._hashes.words >> _HASH_BITS
        if isinstance(held, int):
            self._parts, dealt = _folds(strata, held)
            later = np.linspace(1 - _PAST, 0, held, endpoint=False)
        else:
            self._parts, dealt = _share(strata, held, by_group)
            later = np.array([held])
        self._periods = _periods(self._times.counts, later)
        last = int(self._periods.max(initial=0))
        periods, parts = np.divmod(np.arange((last + 1) * (dealt + 1)), dealt + 1)
        self._width = dealt + 1
        self.sides = []
        for fold in range(min(last, dealt) if by_time and by_group else max(last, dealt)):
            train = periods < last - fold if by_time else parts != fold
            test = periods == last - fold if by_time else parts == fold
            if by_time and by_group:
                train &= parts != fold
                test &= parts == fold
            self.sides.append(Sides(np.append(False, train), np.append(False, test)))
        self._dtype = np.min_scalar_type(len(parts))

    def coder(self) -> Callable[[Marks], Array]:
        """Return a function for one pass in the scan's order, whose row codes index `sides`."""
        keys_of = self._draws.keying()

        def codes_of(marks: Marks) -> Array:
            usable = _usable(marks)
            found = np.ones(len(usable.keys), np.intp)
            if usable.times is not None:
                found += self._width * self._periods[self._times.places(in_order(usable.times))]
            if usable.times is None or usable.groups is not None:
                found += self._parts[self._hashes.places(self._places(usable, keys_of))]
            codes = np.zeros(len(marks.keys), self._dtype)
            codes[marks.usable] = found
            return codes

        return codes_of

    def _survey(self, marks: Marks) -> None:
        marks = _usable(marks)
        if marks.times is not None:
            self._times.add(in_order(marks.times))
        if marks.groups is not None:
            self._hashes.add(self._hashed(in_order(marks.groups)))
        elif marks.times is None:
            self._draws.add(marks.keys, marks.amounts)

    def _places(self, marks: Marks, keys_of: Callable[[Words, Words | None], Words]) -> Array:
        if marks.groups is not None:
            return self._hashed(in_order(marks.groups))
        places = self._hashed(keys_of(marks.keys, marks.amounts))
        places |= marks.strata.astype(np.uint64) << _HASH_BITS
        return places

    def _hashed(self, words: Words) -> Array:
        return mixed(words ^ self._salt) >> 64 - _HASH_BITS


def held_out(
    X: MatrixLike, y: Array, weights: Floats | None, share: float, seed: int, classes: bool
) -> Array:
    """Say which rows of these arrays to hold out. If `classes`, `y` counts them from 0.

    Copies stay together. Rare classes and rows that weigh nothing are never held out.
    """
    strata = y.astype(np.intp) + 1 if classes else np.ones(len(y), np.intp)
    marks = Marks(matrix_keys(X, y), strata if weights is None else strata * (weights > 0))
    split = Split(Scan.of(X, marks), float(share), seed)
    return split.sides[0].test[split.coder()(marks)] if split.sides else np.zeros(len(y), bool)


def _usable(marks: Marks) -> Marks:
    usable = marks.usable
    return marks if usable.all() else marks.take(usable)


def _entropy(scan: Scan) -> float:
    variety = Variety()
    scan.matrices(variety.add)
    return variety.entropy()


def _folds(strata: Array, count: int) -> tuple[Array, int]:
    """Return each place's fold, and the number of folds. A class's only row is in none."""
    sizes = np.unique(strata, return_counts=True)[1]
    is_dealt = np.repeat(sizes > 1, sizes)
    count = min(count, int(is_dealt.sum()))
    return np.where(is_dealt, (is_dealt.cumsum() - 1) % max(count, 1), count), count


def _share(strata: Array, share: float, by_group: bool) -> tuple[Array, int]:
    """Do as `_folds` does, for one fold with this share of each class, and never all of it."""
    sizes = np.unique(strata, return_counts=True)[1]
    # Rounding the running total keeps the whole share right, however small the classes are.
    quotas = np.diff(np.rint(share * np.where(sizes >= _RARE, sizes, 0).cumsum()), prepend=0)
    quotas = np.minimum(np.maximum(quotas, by_group), sizes - 1)
    is_held = np.arange(len(strata)) < np.repeat(sizes.cumsum() - sizes + quotas, sizes)
    count = int(is_held.any())
    return np.where(is_held, 0, count), count


def _periods(counts: Array, later: Floats) -> Array:
    """Return the period of each time. About the shares `later` of the rows come after the cuts."""
    starts = np.zeros(len(counts), np.intp)
    if len(counts) > 1:
        after = 1 - counts.cumsum()[:-1] / counts.sum()
        starts[1 + np.abs(after - later[:, None]).argmin(axis=1)] = 1
    return starts.cumsum()
