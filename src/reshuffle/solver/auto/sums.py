"""On a sum that it cannot see into, "auto" runs self-tuned SVRG and finishes with L-BFGS.

L-BFGS is algorithms 7.4 and 7.5 of Nocedal and Wright, "Numerical Optimization", 2006.
"""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.methods import SVRG
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.state import Saved, prefixed, to_saved
from reshuffle.orders import Order
from reshuffle.problems import Problem
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.lbfgs.pairs import inverse_times, with_pair
from reshuffle.solver.step_policies import BoldDriver, Course, evaluate, with_standstill
from reshuffle.solver.tuning import Tuned, loaded, value_or_infinity

_FIRST_STAGE = Tuned(SVRG(), BoldDriver())


@dataclass
class QuasiNewtonState:
    """It is `run.state` once L-BFGS has taken over. `run.tuning` goes on collecting F."""

    #: The latest moves of `w` and changes of the gradient, one to a row.
    moves: Floats
    changes: Floats
    gradient: Floats
    steps: int = 0


@dataclass(frozen=True)
class AutoSum(Method):
    """One step size crawls along a flat valley, and cannot tell it from a minimum.

    So L-BFGS takes over if SVRG is slow, or stands still with no gap to prove it right. Each of
    its steps counts as an epoch.
    """

    autonomous = True

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        _FIRST_STAGE.check(problem, order, batch_size)

    def start(self, run: Run) -> None:
        _FIRST_STAGE.start(run)

    def visits_rows(self, run: Run) -> bool:
        return not isinstance(run.state, QuasiNewtonState)

    def begin_epoch(self, run: Run) -> None:
        if self.visits_rows(run):
            _FIRST_STAGE.begin_epoch(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        _FIRST_STAGE.advance(run, indices, steps)

    def end_epoch(self, run: Run) -> None:
        if not self.visits_rows(run):
            self._take_step(run)
            return
        _FIRST_STAGE.end_epoch(run)
        found = cast(Finding, run.finding)
        proved = found.gap is not None and found.gap <= run.allowed_gap(found.value or 0.0)
        earlier, latest = run.tuning.values[-2:]
        is_slow = found.gap is None and 0 < earlier - latest <= run.allowed_gap(latest)
        due = is_slow or found.estimate or found.obstacle or run.epoch >= constants.SUM_SVRG_EPOCHS
        if due and not proved and run.epoch < run.epochs:
            self._hand_over(run)

    def _hand_over(self, run: Run) -> None:
        course: Course = run.tuning
        run.w[:] = course.best_w
        no_pairs = np.empty((0, run.problem.dim))
        run.state = QuasiNewtonState(no_pairs, no_pairs, run.problem.unchecked_gradient(run.w))
        run.finding = evaluate(run, self)
        course.values[-1] = cast(float, run.finding.value)

    def _take_step(self, run: Run) -> None:
        course: Course = run.tuning
        stuck = not _quasi_newton_step(run)
        found = evaluate(run, self)
        course.values.append(cast(float, found.value))
        run.state.steps += 1
        quiet = constants.LBFGS_QUIET_STEPS
        window = quiet if run.state.steps >= quiet else len(course.values)
        run.finding = with_standstill(run, run.w, found, window, stuck)

    def save_state(self, run: Run) -> Saved:
        if self.visits_rows(run):
            return _FIRST_STAGE.save_state(run)
        return prefixed("tuning", to_saved(run.tuning) | to_saved(run.state))

    def load_state(self, run: Run, saved: Saved) -> None:
        if saved.get("tuning.moves") is None:
            _FIRST_STAGE.load_state(run, saved)
        else:
            run.tuning = loaded(Course, saved)
            run.state = loaded(QuasiNewtonState, saved)

    def route(self, run: Run) -> str:
        return "svrg" if self.visits_rows(run) or not run.state.steps else "svrg+lbfgs"

    def identity(self) -> object:
        return _FIRST_STAGE.identity()


def _quasi_newton_step(run: Run) -> bool:
    """Bisect for a point that meets the weak Wolfe conditions, and go there if there is one."""
    problem = run.problem
    state: QuasiNewtonState = run.state
    gradient = state.gradient
    value = run.tuning.values[-1]
    direction = -_inverse_hessian_times(run, gradient)
    slope = gradient @ direction
    steepest_allowed = constants.WOLFE_CURVATURE * slope
    low = 0.0
    length = 1.0
    high = math.inf
    for _ in range(constants.LBFGS_LINE_TRIALS if slope < 0 else 0):
        w = run.w + length * direction
        if value_or_infinity(problem, w) > value + constants.WOLFE_DECREASE * length * slope:
            high = length
        elif (reached := problem.unchecked_gradient(w)) @ direction < steepest_allowed:
            low = length
        else:
            pairs = min(constants.LBFGS_PAIRS, constants.LBFGS_NUMBERS // problem.dim + 3)
            state.moves = np.vstack([state.moves[-pairs:], w - run.w])
            state.changes = np.vstack([state.changes[-pairs:], reached - gradient])
            state.gradient = reached
            run.w[:] = w
            return True
        if (low - high) * slope < EPSILON * abs(value):  # rounding would hide any gain
            break
        length = (low + high) / 2 if high < math.inf else 4 * length
    return False


def _inverse_hessian_times(run: Run, gradient: Floats) -> Floats:
    pairs: list[Floats] = []
    for move, change in zip(run.state.moves, run.state.changes, strict=True):
        pairs = with_pair(pairs, move, change, change)
    return inverse_times(pairs, gradient, gradient if pairs else run.tuning.trial_step * gradient)
