"""Data as blocks of rows. Values, gradients, Hessians and gaps are all sums over blocks."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from reshuffle import _threads
from reshuffle._engine import products
from reshuffle._engine.rows import Dense, Rows, Sparse
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.orders import Order
from reshuffle.problems.inputs import frozen

T = TypeVar("T")

#: Entries to a block in memory: few enough that a second sweep finds them in the cache.
_SLAB = 2**19
UNWEIGHTED = frozen(np.empty(0))
_NO_ROWS = np.empty(0, dtype=bool)


def rows_of(X: MatrixLike) -> Rows:
    """The engine's view of a checked matrix."""
    if not sparse.issparse(X):
        return Dense(frozen(X))
    columns, starts = (frozen(part.view(f"u{part.itemsize}")) for part in (X.indices, X.indptr))
    return Sparse(frozen(X.data), columns, starts)


@dataclass(frozen=True)
class Block:
    """Some rows, with their targets, and the products that sums over them are made of.

    Products are with `[X 1]`: matrices of coefficients have a row for each feature, then one for
    the intercepts, and a column for each output.
    """

    rows: Rows
    features: int
    y: Floats
    weights: Floats  # empty if all are 1
    start: int = 0  # the number of the first row in the whole data
    offsets: Floats | None = None  # subtracted from every row

    def __len__(self) -> int:
        return len(self.y)

    @property
    def entries(self) -> int:
        rows = self.rows
        return (
            rows.values.size if isinstance(rows, Dense) else int(rows.starts[-1] - rows.starts[0])
        )

    @property
    def targets(self) -> Floats:
        return self.y[:, None]

    def weighted(self, values: Floats) -> Floats:
        return values * self.weights[:, None] if len(self.weights) else values

    def total(self, values: Floats) -> float:
        return float(self.weighted(values).sum())

    def times(self, theta: Floats, unneeded: Array = _NO_ROWS) -> Floats:
        """The margins, (rows, outputs). `theta` may lack the row of intercepts.

        Rows marked as `unneeded` may get any finite value.
        """
        rows, outputs = self._centred_rows(), theta.shape[1]
        if isinstance(rows, Dense):
            z: Floats = rows.values @ theta[: self.features]
        else:
            z = np.zeros((len(self), outputs))
            products.times(rows, theta.ravel(), _several(outputs), unneeded, np.empty(outputs), z)
        if len(theta) > self.features:
            z += theta[-1]
        return z

    def gather(self, u: Floats) -> Floats:
        """`[X 1]' diag(weights) u`."""
        rows, u, outputs = self._centred_rows(), self.weighted(u), u.shape[1]
        out = np.zeros((self.features + 1, outputs))
        if isinstance(rows, Dense):
            np.matmul(rows.values.T, u, out=out[:-1])
        else:
            products.gather(rows, u, _several(outputs), np.empty(outputs), out.ravel())
        out[-1] = u.sum(axis=0)
        return out

    def gram(self, c: Floats) -> Floats:
        """`[X 1]' diag(weights c) [X 1]`, for a column `c` that is not negative."""
        rows, c = self._centred_rows(), self.weighted(c)
        out = np.zeros((self.features + 1,) * 2)
        if isinstance(rows, Dense):
            root = np.sqrt(c)
            scaled = rows.values * root
            out[:-1, :-1] = scaled.T @ scaled
            out[-1, :-1] = out[:-1, -1] = root[:, 0] @ scaled
            out[-1, -1] = c.sum()
            return out
        products.gram(rows, c.ravel(), out)
        return out + np.tril(out, -1).T

    def gram_diagonal(self, c: Floats) -> Floats:
        """The diagonal of `gram` for each column of `c`."""
        c, out = self.weighted(c), np.zeros((self.features + 1, c.shape[1]))
        products.gram_diagonal(self._centred_rows(), c, out)
        out[-1] = c.sum(axis=0)
        return out

    def squared_norms(self) -> Floats:
        out = np.empty(len(self))
        products.squared_norms(self._centred_rows(), out)
        return out[:, None]

    def matrix(self) -> MatrixLike:
        """The rows, less the offsets, as an array or a CSR array."""
        rows = self.rows
        if isinstance(rows, Dense):
            return rows.values if self.offsets is None else rows.values - self.offsets
        stored = slice(rows.starts[0], rows.starts[-1])
        columns, starts = (
            part.view(f"i{part.itemsize}")
            for part in (rows.columns[stored], rows.starts - rows.starts[0])
        )
        X = sparse.csr_array((rows.values[stored], columns, starts), (len(self), self.features))
        if self.offsets is None:
            return X
        return X - sparse.csr_array(self.offsets[None])[np.zeros(len(self), dtype=int)]

    def array(self) -> Floats:
        """The rows written out in full. Meant for a small part of the data."""
        X = self.matrix()
        return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)

    def part(self, start: int, stop: int) -> "Block":
        rows = self.rows
        return replace(
            self,
            rows=Dense(rows.values[start:stop])
            if isinstance(rows, Dense)
            else rows._replace(starts=rows.starts[start : stop + 1]),
            y=self.y[start:stop],
            weights=self.weights[start:stop],
            start=self.start + start,
        )

    def take(self, chosen: Indices) -> "Block":
        """A copy of some rows."""
        weights = frozen(self.weights[chosen]) if len(self.weights) else UNWEIGHTED
        rows = self._centred_rows()
        if isinstance(rows, Dense):
            rows = Dense(frozen(rows.values[chosen]))
        else:
            rows = _some_rows(rows, chosen)
        return Block(rows, self.features, frozen(self.y[chosen]), weights, self.start)

    def columns(self, chosen: Indices) -> "Block":
        """A copy of some columns, in ascending order."""
        X = self.matrix()
        X = X[:, chosen] if sparse.issparse(X) else X.take(chosen, axis=1)
        return replace(self, rows=rows_of(X), features=len(chosen), offsets=None)

    def _centred_rows(self) -> Rows:
        return self.rows if self.offsets is None else rows_of(self.matrix())


def _some_rows(rows: Sparse, chosen: Indices) -> Sparse:
    """SciPy would first check the whole matrix, which costs more than a sample does."""
    first = rows.starts[chosen].astype(np.int64)
    lengths = rows.starts[chosen + 1].astype(np.int64) - first
    starts = np.append(0, lengths.cumsum())
    at = np.repeat(first - starts[:-1], lengths) + np.arange(starts[-1])
    return Sparse(
        *map(frozen, (rows.values[at], rows.columns[at], starts.astype(rows.starts.dtype)))
    )


def _several(outputs: int) -> int | None:
    return outputs if outputs > 1 else None


def add(left: Any, right: Any) -> Any:
    """Sum numbers, arrays, or tuples of them. Arrays on the left are overwritten."""
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    left += right
    return left


class Blocks(ABC):
    """Where a problem's rows are: in memory, on disk, or on a cluster."""

    n: int
    features: int
    #: The number of stored entries of X.
    entries: int
    dense: bool
    #: All rows as one block, if they are in memory. Only then may a method keep state for each row.
    whole: Block | None = None
    #: The bytes that a fit may use.
    memory: float = math.inf
    #: The most rows to `select` at once.
    window = sys.maxsize

    @abstractmethod
    def reduce(self, task: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        """Combine the task's results over all blocks, always in the same order.

        A block may be overwritten once its task has ended, so a result must not be a view of it.
        """

    @abstractmethod
    def select(self, indices: Indices) -> tuple[Block, Indices]:
        """A block that holds these rows, and the indices that they have there."""

    @abstractmethod
    def sample(self, count: int) -> Block:
        """Up to `count` rows that stand for all; the same ones each time."""

    @abstractmethod
    def identity(self) -> Iterable[object]:
        """What tells these data from any other."""

    @abstractmethod
    def split(self, count: int) -> list["Blocks"]:
        """Shards of nearly equal size, each of which stands for all rows."""

    def arrange(self, order: Order) -> Order:
        """The order in which these rows are visited when `order` is asked for."""
        return order

    def remember(self, compute: Callable[[Block], Array]) -> Callable[[Block], Array]:
        """`compute`, with its results kept: all if the rows are in memory, else the latest."""
        kept: dict[int, Array] = {}
        everything = self.whole is not None

        def recall(block: Block) -> Array:
            if (found := kept.get(block.start)) is None:
                if not everything:
                    kept.clear()
                found = kept[block.start] = compute(block)
            return found

        return recall


class Stored(Blocks):
    """Rows that bring their own targets and weights, and so stand in place of `X, y`."""

    #: The labels that the targets count from 0. Empty for regression.
    classes: list[str]

    @abstractmethod
    def for_model(self, dim: int, width: int, signed: bool = False) -> Blocks:
        """The rows for a model of `dim` numbers that computes `width` values for a row at once.

        If `signed`, the two classes are -1 and +1.
        """

    def class_codes(self, classifies: bool, **arguments: object) -> Array | None:
        """The classes of a problem on these rows, whose other `arguments` must be left out."""
        if given := [name for name, value in arguments.items() if value is not None]:
            raise ValueError(f"a store brings its own targets and weights: leave out {given[0]}")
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
    """Checked arrays, swept in slabs so that temporaries stay small."""

    whole: Block

    def __init__(self, X: MatrixLike, y: Floats, weights: Floats = UNWEIGHTED, outputs: int = 1):
        self.n, self.features = X.shape
        self.whole = Block(rows_of(X), self.features, frozen(y), frozen(weights))
        self.entries, self.dense = self.whole.entries, not sparse.issparse(X)
        self._outputs = outputs

    @cached_property
    def _slabs(self) -> list[Block]:
        # Each slab adds a whole gradient, or Hessian, to the sum: it must outweigh that.
        if self.dense:
            count = min(self.entries // _SLAB, self.n // (1024 if self.features < 4096 else 64))
        else:  # in pairs, for two cores
            count = min(self.entries * self._outputs // _SLAB, self.entries // (8 * self.features))
            count = 2 * min(count // 2, 4)
        count = min(self.n, max(count, self.n * self._outputs // _SLAB, 1))
        edges = np.linspace(0, self.n, count + 1).astype(int).tolist()
        return [self.whole.part(start, stop) for start, stop in pairwise(edges)]

    def reduce(self, task: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        slabs = self._slabs
        threads = 1 if self.dense or len(slabs) == 1 else _threads.allowed()  # BLAS has its own
        if threads == 1:
            return reduce(combine, map(task, slabs))
        with ThreadPoolExecutor(threads) as pool:
            rounds = (slabs[start : start + threads] for start in range(0, len(slabs), threads))
            return reduce(combine, chain.from_iterable(pool.map(task, some) for some in rounds))

    def select(self, indices: Indices) -> tuple[Block, Indices]:
        return self.whole, indices

    def sample(self, count: int) -> Block:
        if count >= self.n:
            return self.whole
        return self.whole.take(np.random.default_rng(0).choice(self.n, count, replace=False))

    def identity(self) -> Iterable[object]:
        return self.features, *self.whole.rows, self.whole.y, self.whole.weights

    def split(self, count: int) -> list[Blocks]:
        dealt = np.array_split(np.random.default_rng(0).permutation(self.n), count)
        parts = (self.whole.take(np.sort(chosen)) for chosen in dealt)
        return [InMemory(part.matrix(), part.y, part.weights, self._outputs) for part in parts]
