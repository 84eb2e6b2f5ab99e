"""What "auto" does with a sum that it cannot see into: self-tuned SVRG, finished by L-BFGS."""

import math
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods import SVRG
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.solver.auto import constants
from reshuffle.solver.tuning import Tuned, Tuning, value_or_infinity


@dataclass
class SumTuning(Tuning):
    #: L-BFGS's latest moves of `w` and changes of the gradient, one to a row. None during SVRG.
    moves: Floats | None = None
    changes: Floats | None = None
    gradient: Floats | None = None
    steps: int = 0


@dataclass(frozen=True)
class AutoSum(Tuned):
    """One step size crawls along a flat valley, and cannot tell it from a minimum.

    So L-BFGS takes over if SVRG is slow, or stands still with no gap to prove it right. Each of
    its steps counts as an epoch.
    """

    method: Method = field(default_factory=SVRG)
    state_type = SumTuning

    def visits_rows(self, run: Run) -> bool:
        return run.tuning.moves is None

    def begin_epoch(self, run: Run) -> None:
        if self.visits_rows(run):
            super().begin_epoch(run)

    def end_epoch(self, run: Run) -> None:
        if not self.visits_rows(run):
            self._take_step(run)
            return
        super().end_epoch(run)
        found = cast(Finding, run.finding)
        proved = found.gap is not None and found.gap <= run.allowed_gap(found.value or 0.0)
        due = found.estimate or found.obstacle or run.epoch >= constants.SUM_SVRG_EPOCHS
        if due and not proved and run.epoch < run.epochs:
            self._hand_over(run)

    def _hand_over(self, run: Run) -> None:
        tuning: SumTuning = run.tuning
        run.w[:] = tuning.best_w
        tuning.moves = tuning.changes = np.empty((0, run.problem.dim))
        tuning.gradient = run.problem.unchecked_gradient(run.w)
        tuning.values[-1], gap = self._evaluate(run)
        run.finding = Finding(tuning.values[-1], gap)

    def _take_step(self, run: Run) -> None:
        tuning: SumTuning = run.tuning
        stuck = not _quasi_newton_step(run)
        value, gap = self._evaluate(run)
        tuning.values.append(value)
        tuning.best_w = run.w.copy()
        tuning.steps += 1
        quiet = constants.LBFGS_QUIET_STEPS
        window = quiet if tuning.steps >= quiet else len(tuning.values)
        run.finding = self._review(run, Finding(value, gap), window, stuck)

    def route(self, run: Run) -> str:
        return "svrg+lbfgs" if run.tuning.steps else "svrg"


def _quasi_newton_step(run: Run) -> bool:
    """Bisect for a point that meets the weak Wolfe conditions, and go there if there is one."""
    problem = run.problem
    tuning = run.tuning
    gradient = tuning.gradient
    value = tuning.values[-1]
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
            tuning.moves = np.vstack([tuning.moves[-pairs:], w - run.w])
            tuning.changes = np.vstack([tuning.changes[-pairs:], reached - gradient])
            tuning.gradient = reached
            run.w[:] = w
            return True
        length = (low + high) / 2 if high < math.inf else 4 * length
    return False


def _inverse_hessian_times(run: Run, gradient: Floats) -> Floats:
    """Nocedal's two loops over the remembered moves and their changes of the gradient."""
    pairs = list(zip(run.tuning.moves, run.tuning.changes, strict=True))
    product = gradient.copy()
    shares = []
    for move, change in reversed(pairs):
        shares.append(move @ product / (move @ change))
        product -= shares[-1] * change
    product *= max((s @ y / (y @ y) for s, y in pairs[-1:]), default=run.tuning.trial_step)
    for (move, change), share in zip(pairs, reversed(shares), strict=True):
        product += (share - change @ product / (move @ change)) * move
    return product
