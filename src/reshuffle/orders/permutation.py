"""This module makes keyed permutations, with random access and in constant memory."""

from numbers import Integral
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._types import Indices
from reshuffle.orders.base import Lazy, as_array, tabulated, valid
from reshuffle.orders.hashing import Words, digest, hashes

#: Up to this n a permutation is drawn whole: narrow Feistel networks show patterns.
SMALL = 2**13
#: Indices worked on at a time, so that the temporaries stay in the CPU's cache.
PIECE = 2**15
_ROUNDS = 6
_SPREAD = np.array(0x9E3779B1, np.uint32)


class Permutation(Lazy):
    """This permutes `range(n)` pseudo-randomly, in constant memory and with random access.

    Up to n = 8192 it is the order that sorts n distinct hashes, which is a uniform shuffle.
    Beyond that it is a six-round Feistel network on a grid of barely more than n points, applied
    again to the few results that fall outside. It is no cipher: use it for sampling only.

    Parameters
    ----------
    n : int
        The length, at most 2**62.
    key : int
        Any whole number, zero or more. It selects the permutation, the same in every release.

    Examples
    --------
    Index it like an array: with a position, a slice or an array of positions.

    >>> sorted(Permutation(5, key=1))
    [0, 1, 2, 3, 4]
    >>> huge = Permutation(10**15, key=1)
    >>> huge[10**12] == int(huge[10**12 :: 10**14][0])
    True

    References
    ----------
    Black and Rogaway, "Ciphers with Arbitrary Finite Domains", CT-RSA 2002.
    """

    def __init__(self, n: int, key: int) -> None:
        n = _checks.whole("n", n)
        self._key = _checks.whole("key", key, 0)
        super().__init__(n, permuted(n, digest(self._key))._read)

    def __repr__(self) -> str:
        return f"Permutation(n={self._n}, key={self._key})"

    @overload
    def __getitem__(self, positions: int, /) -> int: ...
    @overload
    def __getitem__(self, positions: slice | ArrayLike, /) -> Indices: ...
    def __getitem__(self, positions: slice | ArrayLike, /) -> int | Indices:
        if isinstance(positions, slice):
            return super().__getitem__(positions)
        if isinstance(positions, Integral):
            position = range(self._n)[positions]
            return int(self[position : position + 1][0])
        at = valid("the array of positions", positions, np.shape(positions), self._n)
        if self._n <= SMALL:
            return self[:][at]
        return _Feistel(self._n, digest(self._key)).apply(at.flatten()).reshape(at.shape)


def permuted(n: int, key: Words) -> Lazy:
    """Return the permutation of one hashed key."""
    if n <= SMALL:
        return tabulated(shuffles(n, key)[0])
    network = _Feistel(n, key)
    return Lazy(n, lambda at: network.apply(as_array(at)))


def permuted_each(sizes: Indices, keys: Words, points: Indices) -> Indices:
    """Map each point in place, by the permutation of its own size, above SMALL, and hashed key."""
    digits = np.frexp(sizes - 1)[1].astype(np.int64)
    digits -= (sizes - 1) >> (digits - 1) == 0  # as a float, it was rounded up to a power of 2
    bits = digits // 2
    _encrypt(points, bits, -(-sizes >> bits), hashes(keys, range(_ROUNDS)).T.copy())
    if len(outside := np.flatnonzero(points >= sizes)):
        points[outside] = permuted_each(sizes[outside], keys[outside], points[outside])
    return points


def shuffles(n: int, keys: Words) -> Indices:
    """Return for each key, the order that sorts its first n hashes; n is at most SMALL."""
    rows = np.empty((len(keys), n), np.int64)
    together = PIECE // n
    for start in range(0, len(keys), together):
        _argsort(hashes(keys[start : start + together], range(n)), rows[start : start + together])
    return rows


def _argsort(words: Words, out: Indices) -> None:
    """Return `words.argsort()`, but faster, by sorting a word's top bits joined to its place."""
    n = words.shape[1]
    low = np.uint32(2 ** (n - 1).bit_length() - 1)
    packed = (words >> 32).astype(np.uint32)
    packed &= ~low
    packed |= np.arange(n, dtype=np.uint32)
    packed.sort()
    out[:] = packed & low
    flat = packed.reshape(-1)
    ties = np.flatnonzero(flat[1:] ^ flat[:-1] <= low)
    if len(ties):  # the whole words, which all differ, settle these
        row, column = np.divmod(np.union1d(ties, ties + 1), n)
        places = out[row, column]
        out[row, column] = places[np.lexsort((words[row, places], row))]


class _Feistel:
    """This is a bijection of range(n), seen as a grid of `height` rows and 2**bits columns."""

    def __init__(self, n: int, key: Words) -> None:
        if n > 2**62:
            raise ValueError(f"n must be at most 2**62, not {n}")
        self.n = int(n)
        self.bits = (self.n - 1).bit_length() // 2
        self.height = -(-self.n >> self.bits)
        self.words = hashes(key, range(_ROUNDS))[0]

    def apply(self, points: Indices) -> Indices:
        """Map `points` in place. Those that land past n are mapped again (cycle walking)."""
        for start in range(0, len(points), PIECE):
            _encrypt(points[start : start + PIECE], self.bits, self.height, self.words)
        outside = np.flatnonzero(points >= self.n)
        if len(outside):
            points[outside] = self.apply(points[outside])
        return points


def _encrypt(points: Indices, bits: Any, rows: Any, words: Words) -> None:
    """Apply the network once. The grid and each round's word are shared, or one for a point."""
    masks = words.astype(np.uint32)
    factors = (words >> 32).astype(np.uint32) | 1
    height, shift = np.asarray(rows, np.uint32), np.asarray(32 - bits, np.uint32)
    band = np.asarray(-(-(2**32) // rows), np.uint32)  # the hashes that give one shift of the row
    column = points.astype(np.uint32)
    column &= np.uint32(2**bits - 1)
    points >>= bits
    row = points.astype(np.uint32)
    noise = np.empty_like(row)
    for turn in range(_ROUNDS):
        # Multiply-shift hashing of one coordinate; its top bits move the other.
        np.multiply(row if turn % 2 else column, _SPREAD, out=noise)
        noise ^= masks[turn, ...]
        noise *= factors[turn, ...]
        if turn % 2:
            noise >>= shift
            column ^= noise
        else:
            noise //= band
            row += noise
            # Modulo height: the unsigned difference wraps around where row < height.
            np.minimum(row, np.subtract(row, height, out=noise), out=row)
    points[:] = row
    points <<= bits
    points |= column
