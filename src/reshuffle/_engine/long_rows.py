"""The margins and gradient of a linear model with one output, from one read of long dense rows.

BLAS would read them twice, and would need a copy of float32 rows to work in float64. Four rows go
by at a time, in whole registers, while the processor is asked for those to come.
"""

from typing import Any

import numpy as np

from reshuffle._engine.heads import differentiate
from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.linear import LinearTerms, offset, weight
from reshuffle._engine.vectors import (
    CACHE_LINE,
    lanes,
    load_wide,
    prefetch,
    store,
    totals,
    wide,
    wide_doubles,
)
from reshuffle._types import Floats

#: The rows to a group. A block must have at least so many.
GROUP = 4
_ENTRIES_AHEAD = 2000


@kernel
def margins_and_gradient(
    terms: LinearTerms, theta: Floats, margins: Floats, slopes: Floats, out: Floats
) -> None:
    """`theta` and `out` end with the intercept. `slopes` is scratch for a group."""
    X, z = terms.rows.values, terms.z
    n, width = X.shape
    lead = GROUP + _ENTRIES_AHEAD // width
    for start in range(0, n, GROUP):
        first = min(start, n - GROUP)  # the last group may repeat rows, with no weight
        ahead = (first + lead) * width * X.itemsize
        products = _dots(X, first, theta, ahead)
        for k in range(GROUP):
            i = first + k
            margins[i] = z[0] = products[k] + theta[width] + offset(terms, i)
            differentiate(terms.head, z, terms.y[i])
            counts = i >= start and weight(terms, i) != 0
            slopes[k] = weight(terms, i) * z[0] if counts else 0.0
        _add_rows(X, first, slopes, out, ahead + 2 * width * X.itemsize)


@helper
def _dots(X: Floats, i: int, theta: Floats, ahead: int) -> tuple[Any, Any, Any, Any]:
    width = X.shape[1]
    a = b = c = d = wide(theta)
    whole = width - width % lanes(a)
    for j in range(0, whole, lanes(a)):
        _ask_for_two_rows(X, ahead, j)
        at = i * width + j
        factors = load_wide(theta, j)
        a = a + factors * wide_doubles(X, at)
        b = b + factors * wide_doubles(X, at + width)
        c = c + factors * wide_doubles(X, at + 2 * width)
        d = d + factors * wide_doubles(X, at + 3 * width)
    p, q, r, s = totals(a, b, c, d)
    for rest in range(np.uint64(whole), np.uint64(width)):
        p += theta[rest] * X[i, rest]
        q += theta[rest] * X[i + 1, rest]
        r += theta[rest] * X[i + 2, rest]
        s += theta[rest] * X[i + 3, rest]
    return p, q, r, s


@helper
def _add_rows(X: Floats, i: int, slopes: Floats, out: Floats, ahead: int) -> None:
    width = X.shape[1]
    a, b, c, d = slopes[0], slopes[1], slopes[2], slopes[3]
    whole = width - width % lanes(wide(out))
    for j in range(0, whole, lanes(wide(out))):
        _ask_for_two_rows(X, ahead, j)
        at = i * width + j
        upper = a * wide_doubles(X, at) + b * wide_doubles(X, at + width)
        lower = c * wide_doubles(X, at + 2 * width) + d * wide_doubles(X, at + 3 * width)
        store(out, j, load_wide(out, j) + (upper + lower))
    for rest in range(np.uint64(whole), np.uint64(width)):
        out[rest] += a * X[i, rest] + b * X[i + 1, rest] + c * X[i + 2, rest] + d * X[i + 3, rest]
    out[width] += a + b + c + d


@helper
def _ask_for_two_rows(X: Floats, ahead: int, column: int) -> None:
    """A sweep of the columns asks for twice their bytes, so two sweeps fetch the next group."""
    prefetch(X, ahead + 2 * column * X.itemsize)
    prefetch(X, ahead + 2 * column * X.itemsize + CACHE_LINE)
