"""Tuning and running the entries of a comparison, as sweeps wherever they differ only in steps."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice, product
from typing import Any, NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.lab import baseline, metrics, step_search
from reshuffle.lab.entry_list import DESIGNED, Entry
from reshuffle.lab.forecasts import Forecaster
from reshuffle.lab.metrics import Metric
from reshuffle.lab.standings import Outcome, by_pass
from reshuffle.methods import SGD, Run
from reshuffle.problems import MLP, Problem
from reshuffle.schedules import Schedule, resolve
from reshuffle.solver.driver import first_value
from reshuffle.solver.history import Record
from reshuffle.solver.lanes import SHORT_EPOCH
from reshuffle.solver.sweep import Setup, Trace
from reshuffle.solver.tuning import first_guess
from reshuffle.theory.guarantees import guarantee_for, in_scope
from reshuffle.theory.optimum import SharedSolution
from reshuffle.theory.problem_constants import Facts

_LARGEST_BOUND = 1e200


class Job(NamedTuple):
    """Entries that differ only in their steps, and the seeds to run them under."""

    outcomes: Sequence[Outcome]
    seeds: Sequence[int]


class Experiment:
    """It holds what all runs of a comparison have in common.

    No ranked seed is `spare_seed` or above. If `timed`, each ranked run is made on its own.
    """

    def __init__(
        self,
        problem: Problem,
        w0: Floats | None,
        measures: Mapping[str, str | Metric],
        record: Record,
        spare_seed: int,
        timed: bool,
        progress: bool,
    ) -> None:
        self._problem = problem
        self._w0 = w0
        self._record = record
        self._spare_seed = spare_seed
        self._timed = timed
        self._progress = progress
        w = problem.initial(spare_seed) if w0 is None else w0
        value = first_value(problem, w)
        if value is None:
            raise ValueError("runs are compared by their values: give the problem a value function")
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
        """Settle any other schedule."""
        entry = outcome.entry
        try:
            if isinstance(entry.schedule, Schedule):
                outcome.schedule = entry.schedule.bind(self._problem, entry.epochs)
            elif callable(entry.schedule):
                outcome.step = entry.step or self._search(entry)
                outcome.schedule = self._at_step(entry, outcome.step)
        except Exception as error:
            outcome.failure = _cause(error)
        return outcome

    def _at_step(self, entry: Entry, step: float) -> Schedule:
        family: Any = entry.schedule
        return resolve(family(step)).bind(self._problem, entry.epochs)

    def _setup(self, entry: Entry) -> Setup:
        return Setup(
            self._problem, entry.order, entry.method, entry.epochs, entry.batch_size, (), self._w0
        )

    def _search(self, entry: Entry) -> float:
        setup = self._setup(entry)
        spare = count(self._spare_seed)  # new ones for each trial, so that none can mislead all

        def scores(steps: Floats, epochs: int, seeds: int) -> Floats:
            """The mean of F over the last few epochs, which is less noisy than the last alone."""
            last = range(epochs, math.ceil(0.9 * epochs) - 1, -2 * math.ceil(epochs / 80))
            schedules = [self._at_step(entry, step) for step in steps.tolist()]
            trial = replace(setup, epochs=epochs, record=last)
            rows = trial.traces(schedules, list(islice(spare, seeds)))
            return np.array([np.mean([_score(trace, len(last)) for trace in row]) for row in rows])

        rounds: Sequence[step_search.Round] = step_search.IN_LANES
        if isinstance(self._problem, MLP):
            rounds = step_search.FOR_NETWORKS
        elif not setup.room(rounds[0].together):
            rounds = step_search.ONE_BY_ONE
        step = step_search.best_step(scores, self._guess, entry.epochs, rounds)
        self._note(f"{entry.name}: chose the step {step:g}")
        return step

    def jobs(self, outcomes: Sequence[Outcome], seeds: Sequence[int]) -> list[Job]:
        """All runs, in parts that do not depend on the number of threads, so that no bits do."""
        jobs = []
        for group in by_pass(outcomes):
            setup = self._ranked_setup(group[0].entry)
            shared = bool(setup.room(len(group)))
            self._compile(setup, group if shared else group[:1])
            if shared and self._problem.n * self._problem.work < SHORT_EPOCH:
                jobs.append(Job(group, seeds))
            else:
                parts = [group] if shared else [[outcome] for outcome in group]
                jobs += [Job(part, [seed]) for part, seed in product(parts, seeds)]
        return jobs

    def _ranked_setup(self, entry: Entry) -> Setup:
        record = _recorded(entry.epochs) if self._record is None else self._record
        return replace(self._setup(entry), record=record, metrics=self._metrics, alone=self._timed)

    def _compile(self, setup: Setup, group: Sequence[Outcome]) -> None:
        """A short run keeps compiling off the clock. The real runs report whatever goes wrong."""
        schedules = [outcome.schedule for outcome in group]
        # A method that sets its own steps may reach for new kernels at any epoch.
        epochs = setup.epochs if schedules[0] is None else 1
        if not group[0].failure:
            with suppress(Exception):
                short = replace(setup, epochs=epochs, record=(), metrics={})
                short.traces(schedules, [self._spare_seed])

    def run(self, job: Job) -> list[tuple[Outcome, Trace]]:
        """If a job raises, its runs are made one by one, so that only the guilty ones fail."""
        outcomes, seeds = job
        if outcomes[0].failure:
            return [(outcomes[0], Trace(seed, "failed", outcomes[0].failure, {})) for seed in seeds]
        try:
            setup = self._ranked_setup(outcomes[0].entry)
            rows = setup.traces([outcome.schedule for outcome in outcomes], seeds)
        except Exception as error:  # users' parts may raise anything
            if len(outcomes) == len(seeds) == 1:
                return [(outcomes[0], Trace(seeds[0], "failed", _cause(error), {}))]
            singles = (Job([outcome], [seed]) for outcome, seed in product(outcomes, seeds))
            return [pair for single in singles for pair in self.run(single)]
        for outcome, row in zip(outcomes, rows, strict=True):
            self._note(f"{outcome.entry.name}, {_summary(row)}")
        return [(outcome, t) for outcome, row in zip(outcomes, rows, strict=True) for t in row]

    def conclude(self, outcomes: list[Outcome], optimum: float | None) -> baseline.Baseline:
        """Give the outcomes their bounds, and find F* or what stands in for it."""
        self._add_bounds(outcomes)
        traces = [trace for outcome in outcomes for trace in outcome.traces]
        return baseline.find(self._problem, traces, optimum, self._solution, self._first_value)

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

    def _note(self, text: str) -> None:
        if self._progress:
            sys.stderr.write(f"{text}\n")


def _recorded(epochs: int) -> list[int]:
    """Each of the first ten epochs, then even ones: FlipFlop is judged after a pair."""
    pairs = np.geomspace(1, epochs / 2, 100).round().astype(int)
    return sorted({*range(1, 11), *(2 * pairs).tolist()})


def _score(trace: Trace, records: int) -> float:
    return math.inf if trace.status == "diverged" else trace.history["value"][-records:].mean()


def _summary(traces: Sequence[Trace]) -> str:
    if len(traces) > 1:
        return f"{len(traces)} seeds: {', '.join(sorted({trace.status for trace in traces}))}"
    seed, status, _, history, _ = traces[0]
    return f"seed {seed}: {status}, F = {history['value'][-1]:.6g}"


def _cause(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
