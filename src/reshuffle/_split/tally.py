"""This module counts 64-bit words in bounded memory, with the same result in any order."""

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.orders.hashing import Words


class Tally:
    """A tally holds distinct words in increasing order, and how often each has come.

    Beyond `limit` distinct words, as few low bits are dropped as will keep to that number.
    """

    def __init__(self, limit: int) -> None:
        self.words: Words = np.empty(0, np.uint64)
        self.counts: Array = np.empty(0)
        self._limit = limit
        self._dropped = 0

    def add(self, words: Words, counts: Array | None = None) -> None:
        """`counts`, if given, has a row of amounts for each word."""
        words, counts = merged(self.words, self.counts, self._rounded(words), counts)
        if len(words) > self._limit:
            differences = words[1:] ^ words[:-1]
            self._dropped = int(np.partition(differences, -self._limit)[-self._limit]).bit_length()
            words, counts = _summed(self._rounded(words), counts)
        self.words = words
        self.counts = counts

    def places(self, words: Words) -> Array:
        """Return the places among `self.words` of these words, which must have been added."""
        order = words.argsort()  # a search for sorted words is several times as fast
        places = np.empty(len(words), np.intp)
        places[order] = np.searchsorted(self.words, self._rounded(words[order]))
        return places

    def _rounded(self, words: Words) -> Words:
        return words & np.uint64(2**64 - 2**self._dropped)


def merged(known: Array, totals: Array, words: Array, counts: Array | None) -> tuple[Array, Array]:
    """Return the distinct words of both lists, and their counts. `known` is distinct already."""
    if counts is None:
        words, counts = np.unique(words, return_counts=True)
        if not len(known):
            return words, counts
    elif not len(known):
        totals = counts[:0]
    words = np.concatenate([known, words])
    order = words.argsort(kind="stable")
    return _summed(words[order], np.concatenate([totals, counts])[order])


def _summed(ordered: Words, counts: Array) -> tuple[Words, Array]:
    starts = np.flatnonzero(np.append(len(ordered) > 0, ordered[1:] != ordered[:-1]))
    return ordered[starts], np.add.reduceat(counts, starts)


def in_order(numbers: Floats) -> Words:
    """Return a word for each number, such that the words sort as the numbers do."""
    bits = (numbers + 0.0).view(np.int64)
    words: Words = (bits ^ (bits >> 63 | np.int64(-(2**63)))).view(np.uint64)
    return words
