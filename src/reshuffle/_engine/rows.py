"""Rows of a matrix, dense or sparse, behind one interface, and what is computed from one row."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from reshuffle._engine.jit import generic, helper, ordered
from reshuffle._types import Array, Floats

_LINE = 64
# Past this much of a row, the processor's own prefetcher has caught on.
_PREFETCH_BYTES = 16384


def _prefetch(context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # The second level of the cache can wait for many more lines at once than the first.
        for_reading, second_level, data_cache = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [address, for_reading, second_level, data_cache])

    return types.void(array, types.intp), generate


#: Start loading the cache line at a byte offset into an array. Any offset is safe.
prefetch = cast(Callable[[Array, int], None], intrinsic(_prefetch))


@helper
def _prefetch_run(array: Array, start: int, count: int) -> None:
    first, size = start * array.itemsize, min(count * array.itemsize, _PREFETCH_BYTES)
    for line in range((size + _LINE - 1) // _LINE):
        prefetch(array, first + line * _LINE)
    prefetch(array, first + size - 1)


class Dense(NamedTuple):
    values: Floats

    def length(self, i: int) -> int:
        return int(self.values.shape[1])

    def entry(self, i: int, place: int) -> tuple[Any, Any]:
        return np.uint64(place), np.float64(self.values[i, place])

    def dot(self, i: int, w: Floats, offset: int, cut: float | None) -> float:
        total = 0.0
        for j in range(self.values.shape[1]):
            total += self.values[i, j] * _cut(w[np.uint64(offset + j)], cut)
        return total

    def add_row(self, i: int, factor: float, w: Floats, offset: int) -> None:
        for j in range(self.values.shape[1]):
            w[np.uint64(offset + j)] += factor * self.values[i, j]

    def fetch(self, soon: int, later: int, half: int) -> None:
        width = self.values.shape[1]
        _prefetch_run(self.values, soon * width + half * (width >> 1), (width + 1) >> 1)


class Sparse(NamedTuple):
    """CSR with sorted, distinct columns. Unsigned indices spare Numba its check for negatives."""

    values: Floats
    columns: Array
    starts: Array

    def length(self, i: int) -> Any:
        return np.int64(self.starts[i + 1]) - np.int64(self.starts[i])

    def entry(self, i: int, place: int) -> tuple[Any, Any]:
        at = np.uint64(self.starts[i]) + np.uint64(place)
        return np.uint64(self.columns[at]), np.float64(self.values[at])

    def dot(self, i: int, w: Floats, offset: int, cut: float | None) -> float:
        # Two scalar sums: the vector instructions that gather from `w` are slower.
        even, odd, one = 0.0, 0.0, np.uint64(1)
        at, stop = np.uint64(self.starts[i]), np.uint64(self.starts[i + 1])
        values, columns, first = self.values, self.columns, np.uint64(offset)
        while at + one < stop:
            even = _plus(even, values[at] * _cut(w[first + columns[at]], cut))
            odd = _plus(odd, values[at + one] * _cut(w[first + columns[at + one]], cut))
            at += one + one
        if at < stop:
            even += values[at] * _cut(w[first + columns[at]], cut)
        return even + odd

    def add_row(self, i: int, factor: float, w: Floats, offset: int) -> None:
        for at in range(np.uint64(self.starts[i]), np.uint64(self.starts[i + 1])):
            w[np.uint64(offset) + self.columns[at]] += factor * self.values[at]

    def fetch(self, soon: int, later: int, half: int) -> None:
        if half == 0:  # its arithmetic is slow enough for memory to finish meanwhile
            start: Any = np.int64(self.starts[soon])
            prefetch(self.starts, later * self.starts.itemsize)
            _prefetch_run(self.columns, start, length(self, soon))
            _prefetch_run(self.values, start, length(self, soon))


Rows: TypeAlias = Dense | Sparse


@generic
def length(rows: Rows, i: int) -> Any:
    """The number of entries stored for row i."""
    return rows.length(i)


@generic
def entry(rows: Rows, i: int, place: int) -> tuple[Any, Any]:
    """The column and the value of one of them."""
    return rows.entry(i, place)


@generic
def fetch(rows: Rows, soon: int, later: int, half: int) -> None:
    """Prefetch half 0 or 1 of the row `soon`, and what is needed to find the row `later`."""
    rows.fetch(soon, later, half)


@generic
def dot(rows: Rows, i: int, w: Floats, offset: int, cut: float | None) -> float:
    """Row i times the part of `w` that begins at `offset`, soft-thresholded at any `cut`."""
    return rows.dot(i, w, offset, cut)


@helper
def _cut(value: float, cut: float | None) -> Any:
    return value if cut is None else soft(value, cut)


@ordered
def _plus(total: float, term: float) -> float:
    return total + term


@generic
def add_row(rows: Rows, i: int, factor: float, w: Floats, offset: int) -> None:
    """Add a multiple of row i to the part of `w` that begins at `offset`."""
    rows.add_row(i, factor, w, offset)


@helper
def squared_norm(rows: Rows, i: int) -> float:
    total = 0.0
    for place in range(length(rows, i)):
        total += entry(rows, i, place)[1] ** 2
    return total


@helper
def soft(value: Any, threshold: Any) -> Any:
    """Move `value` towards zero by `threshold`, and no further. NaN stays NaN."""
    return value - min(max(value, -threshold), threshold)


@helper
def collect(rows: Rows, i: int, theta: Floats, outputs: int, cut: float | None, z: Floats) -> None:
    """`z` = row i times the flat (features, outputs) matrix `theta`, soft-thresholded at `cut`."""
    if outputs == 1:
        z[0] = dot(rows, i, theta, 0, cut)
        return
    for k in range(outputs):
        z[k] = 0.0
    for place in range(length(rows, i)):
        j, x = entry(rows, i, place)
        for k in range(outputs):
            value = theta[j * np.uint64(outputs) + np.uint64(k)]
            z[k] += x * _cut(value, cut)


@helper
def spread(rows: Rows, i: int, u: Floats, outputs: int, theta: Floats) -> None:
    """Add the outer product of row i and `u` to the flat (features, outputs) matrix `theta`."""
    if outputs == 1:
        add_row(rows, i, u[0], theta, 0)
        return
    for place in range(length(rows, i)):
        j, x = entry(rows, i, place)
        for k in range(outputs):
            theta[j * np.uint64(outputs) + np.uint64(k)] += x * u[k]
