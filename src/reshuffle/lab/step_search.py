"""The search for an entry's step. Every entry gets the same trials, of the same lengths."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple


class _Round(NamedTuple):
    shortened: int  # how many times shorter than the real runs its trials are
    trials: int
    factor: float  # from one step tried to the next


# Short trials find the scale cheaply, but favour long steps: the later rounds run in full.
_ROUNDS = (_Round(16, 8, 4.0), _Round(4, 4, 2.0), _Round(1, 4, 2.0))
_FINE = _Round(1, 4, math.sqrt(2))


def best_step(trial: Callable[[float, int], float], guess: float, epochs: int, fine: bool) -> float:
    """A step, to two digits, near which `trial(step, epochs)` is least."""
    step = guess
    for shortened, trials, factor in [*_ROUNDS, _FINE] if fine else _ROUNDS:
        # An even length, since FlipFlop is judged after a pair of epochs.
        length = min(2 * math.ceil(epochs / shortened / 2), epochs)
        scores = [trial(step, length)]  # of a ladder that climbs from `step`
        while len(scores) < trials:
            if scores.index(min(scores)) < len(scores) / 2:  # grow it at the end nearer the best
                step /= factor
                scores.insert(0, trial(step, length))
            else:
                scores.append(trial(step * factor ** len(scores), length))
        # Between the best two neighbours, as the best alone may be luck, or about to diverge.
        worse = [max(pair) for pair in pairwise(scores)]
        step *= factor ** (worse.index(min(worse)) + 0.5)
    return float(f"{step:.2g}")
