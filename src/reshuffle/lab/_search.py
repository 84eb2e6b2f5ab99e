"""The search for an entry's step. Every entry gets the same trials, of the same lengths."""

import math
from collections.abc import Callable
from typing import NamedTuple


class _Round(NamedTuple):
    shortened: int  # how many times shorter than the real runs its trials are
    trials: int
    factor: float  # between the first steps tried


# Short trials find the scale cheaply, but favour long steps: the last round runs in full.
ROUNDS = (_Round(16, 8, 4.0), _Round(4, 4, 2.0), _Round(1, 4, 2.0))


def best_step(trial: Callable[[float, int], float], guess: float, epochs: int) -> float:
    """The step, to two digits, for which `trial(step, epochs)` is least."""
    step = guess
    for shortened, trials, factor in ROUNDS:
        # An even length, since FlipFlop is judged after a pair of epochs.
        length = min(2 * math.ceil(epochs / shortened / 2), epochs)
        place, stride, tried = 0.0, 1.0, dict[float, float]()
        while len(tried) < trials:
            if untried := [p for p in (place, place - stride, place + stride) if p not in tried]:
                tried[untried[0]] = trial(_rounded(step * factor ** untried[0]), length)
                place = min(tried, key=lambda p: (tried[p], p))  # if all diverge, go on downwards
            else:
                stride /= 2
        step = _rounded(step * factor**place)
    return step


def _rounded(step: float) -> float:
    return float(f"{step:.2g}")
