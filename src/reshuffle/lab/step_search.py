"""An entry's step is searched for on ladders of trial steps, each finer than the last."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reshuffle._types import Floats


class Round(NamedTuple):
    """A round is a ladder of trials, which grows at the end that is nearer to its best step."""

    shortened: int  # how many times shorter than the real runs its trials are
    trials: int
    factor: float  # from one step tried to the next
    seeds: int = 1  # the runs of one trial
    together: int = 1  # the steps that are tried at a time
    neighbours: int = 2  # so many must all do well, as one may be lucky or about to diverge


# Short trials find the scale cheaply, but favour long steps: the later rounds run in full.
_SHORT = Round(16, 8, 4.0), Round(4, 4, 2.0)
ONE_BY_ONE = (*_SHORT, Round(1, 4, 2.0), Round(1, 4, math.sqrt(2)))
#: A network's seeds differ by more than close steps do.
FOR_NETWORKS = (*_SHORT, Round(1, 4, 2.0, seeds=2))
IN_LANES = (
    Round(4, 32, 2.0, together=16),
    Round(1, 16, math.sqrt(2), together=16),
    Round(1, 16, 2 ** (1 / 8), seeds=4, together=16, neighbours=3),
)


def best_step(
    scores_of: Callable[[Floats, int, int], Floats],
    guess: float,
    epochs: int,
    rounds: Sequence[Round],
) -> float:
    """Return a step, to two digits, near which `scores_of(steps, epochs, seeds)` is least."""
    step = guess
    for shortened, trials, factor, seeds, together, neighbours in rounds:
        # An even length, since FlipFlop is judged after a pair of epochs.
        length = min(2 * math.ceil(epochs / shortened / 2), epochs)
        rungs = factor ** np.arange(together)
        step /= math.sqrt(rungs[-1])  # the ladder climbs from here
        scores = scores_of(step * rungs, length, seeds)
        while len(scores) < trials:
            if scores.argmin() < len(scores) / 2:
                step /= factor**together
                scores = np.append(scores_of(step * rungs, length, seeds), scores)
            else:
                higher = step * factor ** len(scores) * rungs
                scores = np.append(scores, scores_of(higher, length, seeds))
        worst = sliding_window_view(scores, neighbours).max(axis=1)
        step *= factor ** (int(worst.argmin()) + (neighbours - 1) / 2)
    return float(f"{step:.2g}")
