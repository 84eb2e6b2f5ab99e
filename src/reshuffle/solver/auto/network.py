"""What "auto" does with a network: Adam in standardised coordinates, held and then cooled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from reshuffle._engine.networks.scaled import Scaled
from reshuffle._types import Floats, Indices, MatrixLike
from reshuffle.methods import Adam
from reshuffle.methods.base import Estimate, Finding, Method, Run
from reshuffle.problems import MLP
from reshuffle.problems.blocks import Block
from reshuffle.problems.moments import Moments
from reshuffle.solver import stopping
from reshuffle.solver.tuning import Tuned, Tuning, value_or_infinity

#: A network's loss seldom stops falling altogether, so its `tol` is a gain for each epoch,
#: relative to the geometric mean of the first value and the best.
NETWORK_TOL = 1e-4
_COOLING = 0.3
_LARGEST_ADAM_STEP = 0.01
_scalings: WeakKeyDictionary[object, tuple[Floats, ...]] = WeakKeyDictionary()


def batch_size_for(network: MLP) -> int:
    """Enough updates to an epoch, yet enough rows to an update to outweigh its O(dim) cost."""
    wanted = max(min(network.n // 16, 128), 8, 8 * network.dim // network.work)
    return min(wanted, 256, network.n)


@dataclass
class Cooling(Tuning):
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
    state_type = Cooling

    def start(self, run: Run) -> None:
        super().start(run)
        self._plan(run)

    def carry_over(self, run: Run) -> None:
        super().carry_over(run)
        self._plan(run)

    def _plan(self, run: Run) -> None:
        cooling = int(_COOLING * (run.epochs - run.epoch)) if self.cools else 0
        state: Cooling = run.tuning
        state.cooling_from, state.end = run.epochs - cooling, run.epochs
        state.level, state.judged_from, state.last_plateau = False, 0, math.inf

    def _first_step(self, run: Run, value: float) -> float:
        """The step that wins a short trial is too noisy to hold for long."""
        if self.step:
            return self.step
        step = super()._first_step(run, value) / 3
        return min(step, _LARGEST_ADAM_STEP) if isinstance(self.method, Adam) else step

    def _first_guess(self, run: Run, indices: Indices) -> float:
        if isinstance(self.method, Adam):
            return _LARGEST_ADAM_STEP
        return super()._first_guess(run, indices)

    def begin_epoch(self, run: Run) -> None:
        state: Cooling = run.tuning
        left = (state.end - run.epoch) / (state.end - state.cooling_from + 1)
        run.step = state.step * min(left, 1.0)
        self.method.begin_epoch(run)

    def _pace(self, run: Run, found: Finding) -> Finding:
        state: Cooling = run.tuning
        values = state.values
        window = max(self.patience, len(values) // 4)
        # Not judged while it cools, as F then levels off whatever is left to gain.
        if run.tol is not None and state.judged_from <= run.epoch <= state.cooling_from:
            best, first = min(values), abs(values[0])
            gain = min(values[:-window], default=math.inf) - best
            rates = run.tol * math.sqrt(first * abs(best)), self.chance * best / run.problem.n
            allowed = window * max(rates)
            # Should the epochs run out, a looser test tells whether more would change much.
            state.level = gain <= max(allowed, 10 * window * run.tol * first)
            if gain <= allowed and state.last_plateau - best > allowed:
                state.last_plateau, state.judged_from = best, run.epoch + self.patience
                state.step /= 3  # the plateau may be one of noise
            elif gain <= allowed:
                end = min(run.epoch + len(values) // 8 + 2, run.epochs)
                state.cooling_from, state.end = run.epoch, end
        if run.epoch < state.end or not state.level:
            return found
        rule = f"F levelled off (tol = {run.tol:g})"
        return found._replace(estimate=Estimate(0.0, stopping.without_bound(rule)))


@dataclass(frozen=True)
class ScaledAdam(Adam):
    """Adam as it would run on standardised inputs and targets. F itself stays as it is."""

    name = "adam"

    def rule(self, run: Run) -> Any:
        scale, gradient_scale, shift, _ = _scaling(run)
        width = cast(MLP, run.problem).widths[1]
        return Scaled(super().rule(run), scale, gradient_scale, shift, width, np.empty_like(run.w))


@dataclass(frozen=True)
class AutoNetwork(Cooled):
    """`Cooled`, with its own batches, and an untrained network moved to where the data are."""

    method: Method = field(default_factory=ScaledAdam)

    def start(self, run: Run) -> None:
        network = cast(MLP, run.problem)
        if run.batch_size == 1:
            run.batch_size = batch_size_for(network)
        # `initial` fills each layer up to 1 / sqrt(fan_in). Few trained networks are like that.
        sizes = (np.abs(W).max() * len(W) ** 0.5 for W, _ in network.layer_views(run.w))
        if run.epochs and all(0.01 < size < 1.001 for size in sizes):
            moved = _moved(run, run.w)
            # Those few beat a constant prediction, and moving them would undo what they learnt.
            harms = value_or_infinity(network, moved) > 2 * run.first_value
            if not (harms and run.first_value < network.unchecked_value(_moved(run, 0 * run.w))):
                run.w[:] = moved
        super().start(run)


def _moved(run: Run, w: Floats) -> Floats:
    """The network that does to the raw data what `w` does to standardised data."""
    scale, _, shift, level = _scaling(run)
    layers = cast(MLP, run.problem).layer_views(w := w * scale)
    layers[0][1][:] -= shift @ layers[0][0]
    layers[-1][1][:] += level
    return w


def _scaling(run: Run) -> tuple[Floats, ...]:
    """The arrays of `Scaled`, and the mean target."""
    if run.problem not in _scalings:
        _scalings[run.problem] = _measure_scaling(cast(MLP, run.problem))
    return _scalings[run.problem]


def _measure_scaling(network: MLP) -> tuple[Floats, ...]:
    def measure(values: Callable[[Block], MatrixLike]) -> Moments:
        def task(block: Block) -> Moments:
            return Moments.of(values(block), block.weights if len(block.weights) else None)

        return network._blocks.reduce(task, Moments.merge)

    inputs, layers = measure(Block.matrix), network.layer_views(scale := np.ones(network.dim))
    layers[0][0][:] /= inputs.spread[:, None]
    unit, level = 1.0, np.zeros(1)
    if network.classes is None:
        targets = measure(lambda block: block.targets)
        spread, level = np.sqrt(targets.variance), targets.mean
        unit = float(targets.variance.mean()) or 1.0
        for part in layers[-1]:
            part *= spread
    return tuple(part.astype(network.dtype) for part in (scale, scale / unit, inputs.shift, level))
