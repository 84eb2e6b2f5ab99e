"""Training that stops on held-out rows, and keeps the network that did best on them."""

import math
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.methods import Adam
from reshuffle.methods.base import Estimate, Finding, Method, Run
from reshuffle.methods.standardised import is_adam
from reshuffle.problems import MLP
from reshuffle.solver.auto.network.averaging import AveragedAdam
from reshuffle.solver.result import Result
from reshuffle.solver.step_policies import DriverCourse, step_to_hold
from reshuffle.solver.tuning import StepPolicy, value_or_infinity

#: The least gain that counts, relative to the geometric mean of the loss and that of a constant.
HELD_OUT_TOL = 3e-3
#: With fewer held-out rows than this, their loss is mostly luck.
ENOUGH_HELD_OUT = 6
#: A small table gives up more than the usual share: so many rows, but at most this share.
_WANTED_ROWS = 16
_LARGEST_SHARE = 0.2
#: A class with fewer rows than this needs them all for training.
_RARE = 5
#: Adam's step for layers of up to so many units. Wider ones take less, in proportion.
_ADAM_STEP = 0.01
_USUAL_WIDTH = 100
_CUT = 3
#: A loss within this factor of the best stands still.
_STILL = 1.01
#: The decay then drops to this share of itself.
_RELAXED = 0.1
#: Above this share of a constant's loss, a standstill may last so many times the patience. Deep or
#: saturating networks often begin with one.
_BARELY_STARTED = 0.95
_SLOW_START = 5
#: Targets count as wholly noisy if this share of their variance is left unexplained.
_NOISY = 0.25
#: A held-out loss of so many times the first is divergence, not overfitting.
_BLOW_UP = 30
#: Up to so many rows and columns, stopping early may miss the shape of a curve altogether.
_FEW_ROWS = 500
_FEW_COLUMNS = 5
#: A held-out loss is clearly lower than another if it is below this share of it.
_CLEARLY_LOWER = 0.5


def share_to_hold_out(usual: float, n: int) -> float:
    """A network memorises a small table soonest, so that too must give rows to stop on."""
    return max(usual, min(_WANTED_ROWS / n, _LARGEST_SHARE))


def held_out_rows(labels: Array, weights: Floats | None, share: float, seed: int) -> Array:
    """Which rows to hold out: that share of each class, at random. For numbers, pass one label.

    Rare classes and rows that weigh nothing are never chosen, nor is the whole of any class.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    if weights is not None:
        order = order[weights[order] > 0]
    order = order[labels[order].argsort(kind="stable")]
    _, counts = np.unique(labels[order], return_counts=True)
    common = np.where(counts >= _RARE, counts, 0)
    # Rounding the running total keeps the whole share right, however small the classes are.
    quotas = np.diff(np.rint(share * common.cumsum()), prepend=0)
    quotas = np.minimum(quotas, counts - 1)
    class_starts = counts.cumsum() - counts
    ranks = np.arange(len(order)) - np.repeat(class_starts, counts)
    held = np.zeros(len(labels), dtype=bool)
    held[order[ranks < np.repeat(quotas, counts)]] = True
    return held


def for_new_rows(method: Method) -> Method:
    """The form of a method that generalises best, where we choose the steps."""
    return AveragedAdam(**vars(method)) if type(method) is Adam else method


def may_underfit(network: MLP) -> bool:
    """Whether to try plain training too. A few short epochs cannot tell a winding curve from noise.

    In many columns, so few rows could not show such a curve anyway. A classifier that memorises
    gets a few held-out rows right by luck, so the comparison would mislead.
    """
    is_small = network.n <= _FEW_ROWS and network.widths[0] <= _FEW_COLUMNS
    return is_small and network.classes is None


def is_clearly_better(w: Floats, other: Floats, held: MLP) -> bool:
    return held.loss_and_score(w)[0] < _CLEARLY_LOWER * held.loss_and_score(other)[0]


def scores(result: Result) -> list[float]:
    """The accuracy or R2 on the held-out rows after each epoch, of a run from a bookmark."""
    return list(result.bookmark.state.get("tuning.scores", [])) if result.bookmark else []


@dataclass
class EarlyStoppingState(DriverCourse):
    """`values` and `record` are held-out losses. `best_value` is F at `best_w`."""

    #: The accuracy or R2 on the held-out rows, after each epoch.
    scores: list[float] = field(default_factory=list)
    was_cut: bool = False
    was_relaxed: bool = False
    #: From 1 down to 0, for a target that is a number and is predicted exactly.
    noise: float = 1.0

    @property
    def decay(self) -> float:
        """The share of the usual weight decay to apply."""
        return self.noise * (_RELAXED if self.was_relaxed else 1.0)


@dataclass(frozen=True, kw_only=True)
class EarlyStopping(StepPolicy):
    """Cuts the step once when the held-out loss stalls, and stops when it stalls again.

    The iterate is the network whose held-out loss has been least.
    """

    #: The same network, with no L2 term, on the held-out rows.
    held: MLP = field(repr=False)
    #: Whether a schedule sets the steps.
    scheduled: bool = False
    #: The first step; by default it is chosen here.
    first_step: float | None = None
    patience: int = 10
    #: Whether the start has been trained, so that it is no failure to gain nothing on it.
    warm: bool = False
    state_type = EarlyStoppingState

    def start(self, run: Run, method: Method) -> EarlyStoppingState:
        run.step = math.nan if self.scheduled else self._first_step(run, method)
        loss, score = self.held.loss_and_score(run.w)
        return EarlyStoppingState(
            step=run.step,
            trial_step=run.step,
            values=[loss],
            best_w=run.w.copy(),
            best_value=run.first_value,
            record=loss,
            record_epoch=run.epoch,
            noise=self._noise(score),
        )

    def _noise(self, score: float) -> float:
        return math.sqrt(min((1 - score) / _NOISY, 1.0)) if self.held.classes is None else 1.0

    def _first_step(self, run: Run, method: Method) -> float:
        if self.first_step:
            return self.first_step
        if not is_adam(method):
            return step_to_hold(run, method)
        return _ADAM_STEP * _USUAL_WIDTH / max((_USUAL_WIDTH, *self.held.hidden))

    def step(self, run: Run, method: Method) -> float:
        return float(run.tuning.step)

    def review(self, run: Run, method: Method) -> Finding:
        state: EarlyStoppingState = run.tuning
        w = method.iterate(run)
        loss, score = self.held.loss_and_score(w)
        if not loss <= _BLOW_UP * (state.values[0] + self.held.constant_value):
            if self.scheduled:
                return Finding(math.inf)
            run.w[:] = state.best_w
            method.start(run)
            state.step /= _CUT
            state.record_epoch = run.epoch
            loss, score = self.held.loss_and_score(run.w)
        elif loss < min(state.values):
            state.best_w = w.copy()
            state.best_value = value_or_infinity(run.problem, w)
            state.noise = self._noise(score)
        state.values.append(loss)
        state.scores.append(score)
        if run.tol is not None and self._has_stalled(run, w, run.tol):
            return self._conclusion(run)
        return Finding(state.best_value)

    def _has_stalled(self, run: Run, w: Floats, tol: float) -> bool:
        state: EarlyStoppingState = run.tuning
        losses = state.values
        constant = self.held.constant_value
        if state.record - losses[-1] > tol * math.sqrt(losses[-1] * constant):
            state.record = losses[-1]
            state.record_epoch = run.epoch
        waited = run.epoch - state.record_epoch
        if self.scheduled or state.was_cut:
            if waited >= self.patience:
                return True
        elif 2 * waited >= self.patience:
            self._relax_or_cut(run, w, waited)
        # Should the epochs run out, a looser test tells whether more would change much.
        gain = min(losses[: -self.patience], default=math.inf) - min(losses)
        return run.epoch == run.epochs and gain <= 10 * tol * constant

    def _relax_or_cut(self, run: Run, w: Floats, waited: int) -> None:
        """A loss that rises is overfitting. One that stands still may be held back by the decay."""
        state: EarlyStoppingState = run.tuning
        is_starting = self._has_barely_started(run, w)
        stands_still = is_starting or state.values[-1] < _STILL * min(state.values)
        if stands_still and not state.was_relaxed:
            state.was_relaxed = True
            state.record_epoch = run.epoch
        elif not is_starting or waited >= _SLOW_START * self.patience:
            state.step /= _CUT
            state.was_cut = True
            state.record_epoch = run.epoch

    def _has_barely_started(self, run: Run, w: Floats) -> bool:
        """Whether a constant does about as well, on the held-out rows and on the others."""
        network = cast(MLP, run.problem)
        if min(run.tuning.values) < _BARELY_STARTED * self.held.constant_value:
            return False
        value = value_or_infinity(network, w)
        return value > _BARELY_STARTED * network.constant_value

    def _conclusion(self, run: Run) -> Finding:
        found = Finding(run.tuning.best_value)
        loss = min(run.tuning.values)
        rows = f"{self.held.n:,} held-out rows"
        is_untrained = not self.warm and loss > run.tuning.values[0] / _STILL
        if self.held.has_learnt_nothing(loss) or (is_untrained and self.held.is_learnable):
            return found._replace(
                obstacle=f"The network has learnt nothing that carries over to {rows}. The "
                "columns may not tell the target, or the step or the L2 term may be far off."
            )
        basis = f"The loss on {rows} stopped falling, and the best network was kept."
        return found._replace(estimate=Estimate(0.0, basis))

    def iterate(self, run: Run, method: Method) -> Floats:
        state: EarlyStoppingState = run.tuning
        return state.best_w

    def identity(self, method: Method) -> object:
        return method.identity(), self.first_step, self.patience, tuple(self.held.identity())
