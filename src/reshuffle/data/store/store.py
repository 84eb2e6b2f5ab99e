"""The block store: rows on disk, behind the same seam as rows in memory."""

import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from reshuffle import orders
from reshuffle._types import Indices
from reshuffle.data.dataset import Dataset
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.store import budget
from reshuffle.data.store.buffers import BUFFER_BLOCKS, BUFFERS, Buffers, ReadAhead, by_blocks
from reshuffle.data.store.pile import Pile, Room, runs
from reshuffle.problems.blocks import Block
from reshuffle.problems.storage import Blocks, Stored, add

T = TypeVar("T")

#: Bytes. The rows on disk are mixed already, so a larger buffer would only miss the CPU's cache.
_LARGEST_BUFFER = 2**24
#: About how many copies of a model a fit holds at once.
_COPIES = 16


@dataclass(repr=False, eq=False)
class Store(Stored):
    """Encoded rows on disk, in random order. Made by `open`; `Linear` and `MLP` take it.

    As a context manager, it removes temporary blocks when the `with` statement ends.

    Attributes
    ----------
    n, features : int
        The numbers of rows and of encoded columns.
    classes : list of str
        The labels, which problems count from 0. Empty for regression.
    encoder : Encoder
        What turned the file into features and a target.
    notes : list of str
        Everything that was dropped, skipped or assumed.
    memory : int
        The budget, in bytes.
    folder : Path
        Where the blocks are.

    Examples
    --------
    >>> import reshuffle as rs
    >>> with rs.data.open("diabetes") as store:
    ...     store
    <Store of 442 rows and 10 features>
    """

    encoder: Encoder
    notes: list[str]
    memory: int = field()
    _pile: Pile
    _checksums: dict[str, int]
    _temporary: bool
    _rows: range
    _mean_weight: float = 1.0
    _width: int = 1
    _signed: bool = False
    _threads: threading.local = field(default_factory=threading.local, init=False)

    def __post_init__(self) -> None:
        pile = self._pile
        self.n, self.features, self.dense = len(self._rows), pile.features, pile.dense
        self.entries, self.folder = pile.count_entries(self._rows), pile.folder
        self.classes = self.encoder.classes
        self._row_bytes = pile.nbytes // pile.n + 64  # with its indices and steps
        buffer = min(self.memory // (2 * BUFFERS), _LARGEST_BUFFER)
        self._block_rows = max(buffer // (BUFFER_BLOCKS * self._row_bytes), 1)
        # No longer than the shortest buffer of the block order, so that it spans two at most.
        blocks = -(-self.n // self._block_rows)
        fewest = blocks // -(-blocks // BUFFER_BLOCKS) - 1
        self.window = self._block_rows * (fewest if blocks > BUFFER_BLOCKS else BUFFER_BLOCKS)

    @property
    def feature_names(self) -> Sequence[object]:
        """The name of each encoded column."""
        return self.encoder.feature_names

    def __repr__(self) -> str:
        return f"<Store of {self.n:,} rows and {self.features:,} features>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._temporary:
            shutil.rmtree(self.folder, ignore_errors=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_threads"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _threads=threading.local())

    def for_model(self, dim: int, width: int, signed: bool = False) -> "Store":
        budget.require(self.memory, 8 * _COPIES * dim, f"a model of {dim:,} parameters")
        return replace(self, _width=width, _signed=signed)

    def reduce(self, task: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        return reduce(combine, map(task, self._slabs(self._rows, self._slab_rows)))

    def select(self, indices: Indices) -> tuple[Block, Indices]:
        return self._buffers.select(indices)

    def sample(self, count: int) -> Block:
        return next(self._slabs(self._rows, min(count, self.window)))

    def identity(self) -> Iterable[object]:
        return self._checksums, self.features, self._rows.start, self.n, self.memory

    def split(self, count: int) -> list[Blocks]:
        edges = (self.n * k // count for k in range(count + 1))
        return [replace(self, _rows=self._rows[start:stop]) for start, stop in pairwise(edges)]

    def arrange(self, order: orders.Order) -> orders.Order:
        if order.needs_gradients:
            raise ValueError(
                f"{order.name} keeps a place for each row in memory, and these data are not in "
                "memory: use reshuffle"
            )
        block = orders.Block(self._block_rows, BUFFER_BLOCKS)
        return ReadAhead(by_blocks(order, block), self._buffers.expect)

    def excerpt(self, most: int) -> Dataset:
        """A random sample in memory: up to `most` rows, and no more than the budget allows."""
        block = self.sample(min(most, self.memory // (64 * (len(self.classes) + 1))))
        weights = block.weights if len(block.weights) else None
        return Dataset(block.matrix(), block.y, weights, self.notes, self.encoder)

    def without(self, count: int) -> "Store":
        """All rows but those of an `excerpt` of this length."""
        return replace(self, _rows=self._rows[count:]).normalised()

    def normalised(self) -> "Store":
        """The same rows, with weights that average 1."""
        if not self._pile.weighted:
            return self
        mean = self.reduce(lambda block: float(np.sum(block.weights / self.n)))
        return replace(self, _mean_weight=self._mean_weight * mean)

    @cached_property
    def _slab_rows(self) -> int:
        """Few enough to stay in the CPU's cache, unless adding up their sums would cost more."""
        wanted = min(max(2**21, 2**13 * self.features), 2**28) // self._row_bytes
        return max(min(wanted, self.memory // 8 // (self._row_bytes + 24 * self._width)), 1)

    @property
    def _buffers(self) -> Buffers:
        """Each thread has its own; so has a forked process, in which the reader is not running."""
        mine: dict[Any, Buffers] = vars(self._threads)
        if (process := os.getpid()) not in mine:
            load = partial(Store._load, replace(self))  # a copy, or the cycle would keep the memory
            mine[process] = Buffers(self._pile, self._rows, self._block_rows, load)
        return mine[process]

    def _slabs(self, rows: range, length: int) -> Iterator[Block]:
        """Each takes the place of the last. Fresh pages would make a Dask worker thrice as slow."""
        pile, capacity = self._pile, -1
        for run in runs(rows, length):
            if (entries := pile.count_entries(run)) > capacity:
                room, capacity = pile.room(len(run), entries), entries
            self._load(run, room, 0, 0)
            yield pile.view(room, run.start).part(0, len(run))

    def _load(self, rows: range, room: Room, row: int, entry: int) -> None:
        self._pile.load(rows, room, row, entry)
        y = room["y"][row : row + len(rows)]
        if self.classes and not 0 <= y.min() <= y.max() < len(self.classes):
            raise self._pile.damaged("a class is out of range")
        if self._signed:
            y += y - 1
        if self._pile.weighted:
            room["weights"][row : row + len(rows)] /= self._mean_weight
