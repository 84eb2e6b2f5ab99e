"""These kernels multiply by a whole block of rows, where BLAS cannot take it.

Matrices with a column for each output are passed flat. `outputs` is None for a single output, which
compiles the loops over outputs away.
"""

import numpy as np

from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.rows import Rows, collect, entry, length, spread, squared_norm
from reshuffle._types import Floats


@helper
def _count(outputs: int | None) -> int:
    return 1 if outputs is None else outputs


@helper
def _any(values: Floats, i: int, count: int) -> bool:
    size = 0.0
    for k in range(count):
        size += abs(values[i, k])
    return size != 0


@kernel
def times(rows: Rows, theta: Floats, outputs: int | None, z: Floats, out: Floats) -> None:
    for i in range(len(out)):
        collect(rows, i, theta, _count(outputs), None, z, None)
        for k in range(_count(outputs)):
            out[i, k] = z[k]


@kernel
def gather(rows: Rows, u: Floats, outputs: int | None, z: Floats, out: Floats) -> None:
    for i in range(len(u)):
        if _any(u, i, _count(outputs)):
            for k in range(_count(outputs)):
                z[k] = u[i, k]
            spread(rows, i, z, _count(outputs), out, None)


@kernel
def hessian_times(
    rows: Rows,
    c: Floats,
    weights: Floats,
    v: Floats,
    outputs: int | None,
    z: Floats,
    out: Floats,
) -> None:
    """Do `times`, each row's Hessian of the loss, and `gather`, with one read of a curved row.

    `v` and `out` end with a row of intercepts. With several outputs, `c` holds probabilities.
    """
    count = _count(outputs)
    last = len(v) - count
    for i in range(len(c)):
        if not _any(c, i, count) or (len(weights) and weights[i] == 0):
            continue
        collect(rows, i, v, count, None, z, None)
        mean = 0.0
        for k in range(count):
            z[k] += v[last + k]
            mean += 0.0 if outputs is None else c[i, k] * z[k]
        for k in range(count):
            z[k] = (z[k] - mean) * c[i, k] * (weights[i] if len(weights) else 1.0)
            out[last + k] += z[k]
        spread(rows, i, z, count, out, None)


@kernel
def gram(rows: Rows, c: Floats, out: Floats) -> None:
    """Fill `out` with `[X 1]' diag(c) [X 1]`."""
    last = len(out) - 1
    for i in range(len(c)):
        if c[i] == 0:
            continue
        count = length(rows, i)
        # Two rows of `out` at a time. The intercept's row pairs with an odd one left over.
        for pair in range((count >> 1) + 1):
            j, x = entry(rows, i, 2 * pair) if 2 * pair < count else (np.uint64(last), 0.0)
            k, y = entry(rows, i, 2 * pair + 1) if 2 * pair + 1 < count else (np.uint64(last), 1.0)
            first, second = c[i] * x, c[i] * y
            for earlier in range(min(2 * pair + 1, count)):
                other, value = entry(rows, i, earlier)
                out[j, other] += first * value
                out[k, other] += second * value
            out[k, k] += second * y
    mirror(out, len(out))


@helper
def mirror(matrix: Floats, size: int) -> None:
    """Copy the lower triangle of the first rows onto the upper one."""
    for j in range(np.uint64(size)):
        for k in range(j):
            matrix[k, j] = matrix[j, k]


@kernel
def gram_diagonal(rows: Rows, c: Floats, outputs: int | None, out: Floats) -> None:
    for i in range(len(c)):
        for place in range(length(rows, i) if _any(c, i, _count(outputs)) else 0):
            j, x = entry(rows, i, place)
            for k in range(_count(outputs)):
                out[j, k] += c[i, k] * x * x


@kernel
def squared_norms(rows: Rows, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = squared_norm(rows, i)
