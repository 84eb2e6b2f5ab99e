"""Minimising a network's training loss: the step is held, cut at plateaus, and cooled to zero."""

import math
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from reshuffle._types import Indices
from reshuffle.methods import Adam
from reshuffle.methods.base import Estimate, Finding, Method, Run
from reshuffle.problems import MLP
from reshuffle.solver import stopping
from reshuffle.solver.auto.network.standardised import (
    Standardised,
    batch_size_for,
    is_adam,
    moved_to_the_data,
)
from reshuffle.solver.tuning import Tuned, Tuning, value_or_infinity

#: A network's loss seldom stops falling altogether, so its `tol` is a gain for each epoch,
#: relative to the geometric mean of the first value and the best.
NETWORK_TOL = 1e-4
_COOLING = 0.3
_LARGEST_ADAM_STEP = 0.01


@dataclass
class CoolingState(Tuning):
    #: The epochs between which the step goes down to zero.
    cooling_from: int = 0
    end: int = 0
    #: Whether F had levelled off when it was last judged, and from which epoch it is judged again.
    level: bool = False
    judged_from: int = 0
    last_plateau: float = math.inf


@dataclass(frozen=True)
class Cooled(Tuned):
    """Holds the step, and cuts it where F levels off.

    Once a cut gains nothing, or the epochs run short, the step goes down to zero.
    """

    #: The step to hold; by default, trials find it.
    step: float | None = None
    patience: int = 10
    #: F has also levelled off if an epoch gains less than the loss of so many rows.
    chance: float = 0.0
    state_type = CoolingState

    def start(self, run: Run) -> None:
        super().start(run)
        self._plan(run)

    def carry_over(self, run: Run) -> None:
        super().carry_over(run)
        self._plan(run)

    def _plan(self, run: Run) -> None:
        cooling = int(_COOLING * (run.epochs - run.epoch)) if self.cools else 0
        state: CoolingState = run.tuning
        state.cooling_from = run.epochs - cooling
        state.end = run.epochs
        state.level = False
        state.judged_from = 0
        state.last_plateau = math.inf

    def _first_step(self, run: Run, value: float) -> float:
        """The step that wins a short trial is too noisy to hold for long."""
        if self.step:
            return self.step
        step = super()._first_step(run, value) / 3
        return min(step, _LARGEST_ADAM_STEP) if is_adam(self.method) else step

    def _first_guess(self, run: Run, indices: Indices) -> float:
        if is_adam(self.method):
            return _LARGEST_ADAM_STEP
        return super()._first_guess(run, indices)

    def begin_epoch(self, run: Run) -> None:
        state: CoolingState = run.tuning
        left = (state.end - run.epoch) / (state.end - state.cooling_from + 1)
        run.step = state.step * min(left, 1.0)
        self.method.begin_epoch(run)

    def _pace(self, run: Run, found: Finding) -> Finding:
        state: CoolingState = run.tuning
        values = state.values
        window = max(self.patience, len(values) // 4)
        # Not judged while it cools, as F then levels off whatever is left to gain.
        if run.tol is not None and state.judged_from <= run.epoch <= state.cooling_from:
            best = min(values)
            first = abs(values[0])
            gain = min(values[:-window], default=math.inf) - best
            by_tol = run.tol * math.sqrt(first * abs(best))
            by_chance = self.chance * best / run.problem.n
            allowed = window * max(by_tol, by_chance)
            # Should the epochs run out, a looser test tells whether more would change much.
            state.level = gain <= max(allowed, 10 * window * run.tol * first)
            if gain <= allowed and state.last_plateau - best > allowed:
                state.last_plateau = best
                state.judged_from = run.epoch + self.patience
                state.step /= 3  # the plateau may be one of noise
            elif gain <= allowed:
                end = min(run.epoch + len(values) // 8 + 2, run.epochs)
                state.cooling_from = run.epoch
                state.end = end
        if run.epoch < state.end or not state.level:
            return found
        rule = f"F levelled off (tol = {run.tol:g})"
        return found._replace(estimate=Estimate(0.0, stopping.without_bound(rule)))


@dataclass(frozen=True)
class AutoNetwork(Cooled):
    """`Cooled`, with its own batches, and an untrained network moved to where the data are."""

    method: Method = field(default_factory=lambda: Standardised(Adam()))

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
