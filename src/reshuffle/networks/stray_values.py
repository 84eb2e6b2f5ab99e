"""The wild cells of an array, such as mistyped numbers, by the rule that the encoder uses too.

They would inflate a column's spread, so that standardising left nothing of its other values.
"""

import numpy as np
from scipy import sparse

from reshuffle import _tails
from reshuffle._forward import Span
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.problems.moments import Moments

#: A value that inflates a spread lies at least so many spreads from the mean.
_FAR = 5
#: A stream's batch with fewer entries in a column than this does not show what is usual.
_FEWEST = 30


def span_without(X: MatrixLike, columns: Moments, targets: Floats) -> tuple[Span, bool]:
    """Return the span of each column but for its wild cells, and whether there are any.

    The `targets`, of shape (rows, outputs), may bear a far value out.
    """
    whole = Span.of(X)
    farthest = np.maximum(whole.high - columns.mean, columns.mean - whole.low)
    suspects = np.flatnonzero(farthest > _FAR * columns.spread).tolist()
    if not suspects:
        return whole, False
    by_column = X.tocsc() if sparse.issparse(X) else X
    low, high = whole.low.copy(), whole.high.copy()
    for j in suspects:
        rows, values = _column(by_column, j)
        if np.count_nonzero(values) >= _FEWEST:
            low[j], high[j] = _tails.usual_ends(values, targets[rows], np.ones(len(values)))
    return Span(low, high), bool((low > whole.low).any() or (high < whole.high).any())


def _column(X: MatrixLike, j: int) -> tuple[Array | slice, Floats]:
    """Return rows of an array or a CSC matrix that stand for column j, and their values there."""
    if not sparse.issparse(X):
        return slice(None), X[:, j].astype(np.float64)
    entries = slice(X.indptr[j], X.indptr[j + 1])
    stored = X.indices[entries]
    # These are enough zeros to be the median, if the column's zeros are.
    empty = np.setdiff1d(np.arange(min(2 * len(stored) + 1, X.shape[0])), stored, True)
    return np.append(stored, empty), np.append(X.data[entries], np.zeros(len(empty)))
