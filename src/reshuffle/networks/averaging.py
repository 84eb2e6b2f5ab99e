"""This Adam trains a network that is to predict new rows: its weights decay, and are averaged.

The decay is decoupled from the gradient (Loshchilov and Hutter, 2019). Inputs whose weights are
small decay faster, as under automatic relevance determination (MacKay, 1994), so that columns and
bins that tell nothing drop out. The average is the polynomial one of Shamir and Zhang (2013).
"""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.methods import Adam
from reshuffle.methods.base import Run
from reshuffle.methods.momentum import AdamState
from reshuffle.problems import MLP

#: The decay of all weights is this, times the noise, over the square root of the number of rows.
_DECAY = 4.0
#: Among many inputs, more seem relevant by chance. So an input's weights decay by this much more,
#: times the logarithm of the number of inputs, over its relevance.
_INPUT_DECAY = 5.0
_LEAST_RELEVANCE = 0.05
#: Iterate t counts as t to this power, which rests the average on the last third of the run.
_RECENCY = 3
#: The fewest and the most updates between two iterates that are averaged.
_SHORTEST_PERIOD = 16
_LONGEST_PERIOD = 64


@dataclass
class AveragedState(AdamState):
    average: Floats
    iterates: int


@dataclass(frozen=True)
class AveragedAdam(Adam):
    """Its average is free of the noise of a long step, so it can be judged with no cooling.

    It runs under `EarlyStopping`, which measures the noise in the targets.
    """

    name = "adam"
    state_type = AveragedState  # type: ignore[assignment]

    def start(self, run: Run) -> None:
        super().start(run)
        run.state = AveragedState(**vars(run.state), average=run.w.copy(), iterates=0)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        network = cast(MLP, run.problem)
        batch = run.batch_size
        state: AveragedState = run.state
        matrices = [W for W, _ in network.layer_views(run.w)]
        strength = run.tuning.decay / math.sqrt(network.n)
        period = min(max(network.n // (4 * batch), _SHORTEST_PERIOD), _LONGEST_PERIOD)
        count = max(round(len(steps) / period), 1)
        for part in range(count):
            start = len(steps) * part // count
            stop = len(steps) * (part + 1) // count
            super().advance(run, indices[start * batch : stop * batch], steps[start:stop])
            _decay(matrices, strength * float(steps[start:stop].sum()))
            state.iterates += 1
            state.average += (_RECENCY + 1) / (_RECENCY + state.iterates) * (run.w - state.average)

    def iterate(self, run: Run) -> Floats:
        state: AveragedState = run.state
        return state.average


def _decay(matrices: list[Floats], amount: float) -> None:
    """Shrink the weights in place. An input's relevance is the relative size of its row."""
    first, *later = matrices
    squares = np.einsum("ij,ij->i", first, first)
    relevance = np.sqrt(squares / (squares.mean() or 1)) + _LEAST_RELEVANCE
    extra = _INPUT_DECAY * math.log(len(first)) / relevance
    first *= np.exp(-amount * (_DECAY + extra))[:, None]
    for W in later:
        W *= math.exp(-amount * _DECAY)
