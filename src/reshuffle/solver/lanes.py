"""Runs that share an order are taken side by side here, in vector lanes.

A pack is as many runs as a vector has lanes. It is one `Run` whose `w` has a column for each, so a
method's own hooks serve them all.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from reshuffle import _threads
from reshuffle._engine import lanes, loop
from reshuffle._engine.denormals import flags_kept
from reshuffle._engine.lanes import SMALLEST_SCALE, as_vectors, with_vectors
from reshuffle._engine.lanes import width as width
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import SGD, Method, Run
from reshuffle.problems import Linear, Problem
from reshuffle.problems.lanes import LinearLanes, in_lanes
from reshuffle.schedules import Constant, Schedule
from reshuffle.solver.epoch import checked_steps

#: A pack costs about as much as so many runs alone.
_PACK_COST = 3
#: In multiplications. Shorter epochs are mostly Python, which a pack does not pay for each epoch.
SHORT_EPOCH = 100_000
#: The arrays like `w` that a pack may hold at once, a method's state included.
_COPIES = 8
#: The bytes for the packs that are under way together, and for the iterates that wait for F.
_LIVE_BYTES = 2**28
_TRAIL_BYTES = 2**22
#: Compiled code does not see Ctrl-C, so F is evaluated after about so much work of it is due.
_TRAIL_WORK = 2**25
#: A schedule is judged by its steps in so many epochs, and at so many updates of each.
_SAMPLED = 64
#: In one pass over `w`, so many coefficients take as long as one entry of a row.
_STREAMED = 4


def room(problem: Problem, method: Method, batch: int, runs: int) -> int:
    """Count the runs that may be under way in lanes at once: 0 if they are quicker one by one."""
    wide = in_lanes(problem)
    if wide is None or not method.has_lanes or getattr(method, "observer", None) is not None:
        return 0
    if runs < _PACK_COST and problem.n * problem.work >= SHORT_EPOCH:
        return 0
    # Alone, a run puts off an L1 term and SVRG's drift. In lanes these touch every coefficient.
    puts_off = type(method).rule is Method.rule and (problem.composite or method.reduces_variance)
    if puts_off and problem.dim > min(runs, width()) * batch * problem.work:
        return 0
    pack_bytes = 8 * width() * (_COPIES * problem.dim + batch * wide.outputs)
    return int(min(wide.memory / 2, _LIVE_BYTES) // pack_bytes) * width()


@np.errstate(all="ignore")
def slows_pack(problem: Problem, schedule: Schedule, batch: int, epochs: int) -> bool:
    """Say whether plain SGD's L2 term wipes out `w` so often that a pack would do little else.

    The factor that `w` lacks is paid before it underflows, by a pass over `w` in all lanes.
    """
    update_work = _STREAMED * batch * problem.work
    if not isinstance(problem, Linear) or not problem.l2 or problem.dim <= update_work:
        return False
    updates = -(-problem.n // batch)
    rows, columns = (range(0, count, -(-count // _SAMPLED)) for count in (epochs, updates))
    decays = np.abs(1 - problem.l2 * schedule.compact_grid(rows, columns, updates))
    passes = np.clip(np.log(decays) / np.log(SMALLEST_SCALE), 0, 1).mean()
    return bool(passes * problem.dim > update_work)


class Stretch(NamedTuple):
    """A stretch is the updates of one compiled call: whole epochs, or a part of one."""

    epochs: range
    updates: range
    samples: slice
    #: After how many of its updates each of its records falls.
    marks: Indices


#: A function that gives the indices of a stretch, under the seed with a given number.
Reader: TypeAlias = Callable[[int, Stretch], Indices]


class Packs:
    """They run every schedule under each of some seeds, all from one start."""

    def __init__(
        self,
        problem: Problem,
        method: Method,
        schedules: Sequence[Schedule],
        seeds: int,
        start: Floats,
        batch: int,
    ) -> None:
        self._problem = cast(LinearLanes, in_lanes(problem))
        self._chunk = problem.chunk or problem.n
        self._epoch_work = problem.n * problem.work
        self._method = method
        self._batch = batch
        self._count = len(schedules)
        self._packs = [schedules[k : k + width()] for k in range(0, len(schedules), width())]
        iterates = lanes.zeros(seeds, len(self._packs), problem.dim)
        iterates[...] = start[:, None]
        stand_in = cast(Problem, self._problem)
        self._runs = [[Run(stand_in, w, batch) for w in of_seed] for of_seed in iterates]
        for runs in self._runs:
            for run in runs:
                method.start(run)
        self._first_steps: list[list[Floats]] = [[] for _ in self._packs]
        self._done = 0
        self._spent = 0.0
        #: The time spent on updates before each mark so far.
        self.seconds: list[float] = []

    def follow(self, read: Reader, samples: int, marks: Indices) -> Iterator[tuple[slice, Floats]]:
        """Run epochs of so many samples, and yield the iterates at a few of the marks at a time.

        `marks` counts updates from the start, and the runs end at the last. The iterates are
        (seeds, packs, marks, dim, lanes), and the next ones overwrite them.
        """
        updates = -(-samples // self._batch)
        seeds, packs, dim = len(self._runs), len(self._packs), self._problem.dim
        fitting = min(_TRAIL_BYTES, self._problem.memory / 8) // (8 * seeds * packs * dim * width())
        quick = _TRAIL_WORK // (seeds * packs * self._epoch_work) + 1
        most = int(min(max(fitting, 1), 2 * quick, len(marks)))
        trail = lanes.zeros(seeds, packs, most, dim)
        for first in range(0, len(marks), most):
            due, kept = marks[first : first + most], 0
            while kept < len(due):
                stretch = self._next_stretch(due[kept:] - self._done, updates)
                self._take(stretch, read, updates, trail[:, :, kept:])
                kept += len(stretch.marks)
            yield slice(first, first + kept), trail[:, :, :kept]

    def values(self, trail: Floats) -> Floats:
        """Return f at the iterates that `follow` gave, as (schedules, seeds, marks)."""
        values = self._problem.values(np.ascontiguousarray(trail).reshape(-1, *trail.shape[3:]))
        return self.by_schedule(values.reshape(*trail.shape[:3], -1))

    def by_schedule(self, packed: Floats) -> Floats:
        """Turn (seeds, packs, ..., lanes) into (schedules, seeds, ...)."""
        unpacked = np.moveaxis(packed, (1, -1), (0, 1))
        return unpacked.reshape(-1, *unpacked.shape[2:])[: self._count]

    def first_steps(self) -> Floats:
        """Return the first step of each epoch so far, as (schedules, epochs)."""
        return np.hstack(list(map(np.concatenate, self._first_steps))).T[: self._count]

    def _next_stretch(self, marks: Indices, updates: int) -> Stretch:
        """A method that acts between epochs must get each epoch in a call of its own."""
        kind = type(self._method)
        acts = kind.begin_epoch is not Method.begin_epoch or kind.end_epoch is not Method.end_epoch
        epoch, first = divmod(self._done, updates)
        length = min(max(self._chunk // self._batch, 1), int(marks[-1]))
        epochs = range(epoch, epoch + (1 if acts or first else max(length // updates, 1)))
        taken = range(first, min(first + length, updates))
        samples = slice(first * self._batch, taken.stop * self._batch)
        return Stretch(epochs, taken, samples, marks[marks <= len(epochs) * len(taken)])

    def _take(self, stretch: Stretch, read: Reader, updates: int, trail: Floats) -> None:
        """Move every run over a stretch. Each seed's rows are read once, for all its packs."""
        began = time.perf_counter()
        rows = [self._problem.terms(read(seed, stretch), self._batch) for seed in range(len(trail))]
        for pack, schedules in enumerate(self._packs):
            steps = _steps(schedules, stretch, updates)
            if stretch.updates.start == 0:
                self._first_steps[pack].append(steps[:, 0].copy())
            for runs, (terms, local), kept in zip(self._runs, rows, trail, strict=True):
                _threads.stop_if_cancelled()
                if stretch.updates.start == 0:
                    self._method.begin_epoch(runs[pack])
                self._advance(runs[pack], terms, local, steps, stretch.marks, kept[pack])
                if stretch.updates.stop == updates:
                    self._method.end_epoch(runs[pack])
        length = len(stretch.epochs) * len(stretch.updates)
        spent = time.perf_counter() - began
        self.seconds += (self._spent + spent / length * stretch.marks).tolist()
        self._spent += spent
        self._done += length

    def _advance(
        self, run: Run, terms: Any, indices: Indices, steps: Floats, marks: Indices, trail: Floats
    ) -> None:
        method = self._method
        mover: lanes.Mover
        if type(method) is SGD and self._problem.has_plain_mover:
            mover = lanes.plain_mover(terms.terms, self._batch)
        else:
            corrected = method.corrected(run, terms)
            mover = lanes.RuleMover(
                terms if corrected is terms else with_vectors(corrected),
                with_vectors(method.rule(run) or loop.Descent()),
                as_vectors(lanes.zeros(len(run.w))),
            )
        batch = None if self._batch == 1 else self._batch
        w, steps, trail = map(as_vectors, (run.w, steps, trail))
        with flags_kept() if self._problem.has_users_code else nullcontext():
            lanes.follow(mover, w, indices, steps, batch, marks, trail)


@np.errstate(all="ignore")
def trials(
    run: Run, method: Method, indices: Indices, steps: Sequence[float], epochs: int
) -> list[float]:
    """Return F after a few short epochs over `indices` at each step, or inf if that diverges."""
    packs = Packs(run.problem, method, list(map(Constant, steps)), 1, run.w, run.batch_size)

    def read(seed: int, stretch: Stretch) -> Indices:
        return np.tile(indices[stretch.samples], (len(stretch.epochs), 1))

    end = np.array([epochs * -(-len(indices) // run.batch_size)])
    ((_, trail),) = packs.follow(read, len(indices), end)
    return [value if np.isfinite(value) else np.inf for value in packs.values(trail).ravel()]


def _steps(schedules: Sequence[Schedule], stretch: Stretch, updates: int) -> Floats:
    """Return a pack's steps as (epochs, updates or 1, lanes). Spare lanes stand still."""
    grids = [each.compact_grid(stretch.epochs, stretch.updates, updates) for each in schedules]
    by_lane = np.zeros((width(), len(stretch.epochs), max(grid.shape[1] for grid in grids)))
    for place, grid in enumerate(grids):
        by_lane[place] = grid
    steps = np.ascontiguousarray(by_lane.transpose(1, 2, 0))
    return checked_steps(steps, stretch.epochs)
