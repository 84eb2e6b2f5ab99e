"""This module holds GraB's pair balancing (Cooper et al., 2023), which observes the gradients."""

from typing import NamedTuple

from reshuffle._coordinates import coordinates, inner_with_difference
from reshuffle._types import Floats, Indices


class PairBalance(NamedTuple):
    """It fills `upcoming` from both ends, so the signed sum of pairs' differences stays small."""

    upcoming: Indices
    seen: Indices  # one number: how many gradients this epoch has shown
    total: Floats
    held: Floats  # the gradient that waits for its partner

    def observe(self, i: int, w: Floats, g: Floats) -> None:
        upcoming, seen, total, held = self
        front = seen[0] >> 1
        second = seen[0] & 1
        seen[0] += 1
        if second:
            # No branch on the sign, which is a coin toss to the processor.
            swap = inner_with_difference(total, held, g) > 0
            first = upcoming[front]
            upcoming[front] = first + swap * (i - first)
            upcoming[len(upcoming) - 1 - front] = i - swap * (i - first)
            sign = g.dtype.type(1 - 2 * swap)
            for j in coordinates(g):
                total[j] += sign * (held[j] - g[j])
        else:
            upcoming[front] = i  # where an odd last item stays
            for j in coordinates(g):
                held[j] = g[j]
