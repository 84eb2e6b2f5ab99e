"""Margins and probabilities of many rows, in float64, a slab at a time so as to stay in cache."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from reshuffle._types import Floats, MatrixLike

_SLAB_ENTRIES = 2**15
_FEWEST_SLAB_ROWS = 64


def margins(X: MatrixLike, w: Floats, intercepts: Floats) -> Floats:
    """Return `X @ w + intercepts`, with no copy of the whole of X in another precision."""
    if sparse.issparse(X) or X.dtype == np.float64:
        z = np.asarray(X @ w, np.float64)
    else:
        z = np.empty((len(X), w.shape[1]))
        for rows in _slabs(*X.shape):
            np.matmul(X[rows].astype(np.float64), w, out=z[rows])
    z += intercepts
    return z


def softmax(scores: Floats, log: bool = False) -> Floats:
    """Return the probabilities of the classes, or their logarithms. One column holds log-odds."""
    out = np.empty((len(scores), max(scores.shape[1], 2)))
    for rows in _slabs(*out.shape):
        # NumPy is slow along a short last axis, so here each class has a row.
        z = np.zeros(out[rows].shape[::-1])
        z[-scores.shape[1] :] = scores[rows].T
        z -= z.max(axis=0)
        if log:
            z -= np.log(np.exp(z).sum(axis=0))
        else:
            np.exp(z, out=z)
            z /= z.sum(axis=0)
        out[rows] = z.T
    return out


def _slabs(rows: int, width: int) -> Iterator[slice]:
    size = max(_SLAB_ENTRIES // width, _FEWEST_SLAB_ROWS)
    return (slice(start, start + size) for start in range(0, rows, size))
