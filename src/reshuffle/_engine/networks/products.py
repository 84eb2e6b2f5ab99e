"""These products and transposes work on parts of flat arrays. `code` is `tiles.routines`."""

from typing import TypeAlias

from reshuffle._engine.jit import helper
from reshuffle._engine.networks.tiles import ROW_TERMS, ROW_VECTORS, invoke
from reshuffle._engine.vectors import (
    lanes,
    load_wide,
    store,
    total,
    where,
    wide,
)
from reshuffle._types import Array, Floats

Matrix: TypeAlias = tuple[Floats, int, int]
"""An array, the position of the first entry, and the distance between rows."""

#: Terms to a pass, so that the rows of B stay in the nearest cache while A goes by.
_DEPTH = 160
#: How many terms ahead to ask for A, whose columns may be far apart.
_AHEAD = 12
#: The most vectors of B to a pass that skips zeros, for the same reason.
PANEL_VECTORS = 512
#: Costs, where a vector's multiply-add in a tile is 1: that of a term in a row that skips zeros,
#: and of copying or transposing a vector. A row of fewer vectors than this waits for its sums.
_SKIPPING_COST = 1.25
_COPYING_COST = 4
_TRANSPOSING_COST = 8
_BUSY_ROW = 8
#: A product of up to so many columns never gains by skipping the idle half of some units.
FEW_COLUMNS = 32
#: How a product that skips zeros gets at B: where it lies, from a copy, or from its transpose.
IN_PLACE, COPIED, TRANSPOSED = range(3)


@helper
def multiply(
    code: Array,
    shape: tuple[int, int, int],
    a: Matrix,
    a_column: int,
    b: Matrix,
    c: Matrix,
    rectify: bool,
    soon: int,
    weights: Floats,
) -> None:
    """Set C to `A B` or its ReLU. `shape` is (m, k, n), for an A of (m, k) and a B of (k, n).

    A's columns are `a_column` apart. Rows of B and C are read and written in whole vectors. A row
    of C may thus run into the next one, which is written later: only the last needs room for that.

    Meanwhile the cache is asked for A, or if its rows are contiguous, for as many of the `weights`
    from `soon` on as C has numbers.
    """
    (m, k, n), (A, a_start, a_row), (B, b_start, b_row), (C, c_start, c_row) = shape, a, b, c
    length = lanes(wide(C))
    depth = k
    while depth > _DEPTH and c_row % length == 0:  # rows that overlap cannot be added to
        depth = (depth + 1) >> 1
    for term in range(0, k, depth):
        terms = min(depth, k - term)
        finish = term > 0, rectify and term + terms == k
        left = (n + length - 1) // length
        while left:
            vectors = _tile_width(left, 4 if code[1, 4] else 3)
            left -= vectors
            row, rows = 0, len(code) - 1
            while row < m:
                while row + rows > m or not code[rows, vectors]:
                    rows -= 1
                in_a = a_start + row * a_row + term * a_column
                in_b = b_start + term * b_row + left * length
                in_c = c_start + row * c_row + left * length
                matrices = A, in_a, a_row, a_column, B, in_b, b_row, C, in_c, c_row
                ahead = A, in_a + _AHEAD * a_column, a_column
                if a_column == 1:
                    ahead = weights, soon, rows * vectors * length // k + 1
                    soon += rows * vectors * length * terms // k
                invoke(code[rows, vectors], (*matrices, *ahead, terms, *finish))
                row += rows


@helper
def _tile_width(left: int, widest: int) -> int:
    """Narrow tiles load too much for their arithmetic, so leave as few of them as can be."""
    if left <= widest:
        return left
    return widest - 1 if left % widest == 1 or (left % 3 == 0 and widest == 4) else widest


@helper
def skipping_cost(rows: int, count: int, level: Matrix, n: int) -> float:
    """Return the time of a product of n columns that skips this level's zeros, over that in tiles.

    It is judged by the first few of the `count` numbers in each of the `rows`.
    """
    A, start, pitch = level
    zeros = live = wide(A)
    vectors = (n + lanes(zeros) - 1) // lanes(zeros)
    seen = min(count, lanes(zeros))
    for row in range(rows):
        live = live + where(load_wide(A, start + row * pitch, seen) != 0, zeros + 1, 0)
    return float(_SKIPPING_COST * total(live) * max(vectors, _BUSY_ROW) / (rows * seen * vectors))


@helper
def packing_cost(shape: tuple[int, int, int], form: int) -> float:
    """Return, on the same scale, the time to put B in a panel and to transpose A and C."""
    m, k, n = shape
    of_b = _COPYING_COST if form == COPIED else _TRANSPOSING_COST
    return of_b / m + _TRANSPOSING_COST / k + _TRANSPOSING_COST / n


@helper
def multiply_skipping_zeros(
    code: Array,
    shape: tuple[int, int, int],
    a: Matrix,
    b: Matrix,
    c: Matrix,
    form: int,
    panel: Floats,
) -> None:
    """`multiply` for an A with contiguous rows, and room to read `ROW_TERMS` past the last.

    If the rows of C overlap, B must be `IN_PLACE`, and filled up with zeros to whole vectors.
    Otherwise it goes through the aligned `panel`, as a load that straddles two cache lines costs
    double. A `TRANSPOSED` one has at least two vectors each way, and a vector of room after it.
    """
    (m, k, n), (A, a_start, a_row), (B, b_start, b_row), (C, c_start, c_row) = shape, a, b, c
    length = lanes(wide(C))
    left = (n + length - 1) // length
    for groups in range((left + ROW_VECTORS - 1) // ROW_VECTORS, 0, -1):
        vectors = left // groups
        left -= vectors
        first = left * length
        width = vectors * length
        depth = min(ROW_TERMS, PANEL_VECTORS // vectors // length * length)
        term = 0
        for passes in range((k + depth - 1) // depth, 0, -1):
            terms = (k - term) // passes
            in_b = b_start + term * b_row + first
            if form == COPIED:
                for row in range(terms):
                    for j in range(0, width, length):
                        store(panel, row * width + j, load_wide(B, in_b + row * b_row + j))
            elif form == TRANSPOSED:
                for j in range(first, first + width, length):
                    column = min(j, n - length)  # the last square steps back, to stay within B
                    for row in range(0, terms, length):
                        source = B, b_start + column * b_row + term + row, b_row
                        invoke(code[0, 0], (*source, panel, row * width + column - first, width))
            routine = code[0, vectors]
            rest = C, c_start + first, c_row, m, terms, term
            if form == IN_PLACE:
                invoke(routine, (A, a_start + term, a_row, B, in_b, b_row, *rest))
            else:
                invoke(routine, (A, a_start + term, a_row, panel, 0, width, *rest))
            term += terms


@helper
def multiply_by_transposed(shape: tuple[int, int, int], a: Matrix, b: Matrix, c: Matrix) -> None:
    """Set C to `A B'`, for a B of (n, k) with few rows. Lanes run along the terms."""
    (m, k, n), (A, a_start, a_row), (B, b_start, b_row), (C, c_start, c_row) = shape, a, b, c
    zeros = wide(C)
    whole = k - k % lanes(zeros)
    for column in range(n):
        in_b = b_start + column * b_row
        last_terms = load_wide(B, in_b + whole, k - whole)
        for upper in range(0, m, 2):
            lower = min(upper + 1, m - 1)
            in_upper, in_lower = a_start + upper * a_row, a_start + lower * a_row
            upper_sums = last_terms * load_wide(A, in_upper + whole, k - whole)
            lower_sums = last_terms * load_wide(A, in_lower + whole, k - whole)
            for j in range(0, whole, lanes(zeros)):
                terms = load_wide(B, in_b + j)
                upper_sums = upper_sums + terms * load_wide(A, in_upper + j)
                lower_sums = lower_sums + terms * load_wide(A, in_lower + j)
            C[c_start + upper * c_row + column] = total(upper_sums)
            C[c_start + lower * c_row + column] = total(lower_sums)


@helper
def transpose(code: Array, rows: int, columns: int, source: Matrix, target: Matrix) -> None:
    """Both matrices must have room for whole squares of vectors."""
    (S, s_start, s_row), (T, t_start, t_row) = source, target
    length = lanes(wide(T))
    for row in range(0, rows, length):
        for column in range(0, columns, length):
            in_s, in_t = s_start + row * s_row + column, t_start + column * t_row + row
            invoke(code[0, 0], (S, in_s, s_row, T, in_t, t_row))
