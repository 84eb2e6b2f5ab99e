"""This kernel adds up the sums from which each column's moments follow."""

from reshuffle._engine.jit import kernel
from reshuffle._engine.rows import Rows, entry, length
from reshuffle._types import Floats


@kernel
def add_moments(
    rows: Rows, weights: Floats, origin: Floats, filled: Floats, sums: Floats, squares: Floats
) -> None:
    """Add up the weights of entries that are not zero, and two moments of these about `origin`.

    `filled` has one more place, for the weight of all rows, which a full column matches exactly.
    """
    for i in range(len(weights)):
        weight = weights[i]
        filled[len(origin)] += weight
        for place in range(length(rows, i) if weight else 0):
            j, x = entry(rows, i, place)
            share = weight * (x != 0)
            filled[j] += share
            sums[j] += share * (x - origin[j])
            squares[j] += share * (x - origin[j]) * (x - origin[j])
