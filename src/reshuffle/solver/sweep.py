"""A sweep runs a grid of schedules and seeds: in vector lanes if it can, and else on threads."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, _threads, orders
from reshuffle._progress import Progress
from reshuffle._types import Array, Floats, Indices
from reshuffle.methods.base import SGD, Finding, Method, Run
from reshuffle.problems import Problem
from reshuffle.problems.base import check_problem
from reshuffle.schedules import Schedule, resolve
from reshuffle.solver import lanes
from reshuffle.solver.call import USUAL_EPOCHS, choose_method, solve
from reshuffle.solver.driver import first_value
from reshuffle.solver.history import Metrics, Record, planned_marks, recording
from reshuffle.solver.stopping import DIVERGED, Judge

#: So many seeds share the work of computing their steps.
_SEEDS_TOGETHER = 16
#: The places of some schedules and of some seeds, which one job runs.
_Part: TypeAlias = tuple[Sequence[int], Sequence[int]]


@dataclass(frozen=True, eq=False)
class Sweep:
    """This is what `sweep` returns. A run that diverged is infinite from then on, as is its `w`.

    Attributes
    ----------
    values : array of shape (schedules, seeds, records)
        F at each record.
    epochs : array of shape (records,)
        When each record was taken, from 0.
    w : array of shape (schedules, seeds, dim)
        The last iterates.
    statuses : array of shape (schedules, seeds)
        "max_epochs" or "diverged", as in `Result`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> found = rs.sweep(rs.Quadratic([[[1.0]]], [[1.0]]), [0.5, 1.0], epochs=2)
    >>> found.epochs.tolist(), found.values[:, 0].tolist()
    ([0, 1, 2], [[0.0, -0.375, -0.46875], [0.0, -0.5, -0.5]])
    """

    values: Floats = field(repr=False)
    epochs: Array = field(repr=False)
    w: Floats = field(repr=False)
    statuses: Array


def sweep(
    problem: Problem,
    schedules: Iterable[float | Schedule],
    *,
    seeds: int | Iterable[int] = 1,
    order: orders.OrderLike = "reshuffle",
    method: str | Method = "sgd",
    epochs: int | None = None,
    batch_size: int = 1,
    record: Record = None,
    w0: ArrayLike | None = None,
    progress: bool = False,
) -> Sweep:
    """Run every schedule under every seed. Each run equals that of `solve`, up to rounding.

    On a `Linear` or `Quadratic` problem, the runs of one seed share each read of a row, so 16 steps
    cost about as much as two. Other problems, adaptive orders, SAGA and your own methods run on
    threads.

    Parameters
    ----------
    problem : Problem
    schedules : list of float or Schedule
    seeds : int or list of int
        How many (counted from 0), or which.
    order, method, batch_size, record, w0
        As in `solve`.
    epochs : int, optional
        By default the schedules' own length, on which they must agree, or else 100.
    progress : bool
        Show a progress bar on standard error.

    Returns
    -------
    Sweep

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> steps = [0.001, 0.1, 10.0]
    >>> found = rs.sweep(problem, steps, seeds=4, epochs=50)
    >>> found.statuses[:, 0].tolist()
    ['max_epochs', 'max_epochs', 'diverged']
    >>> steps[found.values[:, :, -1].mean(axis=1).argmin()]
    0.1
    """
    check_problem(problem)
    given = list(map(resolve, _checks.listed(schedules)))
    if not given:
        raise ValueError("schedules is empty: give at least one step or schedule")
    seeds = seeds_of(seeds)
    epochs = _common_length(given) if epochs is None else _checks.whole("epochs", epochs, 0)
    setup = Setup(
        problem,
        orders.resolve(order),
        choose_method(method, problem, scheduled=True),
        epochs,
        _checks.whole("batch_size", batch_size),
        list(record) if isinstance(record, Iterator) else record,
        None if w0 is None else problem.checked_point(w0, "w0"),
    )
    if not setup.room(len(given)) and problem.unchecked_value(problem.initial()) is None:
        raise ValueError("a sweep records the values of F: give the problem a value function")
    bound = [schedule.bind(problem, epochs or USUAL_EPOCHS) for schedule in given]
    bar = Progress(len(bound) * len(seeds), "run") if progress else None
    traces = setup.traces(bound, seeds, usual_threads(problem), bar)

    recorded = setup.recorded
    values = np.full((len(bound), len(seeds), len(recorded)), np.inf)
    w = np.full((len(bound), len(seeds), problem.dim), np.inf, problem.dtype)
    for place in np.ndindex(values.shape[:2]):
        trace = traces[place[0]][place[1]]
        history = trace.history
        if trace.status == "diverged":  # its last record may be off the plan, or on its way up
            kept = np.isin(history["epoch"], recorded[:-1])
            values[place][: kept.sum()] = history["value"][kept]
        else:
            values[place], w[place] = history["value"], trace.w
    statuses = np.array([[trace.status for trace in row] for row in traces])
    for array in values, recorded, w, statuses:
        array.flags.writeable = False
    return Sweep(values, recorded, w, statuses)


def seeds_of(given: int | Iterable[int]) -> list[int]:
    """Return the seeds that a count or a list stands for."""
    if not isinstance(given, Iterable):
        return list(range(_checks.whole("seeds", given)))
    seeds = [_checks.whole("a seed", seed, 0) for seed in given]
    if not seeds:
        raise ValueError("seeds is empty: give a count, or at least one seed")
    return seeds


def usual_threads(problem: Problem) -> int:
    """Runs that are mostly Python would only queue for the GIL."""
    is_long = problem.compiled and problem.n * problem.work >= lanes.SHORT_EPOCH
    return _threads.cores() if is_long and is_in_memory(problem) else 1


def is_in_memory(problem: Problem) -> bool:
    """Other rows pass through buffers, which hold one order's rows at a time."""
    order = orders.Incremental()
    return problem.arrange(order) is order


def _common_length(schedules: Sequence[Schedule]) -> int:
    lengths = sorted({schedule.length for schedule in schedules if schedule.length})
    if len(lengths) > 1:
        raise ValueError(
            f"the schedules have different lengths, from {lengths[0]} to {lengths[-1]} epochs: "
            "give epochs, or sweep each length apart"
        )
    return lengths[0] if lengths else USUAL_EPOCHS


class Trace(NamedTuple):
    """This is kept of each run. The history is as in `Result`, and empty if the run raised."""

    seed: int
    status: str
    message: str
    history: dict[str, Array]
    w: Floats | None = None


@dataclass(frozen=True)
class Setup:
    """The runs of a sweep have all this in common. A schedule of None lets the method set steps."""

    problem: Problem
    order: orders.Order
    method: str | Method
    epochs: int
    batch_size: int = 1
    record: Record = None
    w0: Floats | None = None
    metrics: Metrics = field(default_factory=dict)
    #: Whether each run must be made on its own, so that its seconds are those of one run.
    alone: bool = False
    #: Where the run of a schedule and a seed is saved. Such runs are made on their own.
    checkpoint: Callable[[Schedule, int], os.PathLike[str]] | None = None

    @property
    def _batch(self) -> int:
        return min(self.batch_size, self.problem.n)

    @cached_property
    def _marks(self) -> Indices:
        after = recording(self.record, self.problem)
        return planned_marks(after, self.epochs, self.problem.n, self._batch)

    @cached_property
    def recorded(self) -> Array:
        """These are the epochs of the records of a run that does not diverge."""
        epochs, updates = np.divmod(np.append(0, self._marks), -(-self.problem.n // self._batch))
        return epochs + updates * self._batch / self.problem.n if updates.any() else epochs

    def room(self, schedules: int) -> int:
        """Count the runs that may be under way in lanes at once, for so many schedules; maybe 0."""
        if self.alone or self.checkpoint or self.order.needs_gradients or not self.epochs:
            return 0
        if isinstance(self.method, str):
            return 0
        return lanes.room(self.problem, self.method, self._batch, schedules)

    def traces(
        self,
        schedules: Sequence[Schedule | None],
        seeds: Sequence[int],
        threads: int = 1,
        progress: Progress | None = None,
    ) -> list[list[Trace]]:
        """Return the runs, by schedule and then by seed. The schedules must be bound already."""
        room = self.room(len(schedules))
        shares = [bool(room) and not self._slows_pack(schedule) for schedule in schedules]
        packed = [row for row in range(len(schedules)) if shares[row]]
        alone = [[row] for row in range(len(schedules)) if not shares[row]]
        places = range(len(seeds))
        parts: list[_Part] = list(product(alone, _cut(places, 1)))
        if packed:
            together, seeds_together = self._part_size(room, len(packed), len(seeds), threads)
            parts += product(_cut(packed, together), _cut(places, seeds_together))
        found: dict[tuple[int, int], Trace] = {}

        def report(under_way: float = 0.0) -> None:
            if progress:
                done = len(found) == len(schedules) * len(seeds)
                progress.show(len(found) + under_way, None, None, last=done)

        def run(part: _Part) -> None:
            some, some_seeds = [schedules[k] for k in part[0]], [seeds[k] for k in part[1]]
            if shares[part[0][0]]:
                traces = self._in_lanes(cast(list[Schedule], some), some_seeds, report)
            else:
                traces = [self._alone(some[0], some_seeds[0])]
            found.update(zip(product(*part), traces, strict=True))
            report()

        if _threads.in_job() or (not alone and 1 in (threads, len(parts))):
            for part in parts:
                run(part)
        else:
            _threads.on_threads(run, parts, threads)
        return [[found[row, k] for k in range(len(seeds))] for row in range(len(schedules))]

    def _slows_pack(self, schedule: Schedule | None) -> bool:
        if schedule is None or type(self.method) is not SGD:
            return False
        return lanes.slows_pack(self.problem, schedule, self._batch, self.epochs)

    def _part_size(self, room: int, schedules: int, seeds: int, threads: int) -> tuple[int, int]:
        """Count one job's schedules and seeds: what fits in memory, yet work for each thread."""
        fitting = max(room // lanes.width() // threads, 1)
        packs = min(math.ceil(schedules / lanes.width() / math.ceil(threads / seeds)), fitting)
        most = _SEEDS_TOGETHER if is_in_memory(self.problem) else 1
        return packs * lanes.width(), min(math.ceil(seeds / threads), fitting // packs, most)

    def _alone(self, schedule: Schedule | None, seed: int) -> Trace:
        run = solve(
            self.problem,
            method=self.method,
            order=self.order,
            schedule=schedule,
            epochs=self.epochs,
            batch_size=self.batch_size,
            w0=self.w0,
            seed=seed,
            tol=0.0 if schedule is None else None,
            record=self.record,
            metrics=self.metrics,
            checkpoint=self.checkpoint(schedule, seed) if self.checkpoint and schedule else None,
        )
        return Trace(seed, run.status, run.message, run.history, run.w)

    @np.errstate(all="ignore")  # overflow is reported as divergence
    def _in_lanes(
        self, schedules: list[Schedule], seeds: list[int], report: Callable[[float], None]
    ) -> list[Trace]:
        """`report` is told how many whole runs the work done so far is worth."""
        problem, method = self.problem, cast(Method, self.method)
        method.check(problem, self.order, self._batch)
        start = problem.initial() if self.w0 is None else self.w0
        shape = len(schedules), len(seeds), len(self.recorded)
        columns = {"value": np.full(shape, first_value(problem, start))}
        for name, metric in self.metrics.items():
            columns[name] = np.full(shape, metric(start.copy()), float)

        packs = lanes.Packs(problem, method, schedules, len(seeds), start, self._batch)
        read = self._reader(seeds, lambda share: report(share * len(schedules) * len(seeds)))
        for records, trail in packs.follow(read, problem.n, self._marks):
            these = {name: column[..., 1:][..., records] for name, column in columns.items()}
            these["value"][...] = packs.values(trail)
            if self.metrics:
                _measure(self.metrics, packs.by_schedule(trail), these)

        seconds = np.array([0.0, *packs.seconds]) / (len(schedules) * len(seeds))
        last = packs.by_schedule(trail[:, :, -1:])[:, :, 0]
        passes = np.maximum(np.ceil(self.recorded).astype(int) - 1, 0)
        traces = []
        for row, steps in enumerate(packs.first_steps()[:, passes]):
            shared = {"epoch": self.recorded, "step": steps, "seconds": seconds}
            for place, seed in enumerate(seeds):
                history = shared | {name: got[row, place] for name, got in columns.items()}
                traces.append(self._judged(seed, history, last[row, place]))
        return traces

    def _reader(self, seeds: list[int], report: Callable[[float], None]) -> lanes.Reader:
        n = self.problem.n
        order = self.problem.arrange(self.order)
        visit = lru_cache(len(seeds))(partial(orders.checked, order, n))

        def read(place: int, stretch: lanes.Stretch) -> Indices:
            report((stretch.epochs.start + stretch.samples.start / n) / self.epochs)
            if len(stretch.epochs) > 1:
                return orders.checked_stack(order, n, seeds[place], stretch.epochs)
            return visit(seeds[place], stretch.epochs.start)[stretch.samples][None]

        return read

    def _judged(self, seed: int, history: dict[str, Array], w: Floats) -> Trace:
        """Return a run from a lane, with the status that the driver would give it."""
        values = history["value"]
        finite = np.isfinite(values)
        run = Run(self.problem, w, epochs=self.epochs, epoch=self.epochs, first_value=values[0])
        judge, found, verdict = Judge(run, autonomous=False), Finding(values[-1]), None
        if not finite.all():
            history = {name: column[: finite.argmin()] for name, column in history.items()}
            run.epoch, verdict = int(history["epoch"][-1]), DIVERGED
        elif judge.blew_up(found, values.min()):
            verdict = DIVERGED
        return Trace(seed, *judge.conclude(verdict, found, tuned=False), history, w)


def _cut(items: Sequence[int], size: int) -> list[Sequence[int]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _measure(metrics: Metrics, iterates: Floats, columns: Mapping[str, Floats]) -> None:
    """Fill in each metric, wherever F is finite."""
    for place in map(tuple, np.argwhere(np.isfinite(columns["value"]))):
        for name, metric in metrics.items():
            columns[name][place] = metric(iterates[place].copy())
