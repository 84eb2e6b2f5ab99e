"""This module runs an epoch chunk by chunk, for the driver, for trials of steps, and for shards."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Method, Run
from reshuffle.orders import Visit
from reshuffle.schedules import Schedule

_CHUNK_SECONDS = 0.05
_LARGEST_CHUNK = 2**17


@dataclass
class Stepper:
    """A stepper moves a run on. Without a schedule, every step is `run.step`."""

    run: Run
    method: Method
    schedule: Schedule | None = None
    #: The first step of the latest epoch; NaN if it took none.
    first_step: float = math.nan
    #: A position in the epoch at which a chunk must end, if the run has not yet passed it.
    halt: int = 0
    _timed_chunk: int = 8

    def epoch(self, visit: Callable[[], Visit], pause: Callable[[], None] = lambda: None) -> None:
        """Run what is left of the epoch. Between chunks the run is consistent, and may be saved."""
        run = self.run
        method = self.method
        if run.position == 0:
            self.first_step = math.nan
            method.begin_epoch(run)
        indices = visit() if method.visits_rows(run) else np.empty(0, np.int64)
        while run.position < len(indices):
            start = run.position
            batch = run.batch_size
            stop = min(start + max(self.chunk // batch, 1) * batch, len(indices))
            stop = self.halt if start < self.halt < stop else stop
            updates = range(start // batch, -(-stop // batch))
            steps = self.steps(range(run.epoch, run.epoch + 1), updates)[0]
            if start == 0:
                self.first_step = float(steps[0])
            self.advance(indices[start:stop], steps)
            run.position = stop
            if stop < len(indices):
                pause()
        run.epoch += 1
        run.position = 0
        method.end_epoch(run)

    @property
    def chunk(self) -> int:
        return self.run.problem.chunk or self._timed_chunk

    def steps(self, epochs: range, updates: range) -> Floats:
        run = self.run
        if self.schedule is None:
            return np.full((len(epochs), len(updates)), run.step)
        total = -(-run.problem.n // run.batch_size)
        steps = self.schedule.grid(epochs, updates, total)
        if steps.shape != (len(epochs), len(updates)):
            raise ValueError(f"the schedule {self.schedule!r} must give one step for each update")
        return checked_steps(steps, epochs)

    def advance(self, indices: Indices, steps: Floats) -> None:
        """Compiled code does not see Ctrl-C, so calls are kept short."""
        began = time.perf_counter()
        self.method.advance(self.run, indices, steps)
        in_time = indices.size * _CHUNK_SECONDS / max(time.perf_counter() - began, 1e-9)
        self._timed_chunk = int(min(max(in_time, 1), _LARGEST_CHUNK))


def checked_steps(steps: Floats, epochs: range) -> Floats:
    """Return a schedule's steps, with a row for each of these epochs, if all are valid."""
    if not (steps.min() >= 0 and steps.max() < math.inf):
        place = tuple(np.argwhere(~((steps >= 0) & (steps < math.inf)))[0])
        raise ValueError(
            f"the schedule gives the step {steps[place]} in epoch {epochs[place[0]]}: "
            "steps must be finite, and positive or zero"
        )
    return steps


def trial(run: Run, method: Method, indices: Indices, step: float, epochs: int = 1) -> Floats:
    """Return where a few short epochs over `indices` would lead. `run` stays as it is."""
    short = Run(run.problem, run.w.copy(), run.batch_size, epochs, step=step)
    method.start(short)
    stepper = Stepper(short, method)
    for _ in range(epochs):
        stepper.epoch(lambda: indices)
    return method.iterate(short)
