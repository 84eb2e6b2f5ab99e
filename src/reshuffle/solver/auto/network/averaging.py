"""Adam for a network that is to predict new rows."""

import math
from dataclasses import dataclass
from typing import cast

from reshuffle._types import Floats, Indices
from reshuffle.methods import Adam
from reshuffle.methods.base import Run
from reshuffle.methods.momentum import AdamState
from reshuffle.problems import MLP

#: The weight decay is this, times the noise, over the square root of the number of rows. Three
#: times as much did about as well on 18 public tables; with none, their loss was 5% higher.
_DECAY = 5.0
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
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), and averaged iterates.

    The average (Shamir and Zhang, 2013) is free of the noise of a long step, so it can be judged
    after any epoch, with no cooling. It runs under `EarlyStopping`, which measures the noise.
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
        decay = _DECAY * run.tuning.decay / math.sqrt(network.n)
        period = min(max(network.n // (4 * batch), _SHORTEST_PERIOD), _LONGEST_PERIOD)
        count = max(round(len(steps) / period), 1)
        for part in range(count):
            start = len(steps) * part // count
            stop = len(steps) * (part + 1) // count
            super().advance(run, indices[start * batch : stop * batch], steps[start:stop])
            kept = math.exp(-decay * steps[start:stop].sum())
            for W, _ in network.layer_views(run.w):
                W *= kept
            state.iterates += 1
            state.average += (_RECENCY + 1) / (_RECENCY + state.iterates) * (run.w - state.average)

    def iterate(self, run: Run) -> Floats:
        state: AveragedState = run.state
        return state.average
