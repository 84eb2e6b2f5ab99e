"""This module holds the blocks of a shuffled pass in memory, and reads those to come."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from scipy import sparse

from reshuffle import orders
from reshuffle._types import Indices
from reshuffle.data.store.files import Buffer, RowFiles, runs
from reshuffle.orders.base import Lazy, read
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.storage import InMemory

BUFFER_BLOCKS = 8
#: A chunk may span two buffers, and a third is being read.
BUFFERS = 3


class Buffers:
    """Blocks lie in slots, side by side in one set of arrays, so that a chunk needs no copying.

    One thread trains on them while another fills the slots that have been idle longest.
    """

    def __init__(
        self,
        files: RowFiles,
        rows: range,
        size: int,
        load: Callable[[range, Buffer, int, int], None],
    ) -> None:
        self._rows = rows
        self._size = size
        self._load = load
        self._dense = files.dense
        count = -(-len(rows) // size)
        self._slots = min(BUFFERS * BUFFER_BLOCKS, count)
        self._entries = max(map(files.count_entries, runs(rows, size)))
        # In CSR a row ends where the next begins, so an unused row closes each slot.
        self._buffer = files.allocate(self._slots * (size + 1), self._slots * self._entries)
        self._all = files.view(self._buffer)
        self._held: OrderedDict[int, tuple[int, Future[None]]] = OrderedDict()
        self._shifts = np.zeros(count, np.int64)
        self._reader = ThreadPoolExecutor(1, "reshuffle-reader")

    def expect(self, indices: Indices) -> None:
        """Start to read the blocks of these rows."""
        if len(numbers := self._touched(indices // self._size)) <= self._slots:
            self._request(numbers)

    def select(self, indices: Indices) -> tuple[RowBlock, Indices]:
        """Return a block that holds these rows until the next call, and their indices there."""
        homes = indices // self._size
        if len(numbers := self._touched(homes)) > self._slots:
            return self._gather(indices)
        self._wait(numbers)
        return self._all, indices + self._shifts.take(homes)

    def _touched(self, homes: Indices) -> list[int]:
        touched = np.zeros(len(self._shifts), dtype=bool)
        touched[homes] = True
        return [*np.flatnonzero(touched).tolist()]

    def _request(self, numbers: list[int]) -> None:
        held, size = self._held, self._size
        for number in numbers:
            if number in held:
                held.move_to_end(number)
        for number in numbers:
            if number not in held:
                slot = len(held) if len(held) < self._slots else held.popitem(last=False)[1][0]
                rows, place = self._rows[number * size :][:size], slot * (size + 1)
                job = self._reader.submit(
                    self._load, rows, self._buffer, place, slot * self._entries
                )
                held[number], self._shifts[number] = (slot, job), place - number * size

    def _wait(self, numbers: list[int]) -> None:
        self._request(numbers)
        for number in numbers:
            self._held[number][1].result()

    def _gather(self, indices: Indices) -> tuple[RowBlock, Indices]:
        """Copy rows out of more blocks than there are slots. It takes up to a pass over all."""
        wanted, local = np.unique(indices, return_inverse=True)
        numbers, firsts = np.unique(wanted // self._size, return_index=True)
        parts = []
        for number, chosen in zip(numbers.tolist(), np.split(wanted, firsts[1:]), strict=True):
            self._wait([number])
            places = chosen + self._shifts[number]
            parts.append(self._all.part(places[0], places[-1] + 1).take(places - places[0]))
        matrices = [part.matrix() for part in parts]
        X = np.concatenate(matrices) if self._dense else sparse.vstack(matrices, "csr")
        names = "y", "weights", "offsets"
        y, weights, offsets = (np.concatenate([getattr(p, name) for p in parts]) for name in names)
        gathered = InMemory(X, y, weights, offsets=offsets)
        return gathered.whole, local.reshape(indices.shape)


class ReadAhead(orders.Order):
    """This order's visits announce, with each slice, the rows of the slice after it."""

    def __init__(self, base: orders.Order, expect: Callable[[Indices], None]) -> None:
        self.name, self._base, self._expect = base.name, base, expect

    def indices(self, n: int, seed: int, epoch: int) -> orders.Visit:
        visit = orders.checked(self._base, n, seed, epoch)
        ahead: dict[range, Indices] = {}

        def serve(at: range) -> Indices:
            indices = ahead.pop(at) if at in ahead else read(visit, at)
            following = range(at.stop, min(at.stop + len(at), n))
            ahead.clear()
            ahead[following] = read(visit, following)
            self._expect(indices)
            self._expect(ahead[following])
            return indices

        return Lazy(n, serve)


def by_blocks(order: orders.Order, block: orders.Block) -> orders.Order:
    """Return `order`, with any uniform shuffle in it replaced by a block shuffle."""
    if isinstance(order, orders.FlipFlop):
        return orders.FlipFlop(by_blocks(order.base, block))
    if order == orders.Once():
        return _Repeated(block)
    return block if order == orders.Reshuffle() else order


class _Repeated(orders.Order):
    name = "once"

    def __init__(self, base: orders.Order) -> None:
        self._base = base

    def indices(self, n: int, seed: int, epoch: int) -> orders.Visit:
        return self._base.indices(n, seed, 0)
