"""This module finds margins and probabilities in float64, in slabs that stay in the cache."""

import numpy as np
from scipy import sparse

from reshuffle import _forward
from reshuffle._threads import ordered_map
from reshuffle._types import Floats, MatrixLike

_SLAB_ENTRIES = 2**16
#: A product with fewer rows spends its time on reading the coefficients.
_FEWEST_SLAB_ROWS = 256


def margins(X: MatrixLike, w: Floats, intercepts: Floats, offset: Floats | None = None) -> Floats:
    """Return `X @ w + intercepts`, with each row's offset added."""
    z = _products(X, w, intercepts)
    if offset is not None:
        z += offset[:, None]
    return z


@np.errstate(invalid="ignore")  # which shows in the result
def _products(X: MatrixLike, w: Floats, intercepts: Floats) -> Floats:
    """No copy is made of the whole of a dense X in another precision."""
    if sparse.issparse(X) or len(slabs := _slabs(*X.shape)) == 1:
        return np.asarray(X @ w + intercepts, np.float64)
    z = np.empty((len(X), w.shape[1]))
    w = np.ascontiguousarray(w)
    tiled = np.full(z[slabs[0]].shape, intercepts)  # NumPy is slow to repeat a short row

    def fill(rows: slice) -> None:
        part = np.matmul(X[rows].astype(np.float64, copy=False), w, out=z[rows])
        part += tiled[: len(part)]

    ordered_map(fill, slabs)
    return z


def softmax(scores: Floats, log: bool = False) -> Floats:
    """Return `_forward.softmax` of the scores, in C order."""
    out = np.empty((len(scores), max(scores.shape[1], 2)))

    def fill(rows: slice) -> None:
        part = _forward.softmax(scores[rows], log)
        if part.shape[1] == 2:  # NumPy is slow to copy short rows
            out[rows, 0], out[rows, 1] = part.T
        else:
            out[rows] = part

    ordered_map(fill, _slabs(*out.shape))
    return out


def _slabs(rows: int, width: int) -> list[slice]:
    size = max(_SLAB_ENTRIES // max(width, 1), _FEWEST_SLAB_ROWS)
    return [slice(start, start + size) for start in range(0, rows, size)]
