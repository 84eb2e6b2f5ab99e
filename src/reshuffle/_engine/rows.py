"""Rows of a matrix, dense or sparse, behind one interface, and what is computed from one row."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reshuffle._engine.jit import generic, helper, ordered
from reshuffle._engine.vectors import (
    CACHE_LINE,
    Vector,
    doubles,
    lanes,
    load,
    prefetch,
    splat,
    store,
    total,
    where,
)
from reshuffle._types import Array, Floats, Indices

#: Bytes of a row to ask for at once. Past these, the processor's own prefetcher has caught on.
_HEAD = 16384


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
            even = even + x * _cut_lanes(load(w, offset + j), cut)
            odd = odd + y * _cut_lanes(load(w, offset + j + 4), cut)
            xx, yy = xx + x * x, yy + y * y
        rest = square = 0.0
        for place in range(np.uint64(whole), np.uint64(width)):
            x = np.float64(values[i, place])
            rest = _plus(rest, x * _cut(w[np.uint64(offset) + place], cut))
            square = _plus(square, x * x)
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
    """The entries that fill pairs of vectors; the first byte to ask for, and bytes for each entry.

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
    """CSR with sorted, distinct columns. Unsigned indices spare Numba its check for negatives."""

    values: Floats
    columns: Array
    starts: Array

    def length(self, i: int) -> Any:
        return np.int64(self.starts[i + 1]) - np.int64(self.starts[i])

    def entry(self, i: int, place: int) -> tuple[Any, Any]:
        at = np.uint64(self.starts[i]) + np.uint64(place)
        return np.uint64(self.columns[at]), np.float64(self.values[at])

    def dot(
        self, i: int, w: Floats, offset: int, cut: float | None, queue: Indices | None
    ) -> tuple[float, float]:
        # Four scalar sums: the vector instructions that gather from `w` are slower.
        at, stop = int(np.int64(self.starts[i])), int(np.int64(self.starts[i + 1]))
        a = b = c = d = square = 0.0
        while at + 4 < stop:
            xa, wa = _factors(self, at, w, offset, cut)
            xb, wb = _factors(self, at + 1, w, offset, cut)
            xc, wc = _factors(self, at + 2, w, offset, cut)
            xd, wd = _factors(self, at + 3, w, offset, cut)
            a, b, c, d = _plus(a, xa * wa), _plus(b, xb * wb), _plus(c, xc * wc), _plus(d, xd * wd)
            square = _plus(square, xa * xa + xb * xb + xc * xc + xd * xd)
            at += 4
        if at < stop:
            for k in range(4):  # of which those past the end count as zero, to spare a branch
                x, coefficient = _factors(self, min(at + k, stop - 1), w, offset, cut)
                x *= at + k < stop
                a, b, c, d = b, c, d, _plus(a, x * coefficient)
                square += x * x
        return (a + b) + (c + d), square

    def add_row(self, i: int, factor: float, w: Floats, offset: int, queue: Indices | None) -> None:
        for at in range(np.uint64(self.starts[i]), np.uint64(self.starts[i + 1])):
            w[np.uint64(offset) + self.columns[at]] += factor * self.values[at]

    def fetch(self, soon: int, later: int, queue: Indices | None) -> None:
        # All at once: the arithmetic is slow enough for memory to finish meanwhile.
        prefetch(self.starts, later * self.starts.itemsize)
        start, stop = int(np.int64(self.starts[soon])), int(np.int64(self.starts[soon + 1]))
        _prefetch_bytes(self.columns, start * self.columns.itemsize, stop * self.columns.itemsize)
        _prefetch_bytes(self.values, start * self.values.itemsize, stop * self.values.itemsize)


@helper
def _factors(rows: Sparse, at: int, w: Floats, offset: int, cut: float | None) -> tuple[Any, Any]:
    """A stored entry, and its column's coefficient."""
    place = np.uint64(at)
    return np.float64(rows.values[place]), _cut(w[np.uint64(offset) + rows.columns[place]], cut)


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
def fetch(rows: Rows, soon: int, later: int, queue: Indices | None) -> None:
    """Prefetch the row `soon`, and what is needed to find the row `later`.

    Given a `queue` of two numbers, it may leave the work to the `dot` and `add_row` that follow.
    """
    rows.fetch(soon, later, queue)


@generic
def dot(
    rows: Rows, i: int, w: Floats, offset: int, cut: float | None, queue: Indices | None
) -> tuple[float, float]:
    """Row i times the part of `w` that begins at `offset`, soft-thresholded at any `cut`.

    Also the row's squared norm, which is compiled away where it is not used.
    """
    return rows.dot(i, w, offset, cut, queue)


@helper
def _cut(value: float, cut: float | None) -> Any:
    return value if cut is None else soft(value, cut)


@ordered
def _plus(a: float, b: float) -> float:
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
        square += entry(rows, i, place)[1] ** 2
    return square


@helper
def soft(value: Any, threshold: Any) -> Any:
    """Move `value` towards zero by `threshold`, and no further. NaN stays NaN."""
    return value - min(max(value, -threshold), threshold)


@helper
def collect(
    rows: Rows,
    i: int,
    theta: Floats,
    outputs: int,
    cut: float | None,
    z: Floats,
    queue: Indices | None,
) -> float:
    """`z` = row i times the flat (features, outputs) matrix `theta`, soft-thresholded at `cut`.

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
            store(z, k, load(z, k) + (x * _cut_lanes(first, cut) + y * _cut_lanes(second, cut)))
        for rest in range(np.uint64(whole), np.uint64(outputs)):
            z[rest] += x * _cut(theta[a + rest], cut) + y * _cut(theta[b + rest], cut)
    return square


@helper
def _cut_lanes(v: Vector, cut: float | None) -> Vector:
    return v if cut is None else v - where(v > cut, cut, where(v < -cut, -cut, v))


@helper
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
