"""The block store puts rows on disk behind the same interface as rows in memory."""

import os
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from reshuffle import orders
from reshuffle._types import Array, Indices
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.data.encode.columns import Number
from reshuffle.data.encode.encoder import Encoded, Encoder
from reshuffle.data.store import budget
from reshuffle.data.store.buffers import BUFFER_BLOCKS, BUFFERS, Buffers, ReadAhead, by_blocks
from reshuffle.data.store.files import FOR_SPLITS, Buffer, RowFiles, runs
from reshuffle.data.store.scratch import scratch
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.storage import Blocks, Stored, add

T = TypeVar("T")

#: Bytes. The rows on disk are mixed already, so a larger buffer would only miss the CPU's cache.
_LARGEST_BUFFER = 2**24
#: Bytes. On wide rows, the many passes of a fit would otherwise spend their time on opening files.
_SLAB_IN_ANY_BUDGET = 800_000
#: About how many copies of a model a fit holds at once.
_COPIES = 16
#: Rows that are read at a time without their features.
_BARE_ROWS = 2**13


@dataclass(repr=False, eq=False)
class Store(TrainingSet, Stored):  # type: ignore[override]
    """A store holds encoded rows on disk, in random order. `Linear` and `MLP` take it.

    As a context manager, it removes temporary blocks when the `with` statement ends.

    Attributes
    ----------
    n, features, feature_names, classes, task, loss, notes, encoder
        As for a `Dataset`.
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
    _files: RowFiles
    _checksums: dict[str, int]
    _temporary: bool
    _rows: range
    _mean_weight: float = 1.0
    _width: int = 1
    _signed: bool = False
    _own_units: bool = False
    _threads: threading.local = field(default_factory=threading.local, init=False)

    def __post_init__(self) -> None:
        files = self._files
        self.n = len(self._rows)
        self.dense = files.dense
        self.entries = files.count_entries(self._rows)
        self.folder = files.folder
        self._row_bytes = files.nbytes // files.n + 64  # with its indices and steps
        buffer = min(self.memory // (2 * BUFFERS), _LARGEST_BUFFER)
        self._block_rows = max(buffer // (BUFFER_BLOCKS * self._row_bytes), 1)
        # No longer than the shortest buffer of the block order, so that it spans two at most.
        blocks = -(-self.n // self._block_rows)
        fewest = blocks // -(-blocks // BUFFER_BLOCKS) - 1
        self.window = self._block_rows * (fewest if blocks > BUFFER_BLOCKS else BUFFER_BLOCKS)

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

    def in_own_units(self) -> "Store":
        return replace(self, _own_units=True)

    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        return reduce(combine, map(task, self._slabs(self._rows, self._slab_rows)))

    def select(self, indices: Indices) -> tuple[RowBlock, Indices]:
        return self._buffers.select(indices)

    def sample(self, count: int) -> RowBlock:
        return next(self._slabs(self._rows, min(count, self.window)))

    def identity(self) -> Iterable[object]:
        used = {name: found for name, found in self._checksums.items() if name not in FOR_SPLITS}
        return used, self.features, self._rows.start, self.n, self.memory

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

    def arguments(self) -> dict[str, Any]:
        return {"X": self}

    def excerpt(self) -> Dataset:
        return next(self.pieces())

    def pieces(self, features: bool = True) -> Iterator[Dataset]:
        room = max(min(self.window, self.memory // (64 * (len(self.classes) + 1))), 1)
        for rows in runs(self._rows, room if features else _BARE_ROWS):
            if features:
                X, vectors = self._files.read(rows)
            else:
                X, vectors = np.empty((len(rows), 0)), self._files.read_vectors(rows)
            yield Dataset(self.encoder, self.notes, X, **vectors)

    def subsets(self, masks: Callable[[Dataset], list[Array]]) -> list[TrainingSet]:
        """The copies lie beside this store, where a cluster sees them, until they are dropped."""
        copies: dict[int, RowFiles] = {}
        for piece in self.pieces():
            rows = Encoded(piece.X, {name: getattr(piece, name) for name in self._files.vectors})
            for number, mask in enumerate(masks(piece)):
                if number not in copies:
                    copies[number] = self._empty_files()
                if mask.any():
                    copies[number].append(rows.take(np.flatnonzero(mask)))
        none = piece.take(np.arange(0))
        return [self._of(files) if files.n else none for files in copies.values()]

    def _empty_files(self) -> RowFiles:
        with scratch(self.folder.parent) as folder:
            files = RowFiles(folder, self.features, self.dense, self._files.vectors)
            weakref.finalize(files, shutil.rmtree, folder, ignore_errors=True)
        return files

    def _of(self, files: RowFiles) -> "Store":
        rows = range(files.n)
        return Store(self.encoder, [], self.memory, files, files.seal(), True, rows).normalised()

    def normalised(self) -> "Store":
        """Return the same rows, with weights that average 1."""
        if "weights" not in self._files.vectors:
            return self
        mean = self.reduce(lambda block: float(np.sum(block.weights / self.n)))
        return replace(self, _mean_weight=self._mean_weight * (mean or 1))

    @cached_property
    def _slab_rows(self) -> int:
        """A slab stays in the CPU's cache, unless adding up so many sums would cost more."""
        wanted = min(max(2**21, 2**13 * self.features), 2**28) // self._row_bytes
        room = max(self.memory // 8, min(2**12 * self.features, _SLAB_IN_ANY_BUDGET))
        return max(min(wanted, room // (self._row_bytes + 24 * self._width)), 1)

    @property
    def _buffers(self) -> Buffers:
        """Each thread has its own buffers. So has a forked process, which has no reader running."""
        mine: dict[Any, Buffers] = vars(self._threads)
        if (process := os.getpid()) not in mine:
            twin = replace(self)  # a copy, or the cycle would keep the memory
            size = self._block_rows
            mine[process] = Buffers(self._files, self._rows, size, twin._load)
        return mine[process]

    def _slabs(self, rows: range, length: int) -> Iterator[RowBlock]:
        """Each slab overwrites the last. Fresh pages would make a Dask worker thrice as slow."""
        capacity = -1
        for run in runs(rows, length):
            if (entries := self._files.count_entries(run)) > capacity:
                buffer = self._files.allocate(len(run), entries)
                capacity = entries
            self._load(run, buffer, 0, 0)
            yield self._files.view(buffer, run.start).part(0, len(run))

    def _load(self, rows: range, buffer: Buffer, row: int, entry: int) -> None:
        self._files.load(rows, buffer, row, entry)
        here = slice(row, row + len(rows))
        y = buffer["y"][here]
        if self.classes and not 0 <= y.min() <= y.max() < len(self.classes):
            raise self._files.damaged("a class is out of range")
        if self._signed:
            y += y - 1
        if self._own_units and isinstance(target := self.encoder.target, Number):
            y += target.mean / target.scale  # in this order, a zero comes back as exactly zero
            y *= target.scale
        if "weights" in buffer:
            buffer["weights"][here] /= self._mean_weight
