"""This module works out the order within each source of a mixture, for all sources at once."""

import numpy as np

from reshuffle._types import Indices
from reshuffle.orders.hashing import digest, hashes_at
from reshuffle.orders.permutation import SMALL, permuted_each, shuffles
from reshuffle.torch.arguments import key

#: The most entries of small sources' shuffles that are made at one time.
_ENTRIES = 2**19


class SourceOrders:
    """Each source is gone through in rounds, each round in a new order.

    No Python runs for a source but when it begins a round. A small source keeps its round's whole
    order, in at most 16 kB, and a large one only the key of that.
    """

    def __init__(self, sizes: Indices, seed: int) -> None:
        self._sizes = sizes
        self._seed = seed
        self._offsets = sizes.cumsum() - sizes
        tabled = np.where(sizes <= SMALL, sizes, 0)
        self._table_starts = tabled.cumsum() - tabled
        self._tables = np.zeros(tabled.sum(), np.int16)
        self._keys = np.zeros(len(sizes), np.uint64)
        #: The round that each source's table or key is for.
        self._rounds = np.full(len(sizes), -1)

    def indices(self, sources: Indices, draws: Indices) -> Indices:
        """Return the samples that these sources give at their draws with these numbers."""
        sizes = self._sizes[sources]
        rounds, rows = np.divmod(draws, sizes)
        for chosen, shuffle in ((sizes <= SMALL, self._small), (sizes > SMALL, self._large)):
            if chosen.any():
                rows[chosen] = shuffle(sources[chosen], rounds[chosen], rows[chosen])
        indices: Indices = rows + self._offsets[sources]
        return indices

    def _large(self, sources: Indices, rounds: Indices, rows: Indices) -> Indices:
        stale, new_sources, new_rounds, which = self._new_rounds(sources, rounds)
        pairs = zip(new_sources.tolist(), new_rounds.tolist(), strict=True)
        new_keys = np.array([self._digest(*pair) for pair in pairs], np.uint64)
        keys = self._keys[sources]
        keys[stale] = new_keys[which]
        self._keys[new_sources] = new_keys
        self._rounds[new_sources] = new_rounds
        return permuted_each(self._sizes[sources], keys, rows)

    def _small(self, sources: Indices, rounds: Indices, rows: Indices) -> Indices:
        found: Indices = self._tables[self._table_starts[sources] + rows].astype(np.int64)
        stale, sources, rounds, which = self._new_rounds(sources, rounds)
        unseen = np.unique(sources[self._rounds[sources] < 0])
        self._keys[unseen] = [self._digest(source) for source in unseen.tolist()]
        keys = hashes_at(self._keys[sources], rounds)
        sizes = self._sizes[sources]
        first = 0
        while first < len(sources):  # rounds of one size are shuffled together
            size = int(sizes[first])
            stop = min(int(sizes.searchsorted(size, side="right")), first + _ENTRIES // size)
            tables = shuffles(size, keys[first:stop])
            part = slice(*which.searchsorted([first, stop]))
            found[stale[part]] = tables[which[part] - first, rows[stale[part]]]
            self._tables[self._table_starts[sources[first:stop], None] + np.arange(size)] = tables
            first = stop
        self._rounds[sources] = rounds
        return found

    def _new_rounds(self, sources: Indices, rounds: Indices) -> tuple[Indices, ...]:
        """Find the draws whose round is not at hand, sorted by size, source and round.

        Return them, the sources and numbers of those rounds, and which of them each draw is in.
        """
        stale = np.flatnonzero(rounds != self._rounds[sources])
        stale = stale[np.lexsort((rounds[stale], sources[stale], self._sizes[sources[stale]]))]
        sources, rounds = sources[stale], rounds[stale]
        new = (np.diff(sources, prepend=-1) != 0) | (np.diff(rounds, prepend=-1) != 0)
        return stale, sources[new], rounds[new], new.cumsum() - 1

    def _digest(self, *parts: int) -> np.uint64:
        word: np.uint64 = digest(key(self._seed, "source", *parts))[0]
        return word
