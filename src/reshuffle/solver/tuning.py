"""Steps for a method that was given no schedule."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import linalg

from reshuffle import _checks, orders
from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.methods import SGD, Adam
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.problems import Problem
from reshuffle.solver import stopping

_TRIAL_SAMPLES = 2048
_TRIAL_UPDATES = 60
_RUNG = 3.0
_FARTHEST_RUNG = 60
_STREAK, _GROWTH = 3, 1.2
_BOTTOMLESS = 1e100
_ROUNDING = 8 * EPSILON


@dataclass(frozen=True)
class Tuned(Method):
    """Finds a step by short trials, and then keeps it as long as F allows.

    The step grows while F falls steadily, and halves when F has set no record for a while. If F
    blows up, the run also goes back to its best iterate. Only ratios of values count, so the scale
    of F does not matter.
    """

    method: Method
    #: Whether noise dies down over the last third of the run, so that steps depend on its length.
    cools: bool = True
    autonomous = True

    def check(self, problem: Problem, order: orders.Order, batch_size: int) -> None:
        self.method.check(problem, order, batch_size)
        if problem.unchecked_value(problem.initial()) is None:
            raise ValueError(
                "without a value function no step can be tried out: give a schedule, or `value`"
            )

    def start(self, run: Run) -> None:
        value = value_or_infinity(run.problem, run.w)
        run.step = self._first_step(run, value)
        run.state.update(step=run.step, trial_step=run.step)
        _start_records(run, run.w, value)
        self.method.start(run)

    def _resume(self, run: Run) -> None:
        """Values on other rows cannot be compared, so a stream's step just decays, as 1/sqrt."""
        state, w = run.state, self.iterate(run)
        value = value_or_infinity(run.problem, w)
        if not math.isclose(value, state["values"][-1], rel_tol=1e-9):
            state["step"] *= math.sqrt(run.epoch / (run.epoch + 1))
            _start_records(run, w, value)
        run.step = state["step"]
        self.method._resume(run)

    def _first_step(self, run: Run, value: float) -> float:
        """Walk along a ladder of steps, to the one whose short trial ends lowest."""
        problem, batch = run.problem, run.batch_size
        samples = min(problem.n, max(_TRIAL_SAMPLES, _TRIAL_UPDATES * batch))
        indices = problem.arrange(orders.Reshuffle()).indices(problem.n, 0, 0)[:samples]
        guess, updates = self._first_guess(run, indices), -(-samples // batch)
        piece = max((problem.chunk or 256) // batch, 1) * batch  # short calls, for Ctrl-C
        method = SGD() if type(self.method) is SGD else self.method  # trials have no observer

        @cache
        def trial(rung: int) -> float:
            short = Run(problem, run.w.copy(), batch, cache=run.cache)
            method.start(short)
            for _ in range(min(-(-_TRIAL_UPDATES // updates), 5)):
                method.begin_epoch(short)
                for chunk in np.split(indices, range(piece, samples, piece)):
                    steps = np.full(-(-len(chunk) // batch), guess * _RUNG**rung)
                    method.advance(short, chunk, steps)
                short.epoch += 1
                method.end_epoch(short)
            return value_or_infinity(problem, method.iterate(short))

        rung = 0
        while rung > -_FARTHEST_RUNG and (trial(rung) > value or trial(rung - 1) < trial(rung)):
            rung -= 1
        while rung < _FARTHEST_RUNG and trial(rung + 1) < trial(rung):
            rung += 1
        if trial(rung) < value:
            return guess * _RUNG**rung
        return guess / _RUNG**2  # near a minimum every step does harm, and the walk means nothing

    def _first_guess(self, run: Run, indices: Indices) -> float:
        """Adam's step is a distance, so it gets the one that SGD would move."""
        guess = first_guess(run, indices)
        if not isinstance(self.method, Adam):
            return guess
        gradient = run.problem.mean_gradient(run.w, indices[:16])
        return guess * _norm(gradient) / math.sqrt(len(gradient)) or 1e-3

    def begin_epoch(self, run: Run) -> None:
        run.step = run.state["step"]
        if self.cools and not self.method.reduces_variance:
            run.step *= min(1.0, 3 * (1 - run.epoch / run.epochs))
        self.method.begin_epoch(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        self.method.advance(run, indices, steps)

    def end_epoch(self, run: Run) -> None:
        self.method.end_epoch(run)
        state, found = run.state, self._evaluate(run)
        best = state["best_value"]
        # Noise may undo a part of the progress. More than all of it is the start of divergence.
        if not found.value <= max(state["values"][0], best) + 1e-3 * abs(best):
            run.w[:] = state["best_w"]
            self.method.start(run)
            found = self._evaluate(run)
            _halve(run, found.value)
        elif found.value <= best:
            state.update(best_w=self.iterate(run).copy(), best_value=found.value)
        state["values"].append(found.value)
        run.finding = self._pace(run, found)

    def _evaluate(self, run: Run) -> Any:
        w = self.iterate(run)
        if run.tol is None or not _checks.all_finite(w):
            return Finding(value_or_infinity(run.problem, w))
        return self.assess(run)

    def _pace(self, run: Run, found: Finding) -> Finding:
        """Set the next step, and end the run if it gains nothing more."""
        state, last = run.state, run.state["values"][-_STREAK - 1 :]
        patience = 2 if self.method.reduces_variance else 2 + run.epoch**0.5 / 2
        if last[-1] <= state["record"]:
            state.update(record=last[-1], record_epoch=run.epoch)
            if len(last) > _STREAK and (np.diff(last) < 0).all():
                state["step"] *= _GROWTH
        elif run.epoch - state["record_epoch"] >= patience:
            _halve(run, last[-1])
        window, stuck = len(state["values"]) // 3 + 4, state["step"] < 1e-12 * state["trial_step"]
        return self._judge(run, found, window, stuck)

    def _judge(self, run: Run, found: Finding, window: int, stuck: bool) -> Finding:
        """Without a gap, F must stand still over `window` epochs, and its gradient be small."""
        state, values = run.state, run.state["values"]
        if values[-1] < -_BOTTOMLESS * max(abs(values[0]), 1):
            return found._replace(status="diverged", message="F falls without bound.")
        if run.tol is None or (found.gap is not None and not stuck):
            return found
        if found.gap is not None:
            message = f"No step lowers F any more. F - F* is at most {found.gap:.2g}."
            met = found.gap <= run.allowed_gap(values[-1])
            return found if met else found._replace(status="stopped", message=message)
        # A constant in F would loosen a relative tolerance, so it is also relative to F's fall.
        allowed = run.allowed_gap(min(abs(values[-1]), abs(values[0] - values[-1])))
        allowed += _ROUNDING * abs(values[-1])
        if not stuck and (len(values) <= window or np.ptp(values[-window:]) > allowed):
            return found
        # F also stands still if the step has collapsed. The gradient tells the two apart.
        slope = _norm(run.problem.unchecked_gradient(self.iterate(run)))
        if slope * state["trial_step"] * slope <= 10 * allowed + _ROUNDING * abs(values[0]):
            rule = f"F stood still within tol = {run.tol:g} (relative), and its gradient was small"
            return found._replace(status="converged", message=stopping.without_bound(rule))
        message = (
            f"No step lowers F any more, yet its gradient has the norm {slope:.2g}. F may have a "
            "kink here, which may well be its minimum. If not, check the gradient against the "
            "value, and that F has a minimum."
        )
        return found._replace(status="stopped", message=message) if stuck else found

    def iterate(self, run: Run) -> Floats:
        return self.method.iterate(run)

    def route(self, run: Run) -> str:
        return self.method.route(run)

    def identity(self) -> object:
        return self.method.identity()


def _start_records(run: Run, w: Floats, value: float) -> None:
    run.state.update(values=[value], best_w=w.copy(), best_value=value)
    run.state.update(record=value, record_epoch=run.epoch)


def _halve(run: Run, value: float) -> None:
    """Records start anew: a lucky one from a noisier time would halve the step for ever."""
    run.state.update(step=run.state["step"] / 2, record=value, record_epoch=run.epoch)


def first_guess(run: Run, indices: Indices) -> float:
    """Half of 1/L; or else of 1 over some components' curvature, each along its own gradient."""
    problem, w, curvatures = run.problem, run.w, []
    if problem.L:
        return 0.5 / problem.L
    probes = [(i, problem.mean_gradient(w, i)) for i in indices[:16, None]]
    typical = sum(_norm(gradient) for _, gradient in probes) / len(probes) or 1.0
    reach = abs(run.first_value) / typical or _norm(w) or 1.0  # where F would be used up
    for i, gradient in probes:
        if size := _norm(gradient):
            direction = gradient / size
            moved = problem.mean_gradient(w - 1e-3 * reach * direction, i)
            curvatures.append(max(1e3 * abs(size - float(moved @ direction)), size) / reach)
    guess = 0.5 / np.mean(curvatures or [np.inf])
    return float(guess) if 0 < guess < math.inf else 0.1


def _norm(vector: Floats) -> float:
    return float(linalg.norm(vector, check_finite=False))  # which neither overflows nor underflows


def value_or_infinity(problem: Problem, w: Floats) -> float:
    value = problem.unchecked_value(w) if _checks.all_finite(w) else None
    return value if value is not None and math.isfinite(value) else math.inf
