"""The search for an entry's step. Every entry gets the same trials, of the same lengths."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple


class _Round(NamedTuple):
    shortened: int  # how many times shorter than the real runs its trials are
    trials: int
    factor: float  # from one step tried to the next
    seeds: int = 1  # the runs of one trial, of which the worst counts


# Short trials find the scale cheaply, but favour long steps: the later rounds run in full.
_SHORT = _Round(16, 8, 4.0), _Round(4, 4, 2.0)
_FINE = _Round(1, 4, 2.0), _Round(1, 4, math.sqrt(2))
_REPEATED = (_Round(1, 4, 2.0, seeds=2),)


def best_step(trial: Callable[[float, int], float], guess: float, epochs: int, fine: bool) -> float:
    """A step, to two digits, near which `trial(step, epochs)` is least.

    Unless it is to be `fine`, the last trials are repeated instead of drawn closer together.
    """
    step = guess
    for shortened, trials, factor, seeds in _SHORT + (_FINE if fine else _REPEATED):
        # An even length, since FlipFlop is judged after a pair of epochs.
        length = min(2 * math.ceil(epochs / shortened / 2), epochs)
        score = partial(_worst, trial, length, seeds)
        scores = [score(step)]  # of a ladder that climbs from `step`
        while len(scores) < trials:
            if scores.index(min(scores)) < len(scores) / 2:  # grow it at the end nearer the best
                step /= factor
                scores.insert(0, score(step))
            else:
                scores.append(score(step * factor ** len(scores)))
        # Between the best two neighbours, as the best alone may be luck, or about to diverge.
        worse = [max(pair) for pair in pairwise(scores)]
        step *= factor ** (worse.index(min(worse)) + 0.5)
    return float(f"{step:.2g}")


def _worst(trial: Callable[[float, int], float], epochs: int, seeds: int, step: float) -> float:
    return max(trial(step, epochs) for _ in range(seeds))
