"""What "auto" does with a sum that it cannot see into: self-tuned SVRG, finished by L-BFGS."""

import math
from dataclasses import dataclass, field

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods import SVRG
from reshuffle.methods.base import Method, Run
from reshuffle.solver.tuning import Tuned, value_or_infinity

_SVRG_EPOCHS = 40
_PAIRS, _PAIR_NUMBERS = 100, 2**24
_LINE_TRIALS = 60
_QUIET_STEPS = 30


@dataclass(frozen=True)
class AutoSum(Tuned):
    """One step size crawls along a flat valley, and cannot tell it from a minimum.

    So L-BFGS takes over if SVRG is slow, or stands still with no gap to prove it right. Each of
    its steps counts as an epoch.
    """

    method: Method = field(default_factory=SVRG)

    def visits_rows(self, run: Run) -> bool:
        return "moves" not in run.state

    def begin_epoch(self, run: Run) -> None:
        if self.visits_rows(run):
            super().begin_epoch(run)

    def end_epoch(self, run: Run) -> None:
        state = run.state
        if not self.visits_rows(run):
            stuck = not _quasi_newton_step(run)
            found = self._evaluate(run)
            state["values"].append(found.value)
            state["best_w"], state["steps"] = run.w.copy(), state["steps"] + 1
            window = _QUIET_STEPS if state["steps"] >= _QUIET_STEPS else len(state["values"])
            run.finding = self._judge(run, found, window, stuck)
            return
        super().end_epoch(run)
        status = run.finding and run.finding.status
        hands_over = status != "diverged" and (status or run.epoch >= _SVRG_EPOCHS)
        if hands_over and run.epoch < run.epochs:
            run.w[:], none = state["best_w"], np.empty((0, run.problem.dim))
            state.update(
                moves=none, changes=none, gradient=run.problem.unchecked_gradient(run.w), steps=0
            )
            run.finding = self._evaluate(run)
            state["values"][-1] = run.finding.value

    def route(self, run: Run) -> str:
        return "svrg+lbfgs" if run.state.get("steps") else "svrg"


def _quasi_newton_step(run: Run) -> bool:
    """Bisect for a point that meets the weak Wolfe conditions, and go there if there is one."""
    problem, state = run.problem, run.state
    gradient, value = state["gradient"], state["values"][-1]
    direction = -_inverse_hessian_times(run, gradient)
    slope, low, high, length = gradient @ direction, 0.0, math.inf, 1.0
    for _ in range(_LINE_TRIALS if slope < 0 else 0):
        w = run.w + length * direction
        if value_or_infinity(problem, w) > value + 1e-4 * length * slope:
            high = length
        elif (reached := problem.unchecked_gradient(w)) @ direction < 0.9 * slope:
            low = length
        else:
            older = slice(-min(_PAIRS, _PAIR_NUMBERS // problem.dim + 3), None)
            state["moves"] = np.vstack([state["moves"][older], w - run.w])
            state["changes"] = np.vstack([state["changes"][older], reached - gradient])
            run.w[:], state["gradient"] = w, reached
            return True
        length = (low + high) / 2 if high < math.inf else 4 * length
    return False


def _inverse_hessian_times(run: Run, gradient: Floats) -> Floats:
    """Nocedal's two loops over the remembered moves and their changes of the gradient."""
    pairs = list(zip(run.state["moves"], run.state["changes"], strict=True))
    product, shares = gradient.copy(), []
    for move, change in reversed(pairs):
        shares.append(move @ product / (move @ change))
        product -= shares[-1] * change
    product *= max((s @ y / (y @ y) for s, y in pairs[-1:]), default=run.state["trial_step"])
    for (move, change), share in zip(pairs, reversed(shares), strict=True):
        product += (share - change @ product / (move @ change)) * move
    return product
