"""This module gives equal rows one key, and decides whether they are copies or repeat by chance.

A held-out row with a copy in training rewards memorising, so copies must stay on one side. But
where the columns have few values, equal rows are separate draws, and new rows will repeat them too.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from scipy import sparse

from reshuffle._split.tally import merged
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.orders.hashing import Words, mixed

#: So many of a key's lowest bits stand for the row's target, and the others for its inputs.
_TARGET_BITS = 16
_TARGET_MASK = np.uint64(2**_TARGET_BITS - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)
#: Entries of a matrix that are hashed at a time.
_PIECE = 2**16
#: With more distinct rows than this, and than so many for each feature, no single row matters to a
#: model. It then does no harm to take all equal rows for copies.
_MANY_ROWS = 2**14
_MANY_FOR_A_FEATURE = 8
#: Equal inputs are separate draws if more than this share of them differ in their targets, and the
#: targets have so few values that they often agree too.
_DISAGREEING = 0.25
_FEW_TARGETS = 20
#: In any table, a row that occurs so often repeats by chance if its inputs are as frequent with
#: another target, or if it makes up this share of the table.
_FREQUENT = 50
_COMMON = 0.05
#: Fewer distinct rows than this could not be split at all.
_FEWEST = 5


def row_keys(inputs: Words, targets: Words) -> Words:
    """Join the hashes of each row's two parts into a key. Equal inputs sort side by side."""
    return (mixed(inputs) & ~_TARGET_MASK) | (mixed(targets) & _TARGET_MASK)


def matrix_keys(X: MatrixLike, y: Array) -> Words:
    """Return the same keys for dense and sparse rows of numbers, of either precision."""
    return row_keys(row_hashes(X), row_hashes(y.reshape(len(y), -1)))


def column_hashes(columns: Iterable[Array], rows: int) -> Words:
    """Hash each row, from every bit of its numbers in these columns. All gaps are equal."""
    sums = np.zeros(rows, np.uint64)
    for values in columns:
        bits = (np.fmax(values, -np.inf) + 0.0).view(np.uint64)
        sums += bits ^ bits >> 32
        sums *= _ODD
    return sums


def row_hashes(X: MatrixLike) -> Words:
    """Hash each row by a sum of whole numbers, since rounding could set equal rows apart."""
    sums = [np.empty(0, np.uint64)]
    for piece in _pieces(X):
        if sparse.issparse(piece):
            terms = _bits(piece.data) * mixed(piece.indices.astype(np.uint64))
            sums.append(np.diff(np.append(np.uint64(0), terms.cumsum())[piece.indptr]))
        else:
            factors = mixed(np.arange(X.shape[1], dtype=np.uint64))
            sums.append(np.einsum("ij,j->i", _bits(piece), factors))
    return np.concatenate(sums)


def _pieces(X: MatrixLike) -> Iterator[MatrixLike]:
    rows = max(_PIECE * X.shape[0] // max(X.size, 1), 1)
    return (X[start : start + rows] for start in range(0, X.shape[0], rows))


@np.errstate(over="ignore")
def _bits(values: Floats) -> Array:
    return (values.astype(np.float32) + np.float32(0)).view(np.uint32)  # adding makes -0 into 0


class Draws:
    """This gives one key to all copies of a row, and another to each row that repeats by chance.

    The `amounts` of a row, a hash of its weight and exposure, never make it less of a copy. But
    they tell chance repeats apart, whose sides would otherwise depend on the order of the rows.
    """

    def __init__(self, features: int) -> None:
        self._bare = _Repeats(features)
        self._with_amounts = _Repeats(features)

    def add(self, keys: Words, amounts: Words | None) -> None:
        self._bare.add(keys)
        if amounts is not None:
            self._with_amounts.add(_joined(keys, amounts))

    def judge(self, entropy: Callable[[], float], parts: int) -> None:
        """Decide which rows repeat by chance. `entropy`, of the inputs, costs a pass."""
        entropy = cache(entropy)
        self._bare.judge(entropy, parts)
        if len(self._bare.keys):
            self._with_amounts.judge(entropy, parts)

    def keying(self) -> Callable[[Words, Words | None], Words]:
        """Return the function that gives the keys of the draws, for one pass."""
        bare, with_amounts = self._bare.setting_apart(), self._with_amounts.setting_apart()

        def keys_of(keys: Words, amounts: Words | None) -> Words:
            if amounts is None or not len(self._bare.keys):
                return bare(keys)
            is_by_chance = np.isin(keys, self._bare.keys)
            return np.where(is_by_chance, with_amounts(_joined(keys, amounts)), keys)

        return keys_of


def _joined(keys: Words, amounts: Words) -> Words:
    """Return keys in which the amounts count as a part of the target."""
    return keys ^ (mixed(amounts) & _TARGET_MASK)


class _Repeats:
    """This finds the rows that repeat by chance, in one pass over the keys."""

    def __init__(self, features: int) -> None:
        self.keys: Words = np.empty(0, np.uint64)
        self._counts: Array = np.empty(0, np.int64)
        self._limit = max(_MANY_ROWS, _MANY_FOR_A_FEATURE * features)
        self._rows = 0
        self._has_all = True
        #: How many times over the whole table is listed.
        self._listings = 1

    def add(self, keys: Words) -> None:
        self._rows += len(keys)
        keys, counts = merged(self.keys, self._counts, keys, None)
        if len(keys) > self._limit:
            self._has_all = False
            kept = counts > np.sort(counts)[-self._limit]
            keys, counts = keys[kept], counts[kept]
        self.keys = keys
        self._counts = counts

    def judge(self, entropy: Callable[[], float], parts: int) -> None:
        """Keep only the keys of chance repeats. `entropy`, of the inputs, costs a pass."""
        if self._has_all and len(self.keys) < max(parts, _FEWEST):
            return
        if self._has_all:
            self._listings = int(np.gcd.reduce(self._counts))
        counts = self._counts // self._listings
        if self._has_all and counts.max() > 1 and self._have_few_values(counts, entropy):
            self.keys = self.keys[counts > 1]
        else:
            is_frequent = counts >= _FREQUENT
            keys = self.keys[is_frequent]
            cells = _groups(keys >> _TARGET_BITS)
            disagrees = np.bincount(cells)[cells] > 1
            self.keys = keys[disagrees | (self._counts[is_frequent] > _COMMON * self._rows)]

    def _have_few_values(self, counts: Array, entropy: Callable[[], float]) -> bool:
        of_targets = _entropy(np.bincount(_groups(self.keys & _TARGET_MASK), counts), counts.sum())
        cells = _groups(self.keys >> _TARGET_BITS)
        disagree = np.bincount(cells)[np.bincount(cells, counts) > 1] > 1
        if disagree.mean() > _DISAGREEING and of_targets < np.log(_FEW_TARGETS):
            return True
        return bool(entropy() + of_targets < np.log(counts.sum()))

    def setting_apart(self) -> Callable[[Words], Words]:
        """Return a function for one pass, which keys chance repeats apart by counting them.

        Equal rows are interchangeable, so it does not matter which of them comes first.
        """
        known = self.keys
        met = np.zeros(len(known), np.int64)

        def set_apart(keys: Words) -> Words:
            if not len(known):
                return keys
            rows = keys.argsort(kind="stable")
            places = np.searchsorted(known, keys[rows])
            repeats = known.take(places, mode="clip") == keys[rows]
            rows, places = rows[repeats], places[repeats]
            occurrences = met[places] + np.arange(len(rows)) - np.searchsorted(places, places)
            np.add.at(met, places, 1)
            keys = keys.copy()
            keys[rows] += mixed((occurrences // self._listings).astype(np.uint64))
            return keys

        return set_apart


class Variety:
    """This estimates, in one pass, how many rows the values of the columns can be combined into."""

    def __init__(self) -> None:
        #: How often each value is in each column, by a hash of both.
        self._counts = np.zeros(_PIECE, np.int64)
        #: The rows, their entries, and the squares of the entries of each.
        self._moments = np.zeros(3)

    def add(self, X: MatrixLike) -> None:
        for piece in _pieces(X):
            rows = sparse.csr_array(piece)
            columns = rows.indices.astype(np.uint64) << 32
            bins = mixed(columns | _bits(rows.data)) % _PIECE
            self._counts += np.bincount(bins.astype(np.intp), minlength=_PIECE)
            lengths = np.diff(rows.indptr).astype(float)
            self._moments += len(lengths), lengths.sum(), lengths @ lengths

    def entropy(self) -> float:
        """Return the logarithm of that number.

        The zeros of independent columns add about the variance of the number of entries in a row.
        Those of one-hot columns add nothing, and nor does that number vary.
        """
        rows, entries, squares = self._moments
        return _entropy(self._counts, rows) + float(squares / rows - (entries / rows) ** 2)


def _entropy(counts: Array, rows: float) -> float:
    shares = counts[counts > 0] / rows
    return float(-shares @ np.log(shares))


def _groups(words: Array) -> Array:
    return np.unique(words, return_inverse=True)[1]
