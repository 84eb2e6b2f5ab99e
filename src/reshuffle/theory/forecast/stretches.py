"""Long runs in a few stretches, which are shortest at both ends, where the steps matter most."""

import numpy as np

from reshuffle._types import Indices


def representatives(epochs: int, count: int) -> tuple[Indices, Indices]:
    """The epochs of the middle pair in each of `count` stretches, and the pairs in each.

    The last pair is a stretch of its own, and an odd epoch after it is added alone.
    """
    edges = crowding_both_ends(epochs // 2, count)
    edges = np.union1d(edges, [max(epochs // 2 - 1, 0)])
    middles = (edges[:-1] + edges[1:]) // 2
    rows = (2 * middles[:, None] + np.arange(2)).ravel()
    return np.append(rows, np.arange(epochs - epochs % 2, epochs)), np.diff(edges)


def crowding_both_ends(last: int, stretches: int) -> Indices:
    """The ends of up to so many stretches from 0 to `last`."""
    if last <= stretches:
        return np.arange(last + 1)
    shares = np.sin(np.linspace(0, np.pi / 2, stretches + 1)) ** 2
    return np.unique(np.rint(last * shares).astype(np.int64))
