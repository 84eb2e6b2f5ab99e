"""A few values far from all others in their column, as a mistyped number is.

They would inflate the column's spread, so that standardising left nothing of its other values.
"""

import numpy as np
from scipy import sparse

from reshuffle._forward import Span
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.problems.moments import Moments

#: A gap of so many times the width of the other values sets strays apart. Long tails seldom do.
_GAP = 20
#: At each end, at most one of so many values is a stray. A shorter column may still have one.
_ONE_IN = 100
#: Fewer values than this, beside a column's median, do not show what is usual.
_FEWEST = 30
#: A value that inflates a spread lies at least so many spreads from the mean.
_FAR = 5


def span_without(X: MatrixLike, columns: Moments, targets: Floats | None) -> tuple[Span, bool]:
    """The span of each column but for its strays, and whether there are any."""
    low, high = Span.of(X)
    farthest = np.maximum(high - columns.mean, columns.mean - low)
    suspects = np.flatnonzero(farthest > _FAR * columns.spread).tolist()
    if not suspects:
        return Span(low, high), False
    by_column = X.tocsc() if sparse.issparse(X) else X
    is_real = has_far_target(targets, X.shape[0])
    found = False
    for j in suspects:
        rows, values = stored_entries(by_column, j)
        # Enough of a sparse column's zeros that they are its median if they are most of it.
        zeros = np.zeros(min(X.shape[0] - len(values), len(values) + 1))
        if ends := usual_ends(np.append(values, zeros), values[is_real[rows]]):
            low[j], high[j] = ends
            found = True
    return Span(low, high), found


def has_far_target(targets: Floats | None, n: int) -> Array:
    """For each row, whether its target bears out a far value. Pass None for classes."""
    if targets is None:
        return np.zeros(n, dtype=bool)
    targets = targets.reshape(n, -1)
    is_far = np.abs(targets - targets.mean(axis=0)) > _FAR * targets.std(axis=0)
    return np.asarray(is_far.any(axis=1))


def stored_entries(X: MatrixLike, j: int) -> tuple[Array | slice, Floats]:
    """The rows of a column of an array or a CSC matrix, and a view of their values."""
    if not sparse.issparse(X):
        return slice(None), X[:, j]
    entries = slice(X.indptr[j], X.indptr[j + 1])
    return X.indices[entries], X.data[entries]


def usual_ends(values: Floats, real: Floats) -> tuple[float, float] | None:
    """The least and the greatest value but for strays, if there are any. The `real` are none."""
    if len(values) < _FEWEST:
        return None
    values = np.sort(values)
    varied = int(np.count_nonzero(values != values[len(values) // 2]))
    if varied < _FEWEST:
        return None
    most = max(varied // _ONE_IN, 1)
    usual = np.append(real, [-_last_usual(-values[::-1], most), _last_usual(values, most)])
    ends = float(usual.min()), float(usual.max())
    return None if ends == (values[0], values[-1]) else ends


def _last_usual(values: Floats, most: int) -> float:
    """Of rising values, the one before the first wide gap among the last few; else the last."""
    tail = values[-most - 1 :]
    widths = tail[:-1] - values[most]
    gaps = np.flatnonzero((np.diff(tail) > _GAP * widths) & (widths > 0))
    return float(tail[gaps[0] if len(gaps) else -1])
