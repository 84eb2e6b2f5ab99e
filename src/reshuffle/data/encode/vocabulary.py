"""The commonest terms of a column are counted in bounded memory."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle._types import Array
from reshuffle.data.encode.terms import CellTerms

#: Characters of a term that are kept, to show it.
_SHOWN = 40


class Counts(NamedTuple):
    """These are some terms, and how many rows have each."""

    hashes: Array
    #: The rows that had each term since it was last taken in, and at most how many had it before.
    rows: Array
    missed: Array
    terms: Any

    def take(self, chosen: Array) -> "Counts":
        terms = self.terms.take(chosen)
        return Counts(self.hashes[chosen], self.rows[chosen], self.missed[chosen], terms)

    def commonest(self, most: int) -> "Counts":
        """Return the commonest terms, in the order of their hashes, which also settle ties."""
        if len(self.hashes) <= most:
            return self
        bounds = self.rows.astype(np.int64) + self.missed
        return self.take(np.sort(np.argsort(-bounds, kind="stable")[:most]))


class Vocabulary:
    """Counts are exact while there are at most `capacity` terms.

    After that the rarest make way, by the Space-Saving rule of Metwally, Agrawal and El Abbadi
    (2005). So a common term is kept even if a sorted file shows it only at the end.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.overflowed = False
        none = np.empty(0, np.uint32)
        self._kept = Counts(none, none, none, pa.array([], pa.string()))
        self._waiting: list[Counts] = []
        self._waiting_size = 0
        #: The most rows that a term can have had, if it is not kept.
        self._floor = 0

    def add(self, terms: CellTerms) -> None:
        count = len(terms.hashes)
        occurrences = np.sort(terms.cells * count + terms.places)
        first_in_cell = np.diff(occurrences, prepend=-1) > 0
        rows = np.bincount(occurrences[first_in_cell] % max(count, 1), minlength=count)
        shown = pc.utf8_slice_codeunits(terms.distinct, 0, _SHOWN)
        missed = np.full(count, self._floor, np.uint32)
        self._waiting.append(Counts(terms.hashes, rows.astype(np.uint32), missed, shown))
        self._waiting_size += count
        if self._waiting_size > max(len(self._kept.hashes) // 2, min(self.capacity, 2**16)):
            self._merge()

    def counts(self) -> Counts:
        """Return the terms in the order of their hashes."""
        self._merge()
        return self._kept

    def _merge(self) -> None:
        parts = [self._kept, *self._waiting]
        self._waiting = []
        self._waiting_size = 0
        hashes = np.concatenate([part.hashes for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        missed = np.concatenate([part.missed for part in parts])
        terms = pa.concat_arrays([part.terms for part in parts])

        order = np.argsort(hashes, kind="stable")
        starts = np.flatnonzero(np.diff(hashes[order].astype(np.int64), prepend=-1))
        totals = np.add.reduceat(rows[order], starts, dtype=np.uint32) if len(order) else rows
        merged = Counts(hashes, rows, missed, terms).take(order[starts])
        self._kept = merged._replace(rows=totals).commonest(self.capacity)
        if len(starts) > self.capacity:
            self.overflowed = True
            self._floor = int((self._kept.rows + self._kept.missed).min())
