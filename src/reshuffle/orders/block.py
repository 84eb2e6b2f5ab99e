"""This module holds block shuffling, which suits data that is slow to read at random."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reshuffle import _checks
from reshuffle._types import Indices
from reshuffle.orders.base import Lazy, Order, Visit, pieced, read
from reshuffle.orders.hashing import Words, epoch_key, hashes
from reshuffle.orders.permutation import permuted


class Buffer(NamedTuple):
    """A buffer is the `positions` of an epoch that visit the rows of `blocks`, each row once."""

    positions: range
    blocks: Indices


@dataclass(frozen=True)
class Block(Order):
    """This order permutes blocks of consecutive rows, and shuffles a few blocks' rows at a time.

    The blocks are dealt evenly to as few buffers as can hold them, so the last buffer mixes as
    well as any other. Each epoch is a permutation, but not a uniform one: bounds for any order
    hold, and those for random reshuffling do not.

    Parameters
    ----------
    block_size : int
        Rows in a block. Block b starts at row `b * block_size`; the last may be short.
    buffer_blocks : int
        The most blocks in use at a time.

    Examples
    --------
    >>> order = Block(block_size=2, buffer_blocks=2)
    >>> order.indices(8, seed=0, epoch=0)[:]
    array([0, 7, 1, 6, 4, 5, 3, 2])
    >>> next(order.buffers(8, seed=0, epoch=0))
    Buffer(positions=range(0, 4), blocks=array([0, 3]))

    References
    ----------
    Xu et al., the CorgiPile shuffle, arXiv:2206.05830.
    """

    block_size: int
    buffer_blocks: int

    def __post_init__(self) -> None:
        _checks.fields(self, block_size=_checks.whole, buffer_blocks=_checks.whole)

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        return pieced(n, _BlockSlots(self, n, epoch_key(seed, epoch)).shuffled_at)

    def buffers(self, n: int, seed: int, epoch: int) -> Iterator[Buffer]:
        """Yield an epoch's buffers, each with its `positions` and `blocks`, to read ahead."""
        layout = _BlockSlots(self, n, epoch_key(seed, epoch))
        return map(layout.buffer, range(layout.buffers))


class _BlockSlots:
    """This lays out one epoch's blocks in slots. A buffer is a run of slots."""

    def __init__(self, order: Block, n: int, key: Words) -> None:
        self.size = order.block_size
        self.blocks = -(-n // self.size)
        self.buffers = -(-self.blocks // order.buffer_blocks)
        self.missing = self.blocks * self.size - n
        self.row_key, block_key, slot_key = hashes(key, range(3)).T
        # The last block, which may be short, draws its own slot: positions then need no search.
        self.last_slot = int(slot_key[0]) % self.blocks
        self.others = permuted(max(self.blocks - 1, 1), block_key)

    def buffer(self, number: int) -> Buffer:
        """The last block comes last in its buffer, so that all before it are whole."""
        first = number * self.blocks // self.buffers
        stop = (number + 1) * self.blocks // self.buffers
        positions = range(self._position(first), self._position(stop))
        if first > self.last_slot:
            return Buffer(positions, self.others[first - 1 : stop - 1])
        if stop > self.last_slot:
            return Buffer(positions, np.append(self.others[first : stop - 1], self.blocks - 1))
        return Buffer(positions, self.others[first:stop])

    def _position(self, slot: int) -> int:
        """Return the number of rows in the slots before this one."""
        return slot * self.size - (self.missing if slot > self.last_slot else 0)

    def shuffled_at(self, position: int) -> tuple[int, Visit]:
        """Return the start and the shuffled rows of the buffer that holds a position."""
        if position >= (self.last_slot + 1) * self.size - self.missing:
            position += self.missing
        number = ((position // self.size + 1) * self.buffers - 1) // self.blocks
        positions, blocks = self.buffer(number)
        shuffle = permuted(len(positions), hashes(self.row_key, range(number, number + 1))[0])

        def rows(at: range) -> Indices:
            entries = read(shuffle, at)
            slots = entries // self.size
            return entries + (blocks[slots] - slots) * self.size

        return positions.start, Lazy(len(positions), rows)
