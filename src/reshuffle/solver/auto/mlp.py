"""On a network, "auto" runs Adam in standard units, under the `Cooling` policy."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from reshuffle.methods import Adam
from reshuffle.methods.base import Method, Run
from reshuffle.methods.standardised import Standardised, moved_to_the_data
from reshuffle.problems import MLP
from reshuffle.solver.step_policies import Cooling
from reshuffle.solver.tuning import StepPolicy, Tuned, value_or_infinity


def batch_size_for(network: MLP, updates: int = 16, multiple: int = 1) -> int:
    """An epoch needs so many `updates`, and an update enough rows to outweigh its O(dim) cost."""
    wanted = max(min(network.n // updates, 128), 8, 8 * network.dim // network.work)
    return min(max(wanted // multiple, 1) * multiple, 256, network.n)


@dataclass(frozen=True)
class AutoNetwork(Tuned):
    """It first chooses the batches, and moves an untrained network to where the data are."""

    method: Method = field(default_factory=lambda: Standardised(Adam()))
    policy: StepPolicy = field(default_factory=Cooling)

    def start(self, run: Run) -> None:
        network = cast(MLP, run.problem)
        if run.batch_size == 1:
            run.batch_size = batch_size_for(network)
        # `initial` fills each layer up to 1 / sqrt(fan_in). Few trained networks are like that.
        sizes = (np.abs(W).max() * len(W) ** 0.5 for W, _ in network.layer_views(run.w))
        if run.epochs and all(0.01 < size < 1.001 for size in sizes):
            moved = moved_to_the_data(network, run.w)
            # Those few beat a constant prediction, and moving them would undo what they learnt.
            harms = value_or_infinity(network, moved) > 2 * run.first_value
            if not (harms and run.first_value < network.constant_value):
                run.w[:] = moved
        super().start(run)
