"""This module forms the Gram matrix of short dense rows, on which BLAS is slow."""

import numpy as np

from reshuffle._engine.jit import kernel
from reshuffle._engine.products import mirror
from reshuffle._engine.vectors import (
    CACHE_LINE,
    aligned_zeros,
    lanes,
    load_wide,
    prefetch,
    store,
    wide,
)
from reshuffle._types import Floats

#: Beyond this many columns a panel leaves the first cache, and BLAS does as well.
LONGEST_ROW = 250
#: A tile is this many rows of the result by two vectors, which is at most so many bytes.
_TILE_ROWS, _TILE_BYTES = 4, 128
_PANEL_BYTES = 2**15


def gram(X: Floats, roots: Floats) -> Floats:
    """Return `[X 1]' diag(roots^2) [X 1]`."""
    size = X.shape[1] + 1
    columns = _TILE_BYTES // roots.itemsize
    width = -(-size // columns) * columns
    panel = aligned_zeros(max(_PANEL_BYTES // roots.itemsize // width, 32) * width, roots.dtype)
    out = aligned_zeros(width * width, roots.dtype).reshape(width, width)
    _add_panels(X, roots, width, panel, out)
    return out[:size, :size].copy()


@kernel
def _add_panels(X: Floats, roots: Floats, width: int, panel: Floats, out: Floats) -> None:
    """Copy scaled rows into the panel until it is full, then sum their products tile by tile."""
    features, filled, zero = X.shape[1], 0, wide(out)
    step = lanes(zero)
    for i in range(len(X)):
        root = roots[i]
        if root != 0:
            for j in range(features):
                panel[np.uint64(filled + j)] = root * X[i, j]
            panel[filled + features] = root
            filled += width
        if filled < len(panel) and i < len(X) - 1:
            continue
        # The next panel's rows come from memory while this one is multiplied.
        ahead = (i + 1) * features * X.itemsize
        last = ahead + filled * X.itemsize
        for top in range(0, features + 1, _TILE_ROWS):
            for left in range(0, top + _TILE_ROWS, 2 * step):
                a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = zero
                for row in range(0, filled, width):
                    if ahead < last:
                        prefetch(X, ahead)
                        ahead += CACHE_LINE
                    first = load_wide(panel, row + left)
                    second = load_wide(panel, row + left + step)
                    at = np.uint64(row + top)
                    a, b = panel[at], panel[at + np.uint64(1)]
                    c, d = panel[at + np.uint64(2)], panel[at + np.uint64(3)]
                    a0, a1 = a0 + a * first, a1 + a * second
                    b0, b1 = b0 + b * first, b1 + b * second
                    c0, c1 = c0 + c * first, c1 + c * second
                    d0, d1 = d0 + d * first, d1 + d * second
                for k, total in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
                    place = (top + (k >> 1)) * width + left + (k & 1) * step
                    store(out, place, load_wide(out, place) + total)
        filled = 0
    mirror(out, features + 1)
