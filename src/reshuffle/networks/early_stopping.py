"""Early stopping (Prechelt, 1998): the network that did best on held-out rows is kept."""

import math
from dataclasses import dataclass, field
from typing import cast

from reshuffle._types import Floats
from reshuffle.methods.base import Estimate, Finding, Method, Run
from reshuffle.methods.standardised import is_adam
from reshuffle.problems import MLP
from reshuffle.solver.result import Result
from reshuffle.solver.step_policies import step_to_hold
from reshuffle.solver.stopping import is_plateau
from reshuffle.solver.tuning import StepPolicy, value_or_infinity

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
#: Targets count as wholly noisy if this share of a constant's loss is left unexplained.
_NOISY = 0.25
#: A held-out loss of so many times the first is divergence, not overfitting.
_BLOW_UP = 30


def held_out_scores(result: Result) -> list[float]:
    """Return the accuracy or R2 on the held-out rows after each epoch."""
    return list(result.bookmark.state.get("tuning.scores", [])) if result.bookmark else []


@dataclass
class EarlyStoppingState:
    step: float
    #: The held-out loss at the start and after each epoch.
    losses: list[float]
    #: The network of the least of these, and F there.
    best_w: Floats
    best_value: float
    #: From 1 down to 0, for a target that is a number and is predicted exactly.
    noise: float
    #: The epoch in which the step or the decay last changed.
    changed_at: int
    #: The accuracy or R2 on the held-out rows, after each epoch.
    scores: list[float] = field(default_factory=list)
    was_cut: bool = False
    was_relaxed: bool = False

    @property
    def decay(self) -> float:
        """This is the share of the usual weight decay to apply."""
        return self.noise * (_RELAXED if self.was_relaxed else 1.0)


@dataclass(frozen=True, kw_only=True)
class EarlyStopping(StepPolicy):
    """The step is cut when the held-out loss stalls, and the run ends when it stalls again."""

    #: The same network, with no L2 term, on the held-out rows.
    held: MLP = field(repr=False)
    #: Whether those are the training rows after all, since none could be spared.
    sees_held: bool = False
    #: Whether a schedule sets the steps.
    scheduled: bool = False
    #: By default the first step is chosen here.
    first_step: float | None = None
    patience: int = 10
    #: Whether the start has been trained, so that it is no failure to gain nothing on it.
    warm: bool = False
    #: Whether F is evaluated for each best network, or only for the last.
    traces: bool = True
    state_type = EarlyStoppingState

    def start(self, run: Run, method: Method) -> EarlyStoppingState:
        step = math.nan if self.scheduled else self.first_step or self._usual_step(run, method)
        loss, score = self.held.loss_and_score(run.w)
        noise = self._noise(score)
        return EarlyStoppingState(step, [loss], run.w.copy(), run.first_value, noise, run.epoch)

    def _noise(self, score: float) -> float:
        unexplained = min(max(1 - score, 0) / _NOISY, 1.0)
        return math.sqrt(unexplained) if self.held.classes is None else 1.0

    def _usual_step(self, run: Run, method: Method) -> float:
        if not is_adam(method):
            return step_to_hold(run, method)
        return _ADAM_STEP * _USUAL_WIDTH / max((_USUAL_WIDTH, *self.held.hidden))

    def step(self, run: Run, method: Method) -> float:
        state: EarlyStoppingState = run.tuning
        return state.step

    def review(self, run: Run, method: Method) -> Finding:
        state: EarlyStoppingState = run.tuning
        w = method.iterate(run)
        loss, score = self.held.loss_and_score(w)
        if not loss <= _BLOW_UP * (state.losses[0] + self.held.constant_value):
            if self.scheduled:
                return Finding(math.inf)
            run.w[:] = state.best_w
            method.start(run)
            state.step /= _CUT
            state.changed_at = run.epoch
            loss, score = self.held.loss_and_score(run.w)
        elif loss < min(state.losses):
            state.best_w = w.copy()
            state.noise = self._noise(score)
            if self.traces:
                state.best_value = value_or_infinity(run.problem, w)
        state.losses.append(loss)
        state.scores.append(score)
        if run.tol is not None and self._is_over(run, w, run.tol):
            state.best_value = value_or_infinity(run.problem, state.best_w)
            return self._conclusion(state)
        return Finding(state.best_value)

    def _is_over(self, run: Run, w: Floats, tol: float) -> bool:
        """A gain counts if it is `tol` times the geometric mean of the loss and a constant's."""
        state: EarlyStoppingState = run.tuning
        constant = self.held.constant_value if self.held.is_learnable else state.losses[0]
        allowed = tol * math.sqrt(abs(min(state.losses) * constant))

        def has_stalled(epochs: int) -> bool:
            has_waited = run.epoch - state.changed_at >= epochs
            return has_waited and is_plateau(state.losses, epochs, allowed)

        if self.scheduled or state.was_cut:
            if has_stalled(self.patience):
                return True
        elif has_stalled(-(-self.patience // 2)):
            self._relax_or_cut(run, w, is_overdue=has_stalled(_SLOW_START * self.patience))
        # Should the epochs run out, a looser test tells whether more would change much.
        is_last = run.epoch == run.epochs
        return is_last and is_plateau(state.losses, self.patience, 10 * tol * constant)

    def _relax_or_cut(self, run: Run, w: Floats, is_overdue: bool) -> None:
        """A loss that rises is overfitting. One that stands still may be held back by the decay."""
        state: EarlyStoppingState = run.tuning
        is_starting = self._has_barely_started(run, w)
        stands_still = is_starting or state.losses[-1] < _STILL * min(state.losses)
        if stands_still and not state.was_relaxed:
            state.was_relaxed = True
            state.changed_at = run.epoch
        elif not is_starting or is_overdue:
            state.step /= _CUT
            state.was_cut = True
            state.changed_at = run.epoch

    def _has_barely_started(self, run: Run, w: Floats) -> bool:
        """Say whether a constant does about as well, on the held-out rows and on the others."""
        network = cast(MLP, run.problem)
        if min(run.tuning.losses) < _BARELY_STARTED * self.held.constant_value:
            return False
        return value_or_infinity(network, w) > _BARELY_STARTED * network.constant_value

    def _conclusion(self, state: EarlyStoppingState) -> Finding:
        loss = min(state.losses)
        rows = f"{self.held.n:,} {'training' if self.sees_held else 'held-out'} rows"
        is_untrained = not self.warm and loss > state.losses[0] / _STILL
        if self.held.has_learnt_nothing(loss) or (is_untrained and self.held.is_learnable):
            obstacle = (
                f"The network has learnt nothing that carries over to {rows}. The "
                "columns may not tell the target, or the step or the L2 term may be far off."
            )
            return Finding(state.best_value, obstacle=obstacle)
        basis = f"The loss on {rows} stopped falling, and the best network was kept."
        return Finding(state.best_value, estimate=Estimate(0.0, basis))

    def iterate(self, run: Run, method: Method) -> Floats:
        state: EarlyStoppingState = run.tuning
        return state.best_w

    def identity(self, method: Method) -> object:
        return method.identity(), self.first_step, self.patience, tuple(self.held.identity())
