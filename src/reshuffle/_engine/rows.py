"""Dense and sparse rows have one interface here, with all that is computed from one row."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types

from reshuffle._engine.jit import generic, helper, ordered, specialised
from reshuffle._engine.vectors import (
    CACHE_LINE,
    Operand,
    doubles,
    gather,
    index_at,
    instruction,
    lanes,
    load,
    prefetch,
    prefetch_item,
    scatter,
    splat,
    store,
    total,
)
from reshuffle._types import Array, Floats, Indices

#: Bytes of a row to ask for at once. Past these, the processor's own prefetcher has caught on.
_HEAD = 16384
#: The entries by which a pass in order asks for memory in advance.
_AHEAD = 384


@helper
def _prefetch_bytes(array: Array, start: int, stop: int) -> None:
    for line in range((min(stop - start, _HEAD) + CACHE_LINE - 1) // CACHE_LINE):
        prefetch(array, start + line * CACHE_LINE)
    prefetch(array, stop - 1)


class Dense(NamedTuple):
    values: Floats

    def length(self, i: int) -> int:
        return int(self.values.shape[1])

    def entry(self, i: int, place: int) -> tuple[Any, Any]:
        return np.uint64(place), np.float64(self.values[i, place])

    def dot(
        self, i: int, w: Floats, offset: int, cut: float | None, queue: Indices | None
    ) -> tuple[float, float]:
        values, width = self.values, self.values.shape[1]
        whole, ahead, pace = _share_of_fetching(self, queue)
        even = odd = xx = yy = splat(w, 0)
        for j in range(0, whole, 8):
            prefetch(values, ahead + pace * j)
            x, y = doubles(values, i * width + j), doubles(values, i * width + j + 4)
            even = even + x * _cut(load(w, offset + j), cut)
            odd = odd + y * _cut(load(w, offset + j + 4), cut)
            xx, yy = xx + x * x, yy + y * y
        rest = square = 0.0
        for place in range(np.uint64(whole), np.uint64(width)):
            x = np.float64(values[i, place])
            rest = plus(rest, x * _cut(w[np.uint64(offset) + place], cut))
            square = plus(square, x * x)
        return total(even + odd) + rest, total(xx + yy) + square

    def add_row(self, i: int, factor: float, w: Floats, offset: int, queue: Indices | None) -> None:
        values, width = self.values, self.values.shape[1]
        whole, ahead, pace = _share_of_fetching(self, queue)
        for j in range(0, whole, 8):
            prefetch(values, ahead + pace * j)
            for k in range(j, j + 8, 4):
                store(w, offset + k, load(w, offset + k) + factor * doubles(values, i * width + k))
        for place in range(np.uint64(whole), np.uint64(width)):
            w[np.uint64(offset) + place] += factor * values[i, place]

    def fetch(self, soon: int, later: int, queue: Indices | None) -> None:
        size = self.values.shape[1] * self.values.itemsize
        start, stop = soon * size, (soon + 1) * size
        if queue is not None:  # only what is left of the last row is due now
            start, stop, queue[0], queue[1] = queue[0], queue[1], start, stop
        _prefetch_bytes(self.values, start, stop)


@helper
def _share_of_fetching(rows: Dense, queue: Indices | None) -> tuple[int, int, int]:
    """Count the entries in pairs of vectors, and give the first byte to ask for and the pace.

    A processor drops most of a long burst of requests. So each sweep of a row asks for half of the
    queued row as it goes.
    """
    whole = rows.values.shape[1] & ~7
    if queue is None:
        return whole, 0, 0
    ahead, half = queue[0], rows.values.itemsize >> 1
    pace = half if ahead + half * whole <= queue[1] else 0
    queue[0] += pace * whole
    return whole, ahead, pace


class Sparse(NamedTuple):
    """This is CSR with sorted, distinct columns, whose unsigned indices need no test for a sign."""

    values: Floats
    columns: Array
    starts: Array

    def length(self, i: int) -> Any:
        return index_at(self.starts, i + 1) - index_at(self.starts, i)

    def entry(self, i: int, place: int) -> tuple[Any, Any]:
        at = np.uint64(index_at(self.starts, i)) + np.uint64(place)
        return np.uint64(self.columns[at]), np.float64(self.values[at])

    def dot(
        self, i: int, w: Floats, offset: int, cut: float | None, queue: Indices | None
    ) -> tuple[float, float]:
        at, stop = index_at(self.starts, i), index_at(self.starts, i + 1)
        sums = squares = splat(w, 0)
        while at + 4 < stop:
            if queue is None:  # the rows come in their own order
                prefetch_item(self.values, at + _AHEAD)
                prefetch_item(self.columns, at + _AHEAD)
            x = doubles(self.values, at)
            sums = sums + x * _cut(gather(w, offset, self.columns, at, 4), cut)
            squares = squares + x * x
            at += 4
        if at < stop:
            x = doubles(self.values, at, stop - at)
            sums = sums + x * _cut(gather(w, offset, self.columns, at, stop - at), cut)
            squares = squares + x * x
        return total(sums), total(squares)

    def add_row(self, i: int, factor: float, w: Floats, offset: int, queue: Indices | None) -> None:
        values, columns, starts = self
        at, stop = index_at(starts, i), index_at(starts, i + 1)
        while at + 4 < stop:
            if queue is None:
                prefetch_item(values, at + _AHEAD)
                prefetch_item(columns, at + _AHEAD)
            moved = gather(w, offset, columns, at, 4) + factor * doubles(values, at)
            scatter(moved, w, offset, columns, at, 4)
            at += 4
        if at < stop:
            rest = stop - at
            moved = gather(w, offset, columns, at, rest) + factor * doubles(values, at, rest)
            scatter(moved, w, offset, columns, at, rest)

    def fetch(self, soon: int, later: int, queue: Indices | None) -> None:
        # All at once: the arithmetic is slow enough for memory to finish meanwhile.
        values, columns, starts = self
        prefetch_item(starts, later)
        at = index_at(starts, soon)
        last = min(index_at(starts, soon + 1) + 2, at + _HEAD // 12)  # spare lanes wait for it too
        while at + 8 < last:
            prefetch_item(columns, at)
            prefetch_item(values, at)
            prefetch_item(values, at + 8)
            at += 16
        prefetch_item(columns, min(at, last))
        prefetch_item(values, min(at, last))
        prefetch_item(columns, last)
        prefetch_item(values, last)


Rows: TypeAlias = Dense | Sparse


@generic
def length(rows: Rows, i: int) -> Any:
    """Count the entries stored for row i."""
    return rows.length(i)


@generic
def entry(rows: Rows, i: int, place: int) -> tuple[Any, Any]:
    """Return the column and the value of one of them."""
    return rows.entry(i, place)


@generic
def fetch(rows: Rows, soon: int, later: int, queue: Indices | None) -> None:
    """Prefetch the row `soon`, and what is needed to find the row `later`.

    Given a `queue` of two numbers, it may leave the work to the `dot` and `add_row` that follow.
    """
    rows.fetch(soon, later, queue)


@generic
def dot(
    rows: Rows, i: int, w: Floats, offset: int, cut: float | None, queue: Indices | None
) -> tuple[float, float]:
    """Return row i times `w` from `offset` on, which is first soft-thresholded at any `cut`.

    Also the row's squared norm, which is compiled away where it is not used.
    """
    return rows.dot(i, w, offset, cut, queue)


@instruction(lambda value, cut: value)
def _cut(builder: Any, value: Operand, cut: Operand) -> Any:
    """This is `soft` for a number or a vector. A `cut` of None leaves it as it is."""
    if cut.kind == types.none:
        return value.value
    nearest, limit = value.value, cut.cast(value.kind)
    for symbol, end in (">", limit), ("<", builder.fneg(limit)):
        nearest = builder.select(builder.fcmp_ordered(symbol, nearest, end), end, nearest)
    return builder.fsub(value.value, nearest)


@ordered
def plus(a: float, b: float) -> float:
    """Add in order, which keeps the loop around it from being vectorised."""
    return a + b


@generic
def add_row(
    rows: Rows, i: int, factor: float, w: Floats, offset: int, queue: Indices | None
) -> None:
    """Add a multiple of row i to the part of `w` that begins at `offset`."""
    rows.add_row(i, factor, w, offset, queue)


@helper
def squared_norm(rows: Rows, i: int) -> float:
    square = 0.0
    for place in range(length(rows, i)):
        _, x = entry(rows, i, place)
        square += x * x
    return square


@helper
def soft(value: Any, threshold: Any) -> Any:
    """Move `value` towards zero by `threshold`, and no further. NaN stays NaN."""
    return value - min(max(value, -threshold), threshold)


@specialised
def collect(
    rows: Rows,
    i: int,
    theta: Floats,
    outputs: int,
    cut: float | None,
    z: Floats,
    queue: Indices | None,
) -> float:
    """Set `z` to row i times the flat (features, outputs) `theta`, soft-thresholded at `cut`.

    Returns the row's squared norm.
    """
    if outputs == 1:
        z[0], square = dot(rows, i, theta, 0, cut, queue)
        return square
    for k in range(outputs):
        z[k] = 0.0
    count, whole, square = length(rows, i), outputs - outputs % lanes(z), 0.0
    for place in range(0, count, 2):
        (a, x), (b, y) = entry(rows, i, place), entry(rows, i, min(place + 1, count - 1))
        a, b, y = a * np.uint64(outputs), b * np.uint64(outputs), y * (place + 1 < count)
        square += x * x + y * y
        for k in range(0, whole, lanes(z)):
            first, second = load(theta, a + np.uint64(k)), load(theta, b + np.uint64(k))
            store(z, k, load(z, k) + (x * _cut(first, cut) + y * _cut(second, cut)))
        for rest in range(np.uint64(whole), np.uint64(outputs)):
            z[rest] += x * _cut(theta[a + rest], cut) + y * _cut(theta[b + rest], cut)
    return square


@specialised
def spread(
    rows: Rows, i: int, u: Floats, outputs: int, theta: Floats, queue: Indices | None
) -> None:
    """Add the outer product of row i and `u` to the flat (features, outputs) matrix `theta`."""
    if outputs == 1:
        add_row(rows, i, u[0], theta, 0, queue)
        return
    whole = outputs - outputs % lanes(u)
    for place in range(length(rows, i)):
        j, x = entry(rows, i, place)
        first = j * np.uint64(outputs)
        for k in range(0, whole, lanes(u)):
            at = first + np.uint64(k)
            store(theta, at, load(theta, at) + x * load(u, k))
        for rest in range(np.uint64(whole), np.uint64(outputs)):
            theta[first + rest] += x * u[rest]
