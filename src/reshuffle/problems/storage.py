"""This module says where a problem's rows are. Values and gaps are sums over their blocks."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from scipy import sparse

from reshuffle import _threads
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.orders import Order
from reshuffle.problems.blocks import NO_OFFSETS, UNWEIGHTED, RowBlock, rows_of
from reshuffle.problems.inputs import frozen

T = TypeVar("T")

#: Entries to a block in memory: few enough that a second sweep finds them in the cache.
_SLAB = 2**20
#: Margins to a block, so that the arrays of a loss stay in the cache, unless the model is larger.
_MARGINS = 2**16
#: The most threads that share a pass.
_RUNS = 16


def add(left: Any, right: Any) -> Any:
    """Sum numbers, arrays, or tuples of them. Arrays on the left are overwritten."""
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    left += right
    return left


class Blocks(ABC):
    """These are a problem's rows, whether they lie in memory, on disk or on a cluster."""

    n: int
    features: int
    #: The number of stored entries of X.
    entries: int
    dense: bool
    #: All rows as one block, if they are in memory. Only then may a method keep state for each row.
    whole: RowBlock | None = None
    #: The bytes that a fit may use.
    memory: float = math.inf
    #: The most rows to `select` at once.
    window = sys.maxsize

    @abstractmethod
    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        """Combine the task's results over all blocks, always in the same order.

        A block may be overwritten once its task has ended, so a result must not be a view of it.
        """

    @abstractmethod
    def select(self, indices: Indices) -> tuple[RowBlock, Indices]:
        """Return a block that holds these rows, and the indices that they have there."""

    @abstractmethod
    def sample(self, count: int) -> RowBlock:
        """Return up to `count` rows that stand for all, and the same ones each time."""

    @abstractmethod
    def identity(self) -> Iterable[object]:
        """Return what tells these data from any other."""

    @abstractmethod
    def split(self, count: int) -> list["Blocks"]:
        """Return shards of nearly equal size, each of which stands for all rows."""

    def arrange(self, order: Order) -> Order:
        """Return the order in which these rows are visited when `order` is asked for."""
        return order

    def narrowed(self, columns: Indices) -> "Blocks":
        """Return the same rows, with only these columns, in ascending order."""
        return _Narrowed(self, columns)

    def remember(self, compute: Callable[[RowBlock], T]) -> "Remembered[T]":
        """Return `compute` with its results kept: all for rows in memory, and else the latest."""
        return Remembered(compute, keeps_all=self.whole is not None)


class Remembered(Generic[T]):
    """This is a function of a block that is not called again for the same block."""

    def __init__(self, compute: Callable[[RowBlock], T], keeps_all: bool) -> None:
        self._compute = compute
        self._keeps_all = keeps_all
        self._kept: dict[int, T] = {}

    def __call__(self, block: RowBlock) -> T:
        found = self._kept.get(block.start)
        return self.keep(block, self._compute(block)) if found is None else found

    def keep(self, block: RowBlock, result: T) -> T:
        """Take a result that was found in another way."""
        if not self._keeps_all:
            self._kept.clear()
        self._kept[block.start] = result
        return result


class _Narrowed(Blocks):
    """It picks the columns from each block as that is read."""

    def __init__(self, source: Blocks, columns: Indices) -> None:
        self._source = source
        self._columns = columns
        self.n = source.n
        self.features = len(columns)
        self.dense = source.dense
        self.entries = source.n * len(columns) if source.dense else source.entries
        self.memory = source.memory
        self.window = source.window

    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        return self._source.reduce(lambda block: task(block.columns(self._columns)), combine)

    def select(self, indices: Indices) -> tuple[RowBlock, Indices]:
        block, local = self._source.select(indices)
        chosen = block.take(local.ravel()).columns(self._columns)
        return chosen, np.arange(local.size).reshape(local.shape)

    def sample(self, count: int) -> RowBlock:
        return self._source.sample(count).columns(self._columns)

    def identity(self) -> Iterable[object]:
        return *self._source.identity(), self._columns

    def split(self, count: int) -> list[Blocks]:
        return [_Narrowed(shard, self._columns) for shard in self._source.split(count)]

    def arrange(self, order: Order) -> Order:
        return self._source.arrange(order)


class Stored(Blocks):
    """These rows bring their own targets and weights, and so stand in place of `X, y`."""

    #: The labels that the targets count from 0. Empty for regression.
    classes: list[str]

    @abstractmethod
    def for_model(self, dim: int, width: int, signed: bool = False) -> Blocks:
        """Return the rows for a model of `dim` numbers, with `width` values for a row at once.

        If `signed`, the two classes are -1 and +1.
        """

    @abstractmethod
    def in_own_units(self) -> "Stored":
        """Return the same rows, with targets that are not standardised."""

    def class_codes(self, classifies: bool, **arguments: object) -> Array | None:
        """Return the classes of a problem on these rows, which takes none of the `arguments`."""
        if given := [name for name, value in arguments.items() if value is not None]:
            raise ValueError(
                f"a store brings its own targets, weights and offsets: leave out {given[0]}"
            )
        if classifies and not self.classes:
            raise ValueError(
                "the store's target is a number: open it with task='classification', "
                "or choose a loss for regression"
            )
        if not classifies and len(self.classes) > 2:
            raise ValueError(
                f"the store's target has {len(self.classes)} classes: use loss='multinomial', "
                "or open it with task='regression'"
            )
        return np.arange(len(self.classes)) if classifies else None


class InMemory(Blocks):
    """These are checked arrays, which are swept in slabs so that temporaries stay small."""

    whole: RowBlock

    def __init__(
        self,
        X: MatrixLike,
        y: Floats,
        weights: Floats = UNWEIGHTED,
        outputs: int = 1,
        offsets: Floats = NO_OFFSETS,
    ) -> None:
        self.n, self.features = X.shape
        self.whole = RowBlock(
            rows_of(X), self.features, frozen(y), frozen(weights), offsets=frozen(offsets)
        )
        self.entries = self.whole.entries
        self.dense = not sparse.issparse(X)
        self._outputs = outputs

    @cached_property
    def slabs(self) -> list[RowBlock]:
        """These blocks of a pass do not depend on the cores, so neither does any sum."""
        # Each slab adds a whole gradient, or Hessian, to the sum: it must outweigh that.
        if self.dense:
            count = min(self.entries // _SLAB, self.n // (64 + 16 * self._outputs))
        else:
            count = min(
                2 * self.entries * self._outputs // _SLAB, self.entries // (8 * self.features), 8
            )
        margins = min(max(_MARGINS, 2 * self.features * self._outputs), 8 * _MARGINS)
        count = max(count, self.n * self._outputs // margins)
        # The C library hands freed pages back to the system until it has once freed a larger block.
        # Faulting them in again for each of a loss's temporaries would triple the time of a pass.
        np.empty(16 * min(self.n * self._outputs, _MARGINS))
        return self._cut(count - count % 2)

    def in_slabs(self, count: int) -> "InMemory":
        """Return the same rows, cut into so many slabs."""
        twin = self.reweighted(self.whole.weights)
        twin.slabs = self._cut(count)
        return twin

    def _cut(self, count: int) -> list[RowBlock]:
        if (count := min(count, self.n)) <= 1:
            return [self.whole]
        edges = (self.n * k // count for k in range(count + 1))
        return [self.whole.part(start, stop) for start, stop in pairwise(edges)]

    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        slabs = self.slabs
        if len(slabs) == 1:
            return task(slabs[0])
        # Each thread adds up a run of slabs, so that only a few results are held at once.
        length = -(-len(slabs) // _RUNS)
        runs = [slabs[start : start + length] for start in range(0, len(slabs), length)]
        return reduce(
            combine, _threads.ordered_map(lambda run: reduce(combine, map(task, run)), runs)
        )

    def select(self, indices: Indices) -> tuple[RowBlock, Indices]:
        return self.whole, indices

    def sample(self, count: int) -> RowBlock:
        if count >= self.n:
            return self.whole
        return self.whole.take(_random_rows(self.n, count))

    def identity(self) -> Iterable[object]:
        whole = self.whole
        offsets = [whole.offsets] if len(whole.offsets) else []
        return self.features, *whole.rows, whole.y, whole.weights, *offsets

    def split(self, count: int) -> list[Blocks]:
        dealt = np.array_split(np.random.default_rng(0).permutation(self.n), count)
        return [self._holding(self.whole.take(np.sort(chosen))) for chosen in dealt]

    def narrowed(self, columns: Indices) -> Blocks:
        return self._holding(self.whole.columns(columns))

    def reweighted(self, weights: Floats) -> "InMemory":
        """Return the same rows, not a copy, with other weights."""
        whole = self.whole
        return InMemory(whole.matrix(), whole.y, weights, self._outputs, whole.offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrays may arrive in another process out of alignment, which changes BLAS's rounding."""
        whole = self.whole
        return _aligned_copy, (whole.matrix(), whole.y, whole.weights, self._outputs, whole.offsets)

    def _holding(self, block: RowBlock) -> "InMemory":
        return InMemory(block.matrix(), block.y, block.weights, self._outputs, block.offsets)


@lru_cache(maxsize=4)
def _random_rows(n: int, count: int) -> Indices:
    """Folds and searches ask again and again, and seeding takes a tenth of a small fit's time."""
    return frozen(np.random.default_rng(0).choice(n, count, replace=False))


def _aligned_copy(
    X: MatrixLike, y: Floats, weights: Floats, outputs: int, offsets: Floats
) -> InMemory:
    return InMemory(X.copy(), y.copy(), weights.copy(), outputs, offsets.copy())
