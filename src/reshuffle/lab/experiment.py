"""This module tunes and runs a comparison's entries, as sweeps where only their steps differ."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count, islice, product
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from reshuffle import _checks
from reshuffle._types import Floats
from reshuffle.lab import baseline, step_search
from reshuffle.lab.entries import DESIGNED, Entry, by_pass
from reshuffle.lab.forecasts import Forecaster
from reshuffle.methods import Run
from reshuffle.problems import MLP, Problem
from reshuffle.schedules import Schedule, resolve
from reshuffle.solver.driver import first_value
from reshuffle.solver.history import Record
from reshuffle.solver.lanes import SHORT_EPOCH
from reshuffle.solver.sweep import Setup, Trace
from reshuffle.solver.tuning import first_guess
from reshuffle.theory.guarantees import guarantee_for, in_scope
from reshuffle.theory.optimum import SharedSolution, nearest
from reshuffle.theory.problem_constants import Facts

Metric: TypeAlias = Callable[[Floats], Any]
#: Entries that differ only in their steps, and the seeds to run them under.
Job: TypeAlias = tuple[Sequence[Entry], Sequence[int]]

METRICS = ("distance", "gradient")
#: The columns that rows have of their own, and those of `solve`'s history.
_TAKEN = (
    *("order", "schedule", "method", "first_step", "epochs", "batch_size", "seed"),
    *("epoch", "step", "gradients", "seconds", "value", "error", "status", "gap"),
)
_LARGEST_BOUND = 1e200


class Experiment:
    """It holds what all runs of a comparison have in common.

    No ranked seed is `spare_seed` or above. If `timed`, each ranked run is made on its own.
    """

    def __init__(
        self,
        problem: Problem,
        w0: Floats | None,
        metrics: Mapping[str, str | Metric],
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
        self._metrics = {name: self._metric(name, given, w) for name, given in metrics.items()}
        with np.errstate(all="ignore"):
            start = Run(problem, w, first_value=value)
            self._guess = first_guess(start, np.arange(min(problem.n, 16)))
        self.forecaster = Forecaster(problem, w0, self._solution)

    def _metric(self, name: str, given: str | Metric, w: Floats) -> Metric:
        """Return the metric as a function. It is tried at `w`, so a faulty one costs no runs."""
        if name in _TAKEN:
            raise ValueError(f"the rows have a column {name!r} already: rename that metric")
        if isinstance(given, str):
            given = getattr(self, f"_{_checks.one_of('metric', given, METRICS)}")
        if not callable(given):
            raise ValueError(f"the metric {name!r} must be a name or a function of w")
        value = np.asarray(given(w.copy()))
        if value.ndim or not isinstance(value.item(), Real):
            raise ValueError(f"the metric {name!r} must return one number, not {value!r:.60}")
        return given

    def _distance(self, w: Floats) -> float:
        try:
            optimum = self._solution().w
        except ValueError as error:
            raise ValueError(f"the metric 'distance' needs w*, but {error}") from None
        return float(np.linalg.norm(w - nearest(self._problem, optimum, w)))

    def _gradient(self, w: Floats) -> float:
        return float(np.linalg.norm(self._problem.least_subgradient(w)))

    def design(self, entries: list[Entry]) -> None:
        """Settle the schedules that are to be designed. This is not safe among threads."""
        for entry in entries:
            if entry.steps is DESIGNED:
                with _noting_failure(entry):
                    entry.schedule = self.forecaster.design(entry)

    def prepare(self, entry: Entry) -> None:
        """Settle any other schedule."""
        with _noting_failure(entry):
            if isinstance(entry.steps, Schedule):
                entry.schedule = entry.steps.bind(self._problem, entry.epochs)
            elif callable(entry.steps):
                entry.step = entry.step or self._search(entry)
                entry.schedule = self._at_step(entry, entry.step)

    def _at_step(self, entry: Entry, step: float) -> Schedule:
        family: Any = entry.steps
        return resolve(family(step)).bind(self._problem, entry.epochs)

    def _setup(self, entry: Entry) -> Setup:
        return Setup(
            self._problem, entry.order, entry.method, entry.epochs, entry.batch_size, (), self._w0
        )

    def _search(self, entry: Entry) -> float:
        setup = self._setup(entry)
        spare = count(self._spare_seed)  # new ones for each trial, so that none can mislead all

        def scores(steps: Floats, epochs: int, seeds: int) -> Floats:
            """The mean of F over the last few epochs is less noisy than the last alone."""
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

    def jobs(self, entries: Sequence[Entry], seeds: Sequence[int]) -> list[Job]:
        """Cut the runs into parts that ignore the number of threads, so that the bits do too."""
        jobs: list[Job] = []
        for group in by_pass(entries):
            setup = self._ranked_setup(group[0])
            shared = bool(setup.room(len(group)))
            self._compile(setup, group if shared else group[:1])
            if shared and self._problem.n * self._problem.work < SHORT_EPOCH:
                jobs.append((group, seeds))
            else:
                jobs += product([group] if shared else _singly(group), _singly(seeds))
        return jobs

    def _ranked_setup(self, entry: Entry) -> Setup:
        record = _recorded(entry.epochs) if self._record is None else self._record
        return replace(self._setup(entry), record=record, metrics=self._metrics, alone=self._timed)

    def _compile(self, setup: Setup, group: Sequence[Entry]) -> None:
        """A short run keeps compiling off the clock. The real runs report whatever goes wrong."""
        schedules = [entry.schedule for entry in group]
        # A method that sets its own steps may reach for new kernels at any epoch.
        epochs = setup.epochs if schedules[0] is None else 1
        if not group[0].failure:
            with suppress(Exception):
                short = replace(setup, epochs=epochs, record=(), metrics={})
                short.traces(schedules, [self._spare_seed])

    def run(self, job: Job) -> list[tuple[Entry, Trace]]:
        """If a job raises, its runs are made one by one, so that only the guilty ones fail."""
        entries, seeds = job
        first = entries[0]
        if first.failure:
            return [(first, Trace(seed, "failed", first.failure, {})) for seed in seeds]
        try:
            rows = self._ranked_setup(first).traces([entry.schedule for entry in entries], seeds)
        except Exception as error:  # users' parts may raise anything
            if len(entries) == len(seeds) == 1:
                return [(first, Trace(seeds[0], "failed", _cause(error), {}))]
            singles = product(_singly(entries), _singly(seeds))
            return [pair for single in singles for pair in self.run(single)]
        for entry, row in zip(entries, rows, strict=True):
            self._note(f"{entry.name}, {_summary(row)}")
        return [(entry, trace) for entry, row in zip(entries, rows, strict=True) for trace in row]

    def conclude(self, entries: list[Entry], optimum: float | None) -> baseline.Baseline:
        """Find F* or what stands in for it, and give the entries their errors and bounds."""
        traces = [trace for entry in entries for trace in entry.traces]
        least = baseline.find(self._problem, traces, optimum, self._solution, self._first_value)
        facts = None
        for entry in entries:
            if entry.trouble:
                continue
            entry.errors = np.maximum(entry.column("value") - least.value, least.resolution)
            is_covered = entry.is_plain_sgd and in_scope(
                self._problem, entry.order, entry.batch_size
            )
            if is_covered and entry.schedule:
                facts = facts or Facts(self._problem, self._w0, self._solution)
                found = guarantee_for(facts, entry.order, entry.schedule, entry.epochs)
                entry.bound = found if found and found.values.max() < _LARGEST_BOUND else None
        return least

    def _note(self, text: str) -> None:
        if self._progress:
            sys.stderr.write(f"{text}\n")


@contextmanager
def _noting_failure(entry: Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # users' parts may raise anything
        entry.failure = _cause(error)


def _singly(items: Sequence[Any]) -> list[list[Any]]:
    return [[item] for item in items]


def _recorded(epochs: int) -> list[int]:
    """Return the first ten epochs, then even ones: FlipFlop is judged after a pair."""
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
