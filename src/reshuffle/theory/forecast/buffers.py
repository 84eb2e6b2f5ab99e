"""This module finds how large a shuffle buffer must be, for rows in their stored order."""

from collections.abc import Callable
from typing import NamedTuple

#: A buffer is large enough if its error is within this factor of a full reshuffle's.
ENOUGH = 2.0
_LADDER = 4
_HALVINGS = 4


class BufferSurvey(NamedTuple):
    """A survey has each size's forecast, the last a full reshuffle's, and the least that does."""

    sizes: list[int]
    errors: list[float | None]
    least: int


def survey(last_error: Callable[[int], float], n: int) -> BufferSurvey:
    """Try a ladder of sizes, then narrow the gap above the largest one that falls short."""
    full = last_error(n)
    errors: dict[int, float | None] = {n: full}

    def suffices(size: int) -> bool:
        try:
            errors[size] = error = last_error(size)
        except ValueError:  # steps that a full reshuffle bears may diverge on sorted rows
            errors[size] = None
            return False
        return error <= ENOUGH * full

    ladder = [_LADDER**power for power in range(n.bit_length()) if _LADDER**power < n]
    short = max((size for size in ladder if not suffices(size)), default=0)
    least = min(size for size in errors if size > short)
    for _ in range(_HALVINGS):
        middle = (short + least) // 2
        if middle == short:
            break
        if suffices(middle):
            least = middle
        else:
            short = middle
    sizes = sorted(errors)
    return BufferSurvey(sizes, [errors[size] for size in sizes], least)
