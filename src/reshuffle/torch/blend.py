"""This module finds the source that a position of a mixture draws on, from the position alone."""

import heapq

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.orders.hashing import digest, hashes, mixed

#: By how many samples a source may be off its share, in any stretch of positions.
_TOLERANCE = 3
#: Further apart than this, a source's turn never comes.
_LONGEST_PERIOD = 1e30


class Blend:
    """A blend interleaves sources in proportion to their shares, without end.

    The sources are the leaves of a Huffman tree. A node cuts the positions that reach it into
    periods, sends one position of each period to its lighter child, and the rest to the other. If
    that is the middle one, either child's count over any stretch is off by less than 1. A source
    bears that error in proportion to its part of the child, and the parts shrink at least as the
    reciprocals of the Fibonacci numbers do: they add up to about 2, and always to less than 3.4.

    What is left of the tolerance lets the chosen position leave the middle at random (jitter).
    Otherwise the sources would take strict turns, and a rank could meet only one of them.
    """

    def __init__(self, shares: Floats, key: int) -> None:
        self._sources = len(shares)
        weights: list[float] = shares.tolist()
        children = [(source, source) for source in range(self._sources)]
        heap = [(weight, source) for source, weight in enumerate(weights) if weight > 0]
        heapq.heapify(heap)
        while len(heap) > 1:
            _, light = heapq.heappop(heap)
            _, heavy = heapq.heappop(heap)
            weights.append(weights[light] + weights[heavy])
            children.append((light, heavy))
            heapq.heappush(heap, (weights[-1], len(weights) - 1))
        self._root = heap[0][1]
        #: Node i has its lighter child at 2 i, and its heavier one at 2 i + 1.
        self._children = np.ravel(children)

        periods = [1.0] * len(weights)
        errors = [0.0] * len(weights)
        for node in range(self._root, self._sources - 1, -1):
            periods[node] = min(weights[node] / weights[children[node][0]], _LONGEST_PERIOD)
            for child in children[node]:
                errors[child] = 1 + errors[node] * weights[child] / weights[node]
        self._periods = np.array(periods)
        self._jitter = float(np.clip(_TOLERANCE / max(1, *errors[: self._sources]) - 1, 0, 1))
        self._keys = hashes(digest(key), range(len(weights)))[0]

    def at(self, positions: Indices) -> tuple[Indices, Indices]:
        """Return the source at each position, and how many earlier positions drew on it."""
        nodes = np.full(len(positions), self._root)
        counts = positions.astype(np.float64)
        while len(inner := np.flatnonzero(nodes >= self._sources)):
            some = slice(None) if len(inner) == len(nodes) else inner
            nodes[some], counts[some] = self._descend(nodes[some], counts[some])
        return nodes, counts.astype(np.int64)

    def draws(self, positions: int) -> Indices:
        """Return how many of the first so many positions draw on each source."""
        draws = np.zeros(self._sources, np.int64)
        nodes, counts = np.array([self._root]), np.array([float(positions)])
        while len(nodes):
            leaves = nodes < self._sources
            draws[nodes[leaves]] = counts[leaves]
            nodes, counts = nodes[~leaves], counts[~leaves]
            k, chosen = self._period(nodes, counts)
            light = k + (counts > chosen)
            nodes = self._children[np.r_[2 * nodes, 2 * nodes + 1]]
            counts = np.r_[light, counts - light]
        return draws

    def _descend(self, nodes: Indices, counts: Floats) -> tuple[Indices, Floats]:
        k, chosen = self._period(nodes, counts)
        heavy = counts != chosen
        # This is arithmetic because `np.where` is slow on a mask that the processor cannot predict.
        return self._children[2 * nodes + heavy], k + heavy * (counts - 2 * k - (counts > chosen))

    def _period(self, nodes: Indices, counts: Floats) -> tuple[Floats, Floats]:
        """Return the period k of a node's position, and the one in it that the light child gets.

        Period k starts at the node's position `floor(k * period)`.
        """
        period = self._periods[nodes]
        k = np.floor((counts + 1) / period)
        k -= np.floor(k * period) > counts
        k += np.floor((k + 1) * period) <= counts
        words = mixed(self._keys[nodes] + k.astype(np.int64).view(np.uint64))
        uniform = (words >> 11).view(np.int64) * 2.0**-53
        phase = 0.5 + self._jitter * (uniform - 0.5)
        return k, np.minimum(np.floor((k + phase) * period), np.floor((k + 1) * period) - 1)
