"""GraB's pair balancing (Cooper et al., 2023), as an observer of a run's gradients."""

from typing import NamedTuple

from numba.extending import overload

from reshuffle._engine.jit import OPTIONS
from reshuffle._engine.loop import coordinates
from reshuffle._types import Floats, Indices


def _inner(total: Floats, held: Floats, g: Floats) -> float:
    return float(total @ (held - g))


def _compiled_inner(total: Floats, held: Floats, g: Floats) -> float:
    inner: float = g.dtype.type(0)
    for j in range(len(g)):
        inner += total[j] * (held[j] - g[j])
    return inner


overload(_inner, strict=False, jit_options=OPTIONS)(lambda total, held, g: _compiled_inner)


class PairBalance(NamedTuple):
    """Fills `upcoming` from both ends, so that the signed sum of pairs' differences stays small."""

    upcoming: Indices
    seen: Indices  # one number: how many gradients this epoch has shown
    total: Floats
    held: Floats  # the gradient that waits for its partner

    def observe(self, i: int, w: Floats, g: Floats) -> None:
        upcoming, seen, total, held = self
        front, second = seen[0] >> 1, seen[0] & 1
        seen[0] += 1
        if second:
            # No branch on the sign, which is a coin toss to the processor.
            swap, first = _inner(total, held, g) > 0, upcoming[front]
            upcoming[front] = first + swap * (i - first)
            upcoming[len(upcoming) - 1 - front] = i - swap * (i - first)
            sign = g.dtype.type(1 - 2 * swap)
            for j in coordinates(g):
                total[j] += sign * (held[j] - g[j])
        else:
            upcoming[front] = i  # where an odd last item stays
            for j in coordinates(g):
                held[j] = g[j]
