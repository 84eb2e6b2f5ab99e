"""Steps for a method that was given no schedule."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from reshuffle import _checks, orders
from reshuffle._types import Floats, Indices
from reshuffle.methods._base import Finding, Method, Run
from reshuffle.problems import Problem

_TRIAL_SAMPLES = 4096
_TRIAL_UPDATES = 100
_RUNG = 3.0
_FARTHEST_RUNG = 40


@dataclass(frozen=True)
class Tuned(Method):
    """Finds a step by short trials, then halves it whenever F blows up or stops falling."""

    method: Method

    def check(self, problem: Problem, order: orders.Order, batch_size: int) -> None:
        self.method.check(problem, order, batch_size)
        if problem._value(problem.initial()) is None:
            raise ValueError(
                "without a value function no step can be tried out: give a schedule, or `value`"
            )

    def start(self, run: Run) -> None:
        run.step = run.state["tuned.step"] = self._best_trial(run)
        self._keep(run, run.w, run.first_value)
        self.method.start(run)

    def _best_trial(self, run: Run) -> float:
        """Walk along a ladder of steps, to the one whose short trial ends lowest."""
        problem, batch = run.problem, run.batch_size
        samples = min(problem.n, max(_TRIAL_SAMPLES, _TRIAL_UPDATES * batch))
        indices = problem._arrange(orders.Reshuffle()).indices(problem.n, 0, 0)[:samples]
        guess, updates = first_guess(run, indices), -(-samples // batch)
        repeats = min(-(-_TRIAL_UPDATES // updates), 5)

        @cache
        def trial(rung: int) -> float:
            short = Run(problem, run.w.copy(), batch)
            self.method.start(short)
            for _ in range(repeats if samples == problem.n else 1):
                self.method.begin_epoch(short)
                for start in range(0, samples, piece := max(256 // batch, 1) * batch):
                    chunk = indices[start : start + piece]
                    steps = np.full(-(-len(chunk) // batch), guess * _RUNG**rung)
                    self.method.advance(short, chunk, steps)
                short.epoch += 1
                self.method.end_epoch(short)
            return _value_or_infinity(problem, self.method.iterate(short))

        rung = 0
        while rung > -_FARTHEST_RUNG and (
            trial(rung) > run.first_value or trial(rung - 1) < trial(rung)
        ):
            rung -= 1
        while rung < _FARTHEST_RUNG and trial(rung + 1) < trial(rung):
            rung += 1
        # Near a minimum every step does harm, and the walk down means nothing.
        return guess * _RUNG ** (rung if trial(rung) < run.first_value else -2)

    def begin_epoch(self, run: Run) -> None:
        run.step = run.state["tuned.step"]
        if not self.method._reduces_variance:  # noise dies down over the last third of the run
            run.step *= min(1.0, 3 * (1 - run.epoch / run.epochs))
        self.method.begin_epoch(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        self.method.advance(run, indices, steps)

    def end_epoch(self, run: Run) -> None:
        self.method.end_epoch(run)
        state, w = run.state, self.iterate(run)
        found = Finding(math.inf)
        if _checks.all_finite(w):
            found = Finding(run.problem._value(w)) if run.tol is None else self._assess(run)
        value, best = found.value or 0.0, state["tuned.best_value"]
        # Noise may undo a part of the progress. More than all of it is the start of divergence.
        noise = 0.0 if self.method._reduces_variance else run.first_value - best
        if not value <= best + noise + 1e-6 * abs(best):
            run.w[:], state["tuned.best_epoch"] = state["tuned.best_w"], run.epoch
            state["tuned.step"] /= 2
            state.pop("plateau", None)
            self.method.start(run)
            found = Finding(best) if run.tol is None else self._assess(run)
        elif value < best or self.method._reduces_variance and value <= best + 1e-14 * abs(best):
            self._keep(run, w, value)
        elif run.epoch - state["tuned.best_epoch"] >= 3 + run.epoch**0.5:
            state["tuned.step"] /= 2
            state["tuned.best_epoch"] = run.epoch
        run.finding = found

    def _keep(self, run: Run, w: Floats, value: float) -> None:
        best = {"tuned.best_w": w.copy(), "tuned.best_value": value, "tuned.best_epoch": run.epoch}
        run.state.update(best)

    def iterate(self, run: Run) -> Floats:
        return self.method.iterate(run)

    def _label(self, run: Run) -> str:
        return self.method._label(run)

    def _identity(self) -> object:
        return self.method._identity()


def first_guess(run: Run, indices: Indices) -> float:
    """Half of 1/L; or else the step at which one gradient, if F were linear, would use up F."""
    if L := run.problem.L:
        return 0.5 / L
    gradients = (run.problem._mean_gradient(run.w, indices[[k]]) for k in range(len(indices[:16])))
    squares = np.mean([np.sum(np.square(g, dtype=np.float64)) for g in gradients])
    guess = abs(run.first_value) / squares
    return float(guess) if 0 < guess < math.inf else 0.1


def _value_or_infinity(problem: Problem, w: Floats) -> float:
    value = problem._value(w) if _checks.all_finite(w) else None
    return value if value is not None and math.isfinite(value) else math.inf
