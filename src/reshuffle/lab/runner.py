"""Running a comparison: tune every entry, then run its seeds."""

import math
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, theory
from reshuffle._threads import cores, on_threads
from reshuffle._types import Floats
from reshuffle.lab import entry_list, step_search
from reshuffle.lab.comparison import Comparison
from reshuffle.lab.entry_list import Entry, ScheduleLike, Several
from reshuffle.lab.standings import Baseline, Outcome, Trace
from reshuffle.methods import SGD, Method, Run
from reshuffle.orders import Incremental, OrderLike
from reshuffle.problems import MLP, Problem
from reshuffle.problems.base import check_problem
from reshuffle.schedules import Schedule
from reshuffle.solver import Result, quietly, solve
from reshuffle.solver.tuning import first_guess
from reshuffle.theory.guarantees import guarantee_for, in_scope
from reshuffle.theory.problem_constants import Facts

ORDERS = ("incremental", "once", "reshuffle", "replacement")
#: In multiplications. Shorter epochs are mostly Python, and threads would only queue for the GIL.
_LONG_EPOCH = 100_000
_LARGEST_BOUND = 1e200


def compare(
    problem: Problem,
    orders: Several[OrderLike] = ORDERS,
    schedules: Several[ScheduleLike] = "constant",
    methods: Several[str | Method] = "sgd",
    seeds: int | Iterable[int] = 5,
    *,
    epochs: int | None = None,
    batch_size: int = 1,
    w0: ArrayLike | None = None,
    optimum: float | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Run every order with every schedule and method, over several seeds, and rank them.

    An entry that diverges, is refused or raises is reported as such, and the others finish.

    Parameters
    ----------
    problem : Problem
    orders, schedules, methods
        Each is one item, a list, or a dictionary from labels to items. Orders and methods are those
        of `solve`. A schedule that is a number or a `Schedule` is used as it is; so are "ahn-sra"
        and "nguyen-tran". For "constant", "polynomial", "exponential", "cosine", or a function from
        a step to a schedule, each entry's step is searched for, on the same budget and on seeds
        that are not among `seeds`.
    seeds : int or list of int
        How many (counted from 0), or which.
    epochs : int, optional
        The length of every run; by default the longest of the schedules' own, or 100.
    batch_size, w0
        As in `solve`.
    optimum : float, optional
        F*. By default it is computed for a convex problem; for a network, 0 stands in for it, and
        for any other problem the lowest value that these runs or a self-tuned one reach.
    threads : int, optional
        By default one for each core, but just one if the problem is tiny or plain Python. Only
        the `seconds` depend on it. Data on disk always get one.
    progress : bool
        Report each chosen step and each run on standard error.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import reshuffle as rs
    >>> points = np.linspace(0, 1, 50)[:, None]
    >>> problem = rs.Quadratic(np.ones((50, 1, 1)), points)
    >>> found = rs.compare(problem, orders=["replacement", "reshuffle"], epochs=40)
    >>> [standing.name for standing in found.ranking]
    ['reshuffle', 'replacement']
    """
    check_problem(problem)
    given = {"orders": orders, "schedules": schedules, "methods": methods}
    axes = {kind: entry_list.labelled(kind, things) for kind, things in given.items()}
    if epochs is None:
        lengths = (s.length for s in axes["schedules"].values() if isinstance(s, Schedule))
        epochs = max(filter(None, lengths), default=100)
    epochs, seeds = _checks.whole("epochs", epochs), _seeds(seeds)
    entries = entry_list.entries(axes["orders"], axes["schedules"], axes["methods"], epochs)
    if threads is None:
        threads = cores() if problem.compiled and problem.n * problem.work >= _LONG_EPOCH else 1
    threads, batch_size = _checks.whole("threads", threads), _checks.whole("batch_size", batch_size)
    if problem.arrange(probe := Incremental()) is not probe:
        threads = 1  # rows that are not in memory pass through one set of buffers
    start = None if w0 is None else problem.checked_point(w0, "w0")
    if optimum is not None:
        optimum = _checks.vector("optimum", [optimum], 1).item()
    bench = _Bench(problem, epochs, batch_size, start, max(seeds) + 1, progress)

    # All compiling and tuning comes first, so that none of it is on any run's clock.
    outcomes = on_threads(bench.prepare, entries, threads)
    jobs = list(product(outcomes, seeds))
    for (outcome, _), trace in zip(jobs, on_threads(bench.trace, jobs, threads), strict=True):
        outcome.traces.append(trace)
    # As a job, it gives no warning, and its bits do not depend on the threads of BLAS.
    (baseline,) = on_threads(partial(bench.conclude, optimum=optimum), [outcomes], 1)
    numbers = {"seeds": seeds, "epochs": epochs, "batch_size": batch_size, "threads": threads}
    settings = {kind: list(things) for kind, things in axes.items()} | numbers
    arguments: dict[str, object] = {
        kind: entry_list.source(things) for kind, things in axes.items()
    }
    arguments |= {**numbers, "w0": None if w0 is None else "w0", "optimum": optimum}
    listed = "".join(f"    {k}={value},\n" for k, value in arguments.items() if value is not None)
    call = f"rs.compare(\n    problem,\n{listed})"
    return Comparison(problem, outcomes, baseline, settings, call)


def _seeds(given: int | Iterable[int]) -> list[int]:
    if not isinstance(given, Iterable):
        return list(range(_checks.whole("seeds", given)))
    seeds = [_checks.whole("a seed", seed, 0) for seed in given]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must be one or more different numbers, not {seeds}")
    return seeds


@dataclass
class _Bench:
    """What all runs of a comparison have in common."""

    problem: Problem
    epochs: int
    batch_size: int
    w0: Floats | None
    spare_seed: int
    progress: bool
    first_value: float = field(init=False)
    guess: float = field(init=False)

    def __post_init__(self) -> None:
        problem = self.problem
        w = problem.initial(self.spare_seed) if self.w0 is None else self.w0
        value = problem.unchecked_value(w)
        if value is None:
            raise ValueError("runs are compared by their values: give the problem a value function")
        if not math.isfinite(value):
            raise ValueError(f"F is {value} at the starting point: are the data or w0 too large?")
        with np.errstate(all="ignore"):
            start = Run(problem, w, first_value=value)
            self.guess = first_guess(start, np.arange(min(problem.n, 16)))
        self.first_value = value

    def prepare(self, entry: Entry) -> Outcome:
        """Settle the entry's schedule, and compile what it needs."""
        outcome, family = Outcome(entry), entry.schedule
        try:
            if isinstance(family, Schedule):
                outcome.schedule = family.bind(self.problem, self.epochs)
            elif family is not None:
                seeds = count(self.spare_seed)  # one for each trial, so that none can mislead all
                outcome.step = step_search.best_step(
                    lambda step, epochs: self._trial(entry, family(step), next(seeds), epochs),
                    self.guess,
                    self.epochs,
                    # A network's seeds differ by more than close steps do.
                    fine=not isinstance(self.problem, MLP),
                )
                outcome.schedule = family(outcome.step)
                self._note(f"{entry.name}: chose the step {outcome.step:g}")
            if outcome.step is None:
                self._solve(entry, outcome.schedule, self.spare_seed, self._warm_up(entry))
        except Exception as error:  # users' parts may raise anything
            outcome.failure = _cause(error)
        return outcome

    def _warm_up(self, entry: Entry) -> int:
        """A method that sets its own steps may reach for new kernels at any epoch."""
        return self.epochs if entry.schedule is None else 1

    def _trial(self, entry: Entry, schedule: float | Schedule, seed: int, epochs: int) -> float:
        """The mean of F over the last few epochs, which is less noisy than the last alone."""
        last = range(epochs, math.ceil(0.9 * epochs) - 1, -2 * math.ceil(epochs / 80))
        run = self._solve(entry, schedule, seed, epochs, last)
        values = run.history["value"][-len(last) :]
        return math.inf if run.status == "diverged" else float(values.mean())

    def trace(self, job: tuple[Outcome, int]) -> Trace:
        (outcome, seed), recorded = job, _recorded(self.epochs)
        if outcome.failure:
            return Trace(seed, "failed", outcome.failure, {})
        try:
            run = self._solve(outcome.entry, outcome.schedule, seed, self.epochs, recorded)
        except Exception as error:
            return Trace(seed, "failed", _cause(error), {})
        self._note(f"{outcome.entry.name}, seed {seed}: {run.status}, F = {run.value:.6g}")
        return Trace(seed, run.status, run.message, run.history)

    def _solve(
        self,
        entry: Entry,
        schedule: float | Schedule | None,
        seed: int,
        epochs: int,
        record: Iterable[int] = (),
    ) -> Result:
        common: dict[str, Any] = {"batch_size": self.batch_size, "w0": self.w0, "record": record}
        common["tol"] = 0.0 if schedule is None else None
        parts: dict[str, Any] = {"method": entry.method, "order": entry.order, "schedule": schedule}
        return solve(self.problem, **parts, seed=seed, epochs=epochs, **common)

    def conclude(self, outcomes: list[Outcome], optimum: float | None) -> Baseline:
        """Give the outcomes their bounds, and find F* or what stands in for it."""
        solved = self._add_bounds(outcomes)
        histories = (trace.history for outcome in outcomes for trace in outcome.traces)
        lowest = min((float(h["value"].min()) for h in histories if h), default=math.inf)
        if optimum is not None:
            given = self._against(optimum, "given")
            beaten = lowest < optimum - 100 * given.resolution
            return given._replace(origin="beaten") if beaten else given
        if isinstance(self.problem, MLP):
            return self._against(0.0, "zero")
        with suppress(ValueError):
            solved = theory.solution(self.problem).value if solved is None else solved
            return self._against(solved, "solved")
        with quietly():
            run = solve(self.problem, epochs=self.epochs, w0=self.w0, record=())
        return self._against(min(lowest, float(run.history["value"].min())), "lowest")

    def _add_bounds(self, outcomes: list[Outcome]) -> float | None:
        """Returns F*, if the bounds had it solved for."""
        facts = None
        for outcome in outcomes:
            entry, schedule = outcome.entry, outcome.schedule
            if type(entry.method) is not SGD or schedule is None or outcome.trouble:
                continue
            if in_scope(self.problem, entry.order, self.batch_size):
                facts = facts or Facts(self.problem, self.w0)
                found = guarantee_for(facts, entry.order, schedule, self.epochs)
                outcome.bound = found if found and found.values.max() < _LARGEST_BOUND else None
        return None if facts is None else facts.optimum

    def _against(self, value: float, origin: str) -> Baseline:
        rounding = float(np.finfo(self.problem.dtype).eps)
        resolution = max(rounding * abs(value), rounding**2 * abs(self.first_value), 1e-300)
        return Baseline(value, origin, resolution)

    def _note(self, text: str) -> None:
        if self.progress:
            sys.stderr.write(f"{text}\n")


def _recorded(epochs: int) -> list[int]:
    """Each of the first ten epochs, then even ones: FlipFlop is judged after a pair."""
    pairs = np.geomspace(1, epochs / 2, 100).round().astype(int)
    return sorted({*range(1, 11), *(2 * pairs).tolist()})


def _cause(error: Exception) -> str:
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
