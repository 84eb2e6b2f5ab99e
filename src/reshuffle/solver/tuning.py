"""Steps for a method that was given no schedule."""

import math
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np
from scipy import linalg

from reshuffle import _checks, orders
from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.methods import SGD, Adam
from reshuffle.methods.base import Estimate, Finding, Method, Run
from reshuffle.methods.state import Saved, prefixed, to_saved, under
from reshuffle.problems import Problem
from reshuffle.solver import epoch, stopping

#: A trial visits about so many samples. It repeats them, up to a limit, to make so many updates.
_TRIAL_SAMPLES = 2048
_TRIAL_REPEATS = 5
_TRIAL_UPDATES = 60
#: The ratio of neighbouring trial steps, and how many of them may be tried in either direction.
_RUNG = 3.0
_FARTHEST_RUNG = 60
#: The components whose gradients a first guess is made from.
_PROBES = 16
#: After so many falls of F in a row, the step grows by this factor.
_STREAK = 3
_GROWTH = 1.2
#: F may exceed its start by this share of its best value before the run goes back.
_NOISE = 1e-3
#: A step under this share of the first has collapsed.
_COLLAPSED = 1e-12
_ROUNDING = 8 * EPSILON


@dataclass
class Tuning:
    step: float
    #: The step that the trials chose.
    trial_step: float
    #: F after each epoch.
    values: list[float]
    best_w: Floats
    best_value: float
    #: The least F since the step was last halved, and its epoch.
    record: float
    record_epoch: int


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
    #: Of `run.tuning`. `run.state` belongs to `method`.
    state_type = Tuning

    def check(self, problem: Problem, order: orders.Order, batch_size: int) -> None:
        self.method.check(problem, order, batch_size)
        if problem.unchecked_value(problem.initial()) is None:
            raise ValueError(
                "without a value function no step can be tried out: give a schedule, or `value`"
            )

    def start(self, run: Run) -> None:
        value = value_or_infinity(run.problem, run.w)
        run.step = self._first_step(run, value)
        run.tuning = self.state_type(
            step=run.step,
            trial_step=run.step,
            values=[value],
            best_w=run.w.copy(),
            best_value=value,
            record=value,
            record_epoch=run.epoch,
        )
        self.method.start(run)

    def save_state(self, run: Run) -> Saved:
        return prefixed("tuning", to_saved(run.tuning)) | self.method.save_state(run)

    def load_state(self, run: Run, saved: Saved) -> None:
        run.tuning = self.state_type(**under("tuning", saved))
        self.method.load_state(run, saved)

    def carry_over(self, run: Run) -> None:
        """Values on other rows cannot be compared, so a stream's step just decays, as 1/sqrt."""
        tuning: Tuning = run.tuning
        w = self.iterate(run)
        value = value_or_infinity(run.problem, w)
        if not math.isclose(value, tuning.values[-1], rel_tol=1e-9):
            tuning.step *= math.sqrt(run.epoch / (run.epoch + 1))
            tuning.values = [value]
            tuning.best_w = w.copy()
            tuning.best_value = tuning.record = value
            tuning.record_epoch = run.epoch
        run.step = tuning.step
        self.method.carry_over(run)

    def _first_step(self, run: Run, value: float) -> float:
        """Walk along a ladder of steps, to the one whose short trial ends lowest."""
        problem = run.problem
        batch = run.batch_size
        samples = min(problem.n, max(_TRIAL_SAMPLES, _TRIAL_UPDATES * batch))
        indices = problem.arrange(orders.Reshuffle()).indices(problem.n, 0, 0)[:samples]
        guess = self._first_guess(run, indices)
        updates = -(-samples // batch)
        repeats = min(-(-_TRIAL_UPDATES // updates), _TRIAL_REPEATS)
        method = SGD() if type(self.method) is SGD else self.method  # trials have no observer

        @cache
        def trial(rung: int) -> float:
            reached = epoch.trial(run, method, indices, guess * _RUNG**rung, repeats)
            return value_or_infinity(problem, reached)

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
        gradient = run.problem.mean_gradient(run.w, indices[:_PROBES])
        return guess * _norm(gradient) / math.sqrt(len(gradient)) or 1e-3

    def begin_epoch(self, run: Run) -> None:
        run.step = run.tuning.step
        if self.cools and not self.method.reduces_variance:
            run.step *= min(1.0, 3 * (1 - run.epoch / run.epochs))
        self.method.begin_epoch(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        self.method.advance(run, indices, steps)

    def end_epoch(self, run: Run) -> None:
        self.method.end_epoch(run)
        tuning: Tuning = run.tuning
        value, gap = self._evaluate(run)
        best = tuning.best_value
        # Noise may undo a part of the progress. More than all of it is the start of divergence.
        if not value <= max(tuning.values[0], best) + _NOISE * abs(best):
            run.w[:] = tuning.best_w
            self.method.start(run)
            value, gap = self._evaluate(run)
            _halve(run, value)
        elif value <= best:
            tuning.best_w = self.iterate(run).copy()
            tuning.best_value = value
        tuning.values.append(value)
        run.finding = self._pace(run, Finding(value, gap))

    def _evaluate(self, run: Run) -> tuple[float, float | None]:
        w = self.iterate(run)
        if run.tol is None or not _checks.all_finite(w):
            return value_or_infinity(run.problem, w), None
        found = self.assess(run)
        return cast(float, found.value), found.gap

    def _pace(self, run: Run, found: Finding) -> Finding:
        """Set the next step, and add to the finding if the run gains nothing more."""
        tuning: Tuning = run.tuning
        last = tuning.values[-_STREAK - 1 :]
        patience = 2 if self.method.reduces_variance else 2 + run.epoch**0.5 / 2
        if last[-1] <= tuning.record:
            tuning.record = last[-1]
            tuning.record_epoch = run.epoch
            if len(last) > _STREAK and (np.diff(last) < 0).all():
                tuning.step *= _GROWTH
        elif run.epoch - tuning.record_epoch >= patience:
            _halve(run, last[-1])
        window = len(tuning.values) // 3 + 4
        stuck = tuning.step < _COLLAPSED * tuning.trial_step
        return self._review(run, found, window, stuck)

    def _review(self, run: Run, found: Finding, window: int, stuck: bool) -> Finding:
        """Without a gap, F must stand still over `window` epochs, and its gradient be small."""
        tuning: Tuning = run.tuning
        values = tuning.values
        if run.tol is None or (found.gap is not None and not stuck):
            return found
        if found.gap is not None:
            obstacle = f"No step lowers F any more. F - F* is at most {found.gap:.2g}."
            return found._replace(obstacle=obstacle)
        # A constant in F would loosen a relative tolerance, so it is also relative to F's fall.
        allowed = run.allowed_gap(min(abs(values[-1]), abs(values[0] - values[-1])))
        allowed += _ROUNDING * abs(values[-1])
        if not stuck and (len(values) <= window or np.ptp(values[-window:]) > allowed):
            return found
        # F also stands still if the step has collapsed. The gradient tells the two apart.
        slope = _norm(run.problem.unchecked_gradient(self.iterate(run)))
        if slope * tuning.trial_step * slope <= 10 * allowed + _ROUNDING * abs(values[0]):
            rule = f"F stood still within tol = {run.tol:g} (relative), and its gradient was small"
            estimate = Estimate(allowed, stopping.without_bound(rule), allowed)
            found = found._replace(estimate=estimate)
        obstacle = (
            f"No step lowers F any more, yet its gradient has the norm {slope:.2g}. F may have a "
            "kink here, which may well be its minimum. If not, check the gradient against the "
            "value, and that F has a minimum."
        )
        return found._replace(obstacle=obstacle) if stuck else found

    def iterate(self, run: Run) -> Floats:
        return self.method.iterate(run)

    def route(self, run: Run) -> str:
        return self.method.route(run)

    def identity(self) -> object:
        return self.method.identity()


def _halve(run: Run, value: float) -> None:
    """Records start anew: a lucky one from a noisier time would halve the step for ever."""
    tuning: Tuning = run.tuning
    tuning.step /= 2
    tuning.record = value
    tuning.record_epoch = run.epoch


def first_guess(run: Run, indices: Indices) -> float:
    """Half of 1/L; or else of 1 over some components' curvature, each along its own gradient."""
    problem = run.problem
    w = run.w
    curvatures = []
    if problem.L:
        return 0.5 / problem.L
    probes = [(i, problem.mean_gradient(w, i)) for i in indices[:_PROBES, None]]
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
