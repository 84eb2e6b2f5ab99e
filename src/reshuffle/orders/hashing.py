"""This module makes random bits as a function of a key and a counter, by SplitMix64.

Saved states rely on every constant here and in `permutation.py`: changing one changes the orders.
"""

from functools import lru_cache
from hashlib import blake2b
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from reshuffle import _checks

Words: TypeAlias = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# NumPy takes arrays sooner than scalars, which matters where the words are few.
_MIXERS = [np.array(word, np.uint64) for word in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_SHIFTS = [np.array(bits, np.uint64) for bits in (30, 27, 31)]


def hashes(keys: Words, counters: range) -> Words:
    """Return the outputs number `counters` of each key's SplitMix64 stream, one key to a row.

    The mix is a bijection, so no word occurs twice in a row (Steele, Lea and Flood, 2014).
    """
    states = np.arange(len(counters), dtype=np.uint64)
    states *= np.uint64(counters.step * int(_GOLDEN) % 2**64)
    states += np.uint64((counters.start + 1) * int(_GOLDEN) % 2**64)
    words = keys[:, None] + states
    shifted = words >> _SHIFTS[0]
    words ^= shifted
    words *= _MIXERS[0]
    words ^= np.right_shift(words, _SHIFTS[1], out=shifted)
    words *= _MIXERS[1]
    words ^= np.right_shift(words, _SHIFTS[2], out=shifted)
    return words


def mixed(words: Words) -> Words:
    """Return words that look random, and are equal only where these are."""
    return hashes(words, range(1))[:, 0]


def hashes_at(keys: Words, counters: NDArray[np.int64]) -> Words:
    """Return one output of each key's stream, at a counter of its own."""
    return mixed(keys + counters.astype(np.uint64) * _GOLDEN)


def epoch_keys(seed: int, epochs: range) -> Words:
    """Return a key for each epoch. Neighbouring seeds share none, unlike with `seed + epoch`."""
    keys: Words = hashes(digest(_checks.whole("seed", seed, 0)), epochs)[0]
    return keys


def epoch_key(seed: int, epoch: int) -> Words:
    """Return the key of one epoch, as an array of length 1."""
    epoch = _checks.whole("epoch", epoch, 0)
    return epoch_keys(seed, range(epoch, epoch + 1))


@lru_cache(maxsize=256)
def digest(number: int) -> Words:
    """Return a whole number of any size, hashed to an array of one key."""
    return np.frombuffer(blake2b(f"{number:x}".encode(), digest_size=8).digest(), "<u8")
