"""This module reproduces the shuffle buffer of streaming loaders."""

from dataclasses import dataclass

import numpy as np

from reshuffle import _checks
from reshuffle._types import Indices
from reshuffle.orders.base import Order, Visit, pieced
from reshuffle.orders.hashing import Words, epoch_key, hashes
from reshuffle.orders.permutation import permuted

#: A page starts by looking back some ten draws for each slot, so it must be about as long.
_PAGE_PER_SLOT = 8
_SHORTEST_PAGE = 2**16


@dataclass(frozen=True)
class Window(Order):
    """Rows enter a shuffle buffer in their stored order, and a random one of those waiting leaves.

    This is what `shuffle(buffer_size)` does in streaming loaders. A row can leave at most
    `size - 1` places early, so a file that is sorted stays nearly sorted unless the buffer holds
    most of it. Each epoch is a permutation, and takes memory in proportion to `size`.

    Parameters
    ----------
    size : int
        The number of rows that wait. 1 is `Incremental`, and n or more is `Reshuffle`.

    Examples
    --------
    >>> Window(3).indices(10, seed=0, epoch=0)[:]
    array([0, 3, 1, 5, 4, 7, 6, 8, 2, 9])
    """

    size: int

    def __post_init__(self) -> None:
        _checks.fields(self, size=_checks.whole)

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        key = epoch_key(seed, epoch)
        if self.size >= n:
            return permuted(n, key)
        return pieced(n, _BufferedEpoch(n, self.size, key).page_at)


class _BufferedEpoch:
    """In this epoch, at time t the row in a random slot leaves, and row `size + t` takes it.

    The slots are hashes of the time, so any page of the epoch can be made without those before it.
    """

    def __init__(self, n: int, size: int, key: Words) -> None:
        self._size = size
        self._slot_key, self._drain_key = hashes(key, range(2)).T
        #: The time at which the last row has entered. From then on the buffer drains.
        self._drain = n - size
        self._page_length = max(_PAGE_PER_SLOT * size, _SHORTEST_PAGE)
        self._start = 0
        self._rows: Indices = np.empty(0, np.int64)

    def page_at(self, position: int) -> tuple[int, Indices]:
        """Return the start and the rows of a position's page. The last page drains the buffer."""
        if not 0 <= position - self._start < len(self._rows):
            start = min(position, self._drain) // self._page_length * self._page_length
            times = range(start, min(start + self._page_length, self._drain))
            waiting = self._waiting(start)
            rows = self._leaving(waiting, times)
            if len(times) < self._page_length:
                rows = np.append(rows, waiting[permuted(self._size, self._drain_key)[:]])
            self._start, self._rows = start, rows
        return self._start, self._rows

    def _slots(self, times: range) -> Indices:
        slots: Words = hashes(self._slot_key, times)[0] % np.uint64(self._size)
        return slots.view(np.int64)

    def _waiting(self, time: int) -> Indices:
        """Return the row in each slot at this time, which entered when it was last drawn."""
        rows = np.arange(self._size)
        while time and rows.min() < self._size:
            times = range(max(time - self._page_length, 0), time)
            np.maximum.at(rows, self._slots(times), self._size + np.arange(times.start, time))
            time = times.start
        return rows

    def _leaving(self, waiting: Indices, times: range) -> Indices:
        """Return the rows that leave at these times. `waiting` is brought up to their end."""
        slots = self._slots(times)
        entering = self._size + np.arange(times.start, times.stop)
        by_slot = np.argsort(slots, kind="stable")
        drawn_before = slots[by_slot[1:]] == slots[by_slot[:-1]]
        rows = waiting[slots]
        rows[by_slot[1:][drawn_before]] = entering[by_slot[:-1][drawn_before]]
        np.maximum.at(waiting, slots, entering)
        return rows
