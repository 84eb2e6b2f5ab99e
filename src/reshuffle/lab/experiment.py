"""Tuning and running the entries of a comparison, and finding what to measure them against."""

import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from reshuffle._types import Floats
from reshuffle.lab import metrics, step_search
from reshuffle.lab.entry_list import DESIGNED, Entry
from reshuffle.lab.forecasts import Forecaster
from reshuffle.lab.metrics import Metric
from reshuffle.lab.standings import Baseline, Outcome, Trace
from reshuffle.methods import SGD, Run
from reshuffle.problems import MLP, Problem
from reshuffle.schedules import Schedule
from reshuffle.solver import Result, quietly, solve
from reshuffle.solver.tuning import first_guess
from reshuffle.theory.guarantees import guarantee_for, in_scope
from reshuffle.theory.optimum import SharedSolution
from reshuffle.theory.problem_constants import Facts

_LARGEST_BOUND = 1e200


class Experiment:
    """What all runs of a comparison have in common. No ranked seed is `spare_seed` or above."""

    def __init__(
        self,
        problem: Problem,
        w0: Floats | None,
        measures: Mapping[str, str | Metric],
        spare_seed: int,
        progress: bool,
    ) -> None:
        self._problem = problem
        self._w0 = w0
        self._spare_seed = spare_seed
        self._progress = progress
        w = problem.initial(spare_seed) if w0 is None else w0
        value = problem.unchecked_value(w)
        if value is None:
            raise ValueError("runs are compared by their values: give the problem a value function")
        if not math.isfinite(value):
            raise ValueError(f"F is {value} at the starting point: are the data or w0 too large?")
        self._first_value = value
        self._solution = SharedSolution(problem)
        self._metrics = metrics.resolve(measures, problem, self._solution, w)
        with np.errstate(all="ignore"):
            start = Run(problem, w, first_value=value)
            self._guess = first_guess(start, np.arange(min(problem.n, 16)))
        self.forecaster = Forecaster(problem, w0, self._solution)

    def design(self, entries: list[Entry]) -> list[Outcome]:
        """An outcome for each entry, with its schedule if that is to be designed."""
        outcomes = [Outcome(entry, step=entry.step) for entry in entries]
        for outcome in outcomes:
            if outcome.entry.schedule is DESIGNED:
                try:
                    outcome.schedule = self.forecaster.design(outcome.entry)
                except Exception as error:  # users' parts may raise anything
                    outcome.failure = _cause(error)
        return outcomes

    def prepare(self, outcome: Outcome) -> Outcome:
        """Settle any other schedule, and compile what the entry needs."""
        entry = outcome.entry
        if outcome.failure:
            return outcome
        try:
            if isinstance(entry.schedule, Schedule):
                outcome.schedule = entry.schedule.bind(self._problem, entry.epochs)
            elif callable(entry.schedule):
                outcome.step = entry.step or self._search(entry)
                outcome.schedule = entry.schedule(outcome.step)
            # A method that sets its own steps may reach for new kernels at any epoch.
            warm_up = entry.epochs if entry.schedule is None else 1
            self._solve(entry, outcome.schedule, self._spare_seed, warm_up)
        except Exception as error:
            outcome.failure = _cause(error)
        return outcome

    def _search(self, entry: Entry) -> float:
        family: Any = entry.schedule
        seeds = count(self._spare_seed)  # one for each trial, so that none can mislead all
        step = step_search.best_step(
            lambda step, epochs: self._trial(entry, family(step), next(seeds), epochs),
            self._guess,
            entry.epochs,
            # A network's seeds differ by more than close steps do.
            fine=not isinstance(self._problem, MLP),
        )
        self._note(f"{entry.name}: chose the step {step:g}")
        return step

    def _trial(self, entry: Entry, schedule: float | Schedule, seed: int, epochs: int) -> float:
        """The mean of F over the last few epochs, which is less noisy than the last alone."""
        last = range(epochs, math.ceil(0.9 * epochs) - 1, -2 * math.ceil(epochs / 80))
        run = self._solve(entry, schedule, seed, epochs, last)
        values = run.history["value"][-len(last) :]
        return math.inf if run.status == "diverged" else float(values.mean())

    def trace(self, job: tuple[Outcome, int]) -> Trace:
        outcome, seed = job
        entry = outcome.entry
        if outcome.failure:
            return Trace(seed, "failed", outcome.failure, {})
        recorded = _recorded(entry.epochs)
        try:
            run = self._solve(entry, outcome.schedule, seed, entry.epochs, recorded, self._metrics)
        except Exception as error:
            return Trace(seed, "failed", _cause(error), {})
        self._note(f"{entry.name}, seed {seed}: {run.status}, F = {run.value:.6g}")
        return Trace(seed, run.status, run.message, run.history)

    def _solve(
        self,
        entry: Entry,
        schedule: float | Schedule | None,
        seed: int,
        epochs: int,
        record: Iterable[int] = (),
        measures: Mapping[str, Metric] | None = None,
    ) -> Result:
        return solve(
            self._problem,
            method=entry.method,
            order=entry.order,
            schedule=schedule,
            epochs=epochs,
            batch_size=entry.batch_size,
            w0=self._w0,
            seed=seed,
            tol=0.0 if schedule is None else None,
            record=record,
            metrics=measures,
        )

    def conclude(self, outcomes: list[Outcome], optimum: float | None) -> Baseline:
        """Give the outcomes their bounds, and find F* or what stands in for it."""
        self._add_bounds(outcomes)
        histories = (trace.history for outcome in outcomes for trace in outcome.traces)
        lowest = min((float(h["value"].min()) for h in histories if h), default=math.inf)
        if optimum is not None:
            given = self._against(optimum, "given")
            beaten = lowest < optimum - 100 * given.resolution
            return given._replace(origin="beaten") if beaten else given
        if isinstance(self._problem, MLP):
            return self._against(0.0, "zero")
        with suppress(ValueError):
            return self._against(self._solution().value, "solved")
        epochs = max(outcome.entry.epochs for outcome in outcomes)
        with quietly():
            run = solve(self._problem, epochs=epochs, w0=self._w0, record=())
        return self._against(min(lowest, float(run.history["value"].min())), "lowest")

    def _add_bounds(self, outcomes: list[Outcome]) -> None:
        facts = None
        for outcome in outcomes:
            entry = outcome.entry
            schedule = outcome.schedule
            if type(entry.method) is not SGD or schedule is None or outcome.trouble:
                continue
            if in_scope(self._problem, entry.order, entry.batch_size):
                facts = facts or Facts(self._problem, self._w0, self._solution)
                found = guarantee_for(facts, entry.order, schedule, entry.epochs)
                outcome.bound = found if found and found.values.max() < _LARGEST_BOUND else None

    def _against(self, value: float, origin: str) -> Baseline:
        rounding = float(np.finfo(self._problem.dtype).eps)
        resolution = max(rounding * abs(value), rounding**2 * abs(self._first_value), 1e-300)
        return Baseline(value, origin, resolution)

    def _note(self, text: str) -> None:
        if self._progress:
            sys.stderr.write(f"{text}\n")


def _recorded(epochs: int) -> list[int]:
    """Each of the first ten epochs, then even ones: FlipFlop is judged after a pair."""
    pairs = np.geomspace(1, epochs / 2, 100).round().astype(int)
    return sorted({*range(1, 11), *(2 * pairs).tolist()})


def _cause(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
