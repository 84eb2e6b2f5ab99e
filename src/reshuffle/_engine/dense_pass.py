"""This module finds the loss and gradient of a model with one output in one read of dense rows.

BLAS would read the rows twice, is slow along short ones, and needs a copy of float32 rows to work
in float64. Here a tile of rows stays in the cache while its margins are found, four rows at a time,
then their losses, a vector at a time, and then its share of the gradient.
"""

from typing import Any

import numpy as np

from reshuffle._engine import vector_math  # noqa: F401 (it lets a loss take vectors)
from reshuffle._engine.heads import slope, value
from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.vectors import (
    CACHE_LINE,
    first_doubles,
    lanes,
    load_wide,
    prefetch,
    store,
    total,
    totals,
    where,
    wide,
)
from reshuffle._types import Floats

#: A tile's rows are a multiple of this, which every length of a vector divides.
LEAST_ROWS = 8
_MOST_ROWS = 64
_TILE_BYTES = 2**14
_BYTES_AHEAD = 2**13


def evaluate(
    X: Floats, loss: Any, y: Floats, weights: Floats, offsets: Floats, theta: Floats
) -> tuple[Floats, float, Floats]:
    """Return the margins, the weighted sum of the losses, and its gradient.

    `theta` may end with an intercept, and the gradient does. `X` has `LEAST_ROWS` rows or more.
    """
    n, width = X.shape
    fitting = min(_TILE_BYTES // X.strides[0], _MOST_ROWS, n)
    tile = np.empty(max(fitting - fitting % LEAST_ROWS, LEAST_ROWS))
    margins = np.empty(n)
    # Their room at the end lets the last columns fill a vector too.
    padded, gradient = np.zeros((2, width + LEAST_ROWS))
    padded[: len(theta)] = theta
    losses = _add_tiles(X, loss, y, weights, offsets, padded, margins, tile, gradient)
    return margins, losses, gradient[: width + 1]


@kernel
def _add_tiles(
    X: Floats,
    loss: Any,
    y: Floats,
    weights: Floats,
    offsets: Floats,
    theta: Floats,
    margins: Floats,
    tile: Floats,
    out: Floats,
) -> Any:
    n, width = X.shape
    height = len(tile)
    losses = slopes = zero = wide(theta)
    for start in range(0, n, height):
        first = min(start, n - height)  # the last tile may repeat rows, with no weight
        for k in range(height):
            tile[k] = first + k >= start
        for i in range(first, first + height, 4):
            _find_margins(X, i, theta, margins)
        for k in range(0, height, lanes(zero)):
            i = first + k
            z = load_wide(margins, i) + (load_wide(offsets, i) if len(offsets) else zero)
            store(margins, i, z)
            weight = load_wide(tile, k) * (load_wide(weights, i) if len(weights) else zero + 1.0)
            counts = weight > 0.0  # even if the loss has overflowed
            losses = losses + where(counts, weight * value(loss, z, load_wide(y, i)), zero)
            pull = where(counts, weight * slope(loss, z, load_wide(y, i)), zero)
            slopes = slopes + pull
            store(tile, k, pull)
        for k in range(0, height, 4):
            _add_rows(X, first + k, (tile[k], tile[k + 1], tile[k + 2], tile[k + 3]), out)
    out[width] = total(slopes)
    return total(losses)


@helper
def _find_margins(X: Floats, i: int, theta: Floats, margins: Floats) -> None:
    width = X.shape[1]
    a = b = c = d = wide(theta)
    for j in range(0, width, lanes(a)):
        p, q, r, s = _four_rows(X, i, j, 0)
        factors = load_wide(theta, j)
        a, b, c, d = a + factors * p, b + factors * q, c + factors * r, d + factors * s
    for k, product in enumerate(totals(a, b, c, d)):
        margins[np.uint64(i + k)] = product + theta[width]


@helper
def _add_rows(X: Floats, i: int, slopes: Any, out: Floats) -> None:
    a, b, c, d = slopes
    for j in range(0, X.shape[1], lanes(wide(out))):
        p, q, r, s = _four_rows(X, i, j, 2)
        store(out, j, load_wide(out, j) + ((a * p + b * q) + (c * r + d * s)))


@helper
def _four_rows(X: Floats, i: int, j: int, turn: int) -> tuple[Any, Any, Any, Any]:
    """Return a vector from column j on, of row i and of each of the next three.

    A sweep of the columns also asks for two rows that are still to come, from the `turn`-th on.
    """
    width = X.shape[1]
    ahead = ((i + LEAST_ROWS + turn) * width + 2 * j) * X.itemsize + _BYTES_AHEAD
    prefetch(X, ahead)
    if X.itemsize == 8:
        prefetch(X, ahead + CACHE_LINE)
    at = i * width + j
    left = width - j
    return (
        first_doubles(X, at, left),
        first_doubles(X, at + width, left),
        first_doubles(X, at + 2 * width, left),
        first_doubles(X, at + 3 * width, left),
    )
