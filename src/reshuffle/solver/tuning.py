"""If a method has no schedule, short trials find its first step, and a policy adapts it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
from scipy import linalg

from reshuffle import _checks, orders
from reshuffle._types import Floats, Indices
from reshuffle.methods import SGD, Adam
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.state import Saved, prefixed, to_saved, under
from reshuffle.problems import MLP, Problem
from reshuffle.solver import epoch, lanes

#: A trial visits about so many samples. It repeats them, up to a limit, to make so many updates.
_TRIAL_SAMPLES = 2048
_TRIAL_REPEATS = 5
_TRIAL_UPDATES = 60
#: The ratio of neighbouring trial steps, and how many of them may be tried in either direction.
_RUNG = 3.0
_FARTHEST_RUNG = 60
#: The components whose gradients a first guess is made from.
_PROBES = 16


class StepPolicy(ABC):
    """A policy sets the step of each epoch from how the run has gone. It holds only options."""

    #: The dataclass that `start` returns, and that the run carries as `run.tuning`.
    state_type: type

    @abstractmethod
    def start(self, run: Run, method: Method) -> Any:
        """Return the state before the first epoch."""

    @abstractmethod
    def step(self, run: Run, method: Method) -> float:
        """Return the step of the epoch that is about to begin."""

    @abstractmethod
    def review(self, run: Run, method: Method) -> Finding:
        """Judge the epoch that has ended, and bring the state up to date."""

    def carry_over(self, run: Run, method: Method) -> None:  # noqa: B027
        """Adapt a state that comes from a run on other rows."""

    def iterate(self, run: Run, method: Method) -> Floats:
        return method.iterate(run)

    def identity(self, method: Method) -> object:
        return method.identity()


@dataclass(frozen=True)
class Tuned(Method):
    """It runs `method` at the steps that `policy` chooses. `run.state` belongs to the method."""

    method: Method
    policy: StepPolicy
    autonomous = True

    def check(self, problem: Problem, order: orders.Order, batch_size: int) -> None:
        self.method.check(problem, order, batch_size)
        if not isinstance(problem, MLP) and problem.unchecked_value(problem.initial()) is None:
            raise ValueError(
                "without a value function no step can be tried out: give a schedule, or `value`"
            )

    def start(self, run: Run) -> None:
        run.tuning = self.policy.start(run, self.method)
        run.step = run.tuning.step
        self.method.start(run)

    def begin_epoch(self, run: Run) -> None:
        run.step = self.policy.step(run, self.method)
        self.method.begin_epoch(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        self.method.advance(run, indices, steps)

    def end_epoch(self, run: Run) -> None:
        self.method.end_epoch(run)
        run.finding = self.policy.review(run, self.method)

    def iterate(self, run: Run) -> Floats:
        return self.policy.iterate(run, self.method)

    def save_state(self, run: Run) -> Saved:
        return prefixed("tuning", to_saved(run.tuning)) | self.method.save_state(run)

    def load_state(self, run: Run, saved: Saved) -> None:
        run.tuning = loaded(self.policy.state_type, saved)
        self.method.load_state(run, saved)

    def carry_over(self, run: Run) -> None:
        self.policy.carry_over(run, self.method)
        run.step = run.tuning.step
        self.method.carry_over(run)

    def route(self, run: Run) -> str:
        return self.method.route(run)

    def identity(self) -> object:
        return self.policy.identity(self.method)


def loaded(state_type: type, saved: Saved) -> Any:
    """Build a state from those saved entries of the tuning that are its fields."""
    names = {field.name for field in fields(state_type)}
    return state_type(**{key: item for key, item in under("tuning", saved).items() if key in names})


def step_by_trials(run: Run, method: Method, guess: float | None = None) -> float:
    """Walk along a ladder of steps from `guess`, to the one whose short trial ends lowest."""
    problem = run.problem
    value = value_or_infinity(problem, run.w)
    batch = run.batch_size
    samples = min(problem.n, max(_TRIAL_SAMPLES, _TRIAL_UPDATES * batch))
    indices = problem.arrange(orders.Reshuffle()).indices(problem.n, 0, 0)[:samples]
    middle = guess or _guess_for(run, method, indices)
    updates = -(-samples // batch)
    repeats = min(-(-_TRIAL_UPDATES // updates), _TRIAL_REPEATS)
    method = SGD() if type(method) is SGD else method  # trials have no observer

    together = lanes.width() if lanes.room(problem, method, batch, lanes.width()) else 1

    @cache
    def trials(lowest: int) -> Sequence[float]:
        steps = [middle * _RUNG**rung for rung in range(lowest, lowest + together)]
        if together > 1:
            return lanes.trials(run, method, indices, steps, repeats)
        return [value_or_infinity(problem, epoch.trial(run, method, indices, steps[0], repeats))]

    def trial(rung: int) -> float:
        place = (rung + together // 2) % together
        return trials(rung - place)[place]

    rung = 0
    while rung > -_FARTHEST_RUNG and (trial(rung) > value or trial(rung - 1) < trial(rung)):
        rung -= 1
    while rung < _FARTHEST_RUNG and trial(rung + 1) < trial(rung):
        rung += 1
    if trial(rung) < value:
        return middle * _RUNG**rung
    return middle / _RUNG**2  # near a minimum every step does harm, and the walk means nothing


def _guess_for(run: Run, method: Method, indices: Indices) -> float:
    """Adam's step is a distance, so it gets the one that SGD would move."""
    guess = first_guess(run, indices)
    if not isinstance(method, Adam):
        return guess
    gradient = run.problem.mean_gradient(run.w, indices[:_PROBES])
    return guess * norm(gradient) / math.sqrt(len(gradient)) or 1e-3


def first_guess(run: Run, indices: Indices) -> float:
    """Guess half of 1/L, or else of 1 over some components' curvature along their gradients."""
    problem = run.problem
    w = run.w
    curvatures = []
    if problem.L:
        return 0.5 / problem.L
    probes = [(i, problem.mean_gradient(w, i)) for i in indices[:_PROBES, None]]
    typical = sum(norm(gradient) for _, gradient in probes) / len(probes) or 1.0
    reach = abs(run.first_value) / typical or norm(w) or 1.0  # where F would be used up
    for i, gradient in probes:
        if size := norm(gradient):
            direction = gradient / size
            moved = problem.mean_gradient(w - 1e-3 * reach * direction, i)
            curvatures.append(max(1e3 * abs(size - float(moved @ direction)), size) / reach)
    guess = 0.5 / np.mean(curvatures or [np.inf])
    return float(guess) if 0 < guess < math.inf else 0.1


def norm(vector: Floats) -> float:
    return float(linalg.norm(vector, check_finite=False))  # which neither overflows nor underflows


def value_or_infinity(problem: Problem, w: Floats) -> float:
    value = problem.unchecked_value(w) if _checks.all_finite(w) else None
    return value if value is not None and math.isfinite(value) else math.inf
