"""This module multiplies rows by the coefficients of runs in lanes, each of which is a vector.

An entry of a row is broadcast, so sparse rows need no gather. Dense rows are taken in tiles, which
meet each coefficient while it is in a register.
"""

import numpy as np

from reshuffle._engine.heads import outputs
from reshuffle._engine.jit import helper
from reshuffle._engine.linear import LinearTerms, fetch_target, look_ahead
from reshuffle._engine.rows import Rows, entry, length
from reshuffle._engine.vectors import Vector, prefetch, splat
from reshuffle._types import Floats, Indices

TILE = 4
#: The entries of a dense row between two requests for a later row: a cache line of float64.
_RUN = 8
#: Those requests are ahead by a tile, and by rows of about so many entries more.
_LEAD = 512


@helper
def find_products(terms: LinearTerms, indices: Indices, start: int, stop: int, w: Floats) -> None:
    """Leave in `terms.z` each of some rows times the coefficients of each output."""
    z, count, tiled = terms.z, outputs(terms.head), _tiled_end(terms.rows, start, stop)
    for k in range(count):
        part = w[k * terms.features :]
        for position in range(start, tiled, TILE):
            at = (position - start) * count + k
            a, b, c, d = _tile_products(terms, indices, position, part)
            z[at], z[at + count], z[at + 2 * count], z[at + 3 * count] = a, b, c, d
        for position in range(tiled, stop):
            look_ahead(terms, indices, position)
            z[(position - start) * count + k] = _product(terms.rows, indices[position], part)


@helper
def add_rows(
    terms: LinearTerms, indices: Indices, start: int, stop: int, factor: Vector, w: Floats
) -> None:
    """Add each of some rows to each output's coefficients, times `factor` and its `terms.z`."""
    rows, z, count = terms.rows, terms.z, outputs(terms.head)
    tiled = _tiled_end(rows, start, stop)
    for k in range(count):
        part = w[k * terms.features :]
        for position in range(start, tiled, TILE):
            first, second, third, fourth = _tile(indices, position)
            at = (position - start) * count + k
            a, b = factor * z[at], factor * z[at + count]
            c, d = factor * z[at + 2 * count], factor * z[at + 3 * count]
            for j in range(terms.features):
                moved = part[j] + entry(rows, first, j)[1] * a
                moved += entry(rows, second, j)[1] * b
                moved += entry(rows, third, j)[1] * c
                part[j] = moved + entry(rows, fourth, j)[1] * d
        for position in range(tiled, stop):
            i, move = indices[position], factor * z[(position - start) * count + k]
            for place in range(length(rows, i)):
                column, x = entry(rows, i, place)
                part[column] += x * move


@helper
def find_overlaps(terms: LinearTerms, indices: Indices, start: int, out: Floats) -> None:
    """Set `out[later, earlier]` to the inner product of these two dense rows of a tile."""
    rows = terms.rows
    first, second, third, fourth = _tile(indices, start)
    ba = ca = cb = da = db = dc = 0.0
    for j in range(terms.features):
        a, b = entry(rows, first, j)[1], entry(rows, second, j)[1]
        c, d = entry(rows, third, j)[1], entry(rows, fourth, j)[1]
        ba, ca, cb = ba + b * a, ca + c * a, cb + c * b
        da, db, dc = da + d * a, db + d * b, dc + d * c
    out[1, 0], out[2, 0], out[2, 1] = ba, ca, cb
    out[3, 0], out[3, 1], out[3, 2] = da, db, dc


@helper
def _tiled_end(rows: Rows, start: int, stop: int) -> int:
    """Return where the whole tiles end. Sparse rows share no columns, and so form none."""
    return stop - (stop - start) % TILE if rows.values.ndim == 2 else start


@helper
def _tile(indices: Indices, start: int) -> tuple[int, int, int, int]:
    """Return the rows from a position on. Past the end, the last row stands in."""
    last = len(indices) - 1
    a, b = indices[min(start, last)], indices[min(start + 1, last)]
    c, d = indices[min(start + 2, last)], indices[min(start + 3, last)]
    return a, b, c, d


@helper
def _tile_products(
    terms: LinearTerms, indices: Indices, start: int, w: Floats
) -> tuple[Vector, Vector, Vector, Vector]:
    """A processor drops most of a burst of requests, so a later tile is asked for as this goes."""
    rows, width, size = terms.rows, terms.features, terms.rows.values.itemsize
    first, second, third, fourth = _tile(indices, start)
    later = _tile(indices, start + TILE + _LEAD // (width + 32))
    for i in later:
        fetch_target(terms, i)
        prefetch(rows.values, (i + 1) * width * size - 1)
    a = b = c = d = splat(w[0], 0)
    for left in range(0, width, _RUN):
        for i in later:
            prefetch(rows.values, (i * width + left) * size)
        for j in range(left, min(left + _RUN, width)):
            a += _entry_times(rows, first, j, w)
            b += _entry_times(rows, second, j, w)
            c += _entry_times(rows, third, j, w)
            d += _entry_times(rows, fourth, j, w)
    return a, b, c, d


@helper
def _product(rows: Rows, i: int, w: Floats) -> Vector:
    """Return row i times `w`, in four sums that need not wait for each other."""
    a = b = c = d = splat(w[0], 0)
    count = length(rows, i)
    for place in range(0, count - 3, 4):
        a += _entry_times(rows, i, place, w)
        b += _entry_times(rows, i, place + 1, w)
        c += _entry_times(rows, i, place + 2, w)
        d += _entry_times(rows, i, place + 3, w)
    for place in range(count & ~3, count):
        a += _entry_times(rows, i, place, w)
    return (a + b) + (c + d)


@helper
def _entry_times(rows: Rows, i: int, place: int, w: Floats) -> Vector:
    column, x = entry(rows, i, np.uint64(place))  # type: ignore[arg-type]
    return x * w[column]
